"""What is published when jobs fail."""

import html
import subprocess
import sys

import pytest

from speechrepro.core.failures import Failure
from speechrepro.report.failed import is_failed
from speechrepro.report.verdicts import check
from speechrepro.studies import headlines, papers, plan_what_finished, write_page
from tests.failed_runs import FailedRuns
from tests.transcription.test_decoding import lab, recognizer, write_model  # noqa: F401

KEYS = {
    "transcription": ["model", "condition", "feature", "level", "metric"],
    "recordings": ["model", "condition", "file_name"],
    "transcription_errors": ["model", "kind"],
    "transcription_effects": ["model", "feature"],
    "transcription_confusions": ["model"],
    "transcription_alignments": ["model"],
    "transcription_segments": ["model"],
}
CAUSE = "=1+1 <script>\\input{x} 100% \x1b[31mred\x1b[0m\x00\udcff\n'second' line"


@pytest.fixture
def runs(lab, tmp_path, sheet_file):  # noqa: F811
    lab.study |= {"degradations": {"white_noise": [10]}, "sheet": str(sheet_file(*({"AQ": n % 2} for n in range(4))))}
    lab.study["models"] = [write_model(tmp_path / name, {"model.safetensors": name}) for name in ("a", "b", "c")]
    return FailedRuns(lab, "transcription")


def test_each_row_is_a_whole_runs_or_is_marked_as_failed(runs):
    runs.check_random_failures(KEYS, rounds=2)


def test_a_cause_stays_text_and_the_report_is_rebuilt_from_the_tables(runs, tmp_path, capsys):
    (tmp_path / "config.yaml").unlink()
    results = runs.without(runs.jobs[:1], page=True, cause=CAUSE)
    shown = "=1+1 <script>\\input{x} 100% red\n'second' line"
    assert results["failures"]["cause"].item() == shown
    assert ",\"'=1+1" in (runs.folders["report_compare"] / "tables/failures.csv").read_text()
    page = runs.text("report.html")
    assert "<script>" not in page and html.unescape(page).index(shown) < page.index('class="cards"') < len(page)
    assert r"\textbackslash{}input\{x\} 100\% red" in runs.text("latex/failures.tex")
    assert runs.text("latex/transcription.tex").count("failed") == 6
    assert results["transcription"].loc[is_failed(results["transcription"]), "model"].nunique() == 1
    write_page(results, tmp_path / "again", [])
    assert (tmp_path / "again/report.html").read_text("utf-8") == page

    assert check(results, papers()) == 2
    assert f"log: logs/{runs.jobs[0].key}.log" in capsys.readouterr().out
    program = """
import pathlib, sys
from speechrepro.report.results import Results
from speechrepro.studies import headlines
print(*headlines(Results(file for folder in sys.argv[1:] for file in pathlib.Path(folder).glob("tables/*"))), sep="\\n")
assert not {"matplotlib", "scipy", "torch"} & set(sys.modules)
"""
    printed = subprocess.check_output([sys.executable, "-c", program, *runs.folders.values()], text=True).splitlines()
    assert printed == headlines(results)
    assert [line.split()[1:] for line in printed[2:5]].count(["failed", "failed"]) == 1


def test_a_study_that_has_nothing_to_score_fails_as_a_whole(runs, root):
    for failed in (runs.jobs[:3], runs.jobs[3:]):  # every model, or the tables' own job
        results = runs.without(failed, page=True)
        assert "transcription" not in runs.parts
        assert set(results["failures"]["cost"]) == {"every table of the study"}
        assert "nothing could be scored" in runs.text("report.html") and "nothing could" in headlines(results)[-1]

    runs.without([first := runs.jobs[0]])
    failures = {job.key: Failure(repr(job), "killed", "") for job in (first, runs.parts["transcription"])}
    parts = plan_what_finished(runs.context, runs.plans, failures, lambda job: job in runs.jobs[1:3])
    assert "transcription" not in parts, "the job that scores what finished has failed too"


def test_the_other_models_keep_their_effects_but_not_p_values_that_are_corrected_over_fewer_tests(
    lab,  # noqa: F811
    tmp_path,
    sheet_file,
):
    songs = ({"AQ": n % 3, "transcription": "ay " * (n + 1) + "pena " * (n % 5)} for n in range(12))
    lab.study["sheet"] = str(sheet_file(*songs))
    lab.study["models"] = [write_model(tmp_path / name, {"model.safetensors": name}) for name in "ab"]
    runs = FailedRuns(lab, "transcription")
    effects = runs.without(runs.jobs[:1], page=True)["transcription_effects"]
    kept = effects[effects["effect"].notna()].set_index(["model", "feature"])
    whole = runs.whole["transcription_effects"].set_index(["model", "feature"]).loc[kept.index]
    assert len(kept) and whole["p_adjusted"].notna().all()
    assert kept[["effect", "ci_low", "ci_high"]].equals(whole[["effect", "ci_low", "ci_high"]])
    assert is_failed(kept).all() and kept[["p_adjusted", "significant", "rank"]].isna().all(axis=None)
    assert "no evidence" not in runs.text("latex/transcription_effects.tex")


def test_the_other_pairs_keep_their_differences_but_not_their_p_values(runs):
    pairs, whole = runs.without(runs.jobs[:1], page=True)["transcription_pairs"], runs.whole["transcription_pairs"]
    assert pairs[["model", "other"]].equals(whole[["model", "other"]])
    assert list(pairs["difference"].isna()) == [True, True, False] and pairs["ci_low"][2] == whole["ci_low"][2]
    assert is_failed(pairs).all() and pairs["p_adjusted"].isna().all()


def test_transcripts_made_elsewhere_are_scored_though_every_model_fails(lab, tmp_path):  # noqa: F811
    (file := tmp_path / "api.csv").write_text("file_name,hypothesis\n" + "".join(f"{n}.wav,pena\n" for n in range(4)))
    lab.study["models"].append({"name": "api", "transcripts": str(file)})
    runs = FailedRuns(lab, "transcription")
    runs.without(runs.jobs[:1], page=True)
    assert "api has a WER of 50.0%" in runs.text("report.html")
