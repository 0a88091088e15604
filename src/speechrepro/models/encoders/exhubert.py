"""ExHuBERT: a HuBERT Large of 48 layers, each ending in a linear gate, with a skip around every second one."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
import transformers

from speechrepro.models.encoders.blocks import HEADROOM, Residual
from speechrepro.models.encoders.precision import Precision
from speechrepro.models.encoders.wav2vec import Wav2VecEncoder
from speechrepro.models.folders import has_adapter, merge_adapter
from speechrepro.models.kernels.norm import Sum
from speechrepro.models.layouts import exhubert_layout, exhubert_settings, without_heads
from speechrepro.models.model import Model, read_settings
from speechrepro.models.weights import read_weights, weight_files

SAMPLES = 48_000


class ExHubertEncoder(Wav2VecEncoder):
    """Normalises each waveform and keeps its first three seconds. Masked padding would change no valid frame."""

    def __init__(self, model: Model, device: torch.device, last_layer: int) -> None:
        network = _load(model)
        super().__init__(network, device, last_layer, normalize=False)
        self._gates = [self.kernels.branch_end(layer.gate_bb_linear) for layer in network.encoder.layers]

    def prepare(self, examples: Sequence[np.ndarray]) -> list[np.ndarray]:
        return [(wave[:SAMPLES] - wave.mean()) / np.sqrt(wave.var() + 1e-7) for wave in examples]

    def finish_layer(self, index: int, stream: Residual, states: torch.Tensor, run: Precision) -> Residual:
        gated = run(f"layer {index + 1} gate", partial(self._gates[index], stream.settled()))
        skipped = states[index] if index % 2 else torch.zeros_like(stream.out)
        return Residual(Sum(skipped, gated, HEADROOM), stream.out)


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
