"""A run's rows, with the published figures beside them."""

import math

import pandas as pd

from speechrepro.report.blocks import Cell, interval, number
from speechrepro.report.published import figure_names
from speechrepro.report.results import Results


def with_published(results: Results, table: str) -> pd.DataFrame:
    rows = results[table].assign(figure=figure_names(results[table], table))
    columns = ["figure", "published", "published_low", "published_high", "verdict"]
    return rows.merge(results["comparison"][columns], "left", "figure").fillna({"verdict": ""})


def with_cells(rows: pd.DataFrame, digits: int = 1) -> pd.DataFrame:
    """Each cell's aside is the published figure where there is one, and the interval elsewhere."""
    cells = [
        Cell(number(row.value, digits), interval(row.ci_low, row.ci_high, digits))
        if math.isnan(row.published)
        else Cell(number(row.value, digits), f"paper {number(row.published, digits)}", row.verdict)
        for row in rows.itertuples()
    ]
    return rows.assign(cell=cells)
