"""Bring a frame cache to a compute node's own disk: a shared file system is too slow for its random reads."""

import errno
import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from speechrepro.core.files import PathLike
from speechrepro.core.progress import progress


@contextmanager
def on_local_disk(paths: Sequence[PathLike], local_disk: PathLike) -> Iterator[list[Path]]:
    """In a SLURM job, copies that last as long as the block. Elsewhere, or without room, the files themselves."""
    files = [Path(path) for path in paths]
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
