"""Unpacking downloaded archives, inside their folder and within a size limit."""

import tarfile
import zipfile
from pathlib import Path

from speechrepro.core.errors import InputError
from speechrepro.core.progress import progress

MAX_UNPACKED_BYTES = 500 << 30
MAX_MEMBERS = 5_000_000


def unpack(archive: Path, folder: Path) -> None:
    try:
        (_unzip if zipfile.is_zipfile(archive) else _untar)(archive, folder)
    except (tarfile.TarError, zipfile.BadZipFile, EOFError) as error:
        raise InputError(f"{archive}: cannot be unpacked: {error}") from error


def _refuse_too_large(archive: Path, size: int, members: int) -> None:
    if size > MAX_UNPACKED_BYTES or members > MAX_MEMBERS:
        raise InputError(f"{archive}: past the limit of {MAX_UNPACKED_BYTES >> 30} GiB or {MAX_MEMBERS:,} files")


def _unzip(archive: Path, folder: Path) -> None:
    with zipfile.ZipFile(archive) as zipped:
        _refuse_too_large(archive, sum(member.file_size for member in zipped.infolist()), len(zipped.infolist()))
        zipped.extractall(folder)  # drops drive letters, leading slashes and ".."


def _untar(archive: Path, folder: Path) -> None:
    size = 0
    with tarfile.open(archive, "r|*") as stream:
        for members, member in enumerate(progress(stream, f"unpacking {archive.name}"), start=1):
            size += member.size
            _refuse_too_large(archive, size, members)
            stream.extract(member, folder, filter="data")
