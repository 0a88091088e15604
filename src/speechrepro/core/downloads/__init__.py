"""Where models and corpora come from, and where their local copies lie."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from speechrepro.core.errors import InputError
from speechrepro.core.files import PathLike, digest, file_sha256, read_json

MARKER, LISTING = ".complete", ".listing.json"
HUB_NAME = re.compile(r"(?P<repo>\w[\w.-]*/\w[\w.-]*)(@(?P<revision>[\w.-]+))?", re.ASCII)


@dataclass(frozen=True)
class Hub:
    """Files on the Hugging Face hub. With no `files` patterns: a model's settings and one copy of its weights."""

    repo: str
    revision: str | None = None
    files: tuple[str, ...] = ()
    repo_type: str = "model"

    @property
    def name(self) -> str:
        revision = f"@{self.revision}" if self.revision else ""
        selection = f"-{digest(self.files)[:8]}" if self.files else ""
        return self.repo.replace("/", "--") + revision + selection

    @property
    def origin(self) -> str:
        return f"https://huggingface.co/{'datasets/' if self.repo_type == 'dataset' else ''}{self.repo}"


@dataclass(frozen=True)
class Url:
    """One file, kept under the last part of its address, or one archive, unpacked. `checksum` is `algorithm:hex`.

    A tar archive that is unpacked `in_part` is kept, with a listing of its files, and only its `members` are unpacked.
    `size` and `unpacked_size` are rough counts of the bytes to fetch and to unpack, or 0 if they are not known.
    """

    name: str
    url: str
    checksum: str | None = None
    unpack: bool = False
    in_part: bool = field(default=False, compare=False)
    members: tuple[str, ...] = field(default=(), repr=False)
    size: float = field(default=0, compare=False)
    unpacked_size: float = field(default=0, compare=False)

    @property
    def origin(self) -> str:
        return self.url

    @property
    def file_name(self) -> str:
        return Path(urlsplit(self.url).path).name


@dataclass(frozen=True)
class Folder:
    """A model or corpus that the user already has."""

    path: str

    def files(self) -> list[str]:
        return sorted(str(file) for file in Path(self.path).iterdir() if file.is_file() and file.name[0] != ".")


Source = Hub | Url | Folder


def model_source(
    name: str, files: tuple[str, ...] = (), has_used: Callable[[Hub], bool] = lambda hub: False
) -> Hub | Folder:
    """A config's model: a folder if there is one, else `owner/name` or `owner/name@revision` on the hub.

    Where `owner` is a folder, a name without a revision is a mistyped path, unless `has_used` knows it from the hub.
    """
    folder = Path(name).expanduser()
    if folder.is_dir():
        return Folder(str(folder))
    if folder.is_file():
        raise InputError(f"model `{name}` is a file; name the folder that holds it")
    if not (match := HUB_NAME.fullmatch(name)):
        hint = ": no such folder" if "/" in name else ""
        raise InputError(f"model `{name}` is neither a folder nor a hub name of the form owner/name{hint}")
    hub = Hub(match["repo"], match["revision"], files)
    if folder.parent.is_dir() and not hub.revision and not has_used(hub):
        raise InputError(f"model `{name}`: no such folder in {folder.parent}/. For the hub's model, write {name}@main")
    return hub


def local_folder(source: Source, downloads: PathLike) -> Path:
    return Path(source.path) if isinstance(source, Folder) else Path(downloads) / source.name


def staging_folder(source: Hub | Url, downloads: PathLike) -> Path:
    """Where a file lies until it is whole and checked."""
    return Path(downloads) / f".{source.name}.partial"


def record_path(source: Hub | Url, downloads: PathLike) -> Path:
    """The revision and hashes seen at first download, which later downloads must match."""
    return Path(downloads) / "records" / f"{source.name}.json"


def marker_path(source: Hub | Url, downloads: PathLike) -> Path:
    """The file that says that the local copy is whole. It lies inside, so deleting the folder deletes it too."""
    return local_folder(source, downloads) / MARKER


def listing_path(folder: PathLike) -> Path | None:
    """The file with the size of each of an archive's files, by name, if `folder` holds only a part of them.

    Such a folder has no marker, so that no version of this package takes it for the whole.
    """
    listing = Path(folder, LISTING)
    return listing if listing.exists() and not Path(folder, MARKER).exists() else None


def listed_sizes(listing: Path, members: Sequence[str]) -> dict[str, int]:
    sizes = read_json(listing) if members else {}  # it may be tens of MB
    return {name: sizes[name] for name in members}


def lacking_members(folder: Path, sizes: Mapping[str, int]) -> list[str]:
    """Those that are not in `folder` at their size. An unpacking that was killed may have left one cut off."""

    def is_whole(name: str) -> bool:
        try:
            return (folder / name).stat().st_size == sizes[name]
        except FileNotFoundError:
            return False

    return [name for name in sizes if not is_whole(name)]


def is_finished(source: Hub | Url, downloads: PathLike) -> bool:
    """Whether a download has ended, and has unpacked all that `source` asks for."""
    folder = local_folder(source, downloads)
    if not record_path(source, downloads).exists():
        return False
    if isinstance(source, Url) and source.in_part and (listing := listing_path(folder)):
        return not lacking_members(folder, listed_sizes(listing, source.members))
    return marker_path(source, downloads).exists()


def damaged_files(source: Hub | Url, downloads: PathLike, sha256: Callable[[Path], str] = file_sha256) -> list[Path]:
    """Those of a download that are gone, or differ from its record. An archive's record has no hash of its members."""
    record = record_path(source, downloads)
    if not record.exists() or (isinstance(source, Url) and source.unpack):
        return []
    hashes = {local_folder(source, downloads) / name: each for name, each in read_json(record)["sha256"].items()}
    return [file for file, expected in hashes.items() if not file.is_file() or sha256(file) != expected]
