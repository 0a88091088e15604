"""What a long job has done so far, so that a killed one carries on."""

import time
from pathlib import Path

import numpy as np

from speechrepro.core.files import PathLike, atomic

SAVE_SECONDS = 20.0


class Journal:
    """Named arrays, saved now and then. A file written under another `key` is ignored."""

    def __init__(self, path: PathLike, key: str) -> None:
        self.path, self.key = Path(path), key
        self.entries: dict[str, np.ndarray] = {}
        self._saved_at = time.monotonic()
        if self.path.exists():
            with np.load(self.path) as saved:
                if saved["key"] == key:
                    self.entries = {name: saved[name] for name in saved.files if name != "key"}

    def record(self, entries: dict[str, np.ndarray]) -> None:
        self.entries |= entries
        if time.monotonic() - self._saved_at >= SAVE_SECONDS:
            self.save()

    def forget(self, prefix: str) -> None:
        self.entries = {name: array for name, array in self.entries.items() if not name.startswith(prefix)}

    def save(self) -> None:
        write_arrays({"key": np.array(self.key), **self.entries}, self.path)
        self._saved_at = time.monotonic()

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)


def write_arrays(arrays: dict[str, np.ndarray], path: PathLike) -> None:
    with atomic(path) as temporary:
        np.savez(temporary, allow_pickle=False, **arrays)


def read_arrays(path: PathLike) -> dict[str, np.ndarray]:
    with np.load(path) as arrays:
        return dict(arrays)
