"""The `speechrelcal` command."""

import json
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch

from speechrepro.retrieval.cli import main
from speechrepro.retrieval.composers import COMPOSERS, Entry

COMMAND = [sys.executable, "-m", "speechrepro.retrieval.cli"]
PAIRS = "factor,kind,score,state\nspeaker,binary,0.9,1\npitch,ordinal,-1,0\nspeaker,binary,0.1,0\npitch,ordinal,0,1\n"
PAIRS += "pitch,ordinal,1,2\npitch,ordinal,0.5,0\npitch,ordinal,-0.5,2\nspeaker,binary,0.5,0\nspeaker,binary,0.4,1\n"


@pytest.fixture(autouse=True)
def prepared(tmp_path, monkeypatch):
    """A working folder with calibration.json, and raw and prepared queries for `fit` and `held`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    (tmp_path / "pairs.csv").write_text(PAIRS)
    assert relcal("calibrate --pairs pairs.csv --output calibration.json") == 0
    generator = np.random.default_rng(0)
    for role in ("fit", "held"):
        rows = []
        for number in range(6):
            raw, names = generator.normal(size=(12 + number, 2)), [f"{role}{each}" for each in range(12 + number)]
            positive = np.r_[False, True, False, raw[3:, 1] > 0]
            np.savez(f"{role}{number}", raw=raw, positive=positive, candidate_uids=names, candidate_speakers=names)
            labels = {"query_id": f"q{number}", "anchor_speaker": f"{role}0", "regime": "pair", "self_index": 0}
            asked = {"factors": ["speaker", "pitch"], "states": ["same" if number else "", "higher"]}
            rows.append(labels | asked | {"arrays": f"{role}{number}.npz"})
        (tmp_path / f"{role}.json").write_text(json.dumps(rows))
        assert (
            relcal(f"prepare --queries {role}.json --calibration calibration.json --interface sigmoid --output {role}")
            == 0
        )


def relcal(line):
    return main(line.split())


def train(flags):
    return relcal(f"train --queries fit/queries.json --model deepsets {flags}")


@pytest.mark.parametrize("case", ["msp", "libri"])
def test_agrees_with_the_release(case, shared):
    check = [sys.executable, shared / "relcal/check.py", shared / "relcal/expected" / case]
    done = subprocess.run([*check, "--command", " ".join(COMMAND)], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


def test_resumes_a_checkpoint_of_the_release(shared, tmp_path):
    case = shared / "relcal/expected/msp"
    subprocess.run(
        [sys.executable, shared / "relcal/planted.py", "p", *(case / "flags").read_text().split()], check=True
    )
    assert (
        relcal(f"prepare --queries p/fit/raw.json --calibration {case}/calibration.json --interface sigmoid --output q")
        == 0
    )
    (tmp_path / "theirs").mkdir()
    for name in ("model.pt", "model.json"):
        shutil.copyfile(case / "log_linear" / name, tmp_path / "theirs" / name)
    assert relcal("train --queries q/queries.json --model log_linear --output theirs") == 1  # another rate
    for output in ("theirs", "ours"):
        assert (
            relcal(f"train --queries q/queries.json --model log_linear --lr 0.003 --epochs 10 --output {output}") == 0
        )
    theirs, ours = (torch.load(f"{output}/model.pt")["model"]["raw_weight"] for output in ("theirs", "ours"))
    torch.testing.assert_close(theirs, ours, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("line", "absent"),
    [
        ("--help", "numpy"),
        ("prepare --queries fit.json --calibration calibration.json --interface full_state --output out", "torch"),
        ("evaluate --queries fit/queries.json --output out", "torch"),
        ("calibrate --pairs pairs.csv --output out.json", "pandas"),
    ],
)
def test_loads_only_what_it_needs(line, absent):
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    done = subprocess.run([*COMMAND, *line.split()], env=environment, capture_output=True, text=True, check=True)
    loaded = {row.rpartition("|")[2].strip() for row in done.stderr.splitlines()}
    assert "argparse" in loaded
    assert not {absent, "numba"} & loaded


def test_more_epochs_resume_to_the_same_weights(tmp_path):
    for flags in ("--output a --epochs 0", "--output a --epochs 2", "--output a --epochs 5", "--output b --epochs 5"):
        assert train(flags) == 0
    assert train("--output a --epochs 5 --device cuda") == 0
    assert (tmp_path / "a/model.json").read_text() == (tmp_path / "b/model.json").read_text()
    resumed, whole = (torch.load(f"{output}/model.pt") for output in "ab")
    torch.testing.assert_close(resumed["model"], whole["model"], atol=0, rtol=0)
    optimizer = torch.optim.AdamW(whole["model"].values())
    optimizer.load_state_dict(whole["optimizer"])
    assert optimizer.state_dict()["state"][0]["step"] == 10


@pytest.mark.parametrize(
    ("flags", "cause"),
    [("--lr 0.01", "other lr"), ("--epochs 1", "already trained"), ("--queries held/queries.json", "other queries")],
)
def test_another_runs_checkpoint_is_left_alone(flags, cause, tmp_path, capsys):
    train("--output a")
    before = (tmp_path / "a/model.pt").read_bytes()
    assert train(f"--output a {flags}") == 1
    assert cause in capsys.readouterr().err
    assert (tmp_path / "a/model.pt").read_bytes() == before


def test_a_checkpoint_cannot_run_code(tmp_path, capsys):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    train("--output a")
    torch.save({"model": MakesAFolder()}, "a/model.pt")
    assert relcal("evaluate --queries fit/queries.json --checkpoint a/model.pt --output out") == 1
    assert "objects other than tensors" in capsys.readouterr().err
    assert not (tmp_path / "ran").exists()


def test_select_tries_the_grid_in_order_and_refuses_shared_speakers(tmp_path, capsys):
    line = "select --queries fit/queries.json --model deepsets --epochs 2 0 --output out --validation"
    assert relcal(f"{line} fit/queries.json") == 1
    assert "share 17 speakers" in capsys.readouterr().err
    assert relcal(f"{line} held/queries.json") == 0
    selection = json.loads((tmp_path / "out/selection.json").read_text())
    tried = [(each["width"], each["lr"], each["epochs"]) for each in selection["candidates"]]
    assert tried == [(width, lr, epochs) for width in (16, 64) for lr in (0.001, 0.003) for epochs in (0, 2)]
    assert selection["selected"] == max(selection["candidates"], key=lambda each: each["validation_nap"])


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("0.9,1", "nan,1", "row 2: `score` is NaN"),
        ("0.9,1", ",1", "Row #2"),
        ("0.1,0", "0.1,2", "row 4: `state`"),
        ("0.1,0", "0.1,0.5", "row 4: `state`"),
        ("binary,0.1", "ordinal,0.1", "row 4: `kind` differs"),
        ("ordinal,0,1", "ordinal,0,0", "pitch: no calibration pair has the state similar"),
        ("score", "value", "columns factor,kind,score,state"),
    ],
)
def test_bad_pairs_name_the_row_and_cause(old, new, cause, tmp_path, capsys):
    (tmp_path / "pairs.csv").write_text(PAIRS.replace(old, new))
    assert relcal("calibrate --pairs pairs.csv --output out.json") == 1
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize(
    ("array", "value", "cause"),
    [("inputs", np.nan, "NaN"), ("positive", False, "needs a positive"), ("mask", 0.5, "mask must be 0 or 1")],
)
def test_bad_arrays_name_the_query(array, value, cause, capsys):
    arrays = dict(np.load("fit/query_3.npz"))
    arrays[array][:] = value
    np.savez("fit/query_3.npz", **arrays)
    assert relcal("evaluate --queries fit/queries.json --output out") == 1
    assert re.search(rf"query 3 \(q3\): .*{cause}", capsys.readouterr().err)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("train --queries fit/queries.json --model deepsets_r --output out", "with --relation-aware"),
        ("evaluate --queries fit.json --output out", "run `prepare` first"),
        ("evaluate --queries pairs.csv --output out", "not JSON"),
        (
            "prepare --queries fit/queries.json --calibration calibration.json --interface sigmoid --output fit",
            "overwrite",
        ),
        (
            "prepare --queries fit.json --calibration fit.json --interface sigmoid --output out",
            "that `calibrate` wrote",
        ),
    ],
)
def test_the_wrong_file_is_explained(line, cause, capsys):
    assert relcal(line) == 1
    assert cause in capsys.readouterr().err


def test_a_registered_torch_module_trains_resumes_and_is_evaluated(tmp_path, monkeypatch):
    entry = Entry("tests.retrieval.test_composers:BatchedDeepSetsR", "Mine", torch=True)
    monkeypatch.setitem(COMPOSERS._entries, "mine", entry)
    for output, epochs in (("a", 1), ("a", 3), ("b", 3)):
        assert relcal(f"train --queries fit/queries.json --model mine --output {output} --epochs {epochs}") == 0
    torch.testing.assert_close(*(torch.load(f"{output}/model.pt")["model"] for output in "ab"), atol=0, rtol=0)
    assert relcal("evaluate --queries held/queries.json --checkpoint a/model.pt --output out") == 0
    monkeypatch.setitem(COMPOSERS._entries, "mine", Entry(entry.target, "Unmarked"))
    assert relcal("train --queries fit/queries.json --model mine --output c") == 1
