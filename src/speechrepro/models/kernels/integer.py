"""Frozen layers around the VNNI kernels: in 16 bits for the encoders, and in 8 bits for Whisper."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import torch
from torch.nn import functional

import speechrepro.models.kernels.vnni as kernels
from speechrepro.models.kernels.dense import Dense, Norm
from speechrepro.models.kernels.vnni import PANEL, TILE_ROWS

_pool = cache(ThreadPoolExecutor)


class Int16Dense(Dense):
    """Nearly twice float32's rate on a CPU, and about as exact as float16. Takes and gives float32."""

    integers = "int16"

    def __init__(self, weight: torch.Tensor, bias: torch.Tensor | None) -> None:
        """Each panel holds 64 outputs, as two weights of each output after another."""
        width, depth = weight.shape
        weight = functional.pad(weight, (0, depth % 2, 0, -width % PANEL))
        steps = torch.maximum(weight.norm(dim=1) / kernels.WEIGHT_LENGTH, weight.abs().amax(1) / 32_767) + 1e-35
        pairs = weight.div_(steps[:, None]).round_().short().view(torch.int32)
        columns = torch.zeros(len(weight) // PANEL, 3, PANEL)
        columns[:, kernels.SCALE] = steps.view(-1, PANEL)
        if bias is not None:
            columns[:, kernels.BIAS] = functional.pad(bias, (0, -width % PANEL)).view(-1, PANEL)
        self._packed = pairs.view(len(columns), PANEL, -1).mT.contiguous().numpy(), columns.numpy()
        self._width = width

    def __call__(self, rows: torch.Tensor, gelu: bool = False) -> torch.Tensor:
        rows = rows if rows.stride(1) == 1 else rows.contiguous()
        (panels, columns), threads = self._packed, torch.get_num_threads()
        share = -(-len(rows) // (threads * TILE_ROWS)) * TILE_ROWS
        out = torch.empty(threads * share, len(panels) * PANEL)

        def multiply(start: int) -> None:
            part, stride, depth = rows[start : start + share], rows.stride(0), rows.shape[1]
            values = part.as_strided([(len(part) - 1) * stride + depth], [1])
            kernels.linear16(values.numpy(), stride, depth, panels, columns, out[start:].numpy())

        list((_pool(threads).map if threads > 1 else map)(multiply, range(0, len(rows), share)))
        product = out[: len(rows), : self._width]
        return functional.gelu(product) if gelu else product.contiguous()


def _aligned(shape: tuple[int, ...], dtype: torch.dtype) -> np.ndarray:
    return torch.zeros(shape, dtype=dtype).numpy()  # torch starts arrays on a cache line, and NumPy does not


def _packed(lead: tuple[int, ...], width: int, depth: int) -> tuple[np.ndarray, np.ndarray]:
    panels = -(-width // PANEL)
    return _aligned((*lead, panels, depth // 4, PANEL), torch.uint32), _aligned((*lead, panels, 3, PANEL), torch.float)


class Int8Linear:
    """Applies the norm or the GELU to its input, in the same pass that rounds it."""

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


class Int8KeyValues:
    """Built from rows that end with the keys and then the values."""

    def __init__(self, rows: torch.Tensor, heads: int) -> None:
        self.length, self.width = len(rows), heads * PANEL
        keys = _packed((heads,), self.length, PANEL)
        self.packed = (*keys, *_packed((heads,), PANEL, keys[0].shape[1] * PANEL))
        kernels.pack_keys_and_values(rows.numpy(), rows.shape[1] - 2 * self.width, *self.packed)

    def attend(self, queries: torch.Tensor) -> torch.Tensor:
        out = torch.empty(len(queries), self.width)
        kernels.attend(queries.numpy(), self.length, *self.packed, out.numpy())
        return out
