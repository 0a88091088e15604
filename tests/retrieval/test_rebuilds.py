"""What each change redoes, counted in jobs and items really made."""

import os
import shutil
from collections import Counter
from decimal import Decimal
from pathlib import Path

import pandas as pd
import pytest

from speechrepro.core.audio import write_wav
from speechrepro.core.audio.reading import read_audio
from speechrepro.core.fingerprint import PACKAGE, Source
from speechrepro.core.jobs import walk
from speechrepro.core.study import Context
from speechrepro.retrieval.plan import plan_study
from tests.retrieval.layouts import Layouts, edit_table, small_encoder

AFTER_EMBEDDING = {"calibrate": 1, "events": 1, "products": 1, "select": 2, "train": 2, "tables": 1}
RECORDINGS = 108


@pytest.fixture
def rerun(lab):
    """After a first run: the jobs, and then the items, that another one makes."""
    lab.first = lab.run("retrieval")

    def run():
        lab.last = lab.run("retrieval")
        return tuple({name.removeprefix("retrieval_"): n for name, n in each.items()} for each in (lab.made, lab.items))

    return run


def tables(folder):
    return {file.name: file.read_text() for file in folder.glob("tables/*.csv")}


def assert_equals_a_clean_run(lab):
    lab.config["store"] = str(lab.folder / "another store")
    assert tables(lab.run("retrieval")) == tables(lab.last) != tables(lab.first)


def test_the_order_of_keys_redoes_nothing(lab, rerun):
    lab.config["retrieval"]["corpora"]["mine"] = dict(reversed(lab.corpus.items()))
    assert rerun() == ({}, {})


def test_more_budgets_experiments_and_seeds_do_only_their_own_work(lab, rerun):
    study = lab.config["retrieval"]
    study["budgets"] = [0.5, 1]
    assert rerun() == ({"select": 2, "train": 2, "tables": 1}, {"train": 4})
    study["experiments"] = ["budgets", "matched"]
    assert rerun() == ({"select": 1, "train": 1, "tables": 1}, {"train": 2})
    study["experiments"] = ["budgets", "matched", "priors"]
    assert rerun() == ({"products": 1, "tables": 1}, {})
    lab.corpus["seeds"] = [1, 7, 2]
    assert rerun() == ({"train": 5, "tables": 1}, {"train": 5})
    study["selection"]["widths"] = [8]  # which log-linear does not have
    assert rerun()[0] == {"select": 3, "train": 3, "tables": 1}
    assert_equals_a_clean_run(lab)


def test_a_threshold_redoes_calibration_onwards(lab, rerun):
    lab.corpus["attributes"]["pitch"]["threshold"] = 0.3
    assert rerun() == (AFTER_EMBEDDING, {"train": 4})


def test_labels_and_their_order_embed_nothing(lab, rerun):
    lab.corpus["attributes"] = dict(reversed(lab.corpus["attributes"].items()))
    assert rerun() == (AFTER_EMBEDDING | {"panel": 1}, {"train": 4})
    edit_table(lab.corpus["metadata"], lambda frame: frame.update(pd.DataFrame({"f0": {3: "0.99"}})))
    os.utime(lab.corpus["metadata"], (0, 0))
    assert rerun() == (AFTER_EMBEDDING | {"panel": 1}, {"train": 4})
    assert_equals_a_clean_run(lab)


def test_a_layer_embeds_only_what_the_store_lacks(lab, rerun):
    lab.corpus["attribute_encoder"]["layer"] = 2  # the last, as before
    assert rerun() == ({}, {})
    lab.corpus["attribute_encoder"]["layer"] = 1
    assert rerun() == (AFTER_EMBEDDING | {"embed": 1}, {"train": 4})
    lab.corpus["attribute_encoder"]["layer"] = 0
    assert rerun() == (AFTER_EMBEDDING | {"embed": 1}, {"embed": RECORDINGS, "train": 4})
    assert_equals_a_clean_run(lab)


def test_another_corpus_or_encoder_runs_only_its_own_jobs(lab, rerun, tmp_path):
    corpora = lab.config["retrieval"]["corpora"]
    corpora["other"] = lab.corpus | {"attribute_encoder": {"model": str(small_encoder(tmp_path / "second", seed=1))}}
    assert rerun() == (AFTER_EMBEDDING | {"embed": 2}, {"embed": RECORDINGS, "train": 4})
    corpora["third"] = lab.corpus | Layouts(tmp_path / "third").table(speakers=18, utterances=7)
    jobs, items = rerun()
    assert jobs == AFTER_EMBEDDING | {"panel": 1, "embed": 2}  # the panel, and the rest for search
    assert items["train"] == 4


def test_moving_and_renaming_redo_nothing_costly(lab, rerun, tmp_path):
    lab.corpus["metadata"] = str(shutil.move(tmp_path / "table", tmp_path / "moved") / "metadata.csv")
    lab.corpus["speaker_encoder"]["model"] = str(shutil.copytree(tmp_path / "model", tmp_path / "copy"))
    lab.config["retrieval"]["corpora"] = {"renamed": lab.corpus}
    assert rerun() == ({"tables": 1}, {})
    edit_table(lab.corpus["metadata"], lambda frame: frame.insert(0, "comment", "unused"))
    assert rerun() == ({"tables": 1}, {})
    edit_table(lab.corpus["metadata"], lambda frame: frame.insert(0, "hertz", frame.pop("f0")))
    lab.corpus["attributes"] = {"tone": {"column": "hertz", "threshold": 0.2}, "rate": lab.corpus["attributes"]["rate"]}
    assert rerun() == ({"events": 1, "tables": 1}, {})
    assert_equals_a_clean_run(lab)


def test_a_recording_replaced_by_an_older_file_is_embedded_alone(lab, rerun):
    path = Path(pd.read_csv(lab.first / "retrieval/mine/panel.csv").path.iloc[-1])
    write_wav(read_audio(path)[::-1], path)
    os.utime(path, (0, 0))
    assert rerun() == (AFTER_EMBEDDING | {"panel": 1, "embed": 1}, {"embed": 2, "train": 4})
    assert_equals_a_clean_run(lab)


def test_a_model_replaced_by_an_older_file_embeds_everything(lab, rerun, tmp_path):
    os.utime(small_encoder(tmp_path / "model", seed=1) / "model.safetensors", (0, 0))
    assert rerun() == (AFTER_EMBEDDING | {"embed": 1}, {"embed": 2 * RECORDINGS, "train": 4})


def test_deleted_results_are_remade_from_their_items(lab, rerun):
    before = tables(lab.first)
    for record in lab.results.glob("store/retrieval_*/*/result.json"):
        if record.parts[-3] != "retrieval_select":
            shutil.rmtree(record.parent)
    assert rerun() == (
        {"panel": 1, "embed": 1, "calibrate": 1, "events": 1, "products": 1, "train": 2, "tables": 1},
        {},
    )
    assert tables(lab.last) == before


@pytest.mark.parametrize(
    ("file", "old", "new", "jobs"),
    [
        ("composers/deepsets.py", "scores + b4", "scores + 2 * b4", {"select": 1, "train": 1}),
        ("composers/torch_module.py", ".float().eval()", ".float()", {}),
        ("composers/training.py", "BATCH = 4", "BATCH = 8", {"select": 2, "train": 2}),
        ("readouts.py", "RIDGE_ALPHA = 10.0", "RIDGE_ALPHA = 1.0", AFTER_EMBEDDING),
        ("costs.py", "GPU_SPEEDUP = 100", "GPU_SPEEDUP = 50", {}),
    ],
)
def test_a_local_edit_redoes_what_computes_with_it(file, old, new, jobs, lab, tmp_path):
    package = shutil.copytree(PACKAGE, tmp_path / "speechrepro", ignore=shutil.ignore_patterns("__pycache__"))

    def planned():
        return walk([plan_study(Context(lab.context().config, Source(package))).tables])

    before, path = {job.key for job in planned()}, package / "retrieval" / file
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
    changed = Counter(job.stage.name.removeprefix("retrieval_") for job in planned() if job.key not in before)
    assert changed == (jobs and jobs | {"tables": 1})


@pytest.mark.parametrize(("step", "offset"), [("0.2", "1"), ("0.1", "5.2"), ("0.05", "1000")])
def test_a_change_that_equals_the_threshold_is_not_similar_in_a_corpus_of_ones_own(lab, step, offset):
    attribute = next(iter(lab.corpus["attributes"].values()))

    def prevalences(step, offset):
        ratings = [str(Decimal(offset) + Decimal(step) * (number * 7 % 9)) for number in range(10_000)]
        rows = pd.read_csv(lab.corpus["metadata"], dtype=str)
        rows.assign(**{attribute["column"]: ratings[: len(rows)]}).to_csv(lab.corpus["metadata"], index=False)
        attribute["threshold"] = float(step)
        rows = pd.read_csv(lab.run("retrieval") / "tables/relations.csv")
        return rows.query("metric == 'prevalence'")["value"].tolist()

    lab.config["retrieval"]["experiments"] = ["scales"]
    assert prevalences(step, offset) == prevalences("1", "0")  # whole numbers are exact
