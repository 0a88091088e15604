"""Arrays that recur between jobs, such as a sentence in a voice, found again by name whichever job made them.

They lie many to a file, because cluster file systems have inode quotas. A shard is written once, by one job: the
arrays' bytes, a JSON index, 16 bytes of hash for each name, and then the size of the index and the count, in 8 each.
A folder of shards has a subfolder for each arithmetic, such as int8 or float16, so that they are never mixed.
"""

import hashlib
import json
import math
import mmap
import os
import secrets
import struct
import time
import weakref
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, Self

import numpy as np

from speechrepro.core.errors import InputError
from speechrepro.core.files import PathLike, atomic
from speechrepro.core.progress import progress

INDEX = "items.npz"
NAME, FOOTER = np.dtype("S16"), struct.Struct("<QQ")
# A killed job loses its open shard. They start short and then double, so that a long job makes few files.
FIRST_SHARD_SECONDS, LONGEST_SHARD_SECONDS = 20, 300
OPEN_SHARDS = 200  # a process may usually have 1,024 files open
COPYING_THREADS, BYTES_COPIED_AT_ONCE = 4, 10**8


class Item(NamedTuple):
    """`number` is its place among the names that the job asked for. `note` is JSON-like."""

    number: int
    array: np.ndarray
    note: Any = None


def hashed(names: Iterable[str]) -> np.ndarray:
    return np.frombuffer(b"".join(hashlib.sha256(name.encode()).digest()[: NAME.itemsize] for name in names), NAME)


def _footer(file: BinaryIO) -> tuple[int, int, int]:
    """Where the index starts, its size, and the count of items."""
    end = file.seek(0, os.SEEK_END) - FOOTER.size
    file.seek(max(end, 0))
    size, count = FOOTER.unpack(file.read().rjust(FOOTER.size, b"\xff"))
    return end - count * NAME.itemsize - size, size, count


def _names_in(shard: Path) -> np.ndarray:
    """None if the shard is cut off. Its own name ends with its size."""
    if not shard.stem.endswith(f"-{shard.stat().st_size}"):
        return np.zeros(0, NAME)
    with shard.open("rb") as file:
        start, size, count = _footer(file)
        if start < 0:
            return np.zeros(0, NAME)
        file.seek(start + size)
        return np.frombuffer(file.read(count * NAME.itemsize), NAME)


class Locations(NamedTuple):
    """For each name, the number of its shard (-1 if there is none), and its place there."""

    shards: list[Path]
    shard: np.ndarray
    place: np.ndarray

    @classmethod
    def find(cls, folder: Path, names: np.ndarray) -> Self:
        distinct, inverse = np.unique(names, return_inverse=True)
        shards: list[Path] = []
        shard, place = np.full((2, len(distinct)), -1, np.int32)
        for path in sorted(folder.glob("*.shard")) if len(names) else ():
            held = _names_in(path)
            slots = np.searchsorted(distinct, held).clip(max=len(distinct) - 1)
            if len(new := np.flatnonzero((distinct[slots] == held) & (shard[slots] < 0))):
                shard[slots[new]], place[slots[new]] = len(shards), new
                shards.append(path)
        return cls(shards, shard[inverse], place[inverse])

    def save(self, result: Path, stage_folder: Path) -> dict[str, int]:
        """Write the index that `Items` reads, and give the size of each shard that it names."""
        sizes = {path.relative_to(stage_folder).as_posix(): path.stat().st_size for path in self.shards}
        with atomic(result / INDEX) as temporary:
            np.savez(temporary, shards=np.array(list(sizes), str), shard=self.shard, place=self.place)
        return sizes


def write_items(folder: Path, names: np.ndarray, items: Iterable[Item], check: Callable[[], None]) -> int:
    """Write shards, and count the items. An error keeps those before it. `check` raises if a shard must not be kept."""
    folder.mkdir(parents=True, exist_ok=True)
    waiting, seconds, total = iter(items), FIRST_SHARD_SECONDS, 0
    while (first := next(waiting, None)) is not None:
        token, deadline = secrets.token_hex(6), time.monotonic() + seconds
        partial = folder / f"{token}.partial"
        try:
            with partial.open("wb") as file:
                entries, numbers = [_append(file, first)], [first.number]
                try:
                    while time.monotonic() < deadline and (item := next(waiting, None)) is not None:
                        entries.append(_append(file, item))
                        numbers.append(item.number)
                finally:
                    index = json.dumps(entries).encode()
                    file.write(index + names[numbers].tobytes() + FOOTER.pack(len(index), len(numbers)))
                    file.flush()
                    os.fsync(file.fileno())
                    check()
                    partial.rename(folder / f"{token}-{file.tell()}.shard")
        finally:
            partial.unlink(missing_ok=True)
        seconds, total = min(2 * seconds, LONGEST_SHARD_SECONDS), total + len(numbers)
    return total


def _append(file: BinaryIO, item: Item) -> tuple[Any, ...]:
    content = np.ascontiguousarray(item.array).reshape(-1).view(np.uint8).data
    entry = file.tell(), item.array.dtype.str, item.array.shape, zlib.crc32(content), item.note
    file.write(content)
    return entry


class _OpenShard:
    """Closes once nothing refers to it, so that no thread loses it in the middle of a read."""

    def __init__(self, path: Path) -> None:
        self._descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)

    def fileno(self) -> int:
        return self._descriptor


class Items(Sequence[np.ndarray]):
    """The items of a finished result, in its order. It reads only the array asked for, and threads may share it.

    Each array is checked against its index the first time that it is read. The shards last read stay open, since
    opening a file on a shared disk can take longer than reading an item.
    """

    def __init__(self, result: PathLike) -> None:
        with np.load(Path(result, INDEX)) as index:
            self.shards = [Path(result).parent / name for name in index["shards"].tolist()]
            self._shard, places = index["shard"].tolist(), index["place"].tolist()
        self.arithmetic = self.shards[0].parent.name if self.shards else ""
        indexes = [self._index(shard) for shard in self.shards]
        self._entries = [indexes[shard][place] for shard, place in zip(self._shard, places, strict=True)]
        self.shapes: list[tuple[int, ...]] = [tuple(entry[2]) for entry in self._entries]
        self.notes: list[Any] = [entry[4] for entry in self._entries]
        self._checked, self._open = np.zeros(len(self), bool), lru_cache(OPEN_SHARDS)(_OpenShard)
        self._copy: tuple[BinaryIO, list[int]] | None = None

    def _index(self, shard: Path) -> list[Any]:
        with shard.open("rb") as file:
            start, size, _ = _footer(file)
            try:
                file.seek(start)
                return list(json.loads(file.read(size)))
            except (OSError, ValueError, OverflowError):
                raise _damaged(shard) from None

    def __len__(self) -> int:
        return len(self._entries)

    def __getitem__(self, item: int) -> np.ndarray:  # type: ignore[override]
        (file, offset), content = self._locate(item), np.empty(self._size(item), np.uint8)
        done = 0
        while done < len(content):
            if not (count := os.preadv(file.fileno(), [content[done:].data], offset + done)):
                raise _damaged(self.shards[self._shard[item]])
            done += count
        return self._array(item, content)

    def mapped(self, item: int) -> np.ndarray:
        """The array as a copy-on-write view of the file, released when the array is."""
        file, offset = self._locate(item)
        lead = offset % mmap.ALLOCATIONGRANULARITY
        pages = mmap.mmap(file.fileno(), lead + self._size(item), access=mmap.ACCESS_COPY, offset=offset - lead)
        return self._array(item, np.frombuffer(pages, np.uint8, offset=lead))

    @property
    def nbytes(self) -> int:
        return sum(map(self._size, range(len(self))))

    @contextmanager
    def copied_to(self, file: BinaryIO) -> Iterator[None]:
        """Write these items, and no others of their shards, into an empty file, and read from it within the block."""
        order = sorted(range(len(self)), key=lambda item: (self._shard[item], self._entries[item][0]))
        offsets = [0] * len(self)

        def read(item: int) -> np.ndarray:
            return self[item].reshape(-1).view(np.uint8)

        step = 1 + len(self) * BYTES_COPIED_AT_ONCE // max(1, self.nbytes)
        with ThreadPoolExecutor(COPYING_THREADS) as pool:
            for start in progress(range(0, len(order), step), "copying to the node's disk"):
                block = order[start : start + step]
                for item, content in zip(block, pool.map(read, block), strict=True):
                    offsets[item] = file.tell()
                    file.write(content.data)
        file.flush()
        self._copy = file, offsets
        try:
            yield
        finally:
            self._copy = None

    def _size(self, item: int) -> int:
        return np.dtype(self._entries[item][1]).itemsize * math.prod(self.shapes[item])

    def _locate(self, item: int) -> tuple[BinaryIO | _OpenShard, int]:
        if copy := self._copy:
            return copy[0], copy[1][item]
        return self._open(self.shards[self._shard[item]]), self._entries[item][0]

    def _array(self, item: int, content: np.ndarray) -> np.ndarray:
        _, dtype, shape, checksum, _ = self._entries[item]
        if not self._checked[item]:
            if zlib.crc32(content.data) != checksum:
                raise _damaged(self.shards[self._shard[item]])
            self._checked[item] = True
        return content.view(dtype).reshape(shape)


def _damaged(shard: Path) -> InputError:
    shard.unlink(missing_ok=True)
    return InputError(f"{shard} was damaged; run again, and its items are remade")
