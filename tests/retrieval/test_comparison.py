"""Paired differences between two runs."""

import numpy as np
import pytest
from scipy import stats

from speechrepro.report.results import Results
from speechrepro.retrieval.breakdown import KEY
from speechrepro.retrieval.comparison import COLUMNS, EARLIER_RELEASE, OTHER_QUERIES, shared_cells, t_test
from tests.failed_runs import FailedRuns

PRODUCT = "mine, 2 attributes: calibrated Product nAP"


def results_of(lab, without=()):
    return Results(file for file in lab.run("retrieval").glob("tables/*.csv") if file.stem not in without)


def add_noise(lab):
    generator = np.random.default_rng(1)
    np.savez(
        lab.folder / "vectors.npz", **{name: each + generator.normal(size=10) for name, each in lab.vectors.items()}
    )


def test_another_encoder_is_paired_by_speaker(imported):
    imported.config["retrieval"] |= {"experiments": ["budgets"], "budgets": [1]}
    first = results_of(imported)
    add_noise(imported)
    cells = shared_cells(first, other := results_of(imported)).set_index("cell")
    assert (len(cells), set(cells["note"])) == (8, {""})

    means = first["retrieval_breakdown"].groupby([*KEY, "by"], as_index=False)["value"].mean()
    joined = means.merge(first["retrieval_headlines"], on=list(KEY))
    assert joined["value_x"].tolist() == pytest.approx(joined["value_y"].tolist())
    assert set(joined["by"]) == {"speaker", "seed"}

    chosen = "attributes == '2' and input == 'full_state' and metric == 'nap' and by == 'speaker' and composer == '{}'"
    plain, learned = (
        stats.ttest_rel(*(each["retrieval_breakdown"].query(chosen.format(name))["value"] for each in (other, first)))
        for name in ("product", "deepsets")
    )
    assert cells.loc[PRODUCT, ["ci_low", "ci_high", "p"]].tolist() == pytest.approx(
        [*plain.confidence_interval(), plain.pvalue]
    )
    assert cells.loc[PRODUCT, "ci_low"] < cells.loc[PRODUCT, "difference"] < cells.loc[PRODUCT, "ci_high"] < 0
    assert cells.loc[PRODUCT.replace("Product", "DeepSets"), "p"] != pytest.approx(learned.pvalue), "seeds add error"
    same = shared_cells(first, first).set_index("cell")
    assert same.loc[PRODUCT, ["difference", "ci_low", "ci_high", "p"]].tolist() == [0, 0, 0, 1]


def test_only_the_same_queries_are_paired_whatever_the_corpus_is_called(imported):
    first, corpora = results_of(imported), imported.config["retrieval"]["corpora"]
    corpora["renamed"] = corpora.pop("mine")
    assert shared_cells(first, results_of(imported))["cell"][0].startswith("mine and renamed, 2 attributes")
    imported.corpus["attributes"]["level"]["threshold"] = 0.7
    assert shared_cells(first, results_of(imported)).empty
    corpora["mine"] = corpora.pop("renamed")
    cells = shared_cells(first, results_of(imported))
    assert set(cells["note"]) == {OTHER_QUERIES}
    assert cells["difference"].notna().all() and cells[["ci_low", "ci_high", "p"]].isna().all(axis=None)
    assert list(shared_cells(first, Results([]))) == COLUMNS


def test_earlier_releases_and_failed_jobs_get_a_note(imported):
    imported.config["retrieval"]["experiments"] = ["composers"]
    runs = FailedRuns(imported, "retrieval")
    cells = shared_cells(results_of(imported, without=["retrieval_headlines", "retrieval_breakdown"]), runs.whole)
    assert (len(cells), set(cells["note"]), set(cells["difference"])) == (10, {EARLIER_RELEASE}, {0})
    cells = shared_cells(runs.whole, runs.without(runs.named("retrieval_train mine sigmoid-deepsets-1")))
    assert cells[cells["p"].isna()]["note"].tolist() == ["a job that it needs failed"] * 2


def test_seeds_widen_the_interval_as_in_welchs_test():
    differences, seeds = np.array([1.0, 4, 2, 6, 3]), np.array([-1.0, 2.5, -1.5])
    welch = stats.ttest_ind(differences, seeds, equal_var=False)
    assert t_test(differences, [seeds + 40]) == pytest.approx([*welch.confidence_interval(), welch.pvalue])


def test_equal_systems_differ_in_no_more_than_one_run_of_twenty():
    generator, found = np.random.default_rng(0), []
    for _ in range(1000):
        first, other = (
            generator.normal(size=(2, 8, 1)) + generator.normal(size=(2, 1, 3)) + generator.normal(size=(2, 8, 3))
        )
        found.append(t_test((other - first).mean(axis=1), [first.mean(axis=0), other.mean(axis=0)])[2] < 0.05)
    assert np.mean(found) <= 0.05
