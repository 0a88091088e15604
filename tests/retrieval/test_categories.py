"""Attributes that are the same or different, held to scikit-learn."""

import itertools

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import average_precision_score, roc_auc_score

from speechrepro.core.errors import InputError
from speechrepro.retrieval.search import Index
from tests.failed_runs import FailedRuns
from tests.retrieval.layouts import edit_table

EVERY_EXPERIMENT = ["composers", "scales", "priors", "budgets", "matched"]


def test_scores_calibration_and_nap_equal_scikit_learns(imported):
    del imported.corpus["attributes"]["level"]
    imported.corpus["panel"] = {"speakers": 6, "utterances": 12, "references": 12}
    results = imported.run("retrieval")
    panel, index = pd.read_csv(results / "retrieval/mine/panel.csv", dtype=str), Index(results)
    vectors, moods = np.array([imported.vectors[name] for name in panel.utterance], float), panel.label_mood.to_numpy()
    fitting, calibration, evaluation = (
        np.flatnonzero(panel.role == role) for role in ("atomic_train", "calibration", "evaluation")
    )
    predicted = Ridge(alpha=10).fit(vectors[fitting], pd.get_dummies(moods[fitting], dtype=float)).predict(vectors)
    scores, same = predicted @ predicted.T, moods[:, None] == moods

    def pairs(members):  # as the specification draws them
        generator, size = np.random.default_rng(2026090602), len(members)
        left, right = (generator.integers(high, size=size * (size - 1)) for high in (size, size - 1))
        return members[left], members[right + (right >= left)]

    relations = pd.read_csv(results / "tables/relations.csv").set_index(["attribute", "state", "metric"])["value"]
    tested, fitted = pairs(evaluation), pairs(calibration)
    assert relations["mood", "different", "prevalence"] == pytest.approx(1 - same[tested].mean())
    assert relations["mood", "same", "auroc"] == pytest.approx(roc_auc_score(same[tested], scores[tested]), abs=1e-5)
    logistic = LogisticRegression(alpha=0, tol=1e-10).fit(scores[fitted][:, None], same[fitted])

    by_speaker = {}
    for reference, wanted in itertools.product(evaluation, itertools.product((True, False), repeat=2)):
        conditions = [
            f"{name}={'same' if each else 'different'}" for name, each in zip(("speaker", "mood"), wanted, strict=True)
        ]
        found = index.search(panel.utterance[reference], conditions, top=999, unseen=True)
        places = pd.Index(panel.utterance).get_indexer([match.utterance for match in found])
        chances = logistic.predict_proba(scores[reference, places, None])[:, int(wanted[1])]
        assert [match.probabilities[conditions[1]] for match in found] == pytest.approx(chances, abs=1e-4)
        met = ((panel.speaker[places] == panel.speaker[reference]) == wanted[0]) & (
            same[reference, places] == wanted[1]
        )
        nap = (average_precision_score(met, [match.product for match in found]) - met.mean()) / (1 - met.mean())
        # Two partitions hold out +- and one holds out each of ++ and -+; two hold out --.
        by_speaker.setdefault(panel.speaker[reference], []).extend([nap] * (1 if wanted[1] else 2))
    ours = pd.read_csv(results / "tables/retrieval_headlines.csv").query("input == 'full_state' and metric == 'nap'")
    assert ours["value"].item() == pytest.approx(
        100 * np.mean([np.mean(each) for each in by_speaker.values()]), abs=0.02
    )


def test_every_experiment_reaches_the_report_even_after_a_failure(imported, monkeypatch):
    monkeypatch.setattr("speechrepro.retrieval.bootstrap.DRAWS", 200)
    imported.config["retrieval"] |= {"experiments": EVERY_EXPERIMENT, "budgets": [1]}
    runs = FailedRuns(imported, "retrieval")
    assert runs.whole["retrieval"].query("metric in ('nap', 'gain')")["value"].notna().all()
    states = [("speaker", "same"), ("speaker", "different"), ("mood", "same"), ("mood", "different")]
    for results in (runs.whole, runs.without(runs.named("retrieval_events mine"), page=True)):
        rows = results["relations"].query("metric == 'auroc'")
        assert list(zip(rows.attribute, rows.state, strict=True)) == [*states, ("level", "higher"), ("level", "lower")]
    assert "mood & different" in runs.text("latex/relations.tex")
    with pytest.raises(InputError, match="mood can be different, same"):
        Index(runs.folders["retrieval"]).search("000", ["mood=higher"])


def test_references_do_not_all_fall_in_the_first_category(imported):
    imported.corpus["panel"] = {"speakers": 6, "utterances": 12, "references": 1}
    panel = pd.read_csv(imported.run("retrieval") / "retrieval/mine/panel.csv")
    assert set(imported.rows.groupby("speaker").mood.first()) == {"sad"}
    assert set(panel.groupby("speaker").label_mood.first()) == {"sad", "calm", "glad"}


@pytest.mark.parametrize(
    ("moods", "cause"),
    [
        (["Sad", *["sad"] * 215], "row 2: `mood` 'Sad' is spelt 'sad' elsewhere"),
        (["1", "1.0", *["1", "2"] * 107], "row 3: `mood` '1.0' is spelt '1' elsewhere"),
        (["sad", "N/A", *["sad", "none"] * 107], "^[^\n]*row 3: `mood` has no value$"),
        (["1", "2.5", *["1", "2"] * 107], "row 3: `mood` holds measurements such as 2.5"),
        (["sad"] * 216, "no calibration pair is different in mood"),
        ([f"mood {number}" for number in range(216)], "no evaluation pair is the same in mood"),
    ],
)
def test_labels_that_could_be_misread_are_refused(moods, cause, imported):
    edit_table(imported.corpus["metadata"], lambda frame: frame.update(pd.DataFrame({"mood": moods})))
    with pytest.raises(InputError, match=cause):
        imported.plan("retrieval")
