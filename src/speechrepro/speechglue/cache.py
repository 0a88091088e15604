"""The frame cache: run a frozen encoder once over a task, and read its output back."""

from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

import numpy as np
import torch

from speechrepro.core.items import Item, Items
from speechrepro.core.node import sized_as, to_device
from speechrepro.core.progress import progress
from speechrepro.core.worker import Work
from speechrepro.models.model import Model
from speechrepro.speechglue.examples import Examples
from speechrepro.speechglue.frames import FrameSource, groups, stream
from speechrepro.speechglue.packing import Frames
from speechrepro.speechglue.systems import KINDS


def encode(work: Work, kind: str, model: Model, means: bool) -> None:
    """An item is an example's float16 [layers, frames, width] states, named by its text.

    kind: the system's, in `KINDS`.
    means: keep only the float32 mean over frames, as one frame.
    """
    examples = Examples.load(work.input("examples"))

    @cache
    def source() -> FrameSource:
        frames: FrameSource = KINDS.load(kind)(model, examples, work.input("speech"), work.device)
        frames.may_overflow = False
        return frames

    def make(numbers: list[int]) -> Iterator[Item]:
        wanted = groups(source(), numbers)
        for group, frames in zip(wanted, progress(stream(source(), wanted), "encoding", len(wanted)), strict=True):
            for number, values, scale in zip(group, frames.examples(), frames.scales.tolist(), strict=True):
                kept = (values.sum(0, True, dtype=torch.float64) / len(values)).float() if means else values
                note = {"scale": scale, "length": int(source().lengths[number])}
                yield Item(number, kept.cpu().numpy().swapaxes(0, 1), note)

    names = ["\n".join(examples.texts(example)) for example in range(len(examples))]
    work.keep_items(names, lambda: source().arithmetic, make)


class CachedFrames(FrameSource):
    """`lengths` are the encoder's own estimates, so that batches are grouped, and so summed, as they are on the fly."""

    items: Items

    def __init__(self, folder: Path, device: torch.device) -> None:
        self.items, self.device = Items(folder), device
        self.arithmetic = self.items.arithmetic
        self.lengths = np.array([note["length"] for note in self.items.notes])

    @property
    def shape(self) -> tuple[int, int]:
        layers, _, width = self.items.shapes[0]
        return layers, width

    def fetch(self, group: Sequence[int]) -> Frames:
        """A CPU reads the file's own pages. For a GPU they are gathered where one copy can send them."""
        lengths = [self.items.shapes[example][1] for example in group]
        scales = torch.from_numpy(np.array([self.items.notes[example]["scale"] for example in group], np.float32))
        arrays = (self.items.mapped(example).swapaxes(0, 1) for example in group)
        if sized_as(self.device) == "cpu":
            return Frames([torch.from_numpy(array) for array in arrays], scales, lengths)
        values = torch.empty(sum(lengths), *self.shape, dtype=torch.float16, pin_memory=self.device.type == "cuda")
        for place, array in zip(np.split(values.numpy(), np.cumsum(lengths)[:-1]), arrays, strict=True):
            place[:] = array
        return Frames([values], scales, lengths)

    def compute(self, fetched: Frames) -> Frames:
        pieces = [piece.to(self.device, non_blocking=True) for piece in fetched.pieces]
        return Frames(pieces, to_device(fetched.scales.numpy(), self.device), fetched.lengths)
