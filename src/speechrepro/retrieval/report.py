"""Retrieval in the report: the paper's Table 1 and Figures 2 and 3, and what lies behind them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from speechrepro.report.blocks import (
    COLOURS,
    Block,
    Plot,
    Section,
    add_legend,
    crosstab,
    error_bars,
    panels,
    study_section,
    with_cells,
)
from speechrepro.report.failed import is_failed, lacking
from speechrepro.report.published import only_published, with_published
from speechrepro.report.results import Results
from speechrepro.retrieval.composers import COMPOSERS
from speechrepro.retrieval.headlines import COMPARED
from speechrepro.retrieval.paper import PAPER

INTRODUCTION = (
    "Li et al., Beyond Rankings. A query is a reference utterance and some conditions. Frozen models score each "
    "condition, and a composer turns the scores into one ranking, measured by normalised average precision (nAP)."
)
INPUT_LABELS = {"sigmoid": "uncalibrated", "full_state": "calibrated"}
INPUT_LABELS |= {"slope_only": "slope only", "intercept_only": "intercept only", "full_affine": "slope and intercept"}
INCHES_PER_CHARACTER = 0.1  # of the labels along an axis


@dataclass(frozen=True)
class GainPlot:
    """One experiment's gains over Product on the `baseline` input.

    Its rows differ in the composer, in the `varied` columns, and in `column`, which names the corpus and size of query.
    The first of those after the composer lies along the axis, and the rest name the panels.
    """

    experiment: str
    title: str
    name: str
    baseline: str
    varied: tuple[str, ...] = ()
    axis_label: str = ""


GAIN_PLOTS = (
    GainPlot("scales", "Figure 2: what repairs the scales", "figure_2", "uncalibrated", ("input",)),
    GainPlot(
        "budgets", "Figure 3(a): training budgets", "figure_3a", "calibrated", ("budget",), "share of training queries"
    ),
    GainPlot("matched", "Figure 3(b): training on the evaluation's templates", "figure_3b", "calibrated"),
)


def section(results: Results) -> Section:
    return study_section(PAPER, results, INTRODUCTION, _blocks(results))


def _blocks(results: Results) -> Iterator[Block]:
    rows, others = with_published(results, PAPER, "retrieval"), only_published(results, PAPER, "retrieval")
    rows = pd.concat([rows, others[others["experiment"].isin(rows["experiment"])]], ignore_index=True)
    composers = {"product": "Product"} | {name: entry.label for name, entry in COMPOSERS.items()}
    rows = rows.fillna({"note": ""}).replace({"input": INPUT_LABELS, "composer": composers})
    rows["column"] = rows["corpus"] + ", " + rows["attributes"] + " attributes"
    parts = dict(tuple(rows.groupby("experiment")))
    if "composers" in parts:
        caption = "nAP in percent. With each is the published figure, or else a 95% interval."
        table = with_cells(parts["composers"], 2)
        yield crosstab("Table 1: composers", table, ["input", "composer"], "column", caption, "retrieval_table_1")
    yield from _checkpoint_blocks(results)
    for plot in GAIN_PLOTS:
        if plot.experiment in parts:
            yield from _gain_blocks(plot, parts[plot.experiment])
    if "priors" in parts:
        table = with_cells(parts["priors"].query("metric == 'recovered'")).rename(columns={"positive_weight": "weight"})
        caption = "Percent of the full affine gain that intercepts alone recover, by the weight of the positives."
        yield crosstab("Priors", table, ["weight"], "column", caption, "retrieval_priors")
    for corpus, bins in results["retrieval_reliability"].groupby("corpus", sort=False):
        if is_failed(bins).any():  # the tables below say so
            continue
        caption = "How often each relation holds, by the probability given to it. The diagonal is calibrated."
        yield Plot(f"Reliability: {corpus}", _reliability(bins), caption, f"retrieval_reliability_{corpus}")
    caption = "The mean over relations."
    table = with_cells(parts["calibration"], 3)
    yield crosstab("Expected calibration error", table, ["corpus"], "input", caption, "retrieval_ece")
    relations = with_cells(with_published(results, PAPER, "relations"), 4)
    caption = "Prevalence depends on the panel's labels alone; AUROC adds the encoders."
    yield crosstab("Single relations", relations, ["corpus", "attribute", "state"], "metric", caption, "relations")
    table = with_cells(parts["queries"], 0).assign(attributes=lambda table: table["attributes"] + " attributes")
    yield crosstab("Evaluation queries kept", table, ["corpus"], "attributes", "", folded=True)


def _checkpoint_blocks(results: Results) -> Iterator[Block]:
    if "retrieval_checkpoints" not in results:  # an earlier release
        return
    naps = results["retrieval_headlines"].query("metric == 'nap'")
    for series, rows in results.read("retrieval_checkpoints", ["series"]).merge(naps).groupby("series", sort=False):
        caption = "nAP in percent at each checkpoint, with 95% intervals." + lacking(rows, "corpus", "composer")
        yield Plot(f"Score against step: {series}", _steps(rows), caption, f"retrieval_steps_{series}")


def _steps(rows: pd.DataFrame) -> Figure:
    sizes = rows.groupby("attributes", sort=False)
    figure, axes = panels(sizes.ngroups)
    for panel, (size, of_size) in zip(axes, sizes, strict=True):
        for (composer, input_), line in of_size.groupby(["composer", "input"], sort=False):
            label = f"{COMPARED[composer]}, {INPUT_LABELS[input_]}"
            panel.errorbar(line["step"], line["value"], error_bars(line), marker="o", capsize=2, label=label)
        panel.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        panel.set(title=f"{size} attributes", xlabel="step", ylabel="nAP")
    return add_legend(figure)


def _gain_blocks(plot: GainPlot, rows: pd.DataFrame) -> Iterator[Block]:
    caption, name = f"Points of nAP over {plot.baseline} Product, with 95% intervals.", f"retrieval_{plot.name}"
    if rows["published"].notna().any():
        caption += " Hollow marks are the paper's."
    if notes := "; ".join(filter(None, rows["note"].unique())):
        caption += f" Points left out: {notes}."
    keys = ["composer", *plot.varied]
    yield Plot(plot.title, _gains(rows, plot), caption + lacking(rows, "corpus", *keys), name)
    yield crosstab(f"{plot.title}, in numbers", with_cells(rows, 2), keys, "column", caption, name, folded=True)


def _gains(rows: pd.DataFrame, plot: GainPlot) -> Figure:
    along, *apart = *plot.varied, "column"
    titles = [", ".join(cells) for cells in rows[apart].to_numpy().tolist()]
    groups = list(rows.groupby(np.array(titles), sort=False))
    figure, axes = panels(len(groups))
    figure.set_figwidth(
        max(figure.get_figwidth(), INCHES_PER_CHARACTER * sum(len(step.split()[0]) for step in rows[along].unique()))
    )
    for panel, (title, of_panel) in zip(axes, groups, strict=True):
        steps = list(of_panel[along].unique())
        steps = sorted(steps, key=float) if along in PAPER.numeric_keys else steps
        for place, (composer, line) in enumerate(of_panel.groupby("composer", sort=False)):
            x = line[along].map(steps.index) + 0.2 * place - 0.1 * (of_panel["composer"].nunique() - 1)
            style: dict[str, Any] = {"color": COLOURS[place % len(COLOURS)], "linestyle": "none", "capsize": 2}
            if line["value"].notna().any():
                panel.errorbar(x, line["value"], error_bars(line), marker="o", label=composer, **style)
            if line["published"].notna().any():
                bars = error_bars(line, "published", "published_low", "published_high")
                panel.errorbar(
                    x + 0.08, line["published"], bars, marker="D", mfc="white", label=f"{composer}, paper", **style
                )
        panel.axhline(0, color="grey", linewidth=0.6)
        panel.set_xticks(np.arange(len(steps)), [step.replace(" ", "\n", 1) for step in steps])
        panel.set(title=title, xlabel=plot.axis_label, ylabel="nAP gain", xlim=(-0.5, len(steps) - 0.5))
    return add_legend(figure)


def _reliability(bins: pd.DataFrame) -> Figure:
    events = bins[bins["input"].isin(["sigmoid", "full_affine"])].groupby(["attribute", "state"], sort=False)
    figure, axes = panels(events.ngroups, 4 if events.ngroups % 4 == 0 else 3, share_y=True)
    for panel, ((attribute, state), event) in zip(axes, events, strict=True):
        panel.plot([0, 1], [0, 1], color="grey", linewidth=0.6)
        for input_, line in event.groupby("input"):
            panel.plot(line["confidence"], line["frequency"], marker=".", label=INPUT_LABELS[input_])
        panel.set(title=f"{attribute}: {state}", xlabel="probability")
    figure.supylabel("observed share", size="medium")
    return add_legend(figure)
