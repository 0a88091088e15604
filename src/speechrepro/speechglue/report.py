"""SpeechGLUE in the report: the table of scores, and what each layer carries."""

import base64
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import pandas as pd

from speechrepro.report.blocks import (
    BEST,
    TIED,
    Block,
    Cell,
    Plot,
    Section,
    crosstab,
    listing,
    number,
    or_failed,
    study_section,
    with_cells,
    with_intervals,
)
from speechrepro.report.failed import FAILED, is_failed, lacking
from speechrepro.report.headlines import p_in_words
from speechrepro.report.published import with_published
from speechrepro.report.results import Results
from speechrepro.speechglue.headlines import by_kind, overall_scores
from speechrepro.speechglue.paper import PAPER
from speechrepro.speechglue.plots import checkpoint_plots, curve_plots, lines
from speechrepro.speechglue.ranking import OVERALL, standings, who_wins

INTRODUCTION = "Ashihara et al. (2023). GLUE is spoken by one synthetic voice, and a probe reads each frozen model."
OWN_TASKS_ONLY = "Your own tasks, with the probe of Ashihara et al. (2023) on each frozen model."
MOST_PAIRS_SHOWN = 150


def section(results: Results) -> Section:
    opening = INTRODUCTION if results.facts("speechglue").get("glue") != "none" else OWN_TASKS_ONLY
    return study_section(PAPER, results, " ".join([opening, *who_wins(results)]), _blocks(results))


def _blocks(results: Results) -> Iterator[Block]:
    scores = with_cells(with_published(results, PAPER, "speechglue"))
    scores["column"] = scores["task"] + scores["split"].str.replace("dev", "").str.replace("_", " ")
    scores["column"] += " (" + scores["metric"] + ")"
    scores = by_kind(scores)
    headline = scores[scores["headline"]]
    caption = (
        "Dev scores in percent: the mean over seeds, each at its best evaluation as in the paper, which runs high. "
        "With each is the published figure, or else a 95% interval over examples."
    )
    overall = overall_scores(results)
    overall = overall.assign(column=OVERALL, cell=with_intervals(overall))
    marked = _marked(results, by_kind(pd.concat([headline, overall], ignore_index=True)))
    if any(cell.mark for cell in marked["cell"]):
        caption += " The best is in bold. Underlined are the best and those that a paired test cannot tell from it."
        caption += " Chance is not in those tests."
    yield crosstab("Scores", marked, ["system", "kind"], "column", caption, "speechglue")
    yield from _differences(results)
    yield from checkpoint_plots(results, marked)
    final = [Cell(number(row.final), "" if pd.isna(row.sd) else f"sd {row.sd:.1f}") for row in headline.itertuples()]
    caption = "No step is chosen on the dev set here. The deviation is that of the best scores over seeds."
    last = headline.assign(cell=or_failed(headline, final))
    yield crosstab("At the last step", last, ["system"], "column", caption, folded=True)
    yield crosstab("Every metric", scores, ["column"], "system", "", "speechglue_all_metrics", folded=True)

    second_hand = results["comparison"].query("study == 'speechglue' and reason.str.startswith('a second-hand')")
    if len(second_hand):
        rows = second_hand[["figure"]].assign(published=second_hand["published"].map(number))
        rows["this run"] = second_hand["reason"].str.partition("; ")[2]
        yield listing("Second-hand figures", rows, "Their source names no exact system, so they are indicative only.")

    if len(layers := results["speechglue_layers"]):
        caption = "The probe's learned softmax weights, which start equal." + lacking(layers, "task", "system")
        yield Plot(
            "Layer weights", lines(results, layers, "layer", "weight", "weight"), caption, "speechglue_layer_weights"
        )
    keys = ["task", "split", "metric"]
    pooled = results["speechglue_pooled"]
    if len(pooled):
        pooled = pooled.merge(headline.drop_duplicates("task")[keys], on=keys)
        caption = "A ridge probe on each layer's mean frame. This is not the paper's probe."
        caption += lacking(pooled, "task", "system")
        yield Plot(
            "Pooled probe by layer", lines(results, pooled, "layer", "value", "score (%)"), caption, "speechglue_pooled"
        )

    yield from curve_plots(results)
    yield from _examples(results)

    data = results["speechglue_data"]
    checked = (data["split"] != "train") & ("recognizer" in results.facts("speechglue"))
    shown = data[["task", "split"]].assign(
        **{key: _column(data, key, "{:,.0f}") for key in ("rows", "dropped", "used")}
    )
    shown["hours"] = _column(data, "hours", "{:.2f}")
    if checked.any():
        shown["recogniser WER"] = _column(data, "recognizer_wer", "{:,.1f}").where(checked, "")
    caption = "Whisper's error rate on a sample of the speech checks that it is intelligible."
    yield listing("Data", shown, caption if checked.any() else "", 2)


def _marked(results: Results, scores: pd.DataFrame) -> pd.DataFrame:
    """MNLI's two dev sets are judged by their mean."""
    marks: dict[tuple[str, str], str] = {}
    for task, standing in standings(results).items():
        marks |= {(task, standing.best): BEST} | {(task, system): TIED for system in standing.tied}
    cells = [replace(row.cell, mark=marks.get((row.task, row.system), "")) for row in scores.itertuples()]
    return scores.assign(cell=cells)


def _differences(results: Results) -> Iterator[Block]:
    if "speechglue_pairs" not in results or (pairs := results.read("speechglue_pairs", ["other"])).empty:
        return
    if pairs["task"].nunique() == 2:  # overall, and the one task that it is made of
        pairs = pairs[pairs["task"] != OVERALL]
    caption = (
        "The first system's score less the second's, in points, on the same examples. Each 95% interval stands alone, "
        "and each p is corrected for the number of differences."
    )
    if results["speechglue"]["seeds"].max() == 1:
        caption += " With one seed, neither allows for the luck of training."
    if len(pairs) > MOST_PAIRS_SHOWN:
        pairs = pairs[pairs["task"] == pairs["task"].iloc[0]][:MOST_PAIRS_SHOWN]
        caption += " tables/speechglue_pairs.csv has them all."
    shown = pairs[["task", "system", "other"]].assign(
        difference=with_intervals(pairs.assign(value=pairs["difference"]))
    )
    yield listing(
        "Paired differences", shown.assign(p=pairs["p_adjusted"].map(p_in_words)), caption, 3, len(pairs) > 12
    )


def _examples(results: Results) -> Iterator[Block]:
    if "speechglue_examples" not in results:
        return
    rows, folder = results.read("speechglue_examples", ["text", "label"]), results.folder_of("speechglue_examples")
    clips = [folder / "examples" / Path(file).name for file in rows["file"]]
    players = [
        Cell(clip.name, sound=f"data:audio/mpeg;base64,{base64.b64encode(clip.read_bytes()).decode()}")
        if clip.is_file()
        else ""
        for clip in clips
    ]
    if players:
        shown = rows[["task", "text", "label"]].assign(speech=players)
        yield listing(
            "Listen to the speech", shown, "The first dev examples of each task, as the probes heard them.", folded=True
        )


def _column(data: pd.DataFrame, name: str, form: str) -> pd.Series:
    absent = data[name].isna()
    return data[name].map(form.format).mask(absent, "").mask(absent & is_failed(data), FAILED)
