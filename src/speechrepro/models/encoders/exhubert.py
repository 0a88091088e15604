"""ExHuBERT: a HuBERT Large of 48 layers, each ending in a linear gate, with a skip around every second one."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from speechrepro.core.errors import InputError
from speechrepro.models.encoders import EXHUBERT_BLOCKS
from speechrepro.models.encoders.batching import product_type
from speechrepro.models.encoders.wav2vec import Block, Wav2VecEncoder
from speechrepro.models.kernels.dense import Dense
from speechrepro.models.model import Model, read_settings, read_weights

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
        network = _load(model.folder)
        super().__init__(network, device, product_type(model, device), last_layer, normalize=False)
        heads = network.config.num_attention_heads
        self._blocks = [GatedBlock(layer, heads, index % 2 == 1) for index, layer in enumerate(network.encoder.layers)]

    def encode(self, waves: Sequence[np.ndarray]) -> list[torch.Tensor]:
        return super().encode([(wave[:SAMPLES] - wave.mean()) / np.sqrt(wave.var() + 1e-7) for wave in waves])


def _load(folder: Path) -> Any:
    settings = read_settings(folder)
    config = transformers.HubertConfig.from_dict(
        settings | {"model_type": "hubert", "num_hidden_layers": EXHUBERT_BLOCKS, "do_stable_layer_norm": True}
    )
    if (config.feat_extract_norm, config.hidden_act, config.feat_extract_activation) != ("layer", "gelu", "gelu"):
        raise InputError(f"{folder}: ExHuBERT is expected to have HuBERT Large's layer norms and GELU")
    with torch.device("meta"):
        network = transformers.HubertModel(config)
        for layer in network.encoder.layers:
            layer.gate_bb_linear = torch.nn.Linear(config.hidden_size, config.hidden_size)
    network.masked_spec_embed = None  # used in training only
    saved = read_weights(folder)
    weights = {
        name.removeprefix("hubert."): value.float() for name, value in saved.items() if name.startswith("hubert.")
    }
    weights.pop("masked_spec_embed", None)
    try:
        network.load_state_dict(weights, assign=True)
    except RuntimeError as error:
        raise InputError(f"{folder}: these are not ExHuBERT's weights: {' '.join(str(error).split())[:400]}") from error
    return network.eval().requires_grad_(False)
