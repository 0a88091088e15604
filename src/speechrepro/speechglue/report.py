"""SpeechGLUE in the report: the table of scores, and what each layer carries."""

from collections.abc import Iterator

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from speechrepro.report.blocks import (
    Block,
    Cell,
    Plot,
    Section,
    add_legend,
    crosstab,
    listing,
    number,
    or_failed,
    panels,
    study_section,
    with_cells,
)
from speechrepro.report.failed import FAILED, is_failed, lacking
from speechrepro.report.published import with_published
from speechrepro.report.results import Results
from speechrepro.speechglue.headlines import by_kind
from speechrepro.speechglue.paper import PAPER

INTRODUCTION = "Ashihara et al. (2023). GLUE is spoken by one synthetic voice, and a probe reads each frozen model."


def section(results: Results) -> Section:
    return study_section(PAPER, results, INTRODUCTION, _blocks(results))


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
    yield crosstab("Scores", headline, ["system", "kind"], "column", caption, "speechglue")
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
        yield Plot("Layer weights", _by_layer(layers, "weight", "weight"), caption, "speechglue_layer_weights")
    keys = ["task", "split", "metric"]
    pooled = results["speechglue_pooled"]
    if len(pooled):
        pooled = pooled.merge(headline.drop_duplicates("task")[keys], on=keys)
        caption = "A ridge probe on each layer's mean frame. This is not the paper's probe."
        caption += lacking(pooled, "task", "system")
        yield Plot("Pooled probe by layer", _by_layer(pooled, "value", "score (%)"), caption, "speechglue_pooled")

    data = results["speechglue_data"]
    checked = (data["split"] != "train") & ("recognizer" in results.facts("speechglue"))
    shown = data[["task", "split"]].assign(
        **{key: _column(data, key, "{:,.0f}") for key in ("rows", "dropped", "used")}
    )
    shown["hours"] = _column(data, "hours", "{:.2f}")
    shown["recogniser WER"] = _column(data, "recognizer_wer", "{:,.1f}").where(checked, "")
    yield listing("Data", shown, "Whisper's error rate on a sample of the speech checks that it is intelligible.", 2)


def _column(data: pd.DataFrame, name: str, form: str) -> pd.Series:
    absent = data[name].isna()
    return data[name].map(form.format).mask(absent, "").mask(absent & is_failed(data), FAILED)


def _by_layer(rows: pd.DataFrame, value: str, label: str) -> Figure:
    figure, axes = panels(rows["task"].nunique())
    for panel, (task, of_task) in zip(axes, rows.groupby("task", sort=False), strict=True):
        for system, line in of_task[~is_failed(of_task)].groupby("system"):
            panel.plot(line["layer"], line[value], marker=".", label=system)
        panel.set(title=task, xlabel="layer", ylabel=label)
        panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    return add_legend(figure)
