import csv
import io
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
    encoding = data.draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]))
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
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
)
@example("\x1b[0mÉsentío", "utf-8")
def test_text_reads_back_however_odd_it_looks(tmp_path_factory, text, encoding):
    file = tmp_path_factory.mktemp("text") / "words.txt"
    text = f"ñu {text}"  # a lone É¡ in Windows-1252 is also valid UTF-8
    file.write_bytes(text.encode(encoding))
    assert read_text(file) == text
