"""What a section of the report is made of. A study's report.py has `section(results)`, which calls `study_section`."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
from cycler import cycler
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from speechrepro.report.failed import FAILED, is_failed
from speechrepro.report.headlines import UNDEFINED
from speechrepro.report.paper import NOT_RUN, Paper
from speechrepro.report.results import Results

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


@dataclass(frozen=True)
class Cell:
    """A figure, with its interval or published value as a smaller `aside`. `mark` is BEST or TIED.

    With `sound`, the address of a clip, it is a player.
    """

    text: str
    aside: str = ""
    verdict: str = ""
    mark: str = ""
    sound: str = ""


BEST, TIED = "best", "tied"
FAILED_CELL = Cell(FAILED, verdict=FAILED)


@dataclass(frozen=True)
class Tabular:
    """With a `name`, it is also written as LaTeX. The first `labels` columns are text, and the rest figures."""

    title: str
    header: list[str]
    rows: list[list[Cell | str]]
    caption: str = ""
    name: str = ""
    labels: int = 1
    folded: bool = False


@dataclass(frozen=True)
class Plot:
    """It is also written as `name`.pdf."""

    title: str
    figure: Figure
    caption: str
    name: str


@dataclass(frozen=True)
class Sentences:
    """Plain text, in which `backticks` mark code."""

    title: str
    sentences: list[str]


@dataclass(frozen=True)
class Passage:
    """`chunks` are (operation, reference, hypothesis). A click plays it from `start` to `end`, or else to the last."""

    chunks: list[tuple[str, str, str]]
    start: float | None = None
    end: float | None = None


@dataclass(frozen=True)
class Alignment:
    """`recording` is its place among those of its `Alignments`."""

    title: str
    passages: list[Passage]
    recording: int | None = None


@dataclass(frozen=True)
class Alignments:
    """`recordings` has the address of each by its name, or "" where the reader must find the file. One to a page."""

    title: str
    caption: str
    alignments: list[Alignment]
    recordings: dict[str, str] = field(default_factory=dict)


Block = Tabular | Plot | Sentences | Alignments


@dataclass(frozen=True)
class Section:
    name: str
    title: str
    introduction: str
    blocks: list[Block] = field(default_factory=list)
    synthetic: bool = False


def study_section(paper: Paper, results: Results, introduction: str, blocks: Iterable[Block]) -> Section:
    return Section(paper.name, paper.title, introduction, list(blocks), results.is_synthetic(paper.name))


def number(value: float, digits: int = 1) -> str:
    return UNDEFINED if math.isnan(value) else f"{value:z,.{digits}f}"


def interval(low: float, high: float, digits: int = 1) -> str:
    """Empty if there is none, or if every resample agreed, which says nothing of the error."""
    return f"{number(low, digits)} to {number(high, digits)}" if low < high else ""


def crosstab(
    title: str, cells: pd.DataFrame, rows: list[str], column: str, caption: str, name: str = "", folded: bool = False
) -> Tabular:
    """A table of the `cell` column, with rows and columns in their order of appearance."""
    columns = list(cells[column].unique())
    body: list[list[Cell | str]] = []
    for labels, row in cells.groupby(rows, sort=False):
        found = dict(zip(row[column], row["cell"], strict=True))
        body.append([*map(str, labels), *(found.get(key, "") for key in columns)])
    return Tabular(title, [*rows, *columns], body, caption, name, len(rows), folded)


def listing(title: str, frame: pd.DataFrame, caption: str = "", labels: int = 99, folded: bool = False) -> Tabular:
    header = [column.replace("_", " ") for column in frame]
    return Tabular(title, header, frame.astype(object).to_numpy().tolist(), caption, labels=labels, folded=folded)


def with_intervals(rows: pd.DataFrame, digits: int = 1) -> list[Cell]:
    cells = [Cell(number(row.value, digits), interval(row.ci_low, row.ci_high, digits)) for row in rows.itertuples()]
    return or_failed(rows, cells)


def or_failed(rows: pd.DataFrame, cells: Iterable[Cell]) -> list[Cell]:
    """Each row's cell, unless the row has failed."""
    return [FAILED_CELL if failed else cell for failed, cell in zip(is_failed(rows), cells, strict=True)]


def with_cells(rows: pd.DataFrame, digits: int = 1) -> pd.DataFrame:
    """Add a `cell` to rows from `with_published`. Its aside is the published figure, or else the interval."""

    def cell(row: Any, ours: Cell) -> Cell:
        if math.isnan(row.published):
            return ours
        text = NOT_RUN if row.verdict == NOT_RUN else ours.text
        return Cell(text, f"paper {number(row.published, digits)}", row.verdict)

    return rows.assign(cell=list(map(cell, rows.itertuples(), with_intervals(rows, digits))))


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
