import numpy as np
import pandas as pd
import pytest

from speechrepro.retrieval import plan
from speechrepro.retrieval.ranking import Conditions, QueryBatch
from speechrepro.retrieval.splits import PairSampling, Split, Utterances, calibrate
from tests.retrieval.layouts import Layouts, small_encoder


@pytest.fixture
def planted():
    """Speakers with noisy voices, and noisy predictions of their labels."""

    def make(speakers=12, utterances=6, attributes=("pitch", "rate"), pools=1, seed=0):
        generator = np.random.default_rng(seed)
        codes = np.repeat(np.arange(speakers), utterances)
        voices = generator.normal(size=(speakers, 8))[codes] + generator.normal(size=(len(codes), 8))
        labels = generator.normal(size=(len(codes), len(attributes)))
        return Utterances(
            attributes=np.array(["speaker", *attributes]),
            thresholds=np.full(len(attributes), 0.5),
            speakers=codes,
            pools=codes % pools,
            speaker_vectors=(voices / np.linalg.norm(voices, axis=1, keepdims=True)).astype(np.float32),
            predicted=labels + 0.7 * generator.normal(size=labels.shape),
            labels=labels,
        )

    return make


@pytest.fixture
def split(planted):
    """With ten speakers in each subset."""
    panel, subsets = planted(speakers=30, pools=2), np.repeat(["fitting", "calibration", "evaluation"], 60)
    return Split(panel, subsets, calibrate(panel[subsets == "calibration"], PairSampling(10_000, 1, None), [1.0])[0])


@pytest.fixture
def after_split(split, make_lab, tmp_path):
    """Runs a stage on `split`, in the store of this `name`. Gives the job and its result's folder."""

    def run(stage, settings, name="lab", inputs=None, **more):
        (folder := tmp_path / name).mkdir(exist_ok=True)
        lab = make_lab(folder, ["retrieval"])
        context = lab.context()
        result = context.stores.result(calibrated := context.job(plan.CALIBRATE))
        if result.record() is None:
            split.save(folder / "planted")
            result.folder.parent.mkdir(parents=True)
            result.commit(folder / "planted", {"shards": {}})
        job = context.job(stage, settings=settings, inputs={"split": calibrated, **(inputs or {})}, **more)
        return job, lab.make(job)

    return run


@pytest.fixture
def lab(make_lab, tmp_path):
    """A corpus `mine` in a table, a small random encoder, and two composers that train for one epoch."""
    lab, encoder = make_lab(tmp_path, ["retrieval"]), str(small_encoder(tmp_path / "model"))
    lab.corpus = Layouts(tmp_path).table(speakers=18, utterances=6) | {
        "panel": {"speakers": 6, "utterances": 6},
        "speaker_encoder": {"model": encoder, "layer": 1},
        "attribute_encoder": {"model": encoder},
        "seeds": [1, 2],
    }
    grid = {"widths": [16], "rates": [0.003], "epochs": [1]}
    lab.config["retrieval"] = {
        "experiments": ["budgets"],
        "budgets": [1],
        "selection": grid,
        "corpora": {"mine": lab.corpus},
    }
    return lab


@pytest.fixture
def imported(make_lab, tmp_path):
    """A corpus `mine` with no audio. Its `rows` have a mood and a level, which its `vectors` tell with some noise."""
    lab, generator = make_lab(tmp_path, ["retrieval"]), np.random.default_rng(0)
    speakers, moods, levels = (
        np.repeat(np.arange(18), 12),
        np.tile(np.repeat(np.arange(3), 4), 18),
        generator.normal(size=216),
    )
    lab.rows = pd.DataFrame({"utterance": [f"{number:03}" for number in range(216)], "speaker": speakers.astype(str)})
    lab.rows = lab.rows.assign(mood=np.array(["sad", "calm", "glad"])[moods], level=levels.round(4))
    told = np.column_stack([generator.normal(size=(18, 6))[speakers], 2 * np.eye(3)[moods], levels])
    lab.vectors = dict(zip(lab.rows.utterance, np.float32(told + generator.normal(0, 0.6, told.shape)), strict=True))
    lab.rows.to_csv(tmp_path / "metadata.csv", index=False)
    np.savez(file := tmp_path / "vectors.npz", **lab.vectors)
    lab.corpus = {
        "format": "table",
        "metadata": str(tmp_path / "metadata.csv"),
        "speaker_encoder": {"embeddings": str(file)},
        "attribute_encoder": {"embeddings": str(file)},
        "attributes": {"mood": {"column": "mood"}, "level": {"column": "level", "threshold": 0.5}},
        "seeds": [1, 2],
    }
    grid = {"widths": [16], "rates": [0.003], "epochs": [1]}
    lab.config["retrieval"] = {"experiments": [], "selection": grid, "corpora": {"mine": lab.corpus}}
    return lab


@pytest.fixture
def random_queries():
    """QueryBatch with pools of different sizes, different active attributes, and probabilities of exactly 0 and 1."""

    def make(count=7, attributes=4, candidates=60, seed=0):
        generator = np.random.default_rng(seed)
        conditions = Conditions.blank(count * attributes, candidates)
        rows = 1 + np.arange(count * attributes).reshape(count, attributes)
        sizes = generator.integers(candidates // 2, candidates + 1, count)
        for own, size in zip(rows, sizes, strict=True):
            conditions.probability[own, :size] = generator.random((attributes, size))
            conditions.probability[own, 2:4] = 0, 1
            conditions.met[own, :size] = generator.random((attributes, size)) < 0.7
            conditions.met[own, :2] = True, False
            conditions.channel[own] = generator.integers(2, size=attributes)
            own[generator.permutation(attributes)[: generator.integers(attributes - 1)]] = 0
        return QueryBatch(conditions, rows, sizes, np.arange(count) % 3)

    return make
