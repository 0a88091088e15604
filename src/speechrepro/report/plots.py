"""One look for every plot."""

import math
from typing import Any

import pandas as pd
from cycler import cycler
from matplotlib.axes import Axes
from matplotlib.figure import Figure

# Okabe and Ito's colours, which stay distinct for colour-blind readers.
COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"]
STYLE: dict[Any, Any] = {
    "axes.prop_cycle": cycler(linestyle=["-", "--", ":"]) * cycler(color=COLOURS),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 9,
    "font.size": 8.5,
    "legend.frameon": False,
    "lines.linewidth": 1.3,
    "lines.markersize": 4,
    "pdf.fonttype": 42,
    "svg.hashsalt": "speechrepro",
    "text.parse_math": False,  # users' names stay text
}


def panels(count: int, most_columns: int = 3, share_y: bool = False) -> tuple[Figure, list[Axes]]:
    columns = min(count, most_columns)
    rows = math.ceil(count / columns)
    figure = Figure(figsize=(max(4.6, min(8.4, 3.2 * columns)), 2.3 * rows + 0.5), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, sharey=share_y).flat)
    for unused in axes[count:]:
        unused.remove()
    return figure, axes[:count]


def error_bars(rows: pd.DataFrame, value: str = "value", low: str = "ci_low", high: str = "ci_high") -> list[pd.Series]:
    return [(rows[value] - rows[low]).clip(lower=0).fillna(0), (rows[high] - rows[value]).clip(lower=0).fillna(0)]


def add_legend(figure: Figure) -> Figure:
    handles = {label: h for axes in figure.axes for h, label in zip(*axes.get_legend_handles_labels(), strict=True)}
    if handles:
        columns = min(len(handles), max(1, int(figure.get_figwidth() * 14 / (max(map(len, handles)) + 8))))
        figure.legend(handles.values(), handles, loc="outside lower center", ncols=columns)
    return figure
