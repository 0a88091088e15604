"""ExHuBERT: a HuBERT Large of 48 layers, each ending in a linear gate, with a skip around every second one."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from safetensors.torch import load_file

from speechrepro.core.errors import InputError
from speechrepro.core.files import read_json
from speechrepro.models.batching import product_type
from speechrepro.models.dense import Dense
from speechrepro.models.wav2vec import Block, Wav2VecEncoder

LAYERS = 48  # fixed by the model's own code, whatever its config says
SAMPLES = 48_000


def is_exhubert(folder: Path) -> bool:
    config = read_json(folder / "config.json")
    return "exhubert" in str([config.get(key) for key in ("model_type", "architectures", "auto_map")]).lower()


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

    def __init__(self, folder: Path, device: torch.device, last_layer: int = -1) -> None:
        if not -1 <= last_layer <= LAYERS:
            raise InputError(f"{folder}: there is no layer {last_layer}; this model has layers 0 to {LAYERS}")
        model = _load(folder)
        super().__init__(model, device, product_type(device), last_layer % (LAYERS + 1), normalize=False)
        heads = model.config.num_attention_heads
        self._blocks = [GatedBlock(layer, heads, index % 2 == 1) for index, layer in enumerate(model.encoder.layers)]

    def encode(self, waves: Sequence[np.ndarray]) -> list[torch.Tensor]:
        return super().encode([(wave[:SAMPLES] - wave.mean()) / np.sqrt(wave.var() + 1e-7) for wave in waves])


def _load(folder: Path) -> Any:
    settings = read_json(folder / "config.json")
    config = transformers.HubertConfig.from_dict(
        settings | {"model_type": "hubert", "num_hidden_layers": LAYERS, "do_stable_layer_norm": True}
    )
    if (config.feat_extract_norm, config.hidden_act, config.feat_extract_activation) != ("layer", "gelu", "gelu"):
        raise InputError(f"{folder}: ExHuBERT is expected to have HuBERT Large's layer norms and GELU")
    with torch.device("meta"):
        model = transformers.HubertModel(config)
        for layer in model.encoder.layers:
            layer.gate_bb_linear = torch.nn.Linear(config.hidden_size, config.hidden_size)
    model.masked_spec_embed = None  # used in training only
    if (folder / "model.safetensors").exists():
        saved = load_file(folder / "model.safetensors")
    else:
        saved = torch.load(folder / "pytorch_model.bin", map_location="cpu", weights_only=True)
    weights = {
        name.removeprefix("hubert."): value.float() for name, value in saved.items() if name.startswith("hubert.")
    }
    weights.pop("masked_spec_embed", None)
    try:
        model.load_state_dict(weights, assign=True)
    except RuntimeError as error:
        raise InputError(f"{folder}: these are not ExHuBERT's weights: {' '.join(str(error).split())[:400]}") from error
    return model.eval().requires_grad_(False)
