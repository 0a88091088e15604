"""Fetching a model or corpus: resumably, checked, held to what was first seen, and unpacked within its folder."""

import fnmatch
import posixpath
import shutil
import sys
import tarfile
import zipfile
from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import requests
from filelock import FileLock
from huggingface_hub import HfApi, constants, hf_hub_download
from huggingface_hub.errors import HTTPError

from speechrepro.core.downloads import (
    LISTING,
    Hub,
    Url,
    damaged_files,
    is_finished,
    lacking_members,
    listed_sizes,
    local_folder,
    marker_path,
    record_path,
    staging_folder,
)
from speechrepro.core.errors import InputError, Problems
from speechrepro.core.files import PathLike, file_hash, file_sha256, read_json, write_json, write_text
from speechrepro.core.progress import progress

SETTINGS_FILES = ("*.json", "*.txt", "*.model")
WEIGHTS_IN_ORDER_OF_CHOICE = (("model.safetensors", "model-*.safetensors"), ("pytorch_model*.bin",))
ADAPTERS_IN_ORDER_OF_CHOICE = (("adapter_model.safetensors",), ("adapter_model.bin",))
MEGABYTE = 1 << 20
MAX_UNPACKED_BYTES = 500 << 30
MAX_MEMBERS = 5_000_000
# The hub's client overflows on a timeout of years, which some mirrors advise, whenever it opens a new connection.
constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, 86_400)


def download_all(sources: Iterable[Hub | Url], downloads: PathLike) -> None:
    """One that fails does not hold up the others."""
    problems = Problems()
    for source in sources:
        members = source.members if isinstance(source, Url) else ()
        action = f"Unpacking {len(members):,} files of" if members else "Downloading"
        print(f"{action} {source.origin}", file=sys.__stderr__)
        with problems.gather():
            download(source, downloads)
    problems.check()


def download(source: Hub | Url, downloads: PathLike) -> None:
    folder, record = local_folder(source, downloads), record_path(source, downloads)
    record.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(record.with_suffix(".lock")):  # runs with different results may share these downloads
        damaged = damaged_files(source, downloads)
        if is_finished(source, downloads) and not damaged:
            return
        for file in (marker_path(source, downloads), *damaged):
            file.unlink(missing_ok=True)
        first = read_json(record) if record.exists() else None
        if isinstance(source, Hub):
            seen = _from_hub(source, folder, first["revision"] if first else source.revision)
            _hold_to_record(seen, first, record)
            write_json(seen, record)
        elif source.in_part:
            _download_part(source, downloads, first)
            return
        else:
            _download_file(source, downloads, first)
        write_text("", marker_path(source, downloads))


def _download_file(source: Url, downloads: PathLike, first: dict[str, Any] | None) -> None:
    folder, record = local_folder(source, downloads), record_path(source, downloads)
    file = _from_url(source, staging_folder(source, downloads))
    seen = {"origin": source.origin, "revision": None, "sha256": {file.name: file_sha256(file)}}
    try:
        _hold_to_checksum(source, file)
        _hold_to_record(seen, first, record)
        if source.unpack:
            unpack(file, folder)
    except InputError:
        file.unlink()
        raise
    write_json(seen, record)
    if not source.unpack:
        folder.mkdir(exist_ok=True)
        file.replace(folder / file.name)
    shutil.rmtree(file.parent)


def _download_part(source: Url, downloads: PathLike, first: dict[str, Any] | None) -> None:
    """The archive is kept for the next part that is wanted. It is fetched again if it has been deleted or damaged."""
    folder = local_folder(source, downloads)
    archive, listing = folder / source.file_name, folder / LISTING
    if not (first and archive.exists() and file_sha256(archive) == first["sha256"].get(archive.name)):
        for stale in (archive,) if first else (archive, listing):
            stale.unlink(missing_ok=True)
        _download_file(replace(source, unpack=False), downloads, first)
    with _naming_faults_of(archive):
        if not listing.exists():
            files = (member for member, _ in _tar_members(archive, "listing") if not member.isdir())
            write_json({_name(member): member.size for member in files}, listing)
        if lacking := lacking_members(folder, listed_sizes(listing, source.members)):
            _untar(archive, folder, only=set(lacking))
    if not is_finished(source, downloads):
        raise InputError(f"{archive} does not hold the files that {listing} lists; delete that file and run again")


def _hold_to_checksum(source: Url, file: Path) -> None:
    algorithm, _, expected = (source.checksum or "").partition(":")
    if expected and (found := file_hash(file, algorithm)) != expected:
        raise InputError(f"{source.url}: wrong checksum: its {algorithm} is {found}, and should be {expected}")


def _hold_to_record(seen: dict[str, Any], first: dict[str, Any] | None, record: Path) -> None:
    if first and not first["sha256"].items() <= seen["sha256"].items():
        raise InputError(
            f"{seen['origin']}: its checksum differs from the first download's; delete {record} to accept it"
        )


def _from_hub(source: Hub, folder: Path, revision: str | None) -> dict[str, Any]:
    if constants.HF_HUB_OFFLINE:
        raise InputError(
            f"{source.repo} is not downloaded whole, and the hub is set offline; run the `download` target first"
        )
    try:
        listing: Any = HfApi().repo_info(source.repo, repo_type=source.repo_type, revision=revision)
        names = choose_files([file.rfilename for file in listing.siblings or ()], source)
        for name in progress(names, source.repo):
            hf_hub_download(source.repo, name, repo_type=source.repo_type, revision=listing.sha, local_dir=folder)
    except HTTPError as error:
        raise InputError(f"cannot download {source.origin}: {str(error).strip()}") from error
    return {"origin": source.origin, "revision": listing.sha, "sha256": {n: file_sha256(folder / n) for n in names}}


def choose_files(names: list[str], source: Hub) -> list[str]:
    def matching(patterns: tuple[str, ...]) -> list[str]:
        return [name for name in names if any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)]

    def first_of(choices: tuple[tuple[str, ...], ...]) -> list[str]:
        return next(filter(None, map(matching, choices)), [])

    weights = first_of(WEIGHTS_IN_ORDER_OF_CHOICE) + first_of(ADAPTERS_IN_ORDER_OF_CHOICE)
    wanted = matching(source.files) if source.files else weights
    if not wanted:
        raise InputError(f"{source.origin} has no {', '.join(source.files) or 'safetensors or PyTorch weights'}")
    return sorted(wanted if source.files else wanted + [name for name in matching(SETTINGS_FILES) if "/" not in name])


def _from_url(source: Url, staging: Path) -> Path:
    """Append to whatever an earlier try left in `staging`, unless the server's file has changed since."""
    staging.mkdir(parents=True, exist_ok=True)
    file, version = staging / source.file_name, staging / ".version"
    headers = {"Accept-Encoding": "identity"}
    if file.exists() and version.exists():
        headers["Range"] = f"bytes={file.stat().st_size}-"
        headers |= {"If-Range": version.read_text()} if version.read_text() else {}
    try:
        with requests.get(source.url, headers=headers, stream=True, timeout=60) as response:
            if response.status_code == requests.codes.range_not_satisfiable:  # it is all here already
                return file
            response.raise_for_status()
            size = int(response.headers.get("Content-Length", 0))
            if size > MAX_UNPACKED_BYTES:
                raise InputError(f"{source.url}: larger than the limit of {MAX_UNPACKED_BYTES >> 30} GiB")
            with file.open("ab" if response.status_code == requests.codes.partial_content else "wb") as output:
                write_text(response.headers.get("ETag") or response.headers.get("Last-Modified", ""), version)
                blocks = response.iter_content(MEGABYTE)
                output.writelines(progress(blocks, f"{file.name} (MB)", -(-size // MEGABYTE) or None))
    except requests.RequestException as error:
        raise InputError(f"the download of {source.url} stopped ({error}); run again to resume it") from error
    return file


def unpack(archive: Path, folder: Path) -> None:
    with _naming_faults_of(archive):
        (_unzip if zipfile.is_zipfile(archive) else _untar)(archive, folder)


@contextmanager
def _naming_faults_of(archive: Path) -> Iterator[None]:
    try:
        yield
    except (tarfile.TarError, zipfile.BadZipFile, EOFError) as error:
        raise InputError(f"{archive}: cannot be unpacked: {error}") from error


def _refuse_too_large(archive: Path, size: int, members: int) -> None:
    if size > MAX_UNPACKED_BYTES or members > MAX_MEMBERS:
        raise InputError(f"{archive}: past the limit of {MAX_UNPACKED_BYTES >> 30} GiB or {MAX_MEMBERS:,} files")


def _unzip(archive: Path, folder: Path) -> None:
    with zipfile.ZipFile(archive) as zipped:
        _refuse_too_large(archive, sum(member.file_size for member in zipped.infolist()), len(zipped.infolist()))
        zipped.extractall(folder)  # drops drive letters, leading slashes and ".."


def _tar_members(archive: Path, action: str) -> Iterator[tuple[tarfile.TarInfo, tarfile.TarFile]]:
    """Each member, and the stream to read it from."""
    size = 0
    with tarfile.open(archive, "r|*") as stream:
        for members, member in enumerate(progress(stream, f"{action} {archive.name}"), start=1):
            size += member.size
            _refuse_too_large(archive, size, members)
            yield member, stream


def _untar(archive: Path, folder: Path, only: Container[str] | None = None) -> None:
    for member, stream in _tar_members(archive, "unpacking"):
        if only is None or _name(member) in only:
            stream.extract(member, folder, filter="data")


def _name(member: tarfile.TarInfo) -> str:
    """Where it lands, from the folder that it is unpacked into."""
    return posixpath.normpath(member.name.lstrip("/"))
