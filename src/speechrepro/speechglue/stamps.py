"""Name a model's files cheaply, so that a checkpoint made with other weights is never resumed."""

from pathlib import Path

from speechrepro.core.files import PathLike, digest


def folder_stamp(folder: PathLike) -> str:
    files = {str(path.relative_to(folder)): path.stat() for path in Path(folder).rglob("*") if path.is_file()}
    shown = {name: (status.st_size, status.st_mtime_ns) for name, status in files.items() if not name.startswith(".")}
    return digest(shown)
