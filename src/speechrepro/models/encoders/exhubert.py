"""ExHuBERT: a HuBERT Large of 48 layers, each ending in a linear gate, with a skip around every second one."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import transformers

from speechrepro.models.encoders.batching import product_type
from speechrepro.models.encoders.wav2vec import Block, Wav2VecEncoder
from speechrepro.models.folders import has_adapter, merge_adapter
from speechrepro.models.kernels.dense import Dense
from speechrepro.models.layouts import exhubert_layout, exhubert_settings, without_heads
from speechrepro.models.model import Model, read_settings
from speechrepro.models.weights import read_weights, weight_files

SAMPLES = 48_000


class GatedBlock(Block):
    def __init__(self, layer: Any, heads: int, skip: bool) -> None:
        super().__init__(layer, heads, norm_first=True)
        self._gate, self._skip = Dense(layer.gate_bb_linear.weight, layer.gate_bb_linear.bias), skip

    def __call__(
        self, frames: torch.Tensor, lengths: list[int], bias: torch.Tensor | None, dtype: torch.dtype
    ) -> torch.Tensor:
        gated = self._gate(super().__call__(frames, lengths, bias, dtype).to(dtype)).float()
        return gated + frames if self._skip else gated


class ExHubertEncoder(Wav2VecEncoder):
    """Normalises each waveform and keeps its first three seconds. Masked padding would change no valid frame."""

    def __init__(self, model: Model, device: torch.device, last_layer: int, _: object) -> None:
        network = _load(model)
        super().__init__(network, device, product_type(model, device), last_layer, normalize=False)
        heads = network.config.num_attention_heads
        self._blocks = [GatedBlock(layer, heads, index % 2 == 1) for index, layer in enumerate(network.encoder.layers)]

    def encode(self, waves: Sequence[np.ndarray]) -> list[torch.Tensor]:
        return super().encode([(wave[:SAMPLES] - wave.mean()) / np.sqrt(wave.var() + 1e-7) for wave in waves])


def _load(model: Model) -> Any:
    folder = model.base_folder
    settings = read_settings(folder)
    config = transformers.HubertConfig.from_dict(exhubert_settings(settings))
    with torch.device("meta"):
        network = transformers.HubertModel(config)
        for layer in network.encoder.layers:
            layer.gate_bb_linear = torch.nn.Linear(config.hidden_size, config.hidden_size)
    network.masked_spec_embed = None  # used in training only
    weights = without_heads(read_weights(weight_files(folder)), exhubert_layout(settings), folder)
    network.load_state_dict({name: value.float() for name, value in weights.items()}, assign=True)
    if has_adapter(model.folder):
        merge_adapter(network, model.folder)
    return network.eval().requires_grad_(False)
