"""What is published when jobs fail."""

from speechrepro.report.failed import is_failed
from speechrepro.retrieval.paper import PAPER
from speechrepro.studies import headlines
from tests.failed_runs import FailedRuns
from tests.retrieval.layouts import Layouts

EVENT = ["corpus", "attribute", "state", "input"]
KEYS = {name: list(key) for name, key in PAPER.keys.items()} | {
    "retrieval_events": EVENT,
    "retrieval_reliability": EVENT,
    "retrieval_contrasts": ["corpus", "contrast", "attributes"],
    "retrieval_headlines": ["corpus", "attributes", "input", "composer", "metric"],
    "retrieval_selection": ["corpus", "split", "run"],
}


def test_each_row_is_a_whole_runs_or_is_marked_as_failed(lab, monkeypatch):
    monkeypatch.setattr("speechrepro.retrieval.bootstrap.DRAWS", 200)
    (folder := lab.folder / "msp").mkdir()
    encoders = {key: lab.corpus[key] for key in ("speaker_encoder", "attribute_encoder", "seeds", "panel")}
    study = lab.config["retrieval"]
    study["corpora"]["msp_podcast"] = Layouts(folder).msp_podcast(12, 6) | encoders | {"resplits": [1, 2]}
    study |= {"experiments": ["budgets", "priors"], "positive_weights": [0.5, 1]}
    runs = FailedRuns(lab, "retrieval")
    runs.check_random_failures(KEYS, rounds=3)

    # The draws of the bootstrap depend on the number of seeds, which no finished run shows here.
    composers = [job for job in runs.jobs if repr(job).startswith("retrieval_train mine")]
    kept, whole = (each["retrieval"].query("composer == 'product'") for each in (runs.without(composers), runs.whole))
    assert kept.drop(columns="status").equals(whole) and whole["sensitivity_low"].notna().any()

    failed = runs.named("retrieval_panel mine", "retrieval_train msp_podcast split 2 full_state-deepsets-1")
    results = runs.without(failed, page=True)
    rows = results["retrieval"].assign(failed=is_failed(results["retrieval"]))
    assert rows.query("corpus == 'mine'")["failed"].all()
    assert set(rows.query("corpus != 'mine' and failed")["composer"]) == {"deepsets"}, "no mean over one split of two"
    assert set(results["comparison"].query("verdict == 'failed'")["composer"]) == {"deepsets"}
    assert [file.name for file in runs.folders["retrieval"].glob("search/*")] == ["msp_podcast.npz"]
    assert "failed" in runs.text("latex/retrieval_figure_3a.tex")
    gain = runs.whole["retrieval_contrasts"].query("corpus != 'mine' and contrast == 'calibration_gain'")["value"]
    lines = [line.split() for line in headlines(results)]
    lines = [[*line[:3], line[-1]] for line in lines]  # each row's name, and Product's gain
    assert ["mine,", "2", "attributes", "failed"] in lines
    assert ["msp_podcast,", "2", "attributes", f"{gain.iloc[0]:z.2f}"] in lines
