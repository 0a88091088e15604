"""The sheet of recordings: read, checked as a whole, and with its totals derived."""

import os
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from speechrepro.core.audio import Recording, inspect_recordings
from speechrepro.core.errors import InputError
from speechrepro.core.files import PathLike
from speechrepro.core.tables import Table, read_table
from speechrepro.core.tables.text import fold
from speechrepro.transcription.labels import lament_share

PARTS = {"AQ": ("AQ_w", "AQ_i", "AQ_b", "AQ_o"), "IB": ("IB_guitar", "IB_percussion", "IB_jaleos", "IB_others")}
LABELS = "quejios_labels"
REQUIRED = ("file_name", "transcription")
OPTIONAL = ("description", "AQ", *PARTS["AQ"], "CSl", "IB", *PARTS["IB"], "palo", "quejios", LABELS, "region", "sex")
SEXES = {
    "male": ("male", "man", "hombre", "masculino"),
    "female": ("female", "woman", "mujer", "femenino"),
    "mix": ("mix", "mixed", "mixto"),
}
NOT_ANNOTATED = ("", "na", "n/a", "#n/a", "-")
ROUNDING = 0.01
MAX_RECORDINGS = 50_000


@dataclass(frozen=True)
class Sheet:
    """Both frames are indexed by row number.

    `songs` has file_name, path, transcription, seconds and sha256. `features` has a float column for each numeric
    feature and a text column for each other one, with NaN where a song is not annotated.
    """

    songs: pd.DataFrame
    features: pd.DataFrame
    label_tracks: list[str]


def read_sheet(path: PathLike, audio_cache: PathLike) -> Sheet:
    """Raises one InputError with every problem in the sheet, its audio and its label tracks."""
    table = read_table(path, REQUIRED, OPTIONAL)
    if len(table.frame) > MAX_RECORDINGS:
        raise InputError(f"{path}: more than the limit of {MAX_RECORDINGS:,} recordings")
    further = [name for name in table.frame if name not in (*REQUIRED, *OPTIONAL)]
    table.frame = table.frame.assign(**{name: "" for name in OPTIONAL if name not in table.frame})
    songs = _songs(table, audio_cache)
    labelled = replace(table, frame=table.frame[table.frame[LABELS] != ""]).paths(LABELS)
    features = {
        **_total_and_parts(table, "AQ", highest_part=2),
        "CSl": table.numbers("CSl", 0, 1),
        **_total_and_parts(table, "IB", highest_part=5),
        "palo": _levels(table.frame["palo"]),
        "quejios": _quejios(table, labelled, songs["seconds"]),
        "region": _levels(table.frame["region"]),
        "sex": _sex(table),
        **{name: table.numbers(name) if table.looks_numeric(name) else _levels(table.frame[name]) for name in further},
    }
    if "all" in further:
        table.problems.append(f"{path}: rename the column `all`, which the tables use for all recordings together")
    table.check()
    return Sheet(songs, pd.DataFrame(features), sorted(set(labelled)))


def _songs(table: Table, audio_cache: PathLike) -> pd.DataFrame:
    paths = table.paths("file_name")
    table.unique("file_name", paths.map(os.path.normpath))
    named = paths[table.frame["file_name"] != ""]
    found = dict(zip(named.index, inspect_recordings(named, audio_cache), strict=True))
    for row, recording in found.items():
        if recording.problem:
            table.complain(row, recording.problem)
    audio = [found.get(row, Recording()) for row in paths.index]
    return table.frame[list(REQUIRED)].assign(
        path=paths, seconds=[a.seconds for a in audio], sha256=[a.sha256 for a in audio]
    )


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
            share = lament_share(track, seconds[row] or np.inf)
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
    counted = Counter(cells[~cells.str.lower().isin(NOT_ANNOTATED)]).most_common()
    shown = {cell: spelling.setdefault(fold(cell).replace("_", ""), cell) for cell, _ in counted}
    return cells.map(shown).astype("str")


def _sex(table: Table) -> pd.Series:
    cells = table.frame["sex"]
    sexes = cells.map(fold).map({alias: sex for sex, aliases in SEXES.items() for alias in aliases})
    for row, cell in cells[sexes.isna() & ~cells.str.lower().isin(NOT_ANNOTATED)].items():
        table.complain(row, f"`sex` is {cell!r}; write male, female or mix")
    return sexes.astype("str")
