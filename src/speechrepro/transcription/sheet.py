"""The sheet of recordings: read, checked as a whole, and with the totals derived."""

import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from speechrepro.core.errors import InputError
from speechrepro.core.files import PathLike
from speechrepro.core.inputs import FileCache, Input
from speechrepro.core.tables import UNKNOWN, Table, read_table
from speechrepro.core.tables.text import fold
from speechrepro.transcription.labels import lament_share
from speechrepro.transcription.languages import REMEDY, language_code
from speechrepro.transcription.lyrics import what_is_sung
from speechrepro.transcription.sheet_files import (
    VOCALS,
    list_folder,
    names_vocals,
    paths_from,
    read_lyric_files,
    read_recordings,
    read_vocals,
)

PARTS = {"AQ": ("AQ_w", "AQ_i", "AQ_b", "AQ_o"), "IB": ("IB_guitar", "IB_percussion", "IB_jaleos", "IB_others")}
LABELS, LANGUAGE = "quejios_labels", "language"
REQUIRED = ("file_name", "transcription")
OPTIONAL = ("description", "AQ", *PARTS["AQ"], "CSl", "IB", *PARTS["IB"], "palo", "quejios", LABELS, "region", "sex")
SEXES = {
    "male": ("male", "man", "hombre", "masculino", "h"),
    "female": ("female", "woman", "mujer", "femenino", "f"),
    "mix": ("mix", "mixed", "mixto"),
}
ROUNDING = 0.01
MAX_RECORDINGS = 50_000


@dataclass(frozen=True)
class Sheet:
    """Both frames are indexed by row number.

    `songs` has file_name, path, transcription, seconds and sha256. If the sheet gives them, it also has `language`
    (a code, or NaN) and `vocals` (a sha256). `features` has a float column for each numeric feature and a text column
    for each other one, with NaN where a song is not annotated. The rest are the files that the rows name, in order.
    """

    songs: pd.DataFrame
    features: pd.DataFrame
    audio: list[Input] = field(default_factory=list)
    label_tracks: list[Input] = field(default_factory=list)
    lyric_files: list[Input] = field(default_factory=list)
    vocals: list[Input] = field(default_factory=list)

    def languages(self, default: str) -> list[str]:
        return list(self.songs["language"].fillna(default)) if "language" in self.songs else [default] * len(self.songs)

    def languages_to_decode(self, default: str, detect: bool) -> list[str | None]:
        return [None if detect else language for language in self.languages(default)]

    def to_json(self) -> str:
        """The two frames, in a form that a job's own release of pandas reads to the last digit."""
        frames = (self.songs, self.features)
        return json.dumps([(each.to_dict("split"), each.dtypes.astype(str).to_dict()) for each in frames])

    @classmethod
    def from_json(cls, text: str) -> "Sheet":
        songs, features = (pd.DataFrame(**split).astype(types) for split, types in json.loads(text))
        return cls(songs, features)


def read_sheet(
    path: PathLike,
    files: FileCache,
    columns: Mapping[str, str] | None = None,
    audio_folder: PathLike | None = None,
    lyrics_folder: PathLike | None = None,
) -> Sheet:
    """Raises one InputError with every problem in the sheet, its audio, its lyrics and its label tracks.

    path: a table, or a folder of audio whose lyrics lie beside it or in `lyrics_folder`.
    columns: the table's own header for any of our names.
    """
    path, audio_in, lyrics_in = Path(path).expanduser(), _folder(audio_folder), _folder(lyrics_folder)
    if path.is_dir():
        if columns or audio_in:
            raise InputError(f"{path} is a folder, and `columns` and `audio_folder` are for a table")
        table, lyrics_in = list_folder(path), lyrics_in or path
    else:
        table = _read_rows(path, columns or {}, has_lyrics=not lyrics_in)
    if len(table.frame) > MAX_RECORDINGS:
        raise InputError(f"{path}: more than the limit of {MAX_RECORDINGS:,} recordings")
    has_vocals = names_vocals(table) or VOCALS in map(fold, columns or ())
    further = [name for name in table.frame if name not in (*REQUIRED, *OPTIONAL, *[VOCALS] * has_vocals)]
    table.frame = table.frame.assign(**{name: "" for name in (*REQUIRED, *OPTIONAL) if name not in table.frame})
    lyric_files = read_lyric_files(table, files, lyrics_in)
    _check_lyrics(table)
    recordings = read_recordings(table, "file_name", files, audio_in)
    vocals = [each.file for each in read_vocals(table, files, recordings).values()] if has_vocals else []
    seconds = pd.Series({row: recording.seconds for row, recording in recordings.items()}, table.frame.index, float)
    labelled = paths_from(None, table, table.frame[LABELS][table.frame[LABELS] != ""])
    codes = _languages(table) if LANGUAGE in table.frame else None
    features = {
        **_total_and_parts(table, "AQ", highest_part=2),
        "CSl": table.numbers("CSl", 0, 1),
        **_total_and_parts(table, "IB", highest_part=5),
        "palo": _levels(table.frame["palo"]),
        "quejios": _quejios(table, labelled, seconds.fillna(np.inf)),
        "region": _levels(table.frame["region"]),
        "sex": _sex(table),
        **{name: table.numbers(name) if table.looks_numeric(name) else _levels(table.frame[name]) for name in further},
    }
    if "all" in further:
        table.problems.append(f"{path}: rename the column `all`, which the tables use for all recordings together")
    table.check()
    audio = [recording.file for recording in recordings.values()]
    songs = table.frame[list(REQUIRED)].assign(
        path=[str(file.path) for file in audio], seconds=seconds, sha256=[file.identity for file in audio]
    )
    if codes is not None:  # es and Spanish are one level, under the first of those names
        songs[LANGUAGE], features[LANGUAGE] = codes, features[LANGUAGE].groupby(codes).transform("first")
    if vocals:
        songs[VOCALS] = [file.identity for file in vocals]
    return Sheet(songs, pd.DataFrame(features), audio, [files.file(track) for track in labelled], lyric_files, vocals)


def _folder(path: PathLike | None) -> Path | None:
    if path and not Path(path).expanduser().is_dir():
        raise InputError(f"{path}: no such folder")
    return Path(path).expanduser() if path else None


def _read_rows(path: Path, columns: Mapping[str, str], has_lyrics: bool) -> Table:
    known = (*REQUIRED, *OPTIONAL, LANGUAGE, VOCALS)
    if unknown := [name for name in columns if fold(name) not in map(fold, known)]:
        raise InputError(*(f"`columns` has `{name}`, which is not one of {', '.join(known)}" for name in unknown))
    required = REQUIRED if has_lyrics else REQUIRED[:1]
    optional = [name for name in known if name not in required]
    prose = ("transcription", "description")
    return read_table(path, required, optional, prose=prose, unused=("description",), columns=columns)


def _check_lyrics(table: Table) -> None:
    for row, cell in table.frame["transcription"].items():
        try:
            what_is_sung(cell)
        except InputError as error:
            table.complain(row, f"in `transcription`, {error}")


def _languages(table: Table) -> pd.Series:
    cells = table.frame[LANGUAGE]
    cells = cells[~cells.str.lower().isin(UNKNOWN)]
    codes = cells.map(language_code)
    for row, cell in cells[codes.isna()].items():
        table.complain(row, f"`{LANGUAGE}` {cell!r} {REMEDY}, or rename the column if it is only a feature")
    return codes.reindex(table.frame.index).astype("str")


def _whole_numbers(table: Table, column: str, highest: int) -> pd.Series:
    values = table.numbers(column, 0, highest)
    broken = values % 1 > 0
    table.complain(values.index[broken], f"`{column}` must be a whole number")
    return values.mask(broken)


def _total_and_parts(table: Table, name: str, highest_part: int) -> dict[str, pd.Series]:
    """An empty part may hold anything, so a total is derived only if the other parts settle it."""
    typed = _whole_numbers(table, name, 5)
    parts = pd.DataFrame({part: _whole_numbers(table, part, highest_part) for part in PARTS[name]})
    low, high = (parts.fillna(fill).sum(axis="columns").clip(upper=5) for fill in (0, highest_part))
    if name == "AQ":
        low, high = 5 - high, 5 - low
    for row in typed.index[(typed < low) | (typed > high)]:
        derived = f"{low[row]:g}" if low[row] == high[row] else f"{low[row]:g} to {high[row]:g}"
        table.complain(row, f"`{name}` is {typed[row]:g}, but {', '.join(PARTS[name])} give {derived}")
    return {name: typed.fillna(low.where(low == high)), **dict(parts.items())}


def _quejios(table: Table, label_tracks: pd.Series, seconds: pd.Series) -> pd.Series:
    typed = table.numbers("quejios", 0, 5)
    if (typed > 1).any():
        on_scale = typed.index[typed > 1][0]
        for row, value in typed[(typed % 1 > 0) | (typed == 0)].items():
            cause = f"row {on_scale} passes 1 and so is on the 1-5 scale" if value < 1 else "a proportion ends at 1"
            table.complain(row, f"`quejios` {value:g} is not a whole number from 1 to 5, and {cause}")
        table.complain(label_tracks.index, f"a label track gives a proportion, but row {on_scale} is on the 1-5 scale")
        return typed
    for row, track in label_tracks.items():
        try:
            share = lament_share(track, seconds[row])
        except InputError as error:
            for problem in error.problems:
                table.complain(row, problem)
            continue
        if abs(typed[row] - share) > ROUNDING:
            table.complain(row, f"`quejios` is {typed[row]:g}, but {track} gives {share:.2f}")
        typed[row] = share
    return typed


def _levels(cells: pd.Series) -> pd.Series:
    """Spellings that differ only in case, accents or spaces take the commonest of them."""
    cells = cells.str.split().str.join(" ").astype("str")
    spelling: dict[str, str] = {}
    counted = Counter(cells[~cells.str.lower().isin(UNKNOWN)]).most_common()
    shown = {cell: spelling.setdefault(fold(cell).replace("_", ""), cell) for cell, _ in counted}
    return cells.map(shown).astype("str")


def _sex(table: Table) -> pd.Series:
    cells = table.frame["sex"]
    folded, meanings = cells.map(fold), {alias: sex for sex, aliases in SEXES.items() for alias in aliases}
    if len(letters := {"f", "h"} & set(folded)) == 1:  # M is male beside F, and mujer beside H
        meanings["m"] = "male" if "f" in letters else "female"
    sexes = folded.map(meanings)
    for row, cell in cells[sexes.isna() & ~cells.str.lower().isin(UNKNOWN)].items():
        doubt = ", which may be male or mujer" if folded[row] == "m" else ""
        table.complain(row, f"`sex` is {cell!r}{doubt}; write male, female or mix")
    return sexes.astype("str")
