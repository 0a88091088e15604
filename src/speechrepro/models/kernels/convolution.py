"""Convolutions along time that never reach cuDNN, which would build and keep a plan for each new length."""

import numpy as np
import torch
from torch.nn import functional

from speechrepro.core.node import sized_as
from speechrepro.models.kernels.segments import Segments

FRAMES_PER_ROW = 8


class GroupedConvolution:
    """Keeps each example's length, and reads zeros beyond its ends. An even kernel reaches further back than ahead."""

    def __init__(self, weight: torch.Tensor, bias: torch.Tensor) -> None:
        width, channels, self._taps = weight.shape
        self._groups, self._as_product = width // channels, sized_as(weight.device) == "cuda"
        if self._as_product:
            # A row of the product gives several frames, so the weights are repeated at each shift, and the input less.
            weight = weight.unflatten(0, (self._groups, -1))
            shifted = [functional.pad(weight, (shift, FRAMES_PER_ROW - 1 - shift)) for shift in range(FRAMES_PER_ROW)]
            weight = torch.cat(shifted, dim=1).mT.flatten(2).mT
        self._weight, self._bias = weight, bias

    def __call__(self, frames: torch.Tensor, segments: Segments) -> torch.Tensor:
        """[frames, width], in the type of the weights."""
        frames, gap = frames.to(self._weight.dtype), self._taps // 2
        if not self._as_product:  # a CPU's own convolution is quicker, and spends nothing on gaps
            examples = frames.split(segments.lengths.tolist())
            outputs = (functional.conv1d(own.T, self._weight, self._bias, 1, gap, 1, self._groups) for own in examples)
            return torch.cat([output.T[: len(own)] for own, output in zip(examples, outputs, strict=True)])
        # Whole rows for each example and its gap, so that no row reads two examples.
        room = -(-(segments.lengths + gap) // FRAMES_PER_ROW) * FRAMES_PER_ROW
        places, channels = segments.rows_from(np.cumsum(room) - room), frames.shape[1] // self._groups
        spaced = frames.new_zeros(self._groups, int(room.sum()) + self._taps - 1, channels)
        spaced[:, gap:].index_copy_(1, places, frames.unflatten(1, (self._groups, -1)).transpose(0, 1))
        patches = spaced.flatten(1).unfold(1, self._weight.shape[1], FRAMES_PER_ROW * channels)
        output = torch.bmm(patches.contiguous(), self._weight).view(self._groups, -1, channels)
        return output.transpose(0, 1).index_select(0, places).flatten(1) + self._bias


class ProductConv1d(torch.nn.Module):
    """Stands in for a Conv1d that has one group, a stride of 1 and no padding of its own."""

    def __init__(self, conv: torch.nn.Conv1d) -> None:
        super().__init__()
        self.conv = conv

    def forward(self, frames: torch.Tensor) -> torch.Tensor:
        conv = self.conv
        (taps,), (dilation,) = conv.kernel_size, conv.dilation
        patches = frames.unfold(2, (taps - 1) * dilation + 1, 1)[..., ::dilation]
        return functional.linear(patches.transpose(1, 2).flatten(2), conv.weight.flatten(1), conv.bias).mT


def convolve_by_products(network: torch.nn.Module) -> None:
    for parent in list(network.modules()):
        for name, child in list(parent.named_children()):
            if isinstance(child, torch.nn.Conv1d) and (child.groups, child.stride, child.padding) == (1, (1,), (0,)):
                setattr(parent, name, ProductConv1d(child))
