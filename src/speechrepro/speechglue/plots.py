"""Scores against a layer, a step of the probe, or a step of the model's own training."""

from collections.abc import Iterator

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from speechrepro.report.blocks import (
    STYLE,
    Block,
    Plot,
    add_legend,
    error_bars,
    panels,
)
from speechrepro.report.failed import is_failed, lacking
from speechrepro.report.results import Results


def checkpoint_plots(results: Results, scores: pd.DataFrame) -> Iterator[Block]:
    if "speechglue_checkpoints" not in results or (steps := results.read("speechglue_checkpoints", ["run"])).empty:
        return
    rows = scores.merge(steps, on="system")
    if rows.empty:
        return
    figure, axes = panels(rows["column"].nunique())
    for panel, (column, of_column) in zip(axes, rows.groupby("column", sort=False), strict=True):
        for run, line in of_column[~is_failed(of_column)].sort_values("step").groupby("run"):
            panel.errorbar(line["step"], line["value"], error_bars(line), marker="o", capsize=2, label=run)
        panel.set(title=column, xlabel="step of the checkpoint", ylabel="score (%)")
        panel.xaxis.set_major_locator(MaxNLocator(4, integer=True))
    caption = "Each checkpoint has a probe of its own. Bars are 95% intervals, and each panel has its own scale."
    yield Plot(
        "Score by checkpoint", add_legend(figure), caption + lacking(rows, "task", "system"), "speechglue_checkpoints"
    )


def curve_plots(results: Results) -> Iterator[Block]:
    if "speechglue_curves" not in results or (rows := results["speechglue_curves"]).empty:
        return
    means = (
        rows[~is_failed(rows)].groupby(["task", "system", "step"], as_index=False, sort=False)[["value", "loss"]].mean()
    )
    for title, value, label in (
        (("Learning curves", "value", "dev score (%)"), ("Training loss", "loss", "loss")) if len(means) else ()
    ):
        caption = "The mean over seeds, at each evaluation of the probe. Each panel has its own scale."
        figure = lines(results, means, "step", value, label)
        yield Plot(
            title, figure, caption + lacking(rows, "task", "system"), f"speechglue_{title.lower().replace(' ', '_')}"
        )


def lines(results: Results, rows: pd.DataFrame, along: str, value: str, label: str) -> Figure:
    """A system has the same style in every plot."""
    styles = dict(zip(results["speechglue"]["system"].unique(), STYLE["axes.prop_cycle"](), strict=False))
    figure, axes = panels(rows["task"].nunique())
    for panel, (task, of_task) in zip(axes, rows.groupby("task", sort=False), strict=True):
        for system, line in of_task[~is_failed(of_task)].groupby("system", sort=False):
            panel.plot(line[along], line[value], marker=".", label=system, **styles.get(system, {}))
        panel.set(title=task, xlabel=along, ylabel=label)
        panel.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    return add_legend(figure)
