"""Transcripts that were made elsewhere: a table with `file_name` and `hypothesis`, and perhaps `start` and `end`."""

import posixpath
import re
from collections import Counter
from collections.abc import Mapping

import pandas as pd

from speechrepro.core.files import PathLike
from speechrepro.core.tables import Table, read_table
from speechrepro.transcription.sheet_files import LYRIC_FILE, SLACK_SECONDS, plain_name

TIMES = ("start", "end")
# By file_name: the text, and its (start, end, text) if it has times.
Imported = dict[str, tuple[str, list[tuple[float, float, str]]]]


def read_imported(path: PathLike, seconds: Mapping[str, float], columns: Mapping[str, str] | None = None) -> Imported:
    """A transcript for each file_name in `seconds`. With times, a recording may have a row for each passage."""
    table = read_table(path, ["file_name", "hypothesis"], TIMES, others=False, prose=["hypothesis"], columns=columns)
    rows = table.frame[["hypothesis"]].assign(file_name=_in_the_sheet(table, list(seconds)))
    for row, cell in rows["hypothesis"].items():
        if re.fullmatch(LYRIC_FILE, cell) and (" " not in cell or (table.path.parent / cell).exists()):
            table.complain(row, f"`hypothesis` is {cell!r}; write the text itself, not the name of its file")
    is_timed = all(name in table.frame for name in TIMES)
    if is_timed:
        rows = rows.join(_times(table, rows["file_name"].map(seconds))).sort_values("start", kind="stable")
    else:
        table.unique("file_name", rows["file_name"].fillna(table.frame["file_name"]))
    for name in sorted(seconds.keys() - set(rows["file_name"])):
        table.problems.append(f"{path}: no row for {name}; leave its `hypothesis` empty if nothing was heard")
    table.check()
    imported: Imported = {}
    for name, own in rows[rows["hypothesis"] != ""].groupby("file_name"):
        passages = list(own[[*TIMES, "hypothesis"]].itertuples(index=False, name=None)) if is_timed else []
        imported[name] = " ".join(own["hypothesis"]), passages
    return {name: imported.get(name, ("", [])) for name in seconds}


def _in_the_sheet(table: Table, names: list[str]) -> pd.Series:
    """The sheet's name for each row's recording. Folders may be left out or added, where that leaves no doubt."""
    known = {plain_name(name): name for name in names}
    counted = Counter(map(posixpath.basename, known))
    alone = {posixpath.basename(name): name for name in known if counted[posixpath.basename(name)] == 1}

    def find(cell: str) -> str | None:
        typed = plain_name(cell)
        name = typed if typed in known else alone.get(posixpath.basename(typed), "")
        return known[name] if name and (f"/{name}".endswith(f"/{typed}") or f"/{typed}".endswith(f"/{name}")) else None

    cells = table.filled("file_name")
    found = cells.map(find)
    for row, cell in cells[found.isna() & (cells != "")].items():
        table.complain(row, f"`file_name` {cell} is not one recording of the sheet")
    return found


def _times(table: Table, seconds: pd.Series) -> pd.DataFrame:
    """A row with no words needs none."""
    times = pd.DataFrame({name: table.numbers(name, 0) for name in TIMES})
    has_words = table.frame["hypothesis"] != ""
    table.complain(times.index[has_words & times.isna().any(axis="columns")], "needs a `start` and an `end` in seconds")
    table.complain(times.index[times["end"] < times["start"]], "`end` is before `start`")
    for row in times.index[times["start"] > seconds + SLACK_SECONDS]:
        table.complain(
            row, f"`start` is {times.at[row, 'start']:g}, but the recording lasts {seconds[row]:.0f} seconds"
        )
    repeated = table.frame[["file_name", "hypothesis"]].join(times).duplicated() & has_words
    table.complain(times.index[repeated], "repeats an earlier row")
    return times
