import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from speechrepro.core.errors import InputError
from speechrepro.report.blocks import Cell, Tabular
from speechrepro.report.page import to_latex
from speechrepro.report.published import read_published
from speechrepro.report.verdicts import answer
from speechrepro.studies import papers

PRODUCT = "corpus == 'libritts_p' and input == 'sigmoid' and composer == 'product' and attributes == '2'"
PRODUCT_NAME = "libritts_p composers sigmoid product attributes=2 nap"


def check_command(run):
    return subprocess.run(
        [Path(sys.executable).with_name("speechrepro"), "check", run.folder], capture_output=True, text=True
    )


def score(system, kind, value, margin=2.0, examples=500):
    row = {"task": "sst2", "split": "dev", "system": system, "kind": kind, "metric": "accuracy", "headline": True}
    return row | {"value": value, "ci_low": value - margin, "ci_high": value + margin, "seeds": 1, "examples": examples}


def test_the_published_results_match_and_one_moved_cell_differs(run):
    figures = run.figures()
    assert figures.groupby(["study", "verdict"]).size().to_dict() == {
        ("retrieval", "match"): 158,
        ("speechglue", "match"): 3,
        ("speechglue", "not run"): 10,
    }
    assert check_command(run).returncode == 0
    run.move("retrieval", PRODUCT, 1)
    assert list(run.figures().query("verdict == 'differs'").index) == [PRODUCT_NAME]
    done = check_command(run)
    assert done.returncode == 1
    assert "1 of 141 comparable figures differ, first at the composers stage" in done.stdout


def test_the_first_stage_that_differs_is_named(run):
    run.move("retrieval", PRODUCT, 1)
    run.move("relations", "attribute == 'pitch' and state == 'lower' and metric == 'auroc'", 0.02)
    run.move("retrieval", "value == 5591", 1)
    reasons = run.figures()["reason"]
    assert reasons[PRODUCT_NAME].endswith("the first stage that differs is encoders")
    assert reasons["msp_podcast queries attributes=2 count"].endswith(
        "is panel, which the paper does not fully specify"
    )


@pytest.mark.parametrize(
    ("gap", "verdict"), [(0.34, "match"), (-0.34, "match"), (0.36, "differs"), (np.nan, "differs")]
)
def test_the_tolerance_combines_both_intervals(run, gap, verdict):
    run.move("retrieval", "value == 5.2806", gap)  # each half-width is 0.2461, which makes 0.348
    assert run.figures().loc["msp_podcast scales slope_only product attributes=2 gain", "verdict"] == verdict


def test_a_departure_bears_on_its_own_stage_and_those_after(run):
    run.add("retrieval_departures", ["libritts_p", "encoders", "attribute encoder", "mine", "theirs"])
    run.add("retrieval_departures", ["msp_podcast", "composers", "composer seeds", "1", "2"])
    run.add(
        "speechglue_departures", ["sst2", "", "dev rows", "8", "872"], ["mrpc", "fbank", "train rows", "8", "3,668"]
    )
    run.move("retrieval", PRODUCT, 10)
    figures = run.figures()
    assert figures.loc[PRODUCT_NAME, "reason"] == "attribute encoder: mine (the paper: theirs)"
    expected = {
        PRODUCT_NAME: "not comparable",
        "libritts_p pitch lower prevalence": "match",
        "libritts_p pitch lower auroc": "not comparable",
        "msp_podcast composers sigmoid product attributes=2 nap": "match",
        "msp_podcast composers sigmoid deepsets attributes=2 nap": "not comparable",
        "sst2 dev chance accuracy": "not comparable",
        "mrpc dev chance accuracy": "match",
    }
    assert figures.loc[list(expected), "verdict"].to_dict() == expected
    assert run.check() == 0


def test_a_second_hand_figure_gets_no_verdict_and_a_missing_one_says_what_is_missing(run):
    run.add("speechglue", score("wavlm", "speech", 82.7), score("bert-base", "text", 90.5))
    run.tables["retrieval"] = run.tables["retrieval"].query("budget != 0.05 and corpus != 'msp_podcast'")
    figures = run.figures()
    assert figures.loc["sst2 dev wavlm accuracy", "verdict"] == "not comparable"
    assert figures.loc["sst2 dev text model accuracy", "reason"].endswith("nearest here: bert-base accuracy 90.5")
    assert set(figures.query("study == 'retrieval' and verdict == 'not run'")["reason"]) == {
        "the run has no budget 0.05",
        "the run has no corpus msp_podcast; it is licensed, so set its `root`",
    }


def test_users_add_rows_of_their_own(run):
    own = run.folder / "mine.csv"
    own.write_text("Task;Split;System;Metric;Value\nSST2;dev;fbank;accuracy;61,5\nsst2;dev;phonemes;accuracy;70\n")
    run.published.append(own)
    run.add("speechglue", score("fbank", "fbank", 60), score("phonemes", "phonemes", 60))
    added = run.figures().loc[["sst2 dev fbank accuracy", "sst2 dev phonemes accuracy"]]
    assert list(added["verdict"]) == ["match", "differs"]
    own.write_text("task,split,system,metric,value\nsst2,dev,chance,accuracy,50\nrte,dev,chance,accuracy,\n")
    with pytest.raises(InputError, match=r"row 3: `value` has no value\n.*row 2: repeats the figure in"):
        read_published(run.published, papers())


@pytest.mark.parametrize(
    ("contrast", "low", "high", "verdict"),
    [
        ("calibration_gain", 0.1, 2, "holds"),
        ("calibration_gain", -0.1, 2, "undecided"),
        ("calibration_gain", -2, -0.1, "fails"),
        ("intercept_share", 10, 40, "fails"),
        ("intercept_share", np.nan, np.nan, "undecided"),
        ("deepsets_after", -0.1, 0.2, "holds"),
        ("deepsets_after", -0.1, 2, "undecided"),
        ("deepsets_after", 1, 2, "fails"),
        ("affine_auroc_change", 0, 0, "holds"),
    ],
)
def test_a_claim_goes_by_its_interval_and_fails_the_check_only_if_comparable(run, contrast, low, high, verdict):
    run.add("retrieval_contrasts", ["libritts_p", contrast, "2", (low + high) / 2, low, high, ""])
    assert list(run.judged()["claims"].query("scope == 'libritts_p, 2 attributes'")["verdict"]) == [verdict]
    assert run.check() == (verdict == "fails")
    run.add("retrieval_departures", ["libritts_p", "panel", "panel seed", "1", "2"])
    assert run.check() == 0


@pytest.mark.parametrize(("examples", "verdicts"), [(500, ["holds", "undecided", "fails"]), (8, ["undecided"] * 3)])
def test_speech_models_are_judged_against_the_best_rival_of_each_kind(run, examples, verdicts):
    systems = [("chance", "chance", 50), ("a", "speech", 72), ("b", "speech", 68), ("fbank", "fbank", 55)]
    systems += [("phonemes", "phonemes", 69), ("bert", "text", 60)]
    run.tables["speechglue"] = run.tables["speechglue"][:0]
    run.add("speechglue", *(score(*system, examples=examples) | {"sd": np.nan} for system in systems))
    claims = run.judged()["claims"]
    alone = claims["scope"].str.contains("alone")
    assert list(claims.loc[~alone, "verdict"]) == verdicts
    assert not claims["comparable"].any()
    if examples == 500:
        assert list(claims.loc[alone, "value"]) == [22, 18, 3, -1, 12, 8]
        assert list(claims.loc[alone, "verdict"])[2:4] == ["holds", "undecided"]
        assert claims.loc[0, ["value", "ci_low"]].tolist() == pytest.approx([20, 20 - np.hypot(2, 2)])


def test_verdicts_older_than_their_tables_are_refused(run):
    run.judged()
    os.utime(run.folder / "tables/comparison.csv", (0, 0))
    done = check_command(run)
    assert (done.returncode, done.stdout) == (2, "")
    assert "older than its tables" in done.stderr


def test_text_stays_text_in_latex():
    latex = to_latex(Tabular("T", ["a_b", "x"], [["[\\input{x}] 5% $&", Cell("1.0", "paper 2")]]), synthetic=True)
    assert r"{[}\textbackslash{}input\{x\}{]} 5\% \$\& & 1.0 {\scriptsize (paper 2)} \\" in latex
    assert r"a\_b" in latex
    assert "synthetic" in latex


def publish(run, *rows, header="task,split,system,metric,value"):
    (file := run.folder / "mine.csv").write_text("\n".join([header, *rows]))
    run.published = [*(each for each in run.published if each != file), file]


def add_score(run, task, system, value, margin=1.0, metric="accuracy"):
    row = {"task": task, "split": "dev", "system": system, "metric": metric, "value": value, "headline": True}
    row |= {"kind": "chance" if system == "chance" else "speech", "seeds": 1, "examples": 71}
    run.add("speechglue", row | {"ci_low": value - margin, "ci_high": value + margin})


def line_of(run, study):
    return answer(run.judged(), next(paper for paper in papers() if paper.name == study))


def test_checks_of_the_data_are_not_results(run):
    assert run.figures().loc["sst2 dev chance accuracy", "verdict"] == "match"
    assert line_of(run, "speechglue") == "No result is comparable with the paper's"
    assert line_of(run, "retrieval").startswith("Reproduces")
    run.move("speechglue", "task == 'sst2'", 2)
    assert line_of(run, "speechglue").endswith("The data is not the paper's: 1 of 3 checks of it differ")
    counts = run.tables["retrieval"]["metric"] == "count"
    run.tables["retrieval"].loc[counts, "value"] += 1
    assert "Reproduces" not in line_of(run, "retrieval")
    run.tables["retrieval"].loc[counts, "value"] -= 1
    run.tables["retrieval"] = run.tables["retrieval"][counts]
    run.tables["relations"] = run.tables["relations"].query("metric == 'prevalence'")
    assert line_of(run, "retrieval") == "No result is comparable with the paper's"


@pytest.mark.parametrize("written", ["56.3", "56.3%", '"56,3 %"'])
@pytest.mark.parametrize("system", ["wavlm-large", "WavLM-Large", "WavLM Large", "wavlm_large"])
def test_a_published_score_is_found_however_it_is_written(run, written, system):
    add_score(run, "rte", "wavlm-large", 56.0)
    publish(run, f"RTE,dev,{system},Accuracy,{written}")
    figure = run.figures().loc["rte dev wavlm-large accuracy"]
    assert (figure["published"], figure["verdict"]) == (56.3, "match")


def test_a_name_that_fits_no_system_or_two_says_so(run):
    for system in ("hubert-large", "Mine", "MINE"):
        add_score(run, "rte", system, 56.0)
    publish(run, "rte,dev,hubert-larg,accuracy,56", "rte,dev,mine,accuracy,56", "rte,dev,MINE,accuracy,56")
    figures = run.figures()
    assert figures.loc["rte dev hubert-larg accuracy", "reason"].endswith("is it hubert-large?")
    assert list(figures.loc[["rte dev mine accuracy", "rte dev MINE accuracy"], "verdict"]) == ["not run", "match"]


def test_a_percent_sign_follows_the_figures_unit_and_a_doubtful_scale_is_refused(run):
    publish(run, "mine,pitch,higher,auroc,85.2%", header="corpus,attribute,state,metric,value")
    assert run.figures().loc["mine pitch higher auroc", "published"] == pytest.approx(0.852)
    publish(run, "mine,pitch,higher,auroc,85.2", header="corpus,attribute,state,metric,value")
    with pytest.raises(InputError, match=r"mine\.csv, row 2: `value` 85\.2 is not a fraction"):
        run.figures()
    publish(run, "rte,dev,mine,accuracy,0.563", "rte,dev,mine,f1,55")
    with pytest.raises(InputError, match=r"row 2: `value` 0\.563 may be a fraction.* write 56\.3, or 0\.563%"):
        run.figures()
    for rows in (["cola,dev,mine,mcc,0.9%"], ["cola,dev,mine,mcc,0.9", "cola,dev,other,mcc,29.6"]):
        publish(run, *rows)
        assert run.figures().loc["cola dev mine mcc", "published"] == 0.9


@pytest.mark.parametrize(
    ("task", "metric", "chance", "ours", "margin", "loose"),
    [
        ("wnli", "accuracy", 56.3, 62.0, 11, True),
        ("wnli", "accuracy", 56.3, 62.0, 3, False),
        ("cola", "mcc", 0, 4.0, 6, True),
        ("stsb", "pearson", float("nan"), 4.0, 6, True),
    ],
)
def test_a_match_that_chance_would_make_too_says_so(run, task, metric, chance, ours, margin, loose):
    add_score(run, task, "chance", chance, metric=metric)
    add_score(run, task, "hubert-base", ours, margin, metric)
    publish(run, f"{task},dev,hubert-base,{metric},{ours + 1}")
    run.published = run.published[-1:]
    figure = run.figures().loc[f"{task} dev hubert-base {metric}"]
    assert (figure["verdict"], figure["chance_would_match"], "match too" in figure["reason"]) == ("match", loose, loose)
    line = line_of(run, "speechglue")
    assert ("chance would match 1 of them" in line, line.startswith("Reproduces")) == (loose, not loose)


def test_a_table_may_be_typed_as_the_paper_prints_it(run):
    add_score(run, "sst2", "fbank", 50.0)
    rows = ["SST-2,validation,FBANK,Acc,56.3", "SST-2,dev,Chance,accuracy,50.9", "STS-B,dev,FBANK,Pearson,-"]
    shipped = len(run.figures())
    publish(run, *rows)
    assert len(run.figures()) == shipped + 1
    assert run.figures().loc["sst2 dev fbank accuracy", "verdict"] == "differs"
