"""What is published when jobs fail."""

import pytest

from speechrepro.report.failed import is_failed
from speechrepro.speechglue import paper
from speechrepro.studies import headlines
from tests.failed_runs import FailedRuns

KEYS = {
    "speechglue": ["task", "split", "system", "metric"],
    "speechglue_layers": ["task", "system"],
    "speechglue_pooled": ["task", "split", "system", "metric"],
    "speechglue_curves": ["task", "system"],
    "speechglue_overall": ["system"],
    "speechglue_pairs": ["task", "system", "other"],
    "speechglue_data": ["task", "split"],
}


@pytest.fixture
def runs(lab, models, monkeypatch):
    monkeypatch.setattr(paper, "FEWEST_EXAMPLES", 2)
    lab.settings["tasks"] = ["stsb", "mnli"]
    lab.settings["systems"] |= {"bert": {"kind": "text", "model": models["text"]}, "fbank": {"kind": "fbank"}}
    (lab.folder / "published.csv").write_text("task,split,system,metric,value\nstsb,dev,fbank,pearson,12\n")
    lab.config["published"] = [str(lab.folder / "published.csv")]
    return FailedRuns(lab, "speechglue")


def test_each_row_is_a_whole_runs_or_is_marked_as_failed(runs):
    assert "status" not in runs.whole["speechglue"] and "failures" not in runs.whole
    # The reason for a second-hand figure quotes the scores that are nearest to it.
    runs.check_random_failures(KEYS, rounds=4, exempt=["reason", "p_adjusted"])


def test_a_failed_probe_costs_its_cell_and_the_claim_that_needs_it(runs):
    failed = runs.named("speechglue_probe stsb fbank", "speechglue_pool mnli mine", "speechglue_measure mnli")
    results = runs.without(failed, page=True)
    scores = results["speechglue"]
    assert scores.loc[is_failed(scores), ["task", "system", "metric"]].to_numpy().tolist() == [
        ["stsb", "fbank", "pearson"],
        ["stsb", "fbank", "spearman"],
    ]
    assert results["failures"]["cost"].tolist() == ["measures: mnli", "pooled: mnli mine", "probes: stsb fbank"]
    assert results["comparison"].set_index("figure")["verdict"]["stsb dev fbank pearson"] == "failed"
    claims = results["claims"].set_index("claim")
    assert claims["verdict"].eq("failed").tolist() == [False, True, False]
    assert claims["reason"]["Pretrained speech models beat the baselines"] == "lacks stsb fbank"
    assert runs.text("latex/speechglue.tex").count("failed") == 2  # and its overall score
    assert "Failed, and so missing: mnli mine." in runs.text("report.html")

    title, tasks, metrics, *systems, verdict = (line.split() for line in headlines(results))
    assert [title, tasks[3:], metrics] == [
        ["SpeechGLUE"],
        ["stsb", "mnli-m", "mnli-mm", "overall"],
        ["pearson", "acc", "acc", "mean"],
    ]
    assert [row[0] for row in systems] == ["chance", "fbank", "mine", "bert"]
    whole = runs.whole["speechglue"].query("headline and system == 'fbank'")["value"].tolist()
    assert systems[1][1:] == ["failed", f"{whole[1]:.1f}", f"{whole[2]:.1f}", "failed"]
    assert verdict[:4] == ["Incomplete:", "3", "jobs", "failed."]

    results = runs.without(runs.named("speechglue_synthesize stsb", "speechglue_prepare mnli"), page=True)
    scores = results["speechglue"]
    assert set(scores.loc[~is_failed(scores), "system"]) == {"bert", "chance"}
    assert set(results["claims"]["verdict"]) == {"failed"}
