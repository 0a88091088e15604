"""Read items from a node's own disk, since a shared file system is slow at random reads."""

import errno
import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from shutil import disk_usage

from speechrepro.core.files import PathLike
from speechrepro.core.items import Items

MOUNTS = Path("/proc/self/mountinfo")
IN_MEMORY = {"tmpfs", "ramfs", "devtmpfs", "rootfs"}
SHARED = {"nfs", "nfs4", "lustre", "gpfs", "beegfs", "ceph", "cifs", "panfs", "wekafs"}
FEWEST_PASSES = 2  # making the copy is itself one


@contextmanager
def staged(items: Items | None, local_disk: PathLike, passes: float) -> Iterator[None]:
    """In a SLURM job that makes several `passes` over the items, read a copy within the block.

    The copy has no name on the disk, so a job that is killed leaves nothing behind.
    """
    with ExitStack() as copy:
        if items and passes >= FEWEST_PASSES and "SLURM_JOB_ID" in os.environ:
            try:
                _stage(items, Path(local_disk), copy)
            except OSError as error:  # Other jobs on the node may fill the disk meanwhile.
                with suppress(OSError):  # Closing writes what is buffered.
                    copy.close()
                print(f"{local_disk} cannot take {items.nbytes / 1e9:.1f} GB ({error}), so they are read in place.")
                print("If that is slow, set the resource `tmpdir` to a disk of the node's own that has room.")
        yield


def _stage(items: Items, local_disk: Path, copy: ExitStack) -> None:
    kind, size = file_system(local_disk), items.nbytes
    if kind in IN_MEMORY:
        raise OSError("it is held in memory, where a copy would count against the job's")
    if kind in SHARED or _same_disk(items.shards[0], local_disk):
        return
    if size > 0.9 * disk_usage(local_disk).free:
        raise OSError(errno.ENOSPC, "not enough room")
    file = copy.enter_context(tempfile.TemporaryFile(dir=local_disk))  # noqa: SIM115
    os.posix_fallocate(file.fileno(), 0, size)  # so that the next job on this node sees the room as taken
    copy.enter_context(items.copied_to(file))


def file_system(folder: Path) -> str:
    """The type of the mount that has the folder's device number, whatever links lead there. Empty if there is none."""
    device = folder.stat().st_dev
    mounts = (line.split() for line in MOUNTS.read_text(errors="replace").splitlines())
    own = (fields for fields in mounts if fields[2] == f"{os.major(device)}:{os.minor(device)}")
    return next((fields[fields.index("-") + 1] for fields in own), "")


def _same_disk(one: Path, other: Path) -> bool:
    return one.stat().st_dev == other.stat().st_dev
