"""The frame cache: run a frozen encoder once over a task, and read its output back, from a node's own disk."""

import errno
import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

import numpy as np
import torch

from speechrepro.core.errors import InputError
from speechrepro.core.files import PathLike
from speechrepro.core.items import Item, Items
from speechrepro.core.progress import progress
from speechrepro.core.worker import Work
from speechrepro.models.model import Model
from speechrepro.speechglue.frames import Frames, FrameSource, groups, stream
from speechrepro.speechglue.prepare import Examples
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
        return frames

    def make(numbers: list[int]) -> Iterator[Item]:
        wanted = groups(source(), numbers)
        for group, frames in zip(wanted, progress(stream(source(), wanted), "encoding", len(wanted)), strict=True):
            for number, (values, scale) in zip(group, frames, strict=True):
                kept = (values.sum(1, True, dtype=torch.float64) / values.shape[1]).float() if means else values
                yield Item(number, kept.cpu().numpy(), {"scale": scale, "length": int(source().lengths[number])})

    names = ["\n".join(examples.texts(example)) for example in range(len(examples))]
    work.keep_items(names, lambda: source().arithmetic, make)


class CachedFrames:
    """`lengths` are the encoder's own estimates, so that batches are grouped, and so summed, as they are on the fly."""

    symbols = 0

    def __init__(self, folder: Path, device: torch.device) -> None:
        self._stored = self._items = Items(folder)
        self.device, self.arithmetic = device, self._items.arithmetic
        layers, _, width = self._items.shapes[0]
        self.shape = layers, width
        self.lengths = np.array([note["length"] for note in self._items.notes])

    @contextmanager
    def staged(self, local_disk: PathLike) -> Iterator[None]:
        """Read from the node's disk within the block: a shared file system is too slow for random reads."""
        with on_local_disk(self._stored.shards, local_disk) as copies:
            if copies != self._stored.shards:
                self._items = self._stored.from_copies(dict(zip(self._stored.shards, copies, strict=True)))
            yield
        self._items = self._stored

    def fetch(self, group: Sequence[int]) -> list[Frames]:
        return [Frames(self._read(example), self._items.notes[example]["scale"]) for example in group]

    def _read(self, example: int) -> torch.Tensor:
        try:
            values = torch.from_numpy(self._items.mapped(example))
        except InputError:
            if self._items is not self._stored:
                self._stored.mapped(example)  # If the original is damaged too, this has it remade.
            raise
        return values.pin_memory() if self.device.type == "cuda" else values

    def compute(self, fetched: list[Frames]) -> list[Frames]:
        return [Frames(values.to(self.device, non_blocking=True), scale) for values, scale in fetched]


@contextmanager
def on_local_disk(files: list[Path], local_disk: PathLike) -> Iterator[list[Path]]:
    """In a SLURM job, copies that last as long as the block. Elsewhere, or without room, the files themselves."""
    if not files or "SLURM_JOB_ID" not in os.environ or _same_disk(files[0], Path(local_disk)):
        yield files
        return
    with ExitStack() as copies:
        size = sum(file.stat().st_size for file in files)
        try:
            if size > 0.9 * shutil.disk_usage(local_disk).free:
                raise OSError(errno.ENOSPC, "not enough room")
            files = [_copy(file, local_disk, copies) for file in progress(files, "copying frames")]
        except OSError as error:  # Other jobs on the node may fill the disk meanwhile.
            copies.close()
            print(f"{local_disk} cannot take {size / 1e9:.0f} GB of frames ({error}), so they are read in place.")
            print("If that is slow, lower speechglue.cache.largest_gb, and this probe will encode on the fly.")
        yield files


def _copy(file: Path, local_disk: PathLike, copies: ExitStack) -> Path:
    """The copy has no name on the disk, so a job that is killed leaves nothing behind."""
    handle = copies.enter_context(tempfile.TemporaryFile(dir=local_disk))  # noqa: SIM115
    return Path(shutil.copyfile(file, f"/proc/self/fd/{handle.fileno()}"))


def _same_disk(one: Path, other: Path) -> bool:
    return one.stat().st_dev == other.stat().st_dev
