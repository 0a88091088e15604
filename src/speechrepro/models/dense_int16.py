"""A frozen linear layer in 16-bit integers: nearly twice float32's rate on a CPU, and about as exact as float16."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache, cached_property

import numpy as np
import torch
from torch.nn import functional

from speechrepro.models import integer_kernels as kernels
from speechrepro.models.dense import Dense
from speechrepro.models.integer_kernels import PANEL, TILE_ROWS

_pool = cache(ThreadPoolExecutor)


class Int16Dense(Dense):
    """Takes and gives float32. Needs `integer_kernels.can_compile()`."""

    @cached_property
    def _packed(self) -> tuple[np.ndarray, np.ndarray]:
        """Each panel holds 64 outputs, as two weights of each output after another."""
        width, depth = self._weight.shape
        weight = functional.pad(self._weight, (0, depth % 2, 0, -width % PANEL))
        steps = torch.maximum(weight.norm(dim=1) / kernels.WEIGHT_LENGTH, weight.abs().amax(1) / 32_767) + 1e-35
        pairs = weight.div_(steps[:, None]).round_().short().view(torch.int32)
        columns = torch.zeros(len(weight) // PANEL, 3, PANEL)
        columns[:, kernels.SCALE] = steps.view(-1, PANEL)
        if self._bias is not None:
            columns[:, kernels.BIAS] = functional.pad(self._bias, (0, -width % PANEL)).view(-1, PANEL)
        return pairs.view(len(columns), PANEL, -1).mT.contiguous().numpy(), columns.numpy()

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
        product = out[: len(rows), : len(self._weight)]
        return functional.gelu(product) if gelu else product.contiguous()
