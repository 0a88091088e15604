"""Find each corpus format's files, and read them into one table of usable utterances."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import pandas as pd

from speechrepro.core.downloads import Url, listing_path
from speechrepro.core.errors import InputError
from speechrepro.core.files import digest, read_json
from speechrepro.core.inputs import FileCache
from speechrepro.core.tables import UNKNOWN, Table, read_table
from speechrepro.core.tables.text import fold

SPEAKERS_BY_SUBSET = {"train-clean-100": 247, "train-clean-360": 904, "dev-clean": 40, "test-clean": 39}
LIBRITTS_SUBSETS = tuple(SPEAKERS_BY_SUBSET)
# Roughly: the four archives, and one of their 160,000 recordings.
LIBRITTS_ARCHIVE_BYTES, LIBRITTS_RECORDING_BYTES = 37e9, 360e3
LIBRITTS_PREFIX = "librittsp:"  # of its ids, which the paper ranks them with
MSP_SPLITS = {"train": "atomic_train", "validation": "development", "development": "development"}


@dataclass(frozen=True)
class CorpusFiles:
    """Where a corpus lies, and which columns matter."""

    format: str
    metadata: str
    columns: list[str]  # of the attributes, in order
    audio: list[str] = field(default_factory=list)  # folders, where the metadata names no paths
    excluded_speakers: str | None = None
    pool_by: str | None = None
    categorical: list[int] = field(default_factory=list)  # places among `columns`
    headers: dict[str, str] = field(default_factory=dict)  # the table's own, for utterance, path and speaker
    needs_audio: bool = True  # otherwise a table may have no paths


@dataclass(frozen=True)
class Corpus:
    """`utterances` is indexed by row, with utterance, path, speaker, pool, label_0 onwards, and role if it is set."""

    table: Table
    utterances: pd.DataFrame
    facts: dict[str, int | str]


def find_msp_files(root: Path, metadata: str | None = None) -> tuple[Path, Path]:
    """The labels and the audio folder of a release, under their old or new names."""
    names = [
        f"{folder}labels_{word}.csv" for word in ("consensus", "concensus") for folder in ("Labels/", "labels/", "")
    ]
    labels = [Path(metadata)] if metadata else [root / name for name in names if (root / name).is_file()]
    audio = [root / name for name in ("Audios", "Audio") if (root / name).is_dir()]
    problems = [
        f"{root}: no {what}; `root` must be the folder of an MSP-Podcast release"
        for what, found in (("Labels/labels_consensus.csv", labels), ("folder Audios or Audio", audio))
        if not found
    ]
    if problems:
        raise InputError(*problems)
    return labels[0], audio[0]


def _read(files: CorpusFiles, *required: str, optional: Sequence[str] = ()) -> Table:
    pool = [files.pool_by] if files.pool_by else []
    names = list(dict.fromkeys([*required, *pool, *files.columns]))
    return read_table(files.metadata, names, optional, others=False, columns=files.headers)


def _identities(table: Table, files: CorpusFiles, utterance: str, speaker: str) -> pd.DataFrame:
    table.unique(utterance)
    pool = table.filled(files.pool_by) if files.pool_by else ""
    frame = pd.DataFrame({"utterance": table.filled(utterance), "speaker": table.filled(speaker), "pool": pool})
    frame = frame[(frame.speaker != "") & ((frame.pool != "") | (files.pool_by is None))]  # complained of above
    _check_spellings(table, str(files.pool_by), frame.pool)
    return frame


def _check_spellings(table: Table, column: str, cells: pd.Series, plain: Callable[[str], object] = fold) -> None:
    spellings: dict[object, str] = {}
    for value in cells.value_counts().index:
        if (usual := spellings.setdefault(plain(value), value)) != value:
            table.complain(cells.index[cells == value], f"`{column}` {value!r} is spelt {usual!r} elsewhere")


def _with_labels(frame: pd.DataFrame, table: Table, files: CorpusFiles, is_rated: bool = False) -> pd.DataFrame:
    """If it `is_rated`, numbers run from 1 to 7, and are scaled to run from 0 to 1."""
    for number, column in enumerate(files.columns):
        if number in files.categorical:
            frame[f"label_{number}"] = _categories(table, column)
        elif is_rated:
            frame[f"label_{number}"] = (table.numbers(column, 1, 7, required=True) - 1) / 6
        else:
            frame[f"label_{number}"] = table.numbers(column, required=True)
    return frame


def _categories(table: Table, column: str) -> pd.Series:
    cells = table.frame[column]
    unknown = cells.str.lower().isin((*UNKNOWN, "nan", "null"))  # `none` may well be a category
    table.complain(cells.index[unknown], f"`{column}` has no value")
    if table.looks_numeric(column) and len(fractions := cells[cells.str.contains(r"[.,]\d*[1-9]")]):
        cause = f"`{column}` holds measurements such as {fractions.iloc[0]}, so its attribute needs a `threshold`"
        table.complain(fractions.index[0], cause)
    _check_spellings(table, column, cells[~unknown], _plain_category)
    return cells


def _plain_category(value: str) -> object:
    """Alike for `Happy` and `happy`, and for 1, 01 and 1.0."""
    return int(whole[1]) if (whole := re.fullmatch(r"(\d{1,18})([.,]0+)?", value)) else fold(value)


def read_own_table(files: CorpusFiles) -> Corpus:
    table = _read(files, "utterance", *["path"] * files.needs_audio, "speaker", optional=["path"])
    frame = _identities(table, files, "utterance", "speaker")
    frame["path"] = table.paths("path") if "path" in table.frame else ""
    return Corpus(table, _with_labels(frame, table, files), {"rows": len(frame)})


def _read_msp_podcast(files: CorpusFiles) -> Corpus:
    table = _read(files, "FileName", "SpkrID", "Split_Set")
    rows, role = len(table.frame), table.filled("Split_Set").str.lower().map(MSP_SPLITS)
    table.frame = table.frame[role.notna() & (table.frame["SpkrID"].str.lower() != "unknown")]
    frame = _identities(table, files, "FileName", "SpkrID")
    frame["role"], frame["path"] = role[frame.index], f"{files.audio[0]}{os.sep}" + frame.utterance
    return Corpus(table, _with_labels(frame, table, files, is_rated=True), {"rows": rows})


def _read_libritts_p(files: CorpusFiles) -> Corpus:
    table = _read(files, "item_name", "spk_id", "invalid", "raw_lf0_mean", "raw_speaking_rate")
    rows, (paths, subsets) = len(table.frame), _index_libritts_r(files.audio)
    excluded = _read_speaker_list(Path(str(files.excluded_speakers)))
    table.frame = table.frame[table.numbers("invalid", 0, 1, required=True) == 0]
    rate, log_f0 = (
        pd.to_numeric(table.frame[name].str.replace(",", "."), errors="coerce")
        for name in ("raw_speaking_rate", "raw_lf0_mean")
    )
    usable = rate.between(1, 12) & log_f0.between(0, float("inf"), inclusive="neither")
    table.frame = table.frame[usable & ~table.frame["spk_id"].isin(excluded)]
    path = table.frame["item_name"].map(paths)
    # The metadata also covers the other subsets, which share no speaker with these.
    speakers = {name.partition("_")[0] for name in paths}
    without_audio = int((path.isna() & table.frame["spk_id"].isin(speakers)).sum())
    table.frame = table.frame[path.notna()]
    frame = _identities(table, files, "item_name", "spk_id")
    frame["utterance"], frame["path"] = LIBRITTS_PREFIX + frame.utterance, path[frame.index]
    facts: dict[str, int | str] = {
        "rows": rows,
        "subsets": ", ".join(subset.name for subset in subsets),
        "audio folder": ", ".join(sorted({subset.absolute().parent.name for subset in subsets})),
        "audio files": len(paths),
        "speakers with audio": len(speakers),
        "usable rows without audio": without_audio,
        "excluded speakers": " ".join(sorted(excluded)),
    }
    return Corpus(table, _with_labels(frame, table, files), facts)


def _read_speaker_list(path: Path) -> set[str]:
    speakers = path.read_text(encoding="utf-8-sig", errors="replace").split() if path.is_file() else None
    if speakers is None or not all(speaker.isalnum() for speaker in speakers):
        raise InputError(f"{path}: expected a UTF-8 text file with one speaker id on each line")
    return set(speakers)


def find_libritts_subsets(folders: list[str]) -> list[Path]:
    """The folder of each subset that is there. Raises if they hold no audio."""
    subsets = _subsets(folders, Path.is_dir)
    if not any(map(_recordings, _chapters(subsets))):
        raise InputError(
            f"{', '.join(folders)}: no LibriTTS-R audio, such as train-clean-100/<speaker>/<chapter>/*.wav"
        )
    return subsets


def _subsets(folders: list[str], exists: Callable[[Path], bool]) -> list[Path]:
    subsets = []
    for subset in LIBRITTS_SUBSETS:
        places = (Path(folder, inner, subset) for folder in folders for inner in ("", "LibriTTS_R"))
        subsets += [place for place in places if exists(place)][:1]
    return subsets


def _chapters(subsets: list[Path]) -> Iterator[str]:
    def inside(folder: str | Path) -> list[str]:
        with os.scandir(folder) as entries:
            return sorted(entry.path for entry in entries if entry.is_dir())

    return (chapter for subset in subsets for speaker in inside(subset) for chapter in inside(speaker))


def _recordings(chapter: str | Path) -> list[str]:
    return sorted(name for name in os.listdir(chapter) if name.endswith(".wav"))  # noqa: PTH208


def _listings(folders: list[str]) -> dict[str, Path]:
    """Of those folders that hold only a part of their archive. What happens to be on disk must not sway the draw."""
    return {folder: listing for folder in folders if (listing := listing_path(folder))}


def _index_libritts_r(folders: list[str]) -> tuple[dict[str, str], list[Path]]:
    """Each recording's path by its name, whether or not it is unpacked yet, and the folders of the subsets found."""
    listings = _listings(folders)
    found: dict[Path, list[str]] = {}
    for folder, listing in listings.items():
        by_subset = defaultdict(list)
        for name in read_json(listing):
            if name.endswith(".wav") and len(parts := name.rsplit("/", 3)) == 4:  # subset, speaker, chapter, file
                by_subset[parts[0]].append(f"{Path(folder)}/{name}")
        found |= {Path(folder, subset): paths for subset, paths in by_subset.items()}
    for subset in _unpacked_subsets(folders):
        found[subset] = [f"{chapter}{os.sep}{name}" for chapter in _chapters([subset]) for name in _recordings(chapter)]
    subsets = _subsets(folders, found.__contains__)
    paths = (path for subset in subsets for path in found[subset])
    return {path.rpartition(os.sep)[2].removesuffix(".wav"): path for path in paths}, subsets


def _unpacked_subsets(folders: list[str]) -> list[Path]:
    whole = [folder for folder in folders if not listing_path(folder)]
    return find_libritts_subsets(whole) if whole else []


def listing_hash(files: CorpusFiles, cache: FileCache) -> str:
    """Changes with whatever a reader looks at besides the metadata. An unchanged folder is not listed again."""
    if files.format != "libritts_p":
        return ""
    subsets = _unpacked_subsets(files.audio)
    listings = {
        chapter: cache.get(chapter, "recordings", lambda folder: digest(_recordings(folder)))
        for chapter in _chapters(subsets)
    }
    listings |= {str(file.absolute()): cache.file(file).identity for file in _listings(files.audio).values()}
    excluded = _read_speaker_list(Path(str(files.excluded_speakers)))
    return digest(listings, [subset.absolute() for subset in subsets], sorted(excluded))


def in_part(archive: Url, utterances: int) -> Url:
    """One of LibriTTS-R's archives, of which only the recordings that a panel of this size draws are to be unpacked."""
    subset = archive.file_name.partition(".")[0].replace("_", "-")
    share = SPEAKERS_BY_SUBSET[subset] / sum(SPEAKERS_BY_SUBSET.values())
    unpacked_size = share * utterances * LIBRITTS_RECORDING_BYTES
    return replace(archive, in_part=True, size=share * LIBRITTS_ARCHIVE_BYTES, unpacked_size=unpacked_size)


READERS: dict[str, Callable[[CorpusFiles], Corpus]] = {
    "table": read_own_table,
    "msp_podcast": _read_msp_podcast,
    "libritts_p": _read_libritts_p,
}
