"""Whisper's layers in 8-bit integers, around the kernels."""

import numpy as np
import torch

from speechrepro.models import integer_kernels as kernels
from speechrepro.models.integer_kernels import PANEL, TILE_ROWS
from speechrepro.models.whisper_network import Norm


def _aligned(shape: tuple[int, ...], dtype: torch.dtype) -> np.ndarray:
    return torch.zeros(shape, dtype=dtype).numpy()  # torch starts arrays on a cache line, and NumPy does not


def _packed(lead: tuple[int, ...], width: int, depth: int) -> tuple[np.ndarray, np.ndarray]:
    panels = -(-width // PANEL)
    return _aligned((*lead, panels, depth // 4, PANEL), torch.uint32), _aligned((*lead, panels, 3, PANEL), torch.float)


class Int8Linear:
    def __init__(self, weight: torch.Tensor, bias: torch.Tensor, norm: Norm | None = None, gelu: bool = False) -> None:
        weight, bias = weight.float(), bias.float()
        self.mode = kernels.NORMALISED if norm else kernels.GELU if gelu else kernels.PLAIN
        gain = torch.ones(weight.shape[1])
        if norm:
            gain, bias = norm[0].float(), bias + weight @ norm[1].float()
        # Rounding errors are smallest when inputs and weights share each column's magnitude evenly.
        share = (torch.linalg.vector_norm(weight, dim=0) * gain.abs()).clamp(min=1e-8).sqrt()
        self.gain, self.width = share.numpy(), len(weight)
        self.packed = _packed((), *weight.shape)
        kernels.pack_weights(weight.numpy(), (gain / share).numpy(), bias.numpy(), *self.packed)

    def __call__(self, rows: torch.Tensor) -> torch.Tensor:
        out = torch.empty(-(-len(rows) // TILE_ROWS) * TILE_ROWS, len(self.packed[0]) * PANEL)
        kernels.linear(rows.numpy(), self.mode, self.gain, *self.packed, out.numpy())
        return out[: len(rows), : self.width]


class Int8Memory:
    def __init__(self, rows: torch.Tensor, heads: int) -> None:
        self.length, self.width = len(rows), heads * PANEL
        keys = _packed((heads,), self.length, PANEL)
        self.packed = (*keys, *_packed((heads,), PANEL, keys[0].shape[1] * PANEL))
        kernels.pack_memory(rows.numpy(), rows.shape[1] - 2 * self.width, *self.packed)

    def attend(self, queries: torch.Tensor) -> torch.Tensor:
        out = torch.empty(len(queries), self.width)
        kernels.attend(queries.numpy(), self.length, *self.packed, out.numpy())
        return out
