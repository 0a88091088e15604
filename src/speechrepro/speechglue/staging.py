"""Bring a frame cache to a compute node's own disk: a shared file system is too slow for its random reads."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from speechrepro.core.files import PathLike
from speechrepro.core.progress import progress


@contextmanager
def on_local_disk(paths: Sequence[PathLike], local_disk: PathLike) -> Iterator[list[Path]]:
    """In a SLURM job, copies that are deleted afterwards. Elsewhere, or without room, the files themselves."""
    files = [Path(path) for path in paths]
    if not files or "SLURM_JOB_ID" not in os.environ or _same_disk(files[0], Path(local_disk)):
        yield files
        return
    with tempfile.TemporaryDirectory(prefix="speechglue-", dir=local_disk) as folder:
        size = sum(file.stat().st_size for file in files)
        if size < 0.9 * shutil.disk_usage(folder).free:
            files = [Path(shutil.copy(file, folder)) for file in progress(files, "copying frames")]
        else:
            print(f"{local_disk} has no room for {size / 1e9:.0f} GB of frames, so they are read in place.")
            print("If that is slow, lower speechglue.cache.largest_gb, and this probe will encode on the fly.")
        yield files


def _same_disk(one: Path, other: Path) -> bool:
    return one.stat().st_dev == other.stat().st_dev
