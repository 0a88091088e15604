"""Matrix products at the best rate that each device offers."""

import os

import torch
from torch.nn import functional

from speechrepro.core.node import sized_as

# oneDNN keeps a kernel and its buffers for each shape. Lengths seldom repeat, so the default 1,024 waste a gigabyte.
os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "64")
os.environ.setdefault("LRU_CACHE_CAPACITY", "64")

Norm = tuple[torch.Tensor, torch.Tensor]  # a layer norm's gain and bias


def uses_onednn(device: torch.device) -> bool:
    # torch's default CPU product goes to MKL, which runs at half of oneDNN's rate on AMD processors.
    return sized_as(device) == "cpu" and torch.backends.mkldnn.is_available()


def linear(
    rows: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None, gelu: bool = False
) -> torch.Tensor:
    """`rows @ weight.T + bias`, then an exact GELU if asked. Not differentiable."""
    if uses_onednn(rows.device):
        fused: tuple[str, list[float], str] = ("gelu", [], "none") if gelu else ("none", [], "")
        product: torch.Tensor = torch.ops.mkldnn._linear_pointwise(rows, weight, bias, *fused)
        return product
    # cuBLAS would apply a GELU for free, but by the tanh formula, which moves a layer of wav2vec 2.0 by over 1%.
    product = functional.linear(rows, weight, bias)
    return functional.gelu(product) if gelu else product


class Dense:
    """A frozen linear layer that computes in the type of its weights. Its rows may overlap, as a convolution's do."""

    integers: str | None = None  # the type that a subclass rounds to

    def __init__(self, weight: torch.Tensor, bias: torch.Tensor | None) -> None:
        self._weight, self._bias = weight.contiguous(), bias
        if uses_onednn(weight.device):
            self._weight = torch.ops.mkldnn._reorder_linear_weight(self._weight, 512)

    def __call__(self, rows: torch.Tensor, gelu: bool = False) -> torch.Tensor:
        if uses_onednn(rows.device) or rows.dim() != 2 or not 1 < rows.stride(0) < rows.shape[1]:
            return linear(rows.contiguous(), self._weight, self._bias, gelu)
        # Blocks of columns that are no wider than the step between rows do not overlap, so they need no copy.
        first, *others = zip(rows.split(rows.stride(0), 1), self._weight.split(rows.stride(0), 1), strict=True)
        product = functional.linear(*first, self._bias)
        for columns, weight in others:
            torch.addmm(product, columns, weight.T, out=product)
        return functional.gelu(product) if gelu else product
