from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics
from sklearn.linear_model import Ridge

from speechrepro.core.files import read_arrays
from speechrepro.core.items import Item, Locations, hashed, write_items
from speechrepro.speechglue import pooled
from speechrepro.speechglue.examples import Examples
from speechrepro.speechglue.glue import TASKS
from speechrepro.speechglue.scoring import chance_predictions, score_rows, scores
from speechrepro.speechglue.tables import _scores


def by_metric(task, labels, predictions):
    return {row["metric"]: row for row in score_rows(TASKS[task], np.array(labels), np.array(predictions))}


@pytest.mark.filterwarnings("ignore::UserWarning")
@settings(derandomize=True, deadline=None)
@given(st.sampled_from([2, 3]), st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5)), min_size=1, max_size=20))
def test_class_metrics_follow_scikit_learn(classes, pairs):
    labels, predictions = np.array(pairs).T % classes
    expected = {
        "accuracy": metrics.accuracy_score(labels, predictions),
        "f1": metrics.f1_score(labels, predictions, average="macro"),
        "mcc": metrics.matthews_corrcoef(labels, predictions),
    } | ({"f1_binary": metrics.f1_score(labels, predictions)} if classes == 2 else {})
    assert scores(labels, predictions.astype(np.int8), classes) == pytest.approx(expected)


def test_correlations_follow_scipy():
    labels, predictions = np.random.default_rng(0).integers(6, size=(2, 50)).astype(np.float32)
    expected = {"pearson": stats.pearsonr(labels, predictions)[0], "spearman": stats.spearmanr(labels, predictions)[0]}
    assert scores(labels, predictions, 0) == pytest.approx(expected, abs=1e-6)


@pytest.mark.filterwarnings("error")
def test_constant_predictions_and_one_class():
    labels = np.array([0.1, 2, 4], np.float32)
    chance = by_metric("stsb", labels, chance_predictions(TASKS["stsb"], labels))
    assert all(np.isnan(row[key]) for row in chance.values() for key in ("value", "final", "ci_low"))
    recovers = by_metric("stsb", labels, [[[0.1, 0.1, 0.1]], [[3, 2, 1]], [[0.7, 0.7, 0.7]]])["spearman"]
    assert recovers["value"] == pytest.approx(-100)
    assert np.isnan(recovers["final"])
    one_class = by_metric("cola", [1, 1, 1], [[[1, 1, 1]]])
    assert (one_class["mcc"]["value"], one_class["accuracy"]["value"]) == (0, 100)


def test_each_seed_is_read_at_its_best_step_by_the_headline_metric():
    right, half, ones = [1, 1, 1, 0], [1, 0, 0, 0], [1, 1, 1, 1]
    rows = by_metric("cola", right, [[right, ones], [ones, half], [ones, ones]])
    # By MCC the second seed's best is `half`, though `ones` is more accurate.
    assert [rows["accuracy"][key] for key in ("value", "final", "seeds", "examples")] == [75, 75, 2, 4]
    assert rows["accuracy"]["sd"] == pytest.approx(np.std([100, 50], ddof=1))
    assert [metric for metric, row in rows.items() if row["headline"]] == ["mcc"]


def test_mnli_picks_a_best_step_for_each_dev_set():
    splits = {"train": range(1), "dev_matched": range(1, 3), "dev_mismatched": range(3, 5)}
    examples = Examples([], np.zeros((5, 2)), np.array([0, 1, 2, 2, 0]), splits)
    probe = {"predictions": np.array([[[1, 2, 1, 1]], [[0, 0, 2, 0]]])}
    rows = _scores(TASKS["mnli"], examples, {"mine": probe}, {"mine": {"kind": "speech"}})
    found = [(row["split"], row["value"], row["final"]) for row in rows if row["headline"] and row["system"] == "mine"]
    assert found == [("dev_matched", 100, 0), ("dev_mismatched", 100, 100)]


def test_intervals_are_those_of_a_plain_bootstrap():
    random = np.random.default_rng(0)
    labels = random.integers(2, size=400)
    predictions = np.where(random.random((1, 2, 400)) < 0.8, labels, 1 - labels)
    row = by_metric("sst2", labels, predictions)["accuracy"]
    plain = stats.bootstrap([(predictions[0] == labels).mean(0)], np.mean, method="percentile", rng=0)
    assert (row["ci_low"], row["ci_high"]) == pytest.approx(100 * np.array(plain.confidence_interval), abs=0.4)
    row = by_metric("stsb", labels + 0.0, predictions[:, :1] + 0.0)["pearson"]
    plain = stats.bootstrap([labels, predictions[0, 0]], lambda a, b: np.corrcoef(a, b)[0, 1], paired=True, rng=0)
    assert (row["ci_low"], row["ci_high"]) == pytest.approx(100 * np.array(plain.confidence_interval), abs=1.2)


def test_ridge_is_scikit_learns_at_the_penalty_with_the_least_cross_validation_error():
    random = np.random.default_rng(0)
    features = stats.zscore(random.standard_normal((60, 20)))
    targets = stats.zscore(features[:, :1] + random.standard_normal((60, 1)))

    def error(penalty):
        hat = features @ np.linalg.solve(features.T @ features + penalty * np.eye(20), features.T) + 1 / 60
        return np.square(targets - hat @ targets).sum() / (60 - hat.trace()) ** 2

    expected = Ridge(min(60 * pooled.PENALTIES, key=error)).fit(features, targets).coef_
    weights = pooled.fit_ridge(features.T @ features, features.T @ targets, np.square(targets).sum(), 60)
    np.testing.assert_allclose(weights.ravel(), expected.ravel(), atol=1e-9)


def test_the_pooled_probe_finds_the_layer_that_holds_the_label(tmp_path, monkeypatch):
    monkeypatch.setattr(pooled, "ROWS_AT_ONCE", 64)
    random = np.random.default_rng(0)
    labels = random.integers(3, size=300)
    Examples([], np.zeros((300, 1)), labels, {"train": range(200), "dev": range(200, 300)}).save(tmp_path)

    def items():
        for row, label in enumerate(labels):
            frames, scale = 100 + random.standard_normal((3, 4 + row % 5, 6)), 1 + row % 2
            frames[1, :, label] += 4
            frames[2] = 1
            yield Item(row, (frames / scale).astype(np.float16), {"scale": scale})

    names, folders = hashed(map(str, range(300))), {"examples": tmp_path, "frames": tmp_path / "frames"}
    write_items(tmp_path / "float32", names, items(), lambda: None)
    Locations.find(tmp_path / "float32", names).save(folders["frames"], tmp_path)
    pooled.probe_pooled(SimpleNamespace(input=folders.get, output=tmp_path), "", 3)
    accuracy = (read_arrays(tmp_path / "pooled.npz")["predictions"] == labels[200:]).mean(1)
    assert accuracy[1] == 1
    assert max(accuracy[[0, 2]]) < 0.5
