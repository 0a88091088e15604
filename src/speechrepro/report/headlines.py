"""Scores as plain text, for the end of a run. The Python that starts Snakemake loads this, so it needs only pandas."""

import math
from collections.abc import Iterator, Sequence

import pandas as pd

from speechrepro.report.failed import FAILED, is_failed

UNDEFINED = "undefined"


def scores_in_words(rows: pd.DataFrame, digits: int = 1) -> pd.Series:
    """Each row's `value`, or why it has none."""
    numbers = rows["value"].map(lambda value: f"{value:z.{digits}f}").astype("str")
    return numbers.mask(rows["value"].isna(), UNDEFINED).mask(is_failed(rows), FAILED)


def p_in_words(p: float) -> str:
    return "" if math.isnan(p) else "<0.001" if p < 0.001 else f"{p:.3f}"


def aligned(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """A line for each row. The first column holds names, and the others figures."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for name, *figures in rows:
        yield "  ".join([name.ljust(widths[0]), *map(str.rjust, figures, widths[1:])]).rstrip()
