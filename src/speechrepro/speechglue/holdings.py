"""Frames that a probe keeps in memory from their first use on, so that it need not make or read them again."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import tee

import numpy as np
import torch

from speechrepro.core.node import to_device
from speechrepro.speechglue.frames import FrameSource, stream
from speechrepro.speechglue.packing import Frames, joined


class Holdings:
    """`memory` is empty float16 [frames, layers, width] blocks, on the device or the host, which fill in that order.

    Nothing is evicted: each pass is a fresh shuffle, so one example is as good to hold as another.
    """

    def __init__(self, source: FrameSource, memory: Sequence[torch.Tensor]) -> None:
        self._source, self._memory, self._filled = source, memory, [0] * len(memory)
        self._block, self._start, self._length = np.full((3, len(source.lengths)), -1)
        self._scales = torch.ones(len(source.lengths), device=source.device)

    def __len__(self) -> int:
        return int((self._block >= 0).sum())

    def stream(self, wanted: Iterable[Sequence[int]]) -> Iterator[Frames]:
        """Each group's frames in its own order, wherever they come from."""
        asked, ahead = tee((group, [each for each in group if self._block[each] < 0]) for group in wanted)
        made = stream(self._source, (missing for _, missing in ahead))
        return (self._gather(group, missing, next(made)) for group, missing in asked)

    def _gather(self, group: Sequence[int], missing: list[int], made: Frames) -> Frames:
        if missing:
            self._hold(missing, made)
        if len(missing) == len(group):
            return made
        device = self._source.device
        pieces = dict(zip(missing, made.examples(), strict=True)) if missing else {}
        held = {example: self._held(example) for example in group if example not in pieces}
        pieces |= held | self._sent(
            {example: piece for example, piece in held.items() if piece.device != self._scales.device}
        )
        scales = self._scales[to_device(np.array(group), device)]
        return Frames([pieces[example] for example in group], scales, [pieces[example].shape[0] for example in group])

    def _held(self, example: int) -> torch.Tensor:
        start = int(self._start[example])
        return self._memory[int(self._block[example])][start : start + int(self._length[example])]

    def _sent(self, on_host: dict[int, torch.Tensor]) -> dict[int, torch.Tensor]:
        """Straight from where they are held, which is pinned: gathering them first would take the host longer."""
        if not on_host:
            return {}
        pieces = list(on_host.values())
        lengths = [piece.shape[0] for piece in pieces]
        places = self._scales.new_empty(sum(lengths), *self._source.shape, dtype=torch.float16).split(lengths)
        torch._foreach_copy_(list(places), pieces, non_blocking=True)
        return dict(zip(on_host, places, strict=True))

    def _hold(self, examples: list[int], frames: Frames) -> None:
        """As many as there is room for."""
        if not self._memory:
            return
        self._scales[to_device(np.array(examples), self._source.device)] = frames.scales
        bounds, first = np.cumsum([0, *frames.lengths]), 0
        for number, block in enumerate(self._memory):
            start = self._filled[number]
            last = int(np.searchsorted(bounds, bounds[first] + len(block) - start, side="right")) - 1
            if last > first:
                self._filled[number] += int(bounds[last] - bounds[first])
                values = joined(frames.pieces)[bounds[first] : bounds[last]]
                block[start : self._filled[number]].copy_(values, non_blocking=True)
                kept = examples[first:last]
                self._block[kept], self._length[kept] = number, frames.lengths[first:last]
                self._start[kept] = start + bounds[first:last] - bounds[first]
                first = last
