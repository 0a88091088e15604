import csv
import io
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from speechrepro import cli
from speechrepro.core.files import digest, file_sha256, read_arrays, write_arrays, write_json
from speechrepro.retrieval.calibration import probability
from speechrepro.retrieval.index import write_index
from speechrepro.retrieval.search import Index, Match, format_matches
from tests.failed_runs import FailedRuns
from tests.retrieval.layouts import small_encoder

NAMES = [f"u{number}" for number in range(180)]


@pytest.fixture
def search(split, tmp_path, capsys, monkeypatch):
    """Runs the command, by default on the planted split."""
    panel = {"utterance": NAMES, "speaker": split.utterances.speakers, "pool": split.utterances.pools}
    write_index(tmp_path / "planted/search/planted.npz", split, {}, panel | {"path": NAMES, "sha256": NAMES}, {}, ".")
    (tmp_path / "planted/tables").mkdir()

    def run(line, results=tmp_path / "planted"):
        capsys.readouterr()
        monkeypatch.setattr("sys.argv", ["speechrepro", "search", str(results), *line.split()])
        return cli.main(), *capsys.readouterr()

    return run


def test_lists_the_pool_by_the_product_of_its_probabilities(search, split):
    status, printed, _ = search("u120 speaker=same Rate=slower --top 100 --unseen --csv")
    rows = list(csv.DictReader(printed.splitlines()))
    panel, fits = split["evaluation"], split.calibrations
    pool = panel.candidates_of(0)
    same = probability(fits[0], panel.speaker_vectors[pool] @ panel.speaker_vectors[0], "same", "full_state")
    slower = probability(fits[2], panel.predicted[pool, 1] - panel.predicted[0, 1], "lower", "full_state")
    order = np.argsort(-same * slower)
    assert status == 0
    assert [row["utterance"] for row in rows] == [NAMES[120 + place] for place in pool[order]]
    assert [float(row["Rate=slower"]) for row in rows] == pytest.approx(slower[order], rel=1e-4)


def test_prints_ten_aligned_rows_by_default(search):
    lines = search("u0 pitch=similar")[1].splitlines()
    assert lines[0].split() == ["rank", "utterance", "speaker", "product", "pitch=similar", "seen", "path"]
    assert len(lines) == 11


def test_csv_keeps_a_formula_as_text():
    match = Match("=1+1", "-7", 0.5, {"pitch=higher": 0.5}, "a.wav")
    assert format_matches([match], as_csv=True).splitlines()[1] == "1,'=1+1,-7,0.5,0.5,no,a.wav"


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
    assert "holds no run" in search("u0 pitch=higher", tmp_path / "empty")[2]
    (tmp_path / "other/tables").mkdir(parents=True)
    assert "no finished retrieval run" in search("u0 pitch=higher", tmp_path / "other")[2]
    (tmp_path / "planted/UNFINISHED.txt").write_text("Out of date:\n- retrieval\n")
    assert "has not finished" in search("u0 pitch=higher")[2]


def as_version_1(results, model):
    """Rewrite a results folder as the first release left it."""
    index = Index(results)
    arrays = read_arrays(results / "search/mine.npz")
    kept = ("attributes", "thresholds", "speakers", "pools", "predicted", "labels", "voice_mean", "voice_scale")
    scores = {name: arrays[name] for name in (*kept, "ridge_weights", "ridge_intercepts")}
    scores |= {"sides": arrays["subsets"], "voices": arrays["speaker_vectors"]}
    model_hash = digest([(file.name, file_sha256(file)) for file in sorted(model.iterdir())])
    for use, layer in (("speaker", 1), ("attribute", -1)):
        scores |= {f"{use}_folder": str(model), f"{use}_model_hash": model_hash, f"{use}_layer": layer}
    write_arrays(scores, results / "retrieval/mine/split-main/scores.npz")
    fits = dict(zip(arrays["attributes"].tolist(), index.about["calibrations"], strict=True))
    write_json(fits, results / "retrieval/mine/split-main/calibration.json")
    write_json({"mine": ["main"]}, results / "retrieval/index.json")
    shutil.rmtree(results / "search")


@pytest.mark.parametrize("version", [1, 2])
def test_a_moved_folder_finds_its_audio_and_only_its_own_model(version, lab, search, tmp_path):
    project, elsewhere = tmp_path / "moved", tmp_path / "a/copy"
    results = shutil.copytree(lab.run("retrieval"), project / "results")
    if version == 1:
        as_version_1(results, tmp_path / "model")
    shutil.rmtree(lab.results)
    for name in ("table", "model"):
        (tmp_path / name).rename(project / name)
    reference = pd.read_csv(results / "retrieval/mine/panel.csv", dtype=str).iloc[0]
    by_id, conditions = reference.utterance, "speaker=different pitch=higher --unseen --csv"
    by_file = f"{project}/table/audio/{reference.utterance}.wav {conditions} --pool {reference.pool}"
    found = [
        pd.read_csv(io.StringIO(search(line, results)[1]), dtype={"utterance": str})
        for line in (f"{by_id} {conditions}", by_file)
    ]
    pd.testing.assert_frame_equal(*found, atol=1e-5)
    assert found[0].path.tolist() == [f"{project}/table/audio/{name}.wav" for name in found[0].utterance]

    shutil.copytree(project / "model", elsewhere)
    small_encoder(project / "model", seed=1)
    status, _, error = search(by_file, results)
    assert (status, "gone or has changed" in error) == (cli.BAD_INPUT, True)
    assert search(f"{by_file} --model {elsewhere}", results)[0] == 0


def test_the_whole_corpus_is_searched_and_what_the_fits_saw_is_marked(lab, search, tmp_path):
    lab.corpus["panel"] = {"speakers": 4, "utterances": 5}
    lab.config["retrieval"]["experiments"] = []
    results, corpus = lab.run("retrieval"), pd.read_csv(lab.corpus["metadata"], dtype=str).set_index("utterance")
    panel = pd.read_csv(results / "retrieval/mine/panel.csv", dtype=str).set_index("utterance")
    reference, fitted = corpus.index.difference(panel.index)[0], panel[panel.role != "evaluation"]
    expected = corpus.speaker.isin(fitted.speaker).map({True: "speaker", False: "no"})
    expected.update(fitted.role.replace("atomic_train", "fitting"))
    expected = expected[corpus.gender == corpus.gender[reference]].drop(reference)

    def found(line):
        printed = search(f"{line} speaker=different pitch=higher --top 999 --csv", results)[1]
        return pd.read_csv(io.StringIO(printed), dtype={"utterance": str}).set_index("utterance")

    by_id = found(reference)
    assert by_id.seen.to_dict() == expected.to_dict()
    assert set(expected) == {"fitting", "calibration", "speaker", "no"}
    assert set(found(f"{reference} --unseen").index) == set(expected.index[expected == "no"])
    by_file = found(f"{tmp_path}/table/audio/{reference}.wav --pool {corpus.gender[reference]}")
    assert by_file["product"].drop(reference).to_dict() == pytest.approx(by_id["product"].to_dict(), abs=1e-4)


def test_audio_outside_the_panel_moves_no_score_and_stops_no_run(lab, search, tmp_path):
    lab.corpus |= {"panel": {"speakers": 4, "utterances": 5}, "search": "panel"}
    lab.config["retrieval"]["experiments"] = []
    drawn = Index(lab.run("retrieval")).arrays["utterance"].tolist()
    assert (len(drawn), lab.items["retrieval_embed"]) == (60, 2 * 60)
    lost, *others = sorted(set(pd.read_csv(lab.corpus["metadata"], dtype=str).utterance) - set(drawn))
    (tmp_path / f"table/audio/{lost}.wav").unlink()
    del lab.corpus["search"]
    (notice,) = lab.plan("retrieval").left_out
    assert re.search(rf"`search` goes without 1 .*metadata.csv, row \d+: .*{lost}.wav: no such file", notice)
    assert Index(lab.run("retrieval")).arrays["utterance"].tolist() == drawn + others
    assert lab.made == {"retrieval_embed": 1, "retrieval_tables": 1}

    runs = FailedRuns(lab, "retrieval")
    results = runs.without([job for job in runs.jobs if "(for search)" in repr(job)])
    assert results["retrieval_headlines"].equals(runs.whole["retrieval_headlines"])
    assert not list(runs.folders["retrieval"].glob("search/*")), "no index that lacks rows without saying so"


def test_the_demos_audio_travels_with_its_results(lab, search, tmp_path):
    encoders = {key: value for key, value in lab.corpus.items() if key.endswith("encoder")}
    corpus = {"format": "demo", "panel": {"speakers": 4, "utterances": 5}, **encoders}
    lab.config["retrieval"] |= {"experiments": [], "corpora": {"made": corpus}}
    results = shutil.copytree(lab.run("retrieval"), tmp_path / "mailed")
    shutil.rmtree(lab.results)
    rows = list(csv.DictReader(search("f000-00 pitch=higher --csv", results)[1].splitlines()))
    assert len(rows) >= 9
    for row in rows:
        assert Path(row["path"]).samefile(results / f"retrieval/made/demo/{row['utterance']}.wav")
