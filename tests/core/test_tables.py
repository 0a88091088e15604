import contextlib
import csv
import io
import re
import unicodedata
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from speechrepro.core.errors import InputError
from speechrepro.core.outputs import read_output, write_table
from speechrepro.core.tables import grids, read_table
from speechrepro.core.tables.text import read_text

HEADER = ["id", "file_name", "transcription", "quejios"]
ROWS = [
    ["007", "canción de Cádiz/01.mp3", 'ay, niña\nde mi "corazón"; ¿dónde?', "0.25"],
    ["010", "b.mp3", "NA", "0.125"],
    ["null", "c.mp3", "señor", ""],
]


def typed(rows, separator=",", end="\n"):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator="\n").writerows(rows)
    return text.getvalue().replace("\n", end)


def spanish(rows):
    return [[*row[:3], row[3].replace(".", ",")] for row in rows]


def workbook(rows):
    book, saved = openpyxl.Workbook(), io.BytesIO()
    book.active.append(["notes come first"])
    sheet = book.create_sheet()
    for row in rows:
        sheet.append([*row[:3], float(row[3]) if row[3][:1].isdigit() else row[3]])
    sheet["A2"].value, sheet["A2"].number_format = 7, "000"
    book.save(saved)
    return saved.getvalue()


CLEAN = typed([HEADER, *ROWS])
FORMS = {
    "clean": CLEAN.encode(),
    "tabs": typed([HEADER, *ROWS], "\t").encode(),
    "semicolons and decimal commas": typed([HEADER, *spanish(ROWS)], ";").encode(),
    "quoted decimal commas": typed([HEADER, *spanish(ROWS)]).encode(),
    "bars": typed([HEADER, *ROWS], "|").replace("|", " | ").encode(),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": typed([HEADER, *ROWS], "\t", "\r\n").encode("utf-16"),
    "windows-1252": CLEAN.encode("cp1252"),
    "crlf": typed([HEADER, *ROWS], end="\r\n").encode(),
    "title": ('"Songs", as of May\n\n' + CLEAN).encode(),
    "empty rows": typed([HEADER, [], ROWS[0], ["", "", "", ""], *ROWS[1:], []]).encode(),
    "empty columns": typed([[*row, "", ""] for row in [HEADER, *ROWS]]).encode(),
    "other headers": typed([["ID", " File Name", "TRANSCRIPTION ", "Quejíos"], *ROWS]).encode(),
    "decomposed accents": unicodedata.normalize("NFD", CLEAN).encode(),
    "backslashes": CLEAN.replace("/", "\\").encode(),
    "percentages": CLEAN.replace("0.25", "25%").replace("0.125", "12.5 %").encode(),
    "xlsx": workbook([HEADER, *ROWS]),
}


def saved(tmp_path, content, required=HEADER):
    (tmp_path / "sheet").write_bytes(content.encode() if isinstance(content, str) else content)
    return read_table(tmp_path / "sheet", required)


@pytest.mark.parametrize("form", FORMS)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, form):
    table = saved(tmp_path, FORMS[form])
    assert list(table.frame) == HEADER
    assert list(table.frame["id"]) == ["007", "010", "null"]
    assert list(table.frame["transcription"]) == [row[2] for row in ROWS]
    assert list(table.paths("file_name")) == [str(tmp_path / row[1]) for row in ROWS]
    np.testing.assert_array_equal(table.numbers("quejios", 0, 1), [0.25, 0.125, np.nan])
    assert table.problems == []


CELLS = st.text('ab ñá¿,;|\t"\n=0', max_size=12).map(lambda text: f"x{text}x")


@given(st.lists(st.lists(CELLS, min_size=2, max_size=2), min_size=1, max_size=5), st.sampled_from(",;\t|"), st.data())
def test_any_cells_come_back(tmp_path_factory, rows, separator, data):
    encoding = data.draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
    content = typed([["one", "two"], *rows], separator, data.draw(st.sampled_from(["\n", "\r\n"]))).encode(encoding)
    assert saved(tmp_path_factory.mktemp("table"), content, ["one", "two"]).frame.to_numpy().tolist() == rows


def test_every_problem_is_listed_with_its_row(tmp_path):
    table = saved(tmp_path, 'title\nid,x\na,1\n\n"b\nc",many\na,7\nd,1,extra\n,1\n', ["id", "x"])
    table.numbers("x", 0, 5)
    table.filled("id")
    table.unique("id")
    with pytest.raises(InputError) as error:
        table.check()
    assert [problem.removeprefix(f"{tmp_path}/sheet, ") for problem in error.value.problems] == [
        "row 7: has a cell under no header; put quotes around text that contains ','",
        "row 5: `x` value 'many' is not a number",
        "row 6: `x` value '7' is outside 0 to 5",
        "row 8: `id` is empty",
        "row 6: `id` a repeats row 3",
    ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("id,y\na,1\n", "no column `x`.*id, y"),
        ("", "no column `id`"),
        ("id,x\n", "no rows"),
        ("id,x,X\na,1,2\n", "more than one column `x`"),
        ('id,x\na,1\n"b,2\nc,3\n', "row 3: a cell starts with a quote"),
        ('id,x\n"b,2\nc,"3"\n', "row 2: a cell starts with a quote"),
        (f"id,x\na,{'9' * 300_000}\n", "row 2: a cell has more than the limit"),
        (bytes(range(256)) * 4, "not text"),
    ],
    ids=lambda value: value[:12],
)
def test_a_wrong_file_names_its_cause(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        saved(tmp_path, content, ["id", "x"])


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("id;x\na;1,234\nb;2,5\n", [1.234, 2.5]),
        ("id,x\na,1.234\nb,2\n", [1.234, 2]),
        ("id;x;y\na;1.234;0.5\n", [1.234]),
        ('id,x\na,"1,234"\nb,2\n', None),
        ("id;x\na;1.234\nb;2,5\n", None),
        ("id;x\na;1.234\nb;987\n", None),
        ("id;x\na;1.234,5\n", None),
        ("id,x\na,inf\n", None),
    ],
)
def test_a_mark_that_may_separate_thousands_is_not_guessed(tmp_path, content, expected):
    table = saved(tmp_path, content, ["id", "x"])
    numbers = list(table.numbers("x"))
    assert (None if table.problems else numbers) == expected


def test_a_folder_copied_from_a_mac_is_found(tmp_path):
    song = tmp_path / unicodedata.normalize("NFD", "canción") / "soleá.mp3"
    song.parent.mkdir()
    song.touch()
    assert song.samefile(saved(tmp_path, "file\ncanción/soleá.mp3\n", ["file"]).paths("file").iloc[0])


def test_limits(tmp_path, monkeypatch):
    monkeypatch.setattr(grids, "MAX_ROWS", 10)
    for rows in (15, 50):
        with pytest.raises(InputError, match="limit of 10 rows"):
            saved(tmp_path, "id\n" + "a\n" * rows, ["id"])
    monkeypatch.setattr(grids, "MAX_FILE_BYTES", 1 << 20)
    with zipfile.ZipFile(tmp_path / "big.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/workbook.xml", " " * (2 << 20))
    with pytest.raises(InputError, match="unpacks to more than"):
        read_table(tmp_path / "big.xlsx", ["id"])


@given(st.lists(st.text("=+-@' \t\r\n,\"a1ñ", max_size=6) | st.sampled_from(["NA", "007", "-1.5"]), min_size=1))
def test_output_text_stays_text_and_reads_back(tmp_path_factory, texts):
    file = tmp_path_factory.mktemp("output") / "table.csv"
    write_table(pd.DataFrame({"text": texts, "value": -1.5}), file)
    plain = [text.replace("\r\n", "\n").replace("\r", "\n") for text in texts]
    assert read_output(file, ["text"]).to_dict("list") == {"text": plain, "value": [-1.5] * len(texts)}
    for cell, _ in csv.reader(io.StringIO(file.read_bytes().decode(), newline="")):
        assert not cell.lstrip().startswith(("=", "+", "-", "@")) or np.isfinite(float(cell))


@given(
    st.text("sentío añ¿¡É,\n\x1b[0m", min_size=1, max_size=300),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
@example("\x1b[0mÉsentío", "utf-8")
def test_text_reads_back_however_odd_it_looks(tmp_path_factory, text, encoding):
    file = tmp_path_factory.mktemp("text") / "words.txt"
    text = f"ñu {text}"
    file.write_bytes(text.encode(encoding))
    assert read_text(file) == text


SPANISH = "corazón niña qué pena\nmañana por la mañana, ¿dónde está María?"


@pytest.mark.parametrize(
    ("lyrics", "encoding"),
    [
        *((SPANISH, encoding) for encoding in ("cp1252", "mac_roman", "cp850", "cp437", "utf-16-le", "utf-32")),
        ("don’t say “no” – ever", "cp1252"),
        ("où est ma bien-aimée, le cœur brisé", "cp1252"),
        ("não há coração sem canção", "cp1252"),
        ("żółta łódź płynie rzeką, cześć", "cp1250"),
        ("я тебя люблю, моя родная", "cp1251"),
        ("さくら さくら 弥生の空は", "cp932"),
        ("a +AOk- b ~{<:Ky~}", "utf-8"),
        ('<meta charset="windows-1252"> niña', "utf-8"),
        ("la\n" * 200_000 + SPANISH, "utf-8"),
        ("la\n" * 200_000 + SPANISH, "cp1252"),
    ],
    ids=lambda value: ascii(value[:12]),
)
def test_an_encoding_is_found_from_the_text(tmp_path, lyrics, encoding):
    text = f"file_name,transcription\na.mp3,{lyrics}\n"
    (tmp_path / "sheet").write_bytes(text.encode(encoding))
    assert read_text(tmp_path / "sheet") == text


def book(rows, change=lambda sheet: None, **replacements):
    """`replacements` are pairs of bytes to exchange in the saved XML."""
    made, plain, edited = openpyxl.Workbook(), io.BytesIO(), io.BytesIO()
    for row in rows:
        made.active.append(row)
    change(made.active)
    made.save(plain)
    with zipfile.ZipFile(plain) as old, zipfile.ZipFile(edited, "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            content = old.read(name)
            for pattern, replacement in replacements.values():
                content = re.sub(pattern, replacement, content)
            new.writestr(name, content)
    return edited.getvalue()


@pytest.mark.parametrize("state", ["hidden", "veryHidden"])
def test_a_hidden_sheet_is_not_read(tmp_path, state):
    def add_draft(sheet):
        draft = sheet.parent.create_sheet("draft", 0)
        draft.append(["id"]), draft.append(["old"])
        draft.sheet_state, sheet.parent.active = state, 1

    assert list(saved(tmp_path, book([["id"], ["new"]], add_draft), ["id"]).frame["id"]) == ["new"]


def test_a_merged_cell_belongs_to_each_of_its_rows(tmp_path):
    rows = [["Songs"], ["id", "palo", "x"], [], ["a", "soleá", 1], ["b", None, 2], ["c"], ["d", "tango", 3], [], ["e"]]
    ranges = ["A1:C1", "A2:A3", "B2:B3", "C2:C3", "B4:B6", "C5:C6", "A7:A8", "B7:B8"]
    table = saved(tmp_path, book(rows, lambda sheet: [sheet.merge_cells(each) for each in ranges]), ["id"])
    assert ["/".join(row) for row in table.frame.to_numpy()] == [
        "a/soleá/1",
        "b/soleá/2",
        "c/soleá/2",
        "d/tango/3",
        "e//",
    ]


FORMULA, NO_VALUE = [["id", "x"], ["a", "=1+1"]], rb"<v ?/>|<v></v>"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (book(FORMULA), "a formula with no value"),
        (book(FORMULA, value=(NO_VALUE, b"<v>0</v>")), "a formula with no value"),
        (book([["id", "x"], ["a", "#REF!"]]), "the spreadsheet error #REF!"),
        ("id;x\na;#¿NOMBRE?\n", "the spreadsheet error #¿NOMBRE?"),
        ("id,x\na,#DIV/0!\n", "the spreadsheet error #DIV/0!"),
    ],
    ids=range(5),
)
def test_a_formula_without_a_result_is_refused(tmp_path, content, cause):
    (problem,) = saved(tmp_path, content, ["id"]).problems
    assert f"row 2: `x` is {cause}" in problem


def test_a_computed_formula_gives_its_value(tmp_path):
    computed = (rb' fullCalcOnLoad="1"', b"")
    for value, content in {
        "2": book(FORMULA, value=(NO_VALUE, b"<v>2</v>")),
        "0": book(FORMULA, value=(NO_VALUE, b"<v>0</v>"), flag=computed),
        "": book(FORMULA, kind=(rb'r="B2"', b'r="B2" t="str"'), flag=computed),
    }.items():
        table = saved(tmp_path, content, ["id"])
        assert (list(table.frame["x"]), table.problems) == ([value], [])


def test_a_damaged_workbook_is_refused(tmp_path):
    whole = book(FORMULA)
    broken = [whole[:-200], book(FORMULA, end=(b"</sheetData>", b"")), book(FORMULA, value=(NO_VALUE, b"<v>x</v>"))]
    for content in broken:
        with pytest.raises(InputError, match="damaged"):
            saved(tmp_path, content, ["id"])
    for at in range(0, len(whole), 37):
        with contextlib.suppress(InputError):
            assert list(saved(tmp_path, whole[:at] + b"\xff" * 4 + whole[at + 4 :], ["id"]).frame["id"]) == ["a"]
    with pytest.raises(InputError, match=r"old \.xls"):
        saved(tmp_path, b"\xd0\xcf\x11\xe0" + bytes(500))


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("id,x\na,950\nb,1.200\nc,15.300\n", None),
        ("id\tx\na\t950\nb\t1.234\n", None),
        ("id;x\na;12\nb;1,200\n", None),
        ("id,x\na,950.000\nb,1.200\n", [950, 1.2]),
        ("id,x\na,950\nb,1.200\nc,0.5\n", [950, 1.2, 0.5]),
        ("id;x\na;1\xa0130,25\nb;15 300\nc;1'200\n", [1130.25, 15300, 1200]),
        ("id,x\na,１２．５\nb,２５％\nc,3\0\n```\n", [12.5, 0.25, 3]),
        (book([["id", "x"], ["a", 950], ["b", 1.234]]), [950, 1.234]),
    ],
    ids=range(8),
)
def test_counts_with_a_thousands_separator_are_not_read_as_decimals(tmp_path, content, expected):
    table = saved(tmp_path, content, ["id", "x"])
    numbers = list(table.numbers("x"))
    assert (None if table.problems else numbers) == expected


def test_a_header_that_is_repeated_is_not_a_row(tmp_path):
    assert list(saved(tmp_path, "id,x\na,1\nid,x\nb,2\n", ["id"]).frame["id"]) == ["a", "b"]


def test_columns_maps_a_tables_own_headers(tmp_path):
    (file := tmp_path / "t.csv").write_text("id;File Path;label\n7;a.wav;x\n")
    table = read_table(file, ["id"], ["label"], columns={"ID": "file_path"})
    assert table.frame.to_dict("list") == {"original_id": ["7"], "id": ["a.wav"], "label": ["x"]}
    with pytest.raises(InputError, match="no column `Mood`"):
        read_table(file, ["id"], ["label"], columns={"label": "Mood"})
    with pytest.raises(InputError, match="one header for two names"):
        read_table(file, ["id"], columns={"id": "label", "text": "Label"})
