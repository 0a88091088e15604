"""The paper's probe, for several seeds at once so that they share each read of the frames.

Softmax-weighted sum of layers, linear to 256, tanh, dropout, mean over frames, linear to the outputs.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from speechrepro.models.kernels.dense import linear
from speechrepro.speechglue.frames import Frames

HIDDEN = 256
DROPOUT = 0.1


class MixLayers(torch.autograd.Function):
    """[seeds, layers] weights to [seeds, frames, width]. Widens one example at a time, and keeps no wide copy."""

    @staticmethod
    def forward(context: Any, weights: torch.Tensor, group: Sequence[Frames]) -> torch.Tensor:
        context.group = group
        mixed = torch.cat([(weights * scale) @ values.flatten(1).float() for values, scale in group], dim=1)
        return mixed.view(len(weights), -1, group[0].values.shape[2])

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        pieces = gradient.flatten(1).split([values[0].numel() for values, _ in context.group], dim=1)
        shares = [
            scale * (piece @ values.flatten(1).float().T)
            for piece, (values, scale) in zip(pieces, context.group, strict=True)
        ]
        return torch.stack(shares).sum(0), None


class Project(torch.autograd.Function):
    """Each seed's frames through its own weights, by the quick product, which has no gradient of its own."""

    @staticmethod
    def forward(context: Any, frames: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
        context.save_for_backward(frames, weight)
        return torch.stack([linear(*own) for own in zip(frames, weight, bias, strict=True)])

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        frames, weight = context.saved_tensors
        to_weight = torch.stack([linear(own.T, rows.T) for own, rows in zip(gradient, frames, strict=True)])
        to_frames = None
        if context.needs_input_grad[0]:
            to_frames = torch.stack([linear(own, rows.T) for own, rows in zip(gradient, weight, strict=True)])
        return to_frames, to_weight, gradient.sum(1)


class Probe:
    """`parameters` has one flat row for each seed, which starts as torch's own layers would."""

    def __init__(
        self, layers: int, width: int, symbols: int, outputs: int, seeds: Sequence[int], device: torch.device
    ) -> None:
        self._shapes = {
            "layers": (layers,),
            "embedding": (symbols, width),
            "weight": (HIDDEN, width),
            "bias": (HIDDEN,),
            "head_weight": (outputs, HIDDEN),
            "head_bias": (outputs,),
        }
        rows = [self._initial(np.random.default_rng(seed), width) for seed in seeds]
        self.parameters = torch.tensor(np.stack(rows), dtype=torch.float32, device=device, requires_grad=True)

    def _initial(self, random: np.random.Generator, width: int) -> np.ndarray:
        values = [np.zeros(self._shapes["layers"]), random.standard_normal(self._shapes["embedding"])]
        for name, inputs in (("weight", width), ("bias", width), ("head_weight", HIDDEN), ("head_bias", HIDDEN)):
            values.append(random.uniform(-1, 1, self._shapes[name]) / math.sqrt(inputs))
        return np.concatenate([value.ravel() for value in values])

    def named(self) -> dict[str, torch.Tensor]:
        pieces = self.parameters.split([math.prod(shape) for shape in self._shapes.values()], dim=1)
        return {
            name: piece.view(len(piece), *shape)
            for (name, shape), piece in zip(self._shapes.items(), pieces, strict=True)
        }

    def __call__(self, group: Sequence[Frames], dropout: Sequence[np.random.PCG64] = ()) -> torch.Tensor:
        """[seeds, examples, outputs]. Training passes each seed's random stream as `dropout`."""
        named = self.named()
        if not group[0].values.is_floating_point():
            ids = torch.cat([values[0] for values, _ in group])
            frames = torch.stack([functional.embedding(ids, table) for table in named["embedding"]])
        else:
            weights = named["layers"].softmax(1)
            frames = MixLayers.apply(weights if weights.shape[1] > 1 else weights.detach(), group)
        hidden = Project.apply(frames, named["weight"], named["bias"]).tanh()
        if dropout:
            kept = torch.from_numpy(kept_units(dropout, hidden.shape[1])).to(hidden.device)  # sent as bytes
            hidden = hidden * kept.to(hidden.dtype)
        pieces = hidden.split([values.shape[1] for values, _ in group], dim=1)
        pooled = torch.stack([piece.mean(1) for piece in pieces], dim=1) / (1 - DROPOUT if dropout else 1)
        return torch.baddbmm(named["head_bias"][:, None], pooled, named["head_weight"].mT)


def kept_units(streams: Sequence[np.random.PCG64], frames: int) -> np.ndarray:
    """Every frame takes the same number of draws, so the masks do not depend on how a batch is grouped."""
    draws = np.stack([stream.random_raw(frames * HIDDEN // 4).view(np.uint16) for stream in streams])
    return (draws >= round(DROPOUT * 2**16)).view(np.uint8).reshape(len(streams), frames, HIDDEN)


def summed_loss(outputs: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    if labels.is_floating_point():
        return (outputs[..., 0] - labels).square().sum()
    return functional.cross_entropy(outputs.flatten(0, 1), labels.repeat(len(outputs)), reduction="sum")
