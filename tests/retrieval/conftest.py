import numpy as np
import pytest

from speechrepro.core.files import write_json
from speechrepro.retrieval.journal import write_arrays
from speechrepro.retrieval.pairs import Sampling, calibrate_side
from speechrepro.retrieval.queries import Conditions, Queries
from speechrepro.retrieval.sides import Side


@pytest.fixture
def planted_side():
    """Speakers with noisy voices, and noisy predictions of their labels."""

    def make(speakers=12, utterances=6, attributes=("pitch", "rate"), pools=1, seed=0):
        generator = np.random.default_rng(seed)
        codes = np.repeat(np.arange(speakers), utterances)
        voices = generator.normal(size=(speakers, 8))[codes] + generator.normal(size=(len(codes), 8))
        labels = generator.normal(size=(len(codes), len(attributes)))
        return Side(
            attributes=np.array(["speaker", *attributes]),
            thresholds=np.full(len(attributes), 0.5),
            utterances=np.array([f"u{number}" for number in range(len(codes))]),
            speakers=codes,
            pools=codes % pools,
            voices=(voices / np.linalg.norm(voices, axis=1, keepdims=True)).astype(np.float32),
            predicted=labels + 0.7 * generator.normal(size=labels.shape),
            labels=labels,
        )

    return make


@pytest.fixture
def split_files(planted_side, tmp_path):
    """The scores and calibration of one split, with ten speakers on each side."""
    panel = planted_side(speakers=30, pools=2)
    sides = np.repeat(["fitting", "calibration", "evaluation"], 60)
    names = {
        "speaker_names": np.array([f"s{code}" for code in range(30)]),
        "pool_names": np.array(["f", "m"]),
        "paths": np.char.add(panel.utterances, ".wav"),
    }
    folder = tmp_path / "retrieval/planted/split-main"
    write_arrays(vars(panel) | names | {"sides": sides}, folder / "scores.npz")
    fits = calibrate_side(panel[sides == "calibration"], Sampling(10_000, 1, None), [1.0])[0]
    write_json(fits, folder / "calibration.json")
    write_json({"planted": ["main"]}, tmp_path / "retrieval/index.json")
    return folder / "scores.npz", folder / "calibration.json"


@pytest.fixture
def random_queries():
    """Queries with pools of different sizes, different active attributes, and probabilities of exactly 0 and 1."""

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
        return Queries(conditions, rows, sizes, np.arange(count) % 3)

    return make
