import csv

import numpy as np
import pytest

from speechrepro import cli
from speechrepro.core.files import read_json
from speechrepro.retrieval.calibration import probability
from speechrepro.retrieval.search import Match, format_matches
from speechrepro.retrieval.sides import Side


@pytest.fixture
def search(split_files, tmp_path, capsys, monkeypatch):
    def run(line, results=tmp_path):
        monkeypatch.setattr("sys.argv", ["speechrepro", "search", str(results), *line.split()])
        return cli.main(), *capsys.readouterr()

    return run


def test_lists_the_pool_by_the_product_of_its_probabilities(search, split_files):
    status, printed, _ = search("u120 speaker=same Rate=slower --top 100 --csv")
    rows = list(csv.DictReader(printed.splitlines()))
    side, fits = Side.load(split_files[0], "evaluation"), read_json(split_files[1])
    pool = side.candidates_of(0)
    same = probability(fits["speaker"], side.voices[pool] @ side.voices[0], "same", "full_state")
    slower = probability(fits["rate"], side.predicted[pool, 1] - side.predicted[0, 1], "lower", "full_state")
    order = np.argsort(-same * slower)
    assert status == 0
    assert [row["utterance"] for row in rows] == side.utterances[pool][order].tolist()
    assert [float(row["Rate=slower"]) for row in rows] == pytest.approx(slower[order], rel=1e-4)


def test_prints_ten_aligned_rows_by_default(search):
    lines = search("u0 pitch=similar")[1].splitlines()
    assert lines[0].split() == ["rank", "utterance", "speaker", "product", "pitch=similar", "path"]
    assert len(lines) == 11


def test_csv_keeps_a_formula_as_text():
    match = Match("=1+1", "-7", 0.5, {"pitch=higher": 0.5}, "a.wav")
    assert format_matches([match], as_csv=True).splitlines()[1] == "1,'=1+1,-7,0.5,0.5,a.wav"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("u0 age=higher", "one of speaker, pitch, rate"),
        ("u0 speaker=higher", "speaker can be different, same"),
        ("u0 pitch=higher pitch=lower", "already has a condition"),
        ("u1200 pitch=higher", "such as u120"),
        ("u0 pitch=higher --corpus other", "--corpus: planted"),
    ],
)
def test_mistakes_are_explained(line, cause, search):
    status, _, error = search(line)
    assert status == cli.BAD_INPUT
    assert cause in error


def test_needs_a_finished_run(search, tmp_path):
    assert "no finished retrieval run" in search("u0 pitch=higher", tmp_path / "empty")[2]
