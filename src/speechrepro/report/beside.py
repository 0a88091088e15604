"""A run's rows, with the published figures beside them."""

import math
from typing import Any

import pandas as pd

from speechrepro.report.blocks import Cell, interval, number
from speechrepro.report.comparison import NOT_RUN
from speechrepro.report.published import KEYS, figure_names
from speechrepro.report.results import Results

PUBLISHED = ["figure", "published", "published_low", "published_high", "verdict"]


def with_published(results: Results, table: str) -> pd.DataFrame:
    rows = results[table].assign(figure=figure_names(results[table], table))
    return rows.merge(results["comparison"][PUBLISHED], "left", "figure").fillna({"verdict": ""})


def only_published(results: Results, table: str) -> pd.DataFrame:
    """The figures that the run has no result for."""
    figures = results["comparison"]
    return figures.loc[(figures["table"] == table) & (figures["verdict"] == NOT_RUN), [*KEYS[table], *PUBLISHED]]


def with_cells(rows: pd.DataFrame, digits: int = 1) -> pd.DataFrame:
    """Each cell's aside is the published figure where there is one, and the interval elsewhere."""
    return rows.assign(cell=[_cell(row, digits) for row in rows.itertuples()])


def _cell(row: Any, digits: int) -> Cell:
    if math.isnan(row.published):
        return Cell(number(row.value, digits), interval(row.ci_low, row.ci_high, digits))
    ours = NOT_RUN if row.verdict == NOT_RUN else number(row.value, digits)
    return Cell(ours, f"paper {number(row.published, digits)}", row.verdict)
