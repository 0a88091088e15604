"""The cells of a CSV, TSV or xlsx file, below the header that has the wanted columns."""

import csv
import itertools
import re
import unicodedata
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from speechrepro.core.errors import InputError
from speechrepro.core.tables.text import MAX_FILE_BYTES, fold, read_text, require_file

MAX_ROWS = 5_000_000
MAX_CELL_CHARACTERS = 200_000
HEADER_WITHIN_ROWS = 50
SEPARATORS = ",;\t|"
BLOCK_ROWS = 20_000

Rows = Iterator[list[str]]


@dataclass(frozen=True)
class Grid:
    """`cells` has the header's positions as columns, and row numbers as its index."""

    header: list[str]
    cells: pd.DataFrame
    separator: str
    problems: list[str]


def read_grid(path: Path, required: Sequence[str], keep: set[str] | None) -> Grid:
    """Try each separator, or each worksheet, until one shows the required columns."""
    require_file(path)
    wanted = {fold(name) for name in required}
    closest: list[str] = []
    for separator, rows in _worksheets(path) if zipfile.is_zipfile(path) else _dialects(path):
        for number, row in enumerate(_top(rows), start=1):
            if wanted <= set(map(fold, row)):
                return _gather(path, row, enumerate(rows, start=number + 1), separator, keep)
            closest = max(closest, row, key=lambda names: (len(wanted & set(map(fold, names))), len(names)))
    hint = ", ".join(name.strip()[:40] for name in closest[:30]) or "nothing"
    absent = [name for name in required if fold(name) not in map(fold, closest)]
    raise InputError(*(f"{path}: no column `{name}` (the likeliest header has: {hint})" for name in absent))


def _top(rows: Rows) -> Rows:
    try:
        yield from itertools.islice(rows, HEADER_WITHIN_ROWS)
    except csv.Error:  # the wrong separator makes quotes look misplaced
        return


def _dialects(path: Path) -> Iterator[tuple[str, Rows]]:
    text = read_text(path)
    if text.count("\n") > (2 if '"' in text else 1) * MAX_ROWS:  # a quoted cell may span lines
        raise InputError(f"{path}: more than the limit of {MAX_ROWS:,} rows")
    csv.field_size_limit(MAX_CELL_CHARACTERS)
    for separator in SEPARATORS:
        # Typed tables pad a quoted cell with spaces, which the strict reader would refuse.
        mark = re.escape(separator)
        padded = rf'((?:^|{mark}) *+"(?:[^"]++|"")*+") *+(?={mark}|$)'
        tidy = re.sub(padded, r"\1", text, flags=re.MULTILINE) if '" ' in text else text
        lines = (match[0] for match in re.finditer(r"[^\n]*\n|[^\n]+", tidy))
        yield separator, csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)


def _worksheets(path: Path) -> Iterator[tuple[str, Rows]]:
    import openpyxl

    with zipfile.ZipFile(path) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            raise InputError(f"{path}: not a table that can be read; save it as CSV or xlsx")
        if sum(member.file_size for member in archive.infolist()) > MAX_FILE_BYTES:
            raise InputError(f"{path}: unpacks to more than the limit of {MAX_FILE_BYTES >> 30} GiB")
    with path.open("rb") as file:
        for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
            sheet.reset_dimensions()  # some programs record too small a range
            yield "", ([_shown(cell.value, cell.number_format) for cell in row] for row in sheet.iter_rows())


def _shown(value: object, number_format: str | None) -> str:
    if isinstance(value, int) and re.fullmatch("00+", number_format or ""):
        return str(value).zfill(len(number_format or ""))  # an id whose leading zeros are only a format
    text = "" if value is None else str(value).replace("_x000D_", "").replace("\r\n", "\n")
    return unicodedata.normalize("NFC", text)


def _gather(
    path: Path, header: list[str], rows: Iterator[tuple[int, list[str]]], separator: str, keep: set[str] | None
) -> Grid:
    unnamed = [position for position, name in enumerate(header) if not name.strip()]
    kept = [p for p, name in enumerate(header) if name.strip() and (keep is None or fold(name) in keep)]
    if unnamed[:1] == [0]:
        unnamed = unnamed[1:]  # row numbers, as pandas and R write them
    problems: list[str] = []
    width, number = len(header), 0

    def filled() -> Iterator[tuple[int, list[str]]]:
        nonlocal number
        for number, row in rows:
            if number > MAX_ROWS:
                raise InputError(f"{path}: more than the limit of {MAX_ROWS:,} rows")
            if not "".join(row).strip(" \t\n\xa0-:"):  # an empty row, or the rule under a typed header
                continue
            if len(row) != width or unnamed:
                row += [""] * (width - len(row))
                if any(cell.strip() for cell in row[width:] + [row[position] for position in unnamed]):
                    hint = f"; put quotes around text that contains {separator!r}" if separator else ""
                    problems.append(f"{path}, row {number}: has a cell under no header{hint}")
            yield number, [row[position].strip() for position in kept]

    blocks, source = [pd.DataFrame(columns=kept, dtype="str")], filled()
    try:
        while block := dict(itertools.islice(source, BLOCK_ROWS)):
            blocks.append(pd.DataFrame(list(block.values()), index=list(block), columns=kept, dtype="str"))
    except csv.Error as error:
        cause = "a cell starts with a quote that does not close at its end"
        if "limit" in str(error):
            cause = f"a cell has more than the limit of {MAX_CELL_CHARACTERS:,} characters, or {cause}"
        raise InputError(*problems, f"{path}, row {max(number, 1) + 1}: {cause}") from error
    return Grid(header, pd.concat(blocks[1:] or blocks), separator, problems)
