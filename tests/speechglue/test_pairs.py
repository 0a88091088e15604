"""Overall scores and paired differences, against SciPy, scikit-learn and simulated runs."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import matthews_corrcoef

from speechrepro.speechglue import scoring
from speechrepro.speechglue.pairs import difference, overall_rows, pair_rows, score_together


def simulated(random, accuracies, examples=872, seeds=3, own=0.3, luck=0.1, seed_sd=0.0):
    """Examples are hard for all systems, for one system (`own`) or for one seed (`luck`), and seeds differ in skill."""
    labels, hardness, predictions = random.integers(2, size=examples), random.normal(size=examples), {}
    for number, accuracy in enumerate(accuracies):
        hard = np.sqrt(1 - own - luck) * hardness + np.sqrt(own) * random.normal(size=examples)
        hard = hard + np.sqrt(luck) * random.normal(size=(seeds, examples))
        is_right = hard < stats.norm.ppf(accuracy + seed_sd * random.normal(size=(seeds, 1)))
        predictions[f"system{number}"] = np.where(is_right, labels, 1 - labels)
    return labels, predictions


def p_values(labels, predictions):
    return [row["p_adjusted"] for row in pair_rows({"task": score_together(labels, predictions, 2, "accuracy", "")})]


@pytest.fixture
def fewer_resamples(monkeypatch):
    monkeypatch.setattr(scoring, "RESAMPLES", 150)


@pytest.mark.parametrize("noise", [{}, {"own": 0.1, "seed_sd": 0.02}, {"own": 0, "luck": 1}, {"examples": 71}])
def test_equal_systems_differ_in_at_most_5_percent_of_runs(fewer_resamples, noise):
    random = np.random.default_rng(0)
    assert np.mean([min(p_values(*simulated(random, [0.75] * 3, **noise))) < 0.05 for _ in range(300)]) <= 0.05


def test_a_gap_of_5_points_on_872_examples_is_found(fewer_resamples):
    random = np.random.default_rng(0)
    assert np.mean([p_values(*simulated(random, [0.8, 0.75]))[0] < 0.05 for _ in range(100)]) > 0.85


def test_with_one_seed_it_is_close_to_mcnemars_exact_test():
    random = np.random.default_rng(1)
    for _ in range(10):
        labels, predictions = simulated(random, [0.78, 0.75], seeds=1)
        first, second = (each[0] == labels for each in predictions.values())
        exact = stats.binomtest(int((first & ~second).sum()), int((first != second).sum())).pvalue
        assert p_values(labels, predictions)[0] == pytest.approx(exact, abs=0.004, rel=0.15)


def test_a_few_lucky_examples_or_one_lucky_seed_show_nothing():
    labels = np.arange(872) % 2
    wrong = np.where(np.arange(872) < 4, 1 - labels, labels)
    assert p_values(labels, {"a": labels[None], "b": wrong[None]})[0] > 0.05
    poor = np.where(np.arange(872) < 300, 1 - labels, labels)
    assert p_values(labels, {"a": np.stack([labels, poor, poor]), "b": np.stack([poor] * 3)})[0] > 0.05
    assert p_values(labels, {"a": np.stack([labels] * 3), "b": np.stack([poor] * 3)})[0] < 1e-6
    assert p_values(labels, {"a": poor[None], "b": poor[None]}) == [1, 1]


@pytest.mark.parametrize("metric", ["mcc", "pearson"])
def test_intervals_agree_with_scipys_paired_bootstrap(metric):
    random = np.random.default_rng(0)
    if metric == "mcc":
        labels, predictions = simulated(random, [0.8, 0.7], 500, seeds=1)
        score, classes = matthews_corrcoef, 2
    else:
        labels = random.normal(size=500)
        predictions = {name: labels + noise * random.normal(size=(1, 500)) for name, noise in (("a", 0.8), ("b", 1))}
        score, classes = lambda one, other: stats.pearsonr(one, other).statistic, 0
    found = difference(*score_together(labels, predictions, classes, metric, "").values())
    data = (labels, *(each[0] for each in predictions.values()))

    def gap(labels, first, second):
        return 100 * (score(labels, first) - score(labels, second))

    expected = stats.bootstrap(data, gap, paired=True, n_resamples=400, method="basic", rng=0)
    assert found["difference"] == pytest.approx(gap(*data))
    assert (found["ci_high"] - found["ci_low"]) / 2 == pytest.approx(1.96 * expected.standard_error, rel=0.12)


def test_overall_is_the_mean_over_the_tasks_that_a_system_took():
    random, board, accuracies = np.random.default_rng(0), {}, {}
    for task, levels in (("heard", [0.6, 0.9]), ("spoken", [0.7, 0.8, 0.95])):
        labels, predictions = simulated(random, levels, 300)
        board[task] = score_together(labels, predictions, 2, "accuracy", task)
        accuracies[task] = {name: 100 * (each == labels).mean() for name, each in predictions.items()}
    accuracies = pd.DataFrame(accuracies)
    overall = pd.DataFrame(overall_rows(board)).set_index("system")
    assert overall["value"].to_dict() == pytest.approx(accuracies.mean(axis=1).to_dict())
    assert overall["tasks"].tolist() == [2, 2, 1]
    pairs = pd.DataFrame(pair_rows(board)).set_index(["task", "system", "other"]).sort_index()
    assert len(pairs) == 3 + 1 + 3
    shared = accuracies["spoken"]["system0"] - accuracies["spoken"]["system2"]
    assert pairs.loc[("overall", "system0", "system2"), "difference"] == pytest.approx(shared)
    # Five tests: the two overall rows with system2 are those of its one task.
    assert pairs["p_adjusted"].min() == pytest.approx(5 * pairs["p"].min())
