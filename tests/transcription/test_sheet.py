import shutil
from pathlib import Path

import numpy as np
import openpyxl
import pytest

from speechrepro.core.audio import write_wav
from speechrepro.core.errors import InputError
from speechrepro.core.inputs import FileCache
from speechrepro.core.tables.text import fold
from speechrepro.transcription.labels import lament_share
from speechrepro.transcription.sheet import read_sheet

TRACK = "0.0\t6.0\tvoice\n\\\t100.0\t900.0\n1,0\t2,0\tQuejío\n1.5\t3\tay\n6\t8\tquejio 2\n9\t9\t# guitar\n"


def read(path):
    return read_sheet(path, FileCache(path.parent))


def problems(path):
    with pytest.raises(InputError) as caught:
        read(path)
    return [problem.removeprefix(f"{path}, ") for problem in caught.value.problems]


def test_totals_are_derived_when_the_parts_settle_them(sheet_file):
    features = read(
        sheet_file(
            {"AQ_w": 2, "AQ_i": 1, "AQ_b": 0, "AQ_o": 1, "IB_guitar": 1, "IB_percussion": 2, "IB_others": 3},
            {"AQ_w": 2, "AQ_i": 2, "AQ_b": 2, "AQ_o": 2, "IB_guitar": 1},
            {"AQ_w": 1, "AQ": 3, "IB": 2},
        )
    ).features
    np.testing.assert_array_equal(features[["AQ", "IB"]], [[1, 5], [0, np.nan], [3, 2]])


def test_every_problem_is_listed_at_once(sheet_file):
    path = sheet_file(
        {"AQ_w": 1, "AQ_i": 0, "AQ_b": 0, "AQ_o": 0, "AQ": 5},
        {"file_name": "./0.wav", "CSl": 1.5},
        {"file_name": "absent.mp3", "sex": "m"},
        {"AQ_w": 0.5, "IB": 0, "IB_guitar": 1},
        {"file_name": "", "quejios_labels": "absent.txt"},
    )
    found = problems(path)
    expected = [
        "2: `AQ` is 5",
        "3: `file_name`",
        "3: `CSl`",
        "4: /",
        "4: `sex`",
        "5: `AQ_w`",
        "5: `IB`",
        "6: `f",
        "6: /",
    ]
    assert len(found) == len(expected)
    assert all(any(problem.startswith(f"row {start}") for problem in found) for start in expected)


@pytest.mark.parametrize("values", [[0, 0.26, 1], [1, 3, 5]])
def test_quejios_is_a_proportion_or_a_scale(sheet_file, values):
    assert list(read(sheet_file(*({"quejios": value} for value in values))).features["quejios"]) == values


@pytest.mark.parametrize("values", [[3, 0.26], [2, 0], [0.5, 1.5]])
def test_a_mix_of_proportion_and_scale_is_refused(sheet_file, values):
    assert problems(sheet_file(*({"quejios": value} for value in values)))[-1].startswith("row 3: `quejios`")


def test_quejios_comes_from_a_label_track(sheet_file, tmp_path):
    (tmp_path / "labels.txt").write_text(TRACK, "utf-8")
    assert list(read(sheet_file({"quejios_labels": "labels.txt"}, {"quejios": 0.1})).features["quejios"]) == [0.5, 0.1]
    assert "gives 0.50" in problems(sheet_file({"quejios_labels": "labels.txt", "quejios": 0.1}))[0]


@pytest.mark.parametrize(
    ("track", "cause"),
    [("1\t2\tay", "no `voice`"), ("1\t2\tguitar", "line 1"), ("2\t2\tvoz", "must end"), ("0\t99\tvoz", "ends at 99")],
)
def test_an_unclear_label_track_is_refused(tmp_path, track, cause):
    (tmp_path / "labels.txt").write_text(track)
    with pytest.raises(InputError, match=cause):
        lament_share(tmp_path / "labels.txt", seconds=10)


def test_levels_match_across_spellings_and_further_columns_are_features(sheet_file):
    regions = ["cadiz", "Cádiz", "Cádiz", " CÁDIZ", "San  Fernando", "sanfernando", ""]
    features = read(sheet_file(*({"region": r, "Year": 1950, "singer": "x", "sex": "Mujer"} for r in regions))).features
    assert features["region"].value_counts().to_dict() == {"Cádiz": 4, "San Fernando": 2}
    assert features.loc[2, ["Year", "singer", "sex"]].tolist() == [1950, "x", "female"]
    assert "description" not in features


def test_the_studys_two_layouts_agree(sheet_file):
    path = sheet_file(
        {"AQ": 1, "quejios": 0.26, "palo": "tangos de granada"}, {"AQ": 5, "quejios": 0, "palo": "minera"}
    )
    clean = read(path)
    path.write_text(path.read_text().replace(",", " | "))
    assert read(path).features.equals(clean.features) and read(path).songs.equals(clean.songs)


def test_the_template_is_a_valid_sheet(tmp_path, root):
    for name in ("first-song.mp3", "second-song.wav"):
        write_wav(np.zeros(1600), tmp_path / "audio" / name)
    sheet = read(Path(shutil.copy(root / "config/examples/sheet.csv", tmp_path)))
    assert sheet.features[["AQ", "IB"]].to_numpy().tolist() == [[3, 2], [5, 2]]


@pytest.fixture
def typed(tmp_path):
    def save(text):
        for name in "abc":
            write_wav(np.zeros(1600), tmp_path / f"{name}.wav")
        (tmp_path / "typed.csv").write_text(text, "utf-8")
        return tmp_path / "typed.csv"

    return save


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("file_name,transcription,description,palo,region\na.wav,ay que pena, madre,singer,solea\n", "seems to go on"),
        ("file_name,transcription,palo\na.wav,ay, madre,\n", "`transcription` seems to go on"),
        ('file_name;transcription;description;palo\na.wav;"ay, ay";Camarón; 1979\n', "`description` seems to go on"),
        ('file_name\ttranscription\na.wav\t"ay que pena\nb.wav\ttengo\nc.wav\ttu pena"\n', "closes only in a later"),
        ('file_name,transcription,palo\na.wav,"ay,solea\nb.wav,pena",tango\n', "closes only in a later"),
        ('transcription;file_name\n"ay;a.wav\ntengo;b.wav\npena";c.wav\n', "closes only in a later"),
        ("file_name,transcription\na.wav,#NAME?\n", "spreadsheet error"),
        ("file_name,transcription\na.wav,#N/A\n", "write the lyrics"),
        ("file_name,transcription\na.wav,letras/a.docx\n", "write the lyrics"),
        ("file_name,transcription\na.wav,https://example.org/letra\n", "write the lyrics"),
        ("file_name,transcription\na.wav,absent.txt\n", "no such file"),
        ("file_name,transcription,year\na.wav,,c. 1975\nb.wav,,1980\nc.wav,,1990\n", "is not a number"),
        ("file_name,transcription,plays\na.wav,,1.200.000\nb.wav,,1 200\nc.wav,,950\n", "thousands separator"),
    ],
)
def test_a_row_that_would_be_misread_is_refused(typed, text, cause):
    problem = problems(typed(text))[0]
    assert problem.startswith("row 2: ") and cause in problem


@pytest.mark.parametrize(
    ("text", "lyrics"),
    [
        ('file_name,transcription,palo\na.wav,"ay, que\npena, madre", solea\n', "ay, que\npena, madre"),
        ('file_name,transcription,palo\nb.wav,"ay, ay",tango\na.wav,ay que pena, solea\n', "ay que pena"),
        ("file_name,transcription,AQ\nb.wav,ay,4\na.wav,ay que pena, 3\n", "ay que pena"),
        ("file_name, transcription, palo\na.wav, ay que pena, solea\n", "ay que pena"),
        ("file_name,transcription,palo\na.wav, ay que pena, solea\n", "ay que pena"),
        ("file_name,transcription,description\na.wav,ay.que pena,#REF!\n", "ay.que pena"),
    ],
)
def test_a_loosely_typed_row_is_read(typed, text, lyrics):
    assert read(typed(text)).songs["transcription"].iloc[-1] == lyrics


@pytest.mark.parametrize("unknown", ["?", "Unknown", "—", "s/f"])
def test_an_unknown_value_leaves_a_feature_numeric(typed, unknown):
    sheet = read(typed(f"file_name,transcription,year,palo\na.wav,,1975,?\nb.wav,,{unknown},x\nc.wav,,1980,x\n"))
    np.testing.assert_array_equal(sheet.features["year"], [1975, np.nan, 1980])
    assert list(sheet.features["palo"].isna()) == [True, False, False]


@pytest.mark.parametrize(
    ("name", "encoding"), [("a.txt", "utf-8"), ("mis letras\\Soleá.TXT", "utf-16"), ("a.lrc", "utf-8")]
)
def test_lyrics_may_lie_in_a_file(typed, tmp_path, name, encoding):
    (file := tmp_path / name.replace("\\", "/")).parent.mkdir(exist_ok=True)
    file.write_text("ay, niña\nqué pena\n", encoding)
    sheet = read(typed(f"file_name,transcription\na.wav,{name}\nb.wav,tengo\n"))
    assert list(sheet.songs["transcription"]) == ["ay, niña\nqué pena", "tengo"]
    assert sheet.lyric_files == [FileCache(tmp_path).file(file)]


@pytest.mark.parametrize("cell", ["?", "N/A", "unknown", "TODO", "-", "¿?", "tbd", "[inaudible]", "sin letra", "a.txt"])
def test_a_placeholder_is_not_lyrics(typed, tmp_path, cell):
    (tmp_path / "a.txt").write_text("TODO\n")
    (problem,) = problems(typed(f"file_name,transcription\na.wav,{cell}\nb.wav,todo!\nc.wav,\n"))
    assert problem.startswith("row 2: ") and "placeholder" in problem


@pytest.mark.parametrize(("letters", "sexes"), [("MF", ["male", "female"]), ("mh", ["female", "male"])])
def test_the_other_letter_tells_what_m_means(sheet_file, letters, sexes):
    assert list(read(sheet_file(*({"sex": letter} for letter in letters))).features["sex"]) == sexes


@pytest.mark.parametrize("letters", ["M", "MHF"])
def test_an_m_of_unsure_meaning_is_refused(sheet_file, letters):
    (problem,) = problems(sheet_file(*({"sex": letter} for letter in letters)))
    assert "male or mujer" in problem


@pytest.mark.parametrize("lyrics", ['"Ven", me dijo', '"Ven", me dijo, "ven acá"', '"Ay" y "olé" y ya'])
def test_a_cell_between_tabs_may_begin_with_a_quotation(typed, lyrics):
    quoted = '"ay\n""Ven"", dijo\n""ya"""'
    sheet = read(typed(f"file_name\ttranscription\tpalo\na.wav\t{lyrics}\tx\nb.wav\t{quoted}\tx\nc.wav\t{lyrics}"))
    assert list(sheet.songs["transcription"]) == [lyrics, 'ay\n"Ven", dijo\n"ya"', lyrics]


def test_the_collected_cases(shared):
    folder = shared / "cases/sheets"
    assert "corazón niña" in read(folder / "mac-roman.csv").songs["transcription"].iloc[0]
    visible = next(
        each for each in openpyxl.load_workbook(folder / "hidden-first.xlsx") if each.sheet_state == "visible"
    )
    assert read(folder / "hidden-first.xlsx").songs["transcription"].iloc[0] == visible["B2"].value
    assert list(read(folder / "merged.xlsx").features["palo"].map(fold)) == ["solea"] * 3
    np.testing.assert_array_equal(read(folder / "unknown-year.csv").features["year"], [1975, np.nan, 1980])
    assert read(folder / "lyrics-file.csv").songs["transcription"].iloc[0].startswith("The little boat")
    assert len(problems(folder / "formulas.xlsx")) == 2
    for name, cause in {
        "unquoted-comma.csv": "go on",
        "stray-quote.tsv": "quote",
        "thousands.csv": "thousands",
    }.items():
        assert cause in problems(folder / name)[0]
