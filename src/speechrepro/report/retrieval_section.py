"""Retrieval in the report: the paper's Table 1 and Figures 2 and 3, and what lies behind them."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from speechrepro.report.beside import only_published, with_cells, with_published
from speechrepro.report.blocks import Block, Plot, crosstab
from speechrepro.report.figures import COLOURS, add_legend, error_bars, panels
from speechrepro.report.results import Results

INTRODUCTION = (
    "Li et al., Beyond Rankings. A query is a reference utterance and some conditions. Frozen models score each "
    "condition, and a composer turns the scores into one ranking, measured by normalised average precision (nAP)."
)
NAMES = {"product": "Product", "log_linear": "Log-linear", "deepsets": "DeepSets", "deepsets_r": "DeepSets+R"}
NAMES |= {"sigmoid": "uncalibrated", "full_state": "calibrated"}
NAMES |= {"slope_only": "slope only", "intercept_only": "intercept only", "full_affine": "slope and intercept"}
# Experiment, title, the column along the axis and its label, what the gain is over, and the file's name.
GAINS = (
    ("scales", "Figure 2: what repairs the scales", "input", "", "uncalibrated", "figure_2"),
    ("budgets", "Figure 3(a): training budgets", "budget", "share of training queries", "calibrated", "figure_3a"),
    ("matched", "Figure 3(b): training on the evaluation's templates", "column", "", "calibrated", "figure_3b"),
)


def blocks(results: Results) -> Iterator[Block]:
    rows, others = with_published(results, "retrieval"), only_published(results, "retrieval")
    rows = pd.concat([rows, others[others["experiment"].isin(rows["experiment"])]], ignore_index=True)
    rows = rows.fillna({"note": ""}).replace({"input": NAMES, "composer": NAMES})
    rows["column"] = rows["corpus"] + ", " + rows["attributes"] + " attributes"
    parts = dict(tuple(rows.groupby("experiment")))
    if "composers" in parts:
        caption = "nAP in percent. With each is the published figure, or else a 95% interval."
        table = with_cells(parts["composers"], 2)
        yield crosstab("Table 1: composers", table, ["input", "composer"], "column", caption, "retrieval_table_1")
    for experiment, title, along, label, baseline, name in GAINS:
        if experiment in parts:
            caption = f"Points of nAP over {baseline} Product, with 95% intervals. Hollow marks are the paper's."
            if notes := "; ".join(filter(None, parts[experiment]["note"].unique())):
                caption += f" Points left out: {notes}."
            yield Plot(title, _gains(parts[experiment], along, label), caption, f"retrieval_{name}")
            keys = ["composer"] if along == "column" else ["composer", along]
            table = with_cells(parts[experiment], 2)
            yield crosstab(f"{title}, in numbers", table, keys, "column", caption, f"retrieval_{name}", folded=True)
    if "priors" in parts:
        table = with_cells(parts["priors"].query("metric == 'recovered'")).rename(columns={"positive_weight": "weight"})
        caption = "Percent of the full affine gain that intercepts alone recover, by the weight of the positives."
        yield crosstab("Priors", table, ["weight"], "column", caption, "retrieval_priors")
    for corpus, bins in results["retrieval_reliability"].groupby("corpus", sort=False):
        caption = "How often each relation holds, by the probability given to it. The diagonal is calibrated."
        yield Plot(f"Reliability: {corpus}", _reliability(bins), caption, f"retrieval_reliability_{corpus}")
    caption = "The mean over relations."
    table = with_cells(parts["calibration"], 3)
    yield crosstab("Expected calibration error", table, ["corpus"], "input", caption, "retrieval_ece")
    relations = with_cells(with_published(results, "relations"), 4)
    caption = "Prevalence depends on the panel's labels alone; AUROC adds the encoders."
    yield crosstab("Single relations", relations, ["corpus", "attribute", "state"], "metric", caption, "relations")
    table = with_cells(parts["queries"], 0).assign(attributes=lambda table: table["attributes"] + " attributes")
    yield crosstab("Evaluation queries kept", table, ["corpus"], "attributes", "", folded=True)


def _gains(rows: pd.DataFrame, along: str, label: str) -> Figure:
    groups = [("", rows)] if along == "column" else list(rows.groupby("column", sort=False))
    figure, axes = panels(len(groups))
    if along == "column":
        figure.set_figwidth(max(figure.get_figwidth(), 1.15 * rows["column"].nunique()))
    for panel, (title, of_panel) in zip(axes, groups, strict=True):
        steps = list(of_panel[along].unique())
        steps = sorted(steps, key=float) if along == "budget" else steps
        for place, (composer, line) in enumerate(of_panel.groupby("composer", sort=False)):
            x = line[along].map(steps.index) + 0.2 * place - 0.1 * (of_panel["composer"].nunique() - 1)
            style: dict[str, Any] = {"color": COLOURS[place], "linestyle": "none", "capsize": 2}
            if line["value"].notna().any():
                panel.errorbar(x, line["value"], error_bars(line), marker="o", label=composer, **style)
            if line["published"].notna().any():
                bars = error_bars(line, "published", "published_low", "published_high")
                panel.errorbar(
                    x + 0.08, line["published"], bars, marker="D", mfc="white", label=f"{composer}, paper", **style
                )
        panel.axhline(0, color="grey", linewidth=0.6)
        panel.set_xticks(np.arange(len(steps)), [step.replace(" ", "\n", 1) for step in steps])
        panel.set(title=title, xlabel=label, ylabel="nAP gain", xlim=(-0.5, len(steps) - 0.5))
    return add_legend(figure)


def _reliability(bins: pd.DataFrame) -> Figure:
    events = bins[bins["input"].isin(["sigmoid", "full_affine"])].groupby(["attribute", "state"], sort=False)
    figure, axes = panels(events.ngroups, 4 if events.ngroups % 4 == 0 else 3, share_y=True)
    for panel, ((attribute, state), event) in zip(axes, events, strict=True):
        panel.plot([0, 1], [0, 1], color="grey", linewidth=0.6)
        for input_, line in event.groupby("input"):
            panel.plot(line["confidence"], line["frequency"], marker=".", label=NAMES[input_])
        panel.set(title=f"{attribute}: {state}", xlabel="probability")
    figure.supylabel("observed share", size="medium")
    return add_legend(figure)
