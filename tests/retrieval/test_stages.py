"""Each versioned stage's output on a tiny input. Every input is made from NumPy's generators."""

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file, save_file

from speechrepro.core.audio.reading import read_audio
from speechrepro.core.files import read_json
from speechrepro.core.items import Items
from speechrepro.core.jobs import walk
from speechrepro.retrieval import plan
from speechrepro.retrieval.composers import composer_code
from speechrepro.retrieval.experiments import TrainingRun
from speechrepro.retrieval.queries import QueryDesign
from speechrepro.retrieval.splits import Split
from tests.retrieval.layouts import small_encoder


@pytest.fixture(scope="module")
def result(make_lab, tmp_path_factory):
    """The folder of a stage's one job on the demo corpus."""
    lab = make_lab(folder := tmp_path_factory.mktemp("stages"), ["retrieval"])
    file, generator = small_encoder(folder / "model") / "model.safetensors", np.random.default_rng(0)
    weights = sorted(load_file(file).items())
    drawn = {name: generator.normal(0, 0.3, array.shape).astype(np.float32) for name, array in weights}
    save_file(drawn, file, {"format": "pt"})
    encoder = {"model": str(file.parent), "layer": 1}
    corpus = {"format": "demo", "panel": {"speakers": 6, "utterances": 4}, "attribute_encoder": encoder}
    lab.config["retrieval"]["corpora"] = {"made": corpus | {"speaker_encoder": encoder | {"standardize": True}}}
    jobs = {job.stage: job for job in walk([lab.plan("retrieval").tables])}
    return lambda stage: lab.make(jobs[stage])


def test_demo(result, golden):
    rows = pd.read_csv(result(plan.DEMO) / "metadata.csv").iloc[[0, 37, -1]]
    values = {}
    for row in rows.itertuples():
        levels = np.abs(read_audio(result(plan.DEMO) / row.path)).reshape(4, -1).mean(axis=1)
        values[f"{row.speaker} {row.gender} {row.utterance}"] = [row.log_f0, row.syllables_per_second, *levels.tolist()]
    golden(plan.DEMO, values)


def test_panel(result, golden):
    rows = pd.DataFrame(read_json(result(plan.PANEL) / "panel.json"))[::13]
    golden(plan.PANEL, {f"{row.Index} {row.role} {row.pool} {row.utterance}": row.labels for row in rows.itertuples()})


def test_embed(result, golden):
    vectors = np.array(list(Items(result(plan.EMBED))))
    golden(plan.EMBED, {"mean": vectors.mean(axis=0)[:6], "deviation": vectors.std(axis=0)[:6]}, atol=1e-4)


def test_calibrate(result, golden):
    split = Split.load(result(plan.CALIBRATE))
    fits = [
        [
            fit["scale"],
            *(event["full_affine"][part] for event in fit["events"].values() for part in ("slope", "intercept")),
        ]
        for fit in split.calibrations
    ]
    states = [fit["full_state"]["intercept"] for fit in split.calibrations]
    golden(plan.CALIBRATE, {"predicted": split.utterances.predicted[::24], "fits": fits, "states": states}, atol=1e-3)


def test_select_and_train(after_split, golden):
    selected, trained = {}, {}
    for composer in ("log_linear", "deepsets", "deepsets_r"):
        shared, uses = (
            {"run": TrainingRun("sigmoid", composer), "design": QueryDesign(2, False, ["++", "-+"])},
            composer_code(composer),
        )
        job, folder = after_split(
            plan.SELECT, shared | {"widths": [16], "rates": [0.01], "epochs": [1], "seed": 1}, uses=uses
        )
        selections = read_json(folder / "selection.json")
        selected[composer] = [[each["fitting_queries"], each["selected"]["validation_nap"]] for each in selections]
        _, folder = after_split(plan.TRAIN, shared | {"seeds": [2]}, inputs={"selection": job}, uses=uses, items=job)
        trained[composer] = Items(folder)[0].sum(axis=-1)
    # Rounding can swap two candidates.
    golden(plan.SELECT, selected, rtol=0, atol=0.02)
    golden(plan.TRAIN, trained, rtol=0.02)
