"""The rows of an xlsx file, as a spreadsheet shows them."""

import re
import unicodedata
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any
from xml.etree import ElementTree

from speechrepro.core.errors import InputError

UNCOMPUTED = "#UNCOMPUTED!"  # stands for a formula that was saved without its value


@contextmanager
def refusing_damage(path: Path) -> Iterator[None]:
    """openpyxl has no error of its own for a damaged file: it passes on whatever zip, XML or a conversion raised."""
    unpacking = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError)
    try:
        yield
    except (*unpacking, SyntaxError, LookupError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"{path}: the workbook is damaged or cut off ({error}); save it again") from error


def worksheets(path: Path, most_bytes: int) -> Iterator[Iterator[list[str]]]:
    """The rows of each sheet that is not hidden."""
    import openpyxl

    with refusing_damage(path), zipfile.ZipFile(path) as archive, path.open("rb") as file:
        if "xl/workbook.xml" not in archive.namelist():
            raise InputError(f"{path}: not a table that can be read; save it as CSV or xlsx")
        if sum(member.file_size for member in archive.infolist()) > most_bytes:
            raise InputError(f"{path}: unpacks to more than the limit of {most_bytes >> 30} GiB")
        # Programs that cannot compute formulas save 0 for each, and ask the spreadsheet to compute them on opening.
        settings = ElementTree.fromstring(archive.read("xl/workbook.xml")).find("{*}calcPr")
        computed = settings is None or settings.get("fullCalcOnLoad") not in ("1", "true")
        for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
            if sheet.sheet_state == "visible":
                yield _rows(path, sheet, computed)


def _rows(path: Path, sheet: Any, computed: bool) -> Iterator[list[str]]:
    with refusing_damage(path):
        with sheet._get_source() as source:
            merged, uncomputed = _merges_and_formulas(source, computed)
        sheet.reset_dimensions()  # some programs record too small a range
        above: dict[int, tuple[str, int]] = {}  # by column: the text of a merged cell, and its last row
        for number, cells in enumerate(sheet.iter_rows(), start=1):
            row = {position: _shown(cell.value, cell.number_format) for position, cell in enumerate(cells)}
            row |= dict.fromkeys(uncomputed.get(number, ()), UNCOMPUTED)
            covered = {position: text for position, (text, last) in above.items() if number <= last}
            above |= {position: (row.get(position, ""), last) for position, last in merged.get(number, ())}
            # A row that has nothing of its own only makes the one above taller.
            has_own = any(text for position, text in row.items() if position not in covered)
            row = row | covered if has_own else {}
            yield [row.get(position, "") for position in range(max(row, default=-1) + 1)]


def _merges_and_formulas(
    source: IO[bytes], computed: bool
) -> tuple[dict[int, list[tuple[int, int]]], dict[int, list[int]]]:
    """By row: the column and last row of each merged cell, and the column of each formula that has no value.

    openpyxl tells these only of a workbook that it holds whole, which for a corpus would take gigabytes.
    """
    from openpyxl.utils import range_boundaries

    merged: dict[int, list[tuple[int, int]]] = {}
    uncomputed: dict[int, list[int]] = {}
    for _, element in ElementTree.iterparse(source):
        tag = element.tag.rpartition("}")[2]
        if tag == "mergeCell":
            column, row, _, last = range_boundaries(element.attrib["ref"])
            merged.setdefault(row, []).append((column - 1, last))
        elif tag == "c" and len(element) and element[0].tag.endswith("}f"):
            value = element.findtext("{*}v")
            if value is None or (value == "" and element.get("t") != "str") or (value == "0" and not computed):
                column, row, *_ = range_boundaries(element.attrib["r"])
                uncomputed.setdefault(row, []).append(column - 1)
        elif tag == "row":
            element.clear()
    return merged, uncomputed


def _shown(value: object, number_format: str | None) -> str:
    if isinstance(value, int) and re.fullmatch("00+", number_format or ""):
        return str(value).zfill(len(number_format or ""))  # an id whose leading zeros are only a format
    text = "" if value is None else str(value).replace("_x000D_", "").replace("\r\n", "\n")
    return unicodedata.normalize("NFC", text)
