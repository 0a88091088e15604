"""How tables show what a run lost: rows whose `status` is `failed`, and failures.csv. A whole run has neither."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from speechrepro.core.failures import a_few
from speechrepro.core.outputs import write_table
from speechrepro.report.results import Results

STATUS, FAILED = "status", "failed"
FAILED_ROW = {STATUS: FAILED}
NEEDS_FAILED_JOB = "a job that it needs failed"
FAILURE_COLUMNS = ["study", "job", "cause", "log", "cost"]
# Terminal colours, control characters other than tabs and line breaks, and bytes that were not UTF-8.
UNPRINTABLE = re.compile("\x1b\\[[0-9;]*[A-Za-z]|[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff]")


def table_of(rows: Sequence[Mapping[str, Any]], columns: Iterable[str]) -> pd.DataFrame:
    """It gains the column `status` only if a row has failed."""
    return pd.DataFrame(rows, columns=[*columns, *([STATUS] if any(STATUS in row for row in rows) else [])])


def is_failed(rows: pd.DataFrame) -> pd.Series:
    return rows[STATUS] == FAILED if STATUS in rows else pd.Series(False, rows.index, dtype=bool)


def failed_names(rows: pd.DataFrame, *columns: str) -> str:
    """The failed rows by these columns, such as `sst2 hubert, rte hubert`. Empty if there are none."""
    names = rows.loc[is_failed(rows), list(columns)].drop_duplicates().to_numpy().tolist()
    return a_few([" ".join(filter(None, cells)) for cells in names])


def lacking(rows: pd.DataFrame, *columns: str) -> str:
    """A sentence to end the caption of a plot or list that can only leave failed rows out."""
    return f" Failed, and so missing: {names}." if (names := failed_names(rows, *columns)) else ""


def write_failures(rows: Iterable[Sequence[str]], folder: Path) -> None:
    printable = [[UNPRINTABLE.sub("", cell).strip() for cell in row] for row in rows]
    write_table(pd.DataFrame(printable, columns=FAILURE_COLUMNS), folder / "tables/failures.csv")


def failures_of(results: Results, study: str | None = None) -> pd.DataFrame:
    """The rows of failures.csv: one study's, or all."""
    if "failures" not in results:
        return pd.DataFrame(columns=FAILURE_COLUMNS)
    rows = results.read("failures", FAILURE_COLUMNS)
    return rows if study is None else rows[rows["study"] == study]


def count_jobs(failures: pd.DataFrame) -> str:
    return f"{len(failures)} job{'s' * (len(failures) != 1)} failed"
