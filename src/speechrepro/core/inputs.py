"""What jobs read from outside the store, each with the identity that stands for it in a key."""

import os
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from fnmatch import fnmatch
from pathlib import Path
from typing import Any, Self

from speechrepro.core.downloads import (
    Folder,
    Hub,
    Source,
    Url,
    damaged_files,
    is_finished,
    lacking_members,
    listed_sizes,
    listing_path,
    local_folder,
    record_path,
)
from speechrepro.core.errors import InputError
from speechrepro.core.files import PathLike, digest, file_sha256, read_json, write_json
from speechrepro.core.progress import progress

# A file's dates tick coarsely, so one that has only just changed could change again under the same dates.
SETTLED_SECONDS = 2
# What lies beside a model's weights and is never loaded.
NOT_LOADED = """
    .* *~ *.bak *.md *.log *.png *.pdf README* LICENSE* notes* optimizer.* scheduler.* scaler.* rng_state*
    trainer_state.json training_args.* *_results.json events.out.tfevents.*
""".split()  # noqa: SIM905


def _stamp(path: PathLike) -> str:
    """Changes when the content may have. No program can set the last of these dates back."""
    status = Path(path).stat()
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


@dataclass(frozen=True)
class Input:
    """A file or folder for a job's settings. Only `identity` enters a key.

    `files` are the path, stamp and hash of each of the user's own files. A download has a `source` in their place,
    and is not `present` in a dry run that comes before it, or if it is damaged.
    """

    identity: str
    path: Path = field(compare=False)
    files: tuple[tuple[str, str, str], ...] = field(default=(), compare=False, repr=False)
    source: Hub | Url | None = field(default=None, compare=False)
    present: bool = field(default=True, compare=False)

    def check_unchanged(self) -> None:
        for path, stamp, sha256 in self.files:
            if not Path(path).is_file() or (_stamp(path) != stamp and file_sha256(path) != sha256):
                raise InputError(f"{path} has changed since this run began, so nothing is kept from it; run again")


class FileCache:
    """Facts about files, remembered until a file's size, dates or inode change. Leaving the block saves them."""

    def __init__(self, results: PathLike) -> None:
        self._path, self._changed = Path(results, ".file-cache.json"), False
        try:
            self._known: dict[str, dict[str, Any]] = dict(read_json(self._path))
        except (OSError, ValueError, TypeError):
            self._known = {}

    def get(self, path: PathLike, fact: str, find: Callable[[Path], Any]) -> Any:
        """`find` gives a JSON-like value. What it raises is not remembered."""
        stamp = _stamp(path)
        if fact not in self._known.get(stamp, ()):
            settled = time.time() - Path(path).stat().st_ctime > SETTLED_SECONDS
            value = find(Path(path))
            if not settled:
                return value
            self._known.setdefault(stamp, {})[fact], self._changed = value, True
        return self._known[stamp][fact]

    def file(self, path: PathLike) -> Input:
        """One of the user's files. Its identity is its SHA-256."""
        path = Path(path).expanduser()
        if not path.is_file():
            raise InputError(f"{path}: no such file")
        try:
            stamp, sha256 = _stamp(path), self.get(path, "sha256", file_sha256)
        except OSError as error:
            raise InputError(f"{path}: cannot be read ({error.strerror})") from error
        return Input(sha256, path, ((str(path), stamp, sha256),))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._changed:
            with suppress(OSError):  # a folder that cannot be written to can still be planned
                write_json(self._known, self._path)
            self._changed = False


class Inputs(FileCache):
    """Identifies the inputs of one results folder. `pins` are the hub revisions that it has used."""

    def __init__(self, results: PathLike, downloads: PathLike) -> None:
        super().__init__(results)
        self.results, self.downloads, self._pins_file = Path(results), Path(downloads), Path(results, "revisions.json")
        self.pins: dict[str, str] = read_json(self._pins_file) if self._pins_file.exists() else {}

    def files(self, folder: PathLike, paths: Iterable[PathLike]) -> Input:
        """Several files, identified by their content and their names within `folder`."""
        found = [self.file(path) for path in progress(sorted(map(Path, paths)), f"hashing {Path(folder).name}")]
        names = {os.path.relpath(each.path, folder): each.identity for each in found}
        return Input(digest(names), Path(folder), tuple(each.files[0] for each in found))

    def source(self, source: Source) -> Input:
        """The folder of a model or corpus. A hub's is identified by its name and revision."""
        if isinstance(source, Folder):
            loaded = (file for file in source.files() if not any(fnmatch(Path(file).name, n) for n in NOT_LOADED))
            return self.files(source.path, loaded)
        file = record_path(source, self.downloads)
        record = read_json(file) if file.exists() else None
        if isinstance(source, Url):
            if record and not source.checksum:
                self.pins[source.name] = digest(record["sha256"])
            identity = source.checksum or self.pins.get(source.name, source.url)
        else:
            if record:
                self.pins.setdefault(source.name, record["revision"])
            revision = self.pins.get(source.name)
            if revision and not (record and record["revision"] == revision):
                source = replace(source, revision=revision)
            identity = f"{source.repo}@{revision or '?'} {' '.join(source.files)}".strip()
        finished = is_finished(source, self.downloads)
        present = finished and not damaged_files(source, self.downloads, lambda file: self.file(file).identity)
        return Input(identity, local_folder(source, self.downloads), source=source, present=present)

    def lacking_part(self, archive: Input, members: Sequence[str]) -> list[Input]:
        """The download that unpacks those of an archive's `members` that are not on disk, if there are any."""
        if not isinstance(archive.source, Url) or not (listing := listing_path(archive.path)):
            return []
        sizes = self.get(listing, f"sizes {digest(members)}", lambda file: listed_sizes(file, members))
        if not (lacking := lacking_members(archive.path, sizes)):
            return []
        is_kept = (archive.path / archive.source.file_name).exists()
        size, unpacked_size = 0 if is_kept else archive.source.size, sum(sizes[name] for name in lacking)
        source = replace(archive.source, members=tuple(lacking), size=size, unpacked_size=unpacked_size)
        return [replace(archive, source=source, present=False)]

    def has_used(self, source: Hub) -> bool:
        """Whether it is pinned by this results folder, or has been downloaded."""
        return source.name in self.pins or record_path(source, self.downloads).exists()

    def save_pins(self) -> None:
        if self.pins:
            write_json(dict(sorted(self.pins.items())), self._pins_file)
