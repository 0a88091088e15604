"""Many arrays of different lengths in one file, because cluster file systems have inode quotas.

A shard is the arrays' bytes one after another, then a JSON index, then the index's length in 8 bytes.
"""

import json
import math
import os
import time
from collections.abc import Sequence
from pathlib import Path
from types import TracebackType
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from speechrepro.core.errors import InputError
from speechrepro.core.files import PathLike, digest, read_json, write_text

FORMAT_VERSION = 1
CHECKPOINT_SECONDS = 20


class ShardWriter:
    """Appends arrays of one dtype. The shard appears only when the block ends without an error.

    A writer with the same `key` (settings, code and input) carries on from a killed one: skip the first
    `len(writer)` items. Each array may carry a JSON-like `note`, and the shard may carry `metadata`.
    """

    def __init__(self, path: PathLike, dtype: DTypeLike, key: object, metadata: Any = None) -> None:
        self.path, self.dtype, self.metadata = Path(path), np.dtype(dtype), metadata
        self._key = digest(key, self.dtype.str, FORMAT_VERSION)
        self._data = self.path.with_name(f".{self.path.name}.partial")
        self._checkpoint = self.path.with_name(f".{self.path.name}.checkpoint")
        self.path.parent.mkdir(parents=True, exist_ok=True)
        state = read_json(self._checkpoint) if self._checkpoint.exists() and self._data.exists() else {}
        if state.get("key") != self._key:
            self._checkpoint.unlink(missing_ok=True)
            state = {"shapes": [], "notes": [], "bytes": 0}
        self._shapes, self._notes = state["shapes"], state["notes"]
        self._file = self._data.open("ab")
        self._file.truncate(state["bytes"])
        self._file.seek(state["bytes"])
        self._saved_at = time.monotonic()

    def __len__(self) -> int:
        return len(self._shapes)

    def append(self, array: np.ndarray, note: Any = None) -> None:
        self._file.write(np.ascontiguousarray(array, self.dtype).reshape(-1).view(np.uint8).data)
        self._shapes.append(list(array.shape))
        self._notes.append(note)
        if time.monotonic() - self._saved_at > CHECKPOINT_SECONDS:
            self.checkpoint()

    def checkpoint(self) -> None:
        self._sync()
        size = sum(map(math.prod, self._shapes)) * self.dtype.itemsize
        state = {"key": self._key, "shapes": self._shapes, "notes": self._notes, "bytes": size}
        write_text(json.dumps(state), self._checkpoint)  # indenting a long index would take seconds
        self._saved_at = time.monotonic()

    def _sync(self) -> None:
        self._file.flush()
        os.fsync(self._file.fileno())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        with self._file:
            if error is not None:
                self.checkpoint()
                return
            index = {"version": FORMAT_VERSION, "dtype": self.dtype.str, "shapes": self._shapes, "notes": self._notes}
            encoded = json.dumps(index | {"key": self._key, "metadata": self.metadata}).encode()
            self._file.write(encoded + len(encoded).to_bytes(8, "little"))
            self._sync()
        self._data.replace(self.path)
        self._checkpoint.unlink(missing_ok=True)


class Shard(Sequence[np.ndarray]):
    """A finished shard. It holds no open file and reads only the array asked for, so memory stays flat."""

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)
        try:
            with self.path.open("rb") as file:
                end = file.seek(-8, os.SEEK_END)
                length = int.from_bytes(file.read(8), "little")
                file.seek(end - length)
                index = json.loads(file.read(length))
        except FileNotFoundError:
            raise
        except (OSError, ValueError, OverflowError) as error:
            raise InputError(f"{path}: this shard is damaged; delete it and run again") from error
        self.dtype = np.dtype(index["dtype"])
        self.shapes: list[tuple[int, ...]] = [tuple(shape) for shape in index["shapes"]]
        self.notes: list[Any] = index["notes"]
        self.metadata: Any = index["metadata"]
        self.key: str = index["key"]
        self.offsets = np.cumsum([0, *(int(np.prod(shape)) for shape in self.shapes)]) * self.dtype.itemsize

    def __len__(self) -> int:
        return len(self.shapes)

    def __getitem__(self, item: int) -> np.ndarray:  # type: ignore[override]
        item = range(len(self))[item]
        shape = self.shapes[item]
        return np.fromfile(self.path, self.dtype, int(np.prod(shape)), offset=int(self.offsets[item])).reshape(shape)

    def mapped(self, item: int) -> np.ndarray:
        """The array as a copy-on-write view of the file, released when the array is."""
        return np.memmap(self.path, self.dtype, "c", int(self.offsets[item]), self.shapes[item])
