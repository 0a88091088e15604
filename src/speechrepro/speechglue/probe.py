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
from speechrepro.speechglue.dropout import DROPOUT, kept_units
from speechrepro.speechglue.packing import Frames, joined, membership

HIDDEN = 256
GRADIENT_NORM = 1024  # to which a gradient is scaled for its products, since its own values lie below float16's range


def _product(left: torch.Tensor, right: torch.Tensor, dtype: torch.dtype, kernel: Any = torch.bmm) -> torch.Tensor:
    """`left @ right` for each of a batch, in `left`'s type, summed in float32 and given in `dtype`."""
    if left.is_cpu:  # which has quick products only in float32
        product: torch.Tensor = kernel(left.float(), right.float())
        return product.to(dtype)
    right = right.to(left.dtype)
    return torch.bmm(left, right) if dtype == left.dtype else torch.bmm(left, right, out_dtype=dtype)


def _by_seed(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    return joined([linear(rows, columns.T)[None] for rows, columns in zip(left, right, strict=True)])


class MixAndProject(torch.autograd.Function):
    """Each seed's [layers] shares and [hidden, width] weight give its [frames, hidden], by products in `dtype`.

    The frames are read once on the way there and once on the way back, for all seeds, and no wide copy is kept.
    """

    @staticmethod
    def forward(
        context: Any, shares: torch.Tensor, weight: torch.Tensor, tiles: list[torch.Tensor], dtype: torch.dtype
    ) -> torch.Tensor:
        shares, weight = shares.to(dtype), weight.to(dtype)
        mixed = joined([_product(shares.expand(len(tile), -1, -1), tile, dtype).transpose(0, 1) for tile in tiles], 1)
        mixed = mixed.contiguous() if mixed.is_cpu else mixed  # oneDNN is a thousand times slower on rows with gaps
        context.save_for_backward(mixed, weight, *tiles)
        return _product(mixed, weight.mT, torch.float32, _by_seed)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        mixed, weight, *tiles = context.saved_tensors
        scale = torch.linalg.vector_norm(gradient, dim=(1, 2), keepdim=True).clamp(min=1e-15) / GRADIENT_NORM
        gradient = torch.div(gradient, scale, out=torch.empty_like(gradient, dtype=mixed.dtype))
        to_weight = _product(gradient.mT, mixed, torch.float32, _by_seed) * scale
        if not context.needs_input_grad[0]:
            return None, to_weight, None, None
        to_mixed = _product(gradient, weight, mixed.dtype, _by_seed).transpose(0, 1)
        pieces = zip(to_mixed.split([len(tile) for tile in tiles]), tiles, strict=True)
        by_frame = joined([_product(piece, tile.mT, torch.float32) for piece, tile in pieces])
        return by_frame.sum(0) * scale[:, 0], to_weight, None, None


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

    def __call__(
        self, frames: Frames, dropout: Sequence[np.random.PCG64] = (), dtype: torch.dtype = torch.float32
    ) -> torch.Tensor:
        """[seeds, examples, outputs]. Training passes each seed's random stream as `dropout`.

        dtype: of the products that read the frames. Their sums, and all else, are in float32.
        """
        named, device = self.named(), self.parameters.device
        owners, members = membership(frames.lengths, device)
        if symbols := named["embedding"].shape[1]:
            # A product, where a lookup's gradient could be summed in any order.
            chosen = (joined(frames.pieces)[:, None] == torch.arange(symbols, device=device)).float()
            table = torch.baddbmm(named["bias"][:, None], named["embedding"], named["weight"].mT)
            hidden = torch.stack([chosen @ own for own in table])
        else:
            shares = named["layers"].softmax(1)
            shares = shares if shares.shape[1] > 1 else shares.detach()
            unscaled = MixAndProject.apply(shares, named["weight"], frames.tiles(), dtype)
            hidden = torch.addcmul(named["bias"][:, None], unscaled, frames.scales[owners][:, None])
        hidden = hidden.tanh_()
        if dropout:
            hidden = hidden * kept_units(dropout, len(owners), HIDDEN, device)
        means = members / (members.sum(1, keepdim=True) * (1 - DROPOUT if dropout else 1))
        pooled = torch.bmm(means.expand(len(hidden), -1, -1), hidden)
        return torch.baddbmm(named["head_bias"][:, None], pooled, named["head_weight"].mT)


def summed_loss(outputs: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """For each seed."""
    if labels.is_floating_point():
        return (outputs[..., 0] - labels).square().sum(1)
    losses = functional.cross_entropy(outputs.flatten(0, 1), labels.repeat(len(outputs)), reduction="none")
    return losses.view(len(outputs), -1).sum(1)
