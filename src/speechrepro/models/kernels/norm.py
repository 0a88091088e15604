"""A layer norm in float32, with the sum before it and the rounding after it, which a GPU does in one pass."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from speechrepro.models.kernels import fused


class Sum(NamedTuple):
    """`rows + scale * branch`, yet to be taken."""

    rows: Tensor
    branch: Tensor | None = None
    scale: float = 1

    def taken(self, out: Tensor | None = None) -> Tensor:
        return self.rows if self.branch is None else torch.add(self.rows, self.branch, alpha=self.scale, out=out)


def normalise(
    terms: Sum,
    norm: Any,
    dtype: torch.dtype,
    gelu: bool = False,
    total: Tensor | None = None,
    wide: Tensor | None = None,
) -> Tensor:
    """`total` gets the sum, and `wide` its norm in float32. Neither may be one of the terms."""
    rows, branch, scale = terms
    if dtype != torch.float32 and fused.has_fused(rows.device):  # so the check against float32 tests the kernel too
        out, branch = rows.new_empty(rows.shape, dtype=dtype), branch if branch is None else branch.contiguous()
        kernel = fused.fused("normalise", rows.device)
        kernel(rows.contiguous(), branch, norm.weight, norm.bias, total, wide, out, float(scale), norm.eps, gelu)
        return out
    rows = norm(terms.taken(total).float())
    if wide is not None:
        wide.copy_(rows)
    return (functional.gelu(rows) if gelu else rows).to(dtype)
