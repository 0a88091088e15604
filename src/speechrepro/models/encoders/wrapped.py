"""Encoders that run their own forward pass, so that their shape is known only once they have run."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from speechrepro.core.audio import SAMPLE_RATE, resample
from speechrepro.core.errors import InputError
from speechrepro.models.encoders.batching import CheckedEncoder, Packed
from speechrepro.models.encoders.precision import Precision

SHORTEST = SAMPLE_RATE // 10  # less is padded with silence, since some models give no frame for it


class WrappedEncoder(CheckedEncoder):
    """`network` reads speech at `rate`. It pads each example to `window_seconds`, unless that is 0."""

    window_seconds: float = 0

    def __init__(self, network: torch.nn.Module, rate: int, device: torch.device, last_layer: int) -> None:
        super().__init__(0, 0, device)
        self.network, self.rate = network.to(device), rate
        self.layers, _, self.width = self._states(self.prepare(self.sample()[:1]), self.precision)[0].shape
        if not -self.layers <= last_layer < self.layers:
            raise InputError(f"there is no layer {last_layer}; this model has layers 0 to {self.layers - 1}")
        self.layers = last_layer % self.layers + 1

    def prepare(self, examples: Sequence[np.ndarray]) -> list[np.ndarray]:
        return [resample(np.pad(wave, (0, max(0, SHORTEST - len(wave)))), SAMPLE_RATE, self.rate) for wave in examples]

    @abstractmethod
    def _states(self, waves: Sequence[np.ndarray], run: Precision) -> list[torch.Tensor]:
        """Float32 [layers, frames, width] for each."""

    def _run(self, examples: Sequence[Any], precision: Precision) -> Packed:
        return Packed.of([states[: self.layers] for states in self._states(examples, precision)])


def layers_of(output: Any, rows: int = 1) -> torch.Tensor:
    """Float32 [layers, rows, frames, width], from a tensor, a list of them, or something with `hidden_states`.

    A probe sums layers, so those of another width than the last are left out, and shorter ones repeat their frames.
    """

    def part(name: str) -> Any:
        return output.get(name) if isinstance(output, dict) else getattr(output, name, None)

    hidden, last = part("hidden_states"), part("last_hidden_state")
    if hidden is not None:
        layers = list(hidden)
        if last is not None and layers and last.shape == layers[-1].shape:
            layers[-1] = last  # some models leave their final norm out of `hidden_states`
    else:
        layers = list(output) if isinstance(output, list | tuple) else [output if last is None else last]
    shapes = [list(each.shape) if isinstance(each, torch.Tensor) else type(each).__name__ for each in layers]
    if not shapes or any(
        isinstance(shape, str) or len(shape) != 3 or shape[0] != rows or 0 in shape for shape in shapes
    ):
        raise InputError(f"it gives {shapes}, where each layer must be a tensor of [1, frames, width]")
    layers = [layer.float() for layer in layers if layer.shape[2] == layers[-1].shape[2]]
    frames = max(layer.shape[1] for layer in layers)

    def stretched(layer: torch.Tensor) -> torch.Tensor:
        return layer[:, torch.arange(frames, device=layer.device) * layer.shape[1] // frames]

    return torch.stack([layer if layer.shape[1] == frames else stretched(layer) for layer in layers])
