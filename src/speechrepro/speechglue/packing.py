"""A group of examples' frames, end to end, so that the operations on them do not grow with their number."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from speechrepro.core.node import sized_as, to_device
from speechrepro.models.encoders.batching import Packed

HALF_MAX = torch.finfo(torch.float16).max
# A CPU changes types a few frames at a time, which keeps them in its cache. A GPU takes all at once.
VALUES_PER_TILE = {"cpu": 400_000, "cuda": 2**62}


class Frames(NamedTuple):
    """An example's states are its float16 [frames, layers, width] values times its scale. For phonemes they are ids.

    pieces: the values, as one tensor for the group or one for each example.
    scales: a power of two for each example, on the device. It is not finite if the states were not.
    """

    pieces: Sequence[torch.Tensor]
    scales: torch.Tensor
    lengths: list[int]

    def examples(self) -> Sequence[torch.Tensor]:
        return self.pieces if len(self.pieces) > 1 else self.pieces[0].split(self.lengths)

    def tiles(self) -> list[torch.Tensor]:
        """On a CPU they are cut within each example, so that no bit depends on where the frames came from."""
        pieces = self.examples() if sized_as(self.scales.device) == "cpu" else [joined(self.pieces)]
        return [tile for piece in pieces for tile in piece.split(_frames_per_tile(piece))]


def _frames_per_tile(values: torch.Tensor) -> int:
    return min(len(values), 1 + VALUES_PER_TILE[sized_as(values.device)] // values.shape[1:].numel())


def joined(pieces: Sequence[torch.Tensor], dim: int = 0) -> torch.Tensor:
    """`torch.cat`, without the copy of a lone piece."""
    return pieces[0] if len(pieces) == 1 else torch.cat(list(pieces), dim)


def membership(lengths: list[int], device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
    """Each frame's example, and the same as an [examples, frames] mask. A product with it needs no atomic adds."""
    owners = to_device(np.repeat(np.arange(len(lengths)), lengths), device)
    return owners, owners == torch.arange(len(lengths), device=device)[:, None]


def to_half(packed: Packed) -> Frames:
    """Some Large models exceed float16's range, so such an example is first divided by a power of two."""
    states = packed.states.transpose(0, 1)
    owners, members = membership(packed.lengths, states.device)
    # A frame's norm bounds its values, and takes one pass where their least and greatest take two.
    norms = torch.linalg.vector_norm(packed.states, dim=2).amax(0)
    excess = (torch.where(members, norms, 0).amax(1) / HALF_MAX).clamp(min=0.5)
    scales = excess / torch.frexp(excess).mantissa  # the next power of two, exactly
    values = torch.empty(states.shape, dtype=torch.float16, device=states.device)
    tiles = (each.split(_frames_per_tile(values)) for each in (states, scales[owners][:, None, None], values))
    for wide, scale, narrow in zip(*tiles, strict=True):
        torch.div(wide, scale, out=narrow)
    return Frames([values], scales, packed.lengths)
