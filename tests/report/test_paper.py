"""A paper that report/ has never heard of, on the contract's defaults."""

import re
import subprocess
import sys
from dataclasses import replace

import pandas as pd
import pytest

from speechrepro.core.outputs import write_table
from speechrepro.report.blocks import crosstab, study_section, with_cells
from speechrepro.report.page import write_report
from speechrepro.report.paper import Claim, Departure, Finding, Paper, departures_table
from speechrepro.report.published import read_published, with_published
from speechrepro.report.results import Results
from speechrepro.report.verdicts import answer, check, write_verdicts
from speechrepro.studies import STUDIES

VOWELS = Paper("vowels", "Vowel spaces", keys={"vowels": ["speaker", "formant"]})
OURS = pd.DataFrame({"speaker": ["007", "12"], "formant": "f1", "value": [500, 700]})
OURS = OURS.assign(ci_low=OURS["value"] - 10, ci_high=OURS["value"] + 10)


@pytest.fixture
def judge(tmp_path):
    def run(figures, paper=VOWELS, synthetic="false", **tables):
        facts = pd.DataFrame({"item": ["synthetic"], "value": [synthetic]})
        for name, table in ({"vowels": OURS, "vowels_provenance": facts} | tables).items():
            if table is not None:
                write_table(table, tmp_path / "tables" / f"{name}.csv")
        (file := tmp_path / "published.csv").write_text("\n".join(["speaker,formant,value", *figures]))
        write_verdicts(
            Results(tmp_path.glob("tables/*.csv")),
            read_published([file] if figures else [], [paper]),
            [paper],
            tmp_path,
        )
        return Results(tmp_path.glob("tables/*.csv"))

    return run


def departing(**scope):
    return departures_table([Departure("microphone", "phone", "studio", scope)], ["speaker"])


@pytest.mark.parametrize(
    ("figures", "tables", "line"),
    [
        ([], {}, "The study publishes no figures to compare with"),
        (["007,F1,505", "12,f1,700"], {}, "Reproduces: all 2 figures match"),
        (["007,f1,505", "12,f1,720"], {}, "Does not reproduce: 1 of 2 comparable figures differ"),
        (["007,f1,505", "12,f2,720"], {}, "1 of 2 figures could be compared, and those match"),
        (["7,f1,500"], {}, "No result is comparable with the paper's"),
        (["007,f1,500"], {"synthetic": "true"}, "No result is comparable with the paper's"),
        (["007,f1,500"], {"vowels_departures": departing()}, "No result is comparable with the paper's"),
        (["007,f1,500"], {"vowels_departures": departing(speaker="007")}, "No result is comparable with the paper's"),
        (["007,f1,500"], {"vowels_departures": departing(speaker="12")}, "Reproduces: all 1 figures match"),
        (["007,f1,500"], {"vowels": None, "vowels_provenance": None}, "Not run"),
        ([], {"vowels": None, "vowels_provenance": None}, "Not run"),
    ],
)
def test_the_answer_follows_from_the_figures(judge, figures, tables, line):
    results = judge(figures, **tables)
    assert answer(results, VOWELS) == line
    assert check(results, [VOWELS]) == line.startswith("Does not")


@pytest.mark.parametrize(("low", "line"), [(1, "The study publishes no figures"), (-3, "Does not reproduce: a claim")])
def test_without_figures_a_claim_can_only_count_against_a_study(judge, low, line):
    claim = Claim("Open vowels have a higher F1", "lead")
    paper = replace(VOWELS, claims=[claim], findings=lambda results: [Finding(claim, "all", low + 1, low, low + 2)])
    assert answer(judge([], paper), paper).startswith(line)


@pytest.mark.parametrize("figures", [[], ["007,f1,505"]])
def test_the_report_shows_a_new_study(judge, tmp_path, figures):
    def section(results):
        cells = with_cells(with_published(results, VOWELS, "vowels"))
        table = crosstab("Formants", cells, ["speaker"], "formant", "In Hz.", "vowels")
        return study_section(VOWELS, results, "An introduction.", [table])

    provenance = pd.DataFrame({"group": "workflow", "item": ["commit", "config"], "value": ""})
    resources = pd.DataFrame(columns=["rule", "jobs", "seconds", "longest", "peak_mb"])
    results = judge(figures, provenance=provenance, resources=resources, vowels_departures=departing(speaker="12"))
    write_report(results, [VOWELS], {"vowels": section}, tmp_path, ["A <notice>."])
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "A &lt;notice&gt;." in page and "An introduction." in page and "microphone" in page
    assert ("Reproduces" in page) == ("paper 505.0" in (tmp_path / "latex/vowels.tex").read_text()) == bool(figures)


def test_the_report_names_no_study(root):
    files = [file for file in (root / "src/speechrepro/report").iterdir() if file.is_file()]
    assert [file.name for file in files if re.search("|".join(STUDIES), file.read_text("utf-8"), re.IGNORECASE)] == []


def test_checking_figures_loads_no_plotting_library():
    code = (
        "import sys, speechrepro.report.verdicts; sys.exit(bool({'matplotlib', 'jinja2', 'scipy'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(
    ("tables", "verdict", "line"),
    [
        ({}, "match", "Incomplete: 1 job failed. 1 of 1 figures could be compared, and those match"),
        ({"vowels": OURS.assign(value=None, status="failed")}, "failed", "Incomplete: 1 job failed. No result is"),
        ({"vowels": None, "vowels_provenance": None}, "failed", "Failed: 1 job failed, and nothing could be scored"),
    ],
)
def test_a_study_with_a_failed_job_never_reproduces(judge, tables, verdict, line):
    failures = pd.DataFrame([{"study": "vowels", "job": "vowels_measure", "cause": "killed", "log": "", "cost": "f2"}])
    results = judge(["007,f1,505"], failures=failures, **tables)
    assert results["comparison"]["verdict"].item() == verdict
    assert answer(results, VOWELS).startswith(line)
    assert check(results, [VOWELS]) == 2
