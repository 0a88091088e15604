"""The cells of a CSV, TSV or xlsx file, below the header that has the wanted columns."""

import csv
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from speechrepro.core.errors import InputError
from speechrepro.core.tables.text import MAX_FILE_BYTES, fold, read_text, require_file
from speechrepro.core.tables.workbooks import worksheets

MAX_ROWS = 5_000_000
MAX_CELL_CHARACTERS = 200_000
HEADER_WITHIN_ROWS = 50
SEPARATORS = ",;\t|"
BLOCK_ROWS = 20_000

AUDIO_NAME = re.compile(r"\S\.(wav|flac|mp3|mp4|m4a|aac|ogg|opus|aiff?|webm|mkv|wma|sph)\W*$", re.IGNORECASE)
# A cell in quotes, or else (group 1) one that only begins with a quotation, as in: "Ven", me dijo
TAB_CELL = re.compile(r'(?<![^\t\n]) *+(?:"(?:[^"]++|"")*+"(?![^\t\n])|((?:"[^"\t\n]++"[^"\t\n]*+)++)(?![^\t\n]))')

# Each row's cells, and the text that they were cut from, which a workbook lacks.
Rows = Iterator[tuple[list[str], str]]


@dataclass(frozen=True)
class Grid:
    """`cells` has the header's positions as columns, and row numbers as its index."""

    header: list[str]
    cells: pd.DataFrame
    separator: str
    problems: list[str]


def read_grid(path: Path, required: Sequence[str], keep: set[str] | None, prose: Sequence[str] = ()) -> Grid:
    """Try each separator, or each visible worksheet, until one shows the required columns."""
    require_file(path)
    wanted = {fold(name) for name in required}
    closest: list[str] = []
    for separator, rows in _readings(path):
        for number, (row, typed) in enumerate(_top(rows), start=1):
            if wanted <= set(map(fold, row)):
                # Where the header has a space after each separator, such a space tells nothing.
                telling = separator in (",", ";") and f"{separator}\x20" not in typed
                watched = [p for p, name in enumerate(row[:-1]) if telling and fold(name) in map(fold, prose)]
                return _gather(path, row, enumerate(rows, start=number + 1), separator, keep, watched)
            closest = max(closest, row, key=lambda names: (len(wanted & set(map(fold, names))), len(names)))
    hint = ", ".join(name.strip()[:40] for name in closest[:30]) or "nothing"
    absent = [name for name in required if fold(name) not in map(fold, closest)]
    raise InputError(*(f"{path}: no column `{name}` (the likeliest header has: {hint})" for name in absent))


def _top(rows: Rows) -> Rows:
    try:
        yield from itertools.islice(rows, HEADER_WITHIN_ROWS)
    except csv.Error:  # the wrong separator makes quotes look misplaced
        return


def _readings(path: Path) -> Iterator[tuple[str, Rows]]:
    try:
        with path.open("rb") as file:
            signature = file.read(4)
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror})") from error
    if signature == b"\xd0\xcf\x11\xe0":
        raise InputError(f"{path}: an old .xls workbook, or one with a password; save it as CSV or plain xlsx")
    if signature == b"PK\x03\x04":
        return (("", ((row, "") for row in rows)) for rows in worksheets(path, MAX_FILE_BYTES))
    return _dialects(path)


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
        if separator == "\t" and '"' in tidy:
            tidy = TAB_CELL.sub(lambda cell: '"' + cell[1].replace('"', '""') + '"' if cell[1] else cell[0], tidy)
        yield separator, _records(tidy, separator)


def _records(text: str, separator: str) -> Rows:
    start = end = 0

    def lines() -> Iterator[str]:
        nonlocal end
        for match in re.finditer(r"[^\n]*\n|[^\n]+", text):
            end = match.end()
            yield match[0]

    for row in csv.reader(lines(), delimiter=separator, skipinitialspace=True, strict=True):
        yield row, text[start:end]
        start = end


def _runs_on(typed: str, separator: str, position: int) -> bool:
    """Whether the separator after a cell is punctuation: the cell has no quotes, and a space follows it alone."""
    cells = re.sub(r'"[^"]*"', '"', typed).split(separator)[position : position + 2]
    return len(cells) == 2 and bool(re.fullmatch(r'[^\s"].*[^"]', cells[0]) and re.match(r'\x20+[^\s"]', cells[1]))


def _swallows_rows(row: list[str], separator: str) -> bool:
    """Whether a line within a quoted cell has a recording's name for one of its own cells."""
    lines = (line for cell in row for line in cell.split("\n")[1:] if separator in line)
    return any(AUDIO_NAME.search(part) for line in lines for part in line.split(separator))


def _gather(
    path: Path,
    header: list[str],
    rows: Iterator[tuple[int, tuple[list[str], str]]],
    separator: str,
    keep: set[str] | None,
    prose: Sequence[int],
) -> Grid:
    unnamed = [position for position, name in enumerate(header) if not name.strip()]
    kept = [p for p, name in enumerate(header) if name.strip() and (keep is None or fold(name) in keep)]
    if unnamed[:1] == [0]:
        unnamed = unnamed[1:]  # row numbers, as pandas and R write them
    problems: list[str] = []
    width, number, is_ragged = len(header), 0, False
    spaced: list[tuple[int, int]] = []

    def filled() -> Iterator[tuple[int, list[str]]]:
        nonlocal number, is_ragged
        for number, (row, typed) in rows:
            if number > MAX_ROWS:
                raise InputError(f"{path}: more than the limit of {MAX_ROWS:,} rows")
            if not "".join(row).strip(" \t\n\xa0-:`"):  # an empty row, or a rule or fence of a typed table
                continue
            if row == header:  # as where tables were joined
                continue
            if typed.find("\n", 0, -1) >= 0 and _swallows_rows(row, separator):
                cause = "a quote that opens a cell closes only in a later row; remove it, or double it inside quotes"
                problems.append(f"{path}, row {number}: {cause}")
            spaced.extend((number, position) for position in prose if _runs_on(typed, separator, position))
            is_ragged |= len(row) != width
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
    cells = pd.concat(blocks[1:] or blocks)
    # Even rows, with quotes where they are needed, come from a spreadsheet: there the space is only a stray one.
    if spaced and (is_ragged or not any(cells[column].str.contains(separator, regex=False).any() for column in cells)):
        cause = f"seems to go on past a {separator!r}; put quotes around it, or remove the space after it"
        problems += [f"{path}, row {row}: `{header[p].strip()}` {cause}" for row, p in _out_of_place(cells, spaced)]
    return Grid(header, cells, separator, problems)


def _out_of_place(cells: pd.DataFrame, spaced: list[tuple[int, int]]) -> Iterator[tuple[int, int]]:
    """Those of the rows and positions whose next cell is like no other in its column. All numbers are alike."""
    for position in sorted({position for _, position in spaced if position + 1 in cells}):
        rows = [row for row, each in spaced if each == position]
        kinds = cells[position + 1].map(fold).str.replace(r"^[\d.,%]+$", "0", regex=True)
        usual = set(kinds.drop(rows))
        yield from ((row, position) for row in rows if kinds[row] not in usual)
