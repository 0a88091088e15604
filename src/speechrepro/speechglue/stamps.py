"""Name a model's files cheaply, so that a checkpoint made with other weights is never resumed."""

from collections.abc import Iterable
from pathlib import Path

from speechrepro.core.files import PathLike, digest


def files_stamp(files: Iterable[PathLike]) -> str:
    return digest({path.name: (path.stat().st_size, path.stat().st_mtime_ns) for path in map(Path, files)})
