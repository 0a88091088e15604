"""The one way in for users' tables: named columns of text, with every problem gathered by file and row."""

import os
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from speechrepro.core.errors import InputError, Problems
from speechrepro.core.files import PathLike
from speechrepro.core.tables.grids import read_grid
from speechrepro.core.tables.text import fold
from speechrepro.core.tables.workbooks import UNCOMPUTED

DECIMAL = r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?"
# 1,234 is about one in Spain and about a thousand in England.
THOUSANDS = r"[+-]?[1-9]\d{0,2}%s\d{3}"
# Digits in groups, such as 1.200.000 or 1,234.5, which `numbers` refuses.
GROUPED = r"[+-]?\d{1,3}([.,]\d{3})+([.,]\d+)?"
SPACED = r"[+-]?[1-9]\d{0,2}([\s']\d{3})+([.,]\d+)?"
UNKNOWN = ("", "na", "n/a", "#n/a", "#n/d", "-", "--", "–", "—", "?", "??", "???", "¿?", "unknown", "desconocido")
NO_NUMBER = (*UNKNOWN, "nan", "null", "none", "n/d", "n.d.", "s/f", "s.f.")
# What a spreadsheet shows, and exports, for a formula that failed or a column that is too narrow.
FAILED_FORMULA = r"#[¡¿]?[A-ZÀ-Ý/0]+[!?]|#{3,}|Err:5\d\d"


@dataclass
class Table:
    """`frame` holds stripped text, with "" for an empty cell. Its index is the row number that a spreadsheet shows."""

    path: Path
    frame: pd.DataFrame
    separator: str = ","
    problems: Problems = field(default_factory=Problems)

    def complain(self, rows: int | Iterable[int], cause: str) -> None:
        numbers = rows if isinstance(rows, Iterable) else [rows]
        self.problems += [f"{self.path}, row {row}: {cause}" for row in numbers]

    def check(self) -> None:
        """Raise every problem found so far, at once."""
        self.problems.check()

    def filled(self, column: str) -> pd.Series:
        cells = self.frame[column]
        self.complain(cells.index[cells == ""], f"`{column}` is empty")
        return cells

    def unique(self, column: str, values: pd.Series | None = None) -> None:
        """Complain of repeats in a column, or in `values` derived from it."""
        values = (self.frame[column] if values is None else values)[self.frame[column] != ""]
        first: dict[object, int] = {}
        for row, value in values[values.duplicated(keep=False)].items():
            if first.setdefault(value, row) != row:
                self.complain(row, f"`{column}` {self.frame.at[row, column]} repeats row {first[value]}")

    def looks_numeric(self, column: str) -> bool:
        """Whether most of its filled cells are numbers. `numbers` then complains of the others."""
        cells = self.frame[column]
        cells = cells[~cells.str.lower().isin(NO_NUMBER)]
        return len(cells) > 0 and bool(_digits(cells).str.fullmatch(f"{DECIMAL}|{GROUPED}").mean() > 0.5)

    def numbers(self, column: str, low: float = -np.inf, high: float = np.inf, *, required: bool = False) -> pd.Series:
        """A column as floats, with NaN for an empty or bad cell. Decimal commas and `25%` are understood."""
        cells = self.frame[column]
        digits = _digits(cells)
        valid, empty = digits.str.fullmatch(DECIMAL), cells.str.lower().isin(NO_NUMBER)
        values = digits.where(valid).str.replace(",", ".").astype("float64")
        values = values.mask(cells.str.endswith(("%", "％")), values / 100)
        doubtful = self._may_be_thousands(digits[valid], high).reindex(cells.index, fill_value=False)
        outside = valid & ~(values.between(low, high) & np.isfinite(values))
        grouped = ~valid & digits.str.fullmatch(GROUPED)
        causes = (
            "is not a number",
            "has a thousands separator; write it without",
            "may have a decimal mark or a thousands separator; write it with neither, or with a 4th decimal",
            f"is outside {low:g} to {high:g}",
        )
        for bad, cause in zip(
            (~valid & ~empty & ~grouped, grouped, doubtful, outside & ~doubtful), causes, strict=True
        ):
            for row, cell in cells[bad].items():
                self.complain(row, f"`{column}` value {cell!r} {cause}")
        if required:
            self.complain(cells.index[empty], f"`{column}` has no value")
        return values.mask(outside | doubtful)

    def _may_be_thousands(self, digits: pd.Series, high: float) -> pd.Series:
        """A mark is decimal if the column uses it so elsewhere, or else the table does, or else its dialect does."""
        shaped = {mark: digits.str.fullmatch(THOUSANDS % f"[{mark}]") for mark in ",."}
        decimal = _decimal_marks(digits)
        if not decimal and shaped[","].any() != shaped["."].any():
            elsewhere = set().union(*(_decimal_marks(self.frame[column]) for column in self.frame))
            if len(elsewhere) == 1:
                decimal = elsewhere
            elif high < 1000 or not self._looks_like_counts(digits):
                decimal = {"," if self.separator == ";" else "."}
        return (shaped[","] & ("," not in decimal)) | (shaped["."] & ("." not in decimal))

    def _looks_like_counts(self, digits: pd.Series) -> bool:
        """As do 950 and 1.234, or 12 and 1.200: what writes the zeros of that decimal would also write 12.000."""
        whole = digits.str.fullmatch(r"[+-]?\d+")
        has_hundreds = self.separator != "" and digits.str.fullmatch(r"[+-]?[1-9]\d\d").any()
        return bool(has_hundreds or (whole.any() and digits[~whole].str.endswith("0").any()))

    def paths(self, column: str) -> pd.Series:
        """A column of file names as paths (text) from the table's folder, with backslashes as separators."""
        names = self.filled(column).str.replace("\\", "/")
        paths = names.where(names.str.startswith("/"), f"{self.path.parent}{os.sep}" + names)
        accented = paths.str.contains(r"[^\x00-\x7f]")
        paths[accented] = paths[accented].map(_as_on_disk)
        return paths


def _digits(cells: pd.Series) -> pd.Series:
    digits = cells.str.normalize("NFKC").str.replace("−", "-").str.removesuffix("%").str.rstrip()
    return digits.mask(digits.str.fullmatch(SPACED), digits.str.replace(r"[\s']", "", regex=True))


def _decimal_marks(cells: pd.Series) -> set[str]:
    """The marks in numbers that cannot be thousands, such as 0,25."""
    return {
        mark
        for mark in ",."
        if (cells.str.fullmatch(rf"[+-]?\d*[{mark}]\d+") & ~cells.str.fullmatch(THOUSANDS % f"[{mark}]")).any()
    }


def _as_on_disk(name: str) -> str:
    """Files copied from a Mac have decomposed accents in their names."""
    found = Path()
    for part in Path(name).parts:
        decomposed = found / unicodedata.normalize("NFD", part)
        found = decomposed if not (found / part).exists() and decomposed.exists() else found / part
    return str(found)


def read_table(
    path: PathLike,
    required: Sequence[str],
    optional: Sequence[str] = (),
    *,
    others: bool = True,
    prose: Sequence[str] = (),
    unused: Sequence[str] = (),
    columns: Mapping[str, str] | None = None,
) -> Table:
    """Read a CSV, TSV or xlsx file. Headers that match `required` or `optional` take that spelling.

    Further columns are kept under their own names, unless `others` is false, which saves memory on large tables.
    `prose` columns hold sentences, whose commas need quotes. A failed formula does not matter in `unused` ones.
    `columns` gives the file's own header for a name. A column that has that very name then gets `original_` before it.
    """
    columns = columns or {}
    if len(set(map(fold, columns.values()))) < len(columns):
        raise InputError(f"{path}: `columns` gives one header for two names")
    known = {fold(name): name for name in (*optional, *required)}
    renamed = {known.get(fold(name), name): header for name, header in columns.items()}
    known |= {fold(name): f"original_{name}" for name in renamed}
    known |= {fold(header): name for name, header in renamed.items()}
    needed, prose = (
        [renamed.get(name, name) for name in each] for each in (dict.fromkeys([*required, *renamed]), prose)
    )
    grid = read_grid(Path(path), needed, None if others else set(known), prose)
    names = [known.get(fold(name), " ".join(name.split())) for name in grid.header]
    table = Table(Path(path), grid.cells, grid.separator, Problems(grid.problems))
    repeated = [name for name, count in Counter(map(fold, names)).items() if name and count > 1]
    if repeated:
        raise InputError(*(f"{path}: the header has more than one column `{name}`" for name in repeated))
    table.frame = table.frame.set_axis([names[position] for position in table.frame.columns], axis="columns")
    if table.frame.empty:
        raise InputError(*table.problems, f"{path}: no rows below the header")
    for column in table.frame.columns.difference(unused, sort=False):
        cells = table.frame[column]
        for row, cell in cells[cells.str.fullmatch(FAILED_FORMULA)].items():
            if cell == UNCOMPUTED:
                table.complain(
                    row, f"`{column}` is a formula with no value; open the file in a spreadsheet and save it"
                )
            else:
                table.complain(row, f"`{column}` is the spreadsheet error {cell}")
    return table
