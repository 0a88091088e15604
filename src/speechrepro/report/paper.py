"""What a study tells the report about its paper: its published figures, a run's departures from it, and its claims.

A figure is a published number. Planning imports this module, so it loads no plotting library.
"""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from speechrepro.report.failed import FAILED
from speechrepro.report.results import Results

MATCH, DIFFERS, NOT_COMPARABLE, NOT_RUN = "match", "differs", "not comparable", "not run"
HOLDS, FAILS, UNDECIDED = "holds", "fails", "undecided"
FIGURE_VERDICTS = (MATCH, DIFFERS, FAILED, NOT_COMPARABLE, NOT_RUN)
CLAIM_VERDICTS = (HOLDS, FAILS, FAILED, UNDECIDED)
PERCENT, POINTS, FRACTION = "percent", "points", "fraction"
MOST_DEPARTURES_NAMED = 3

# A row of a result table, or a published figure: its `table`, key columns, `value`, `ci_low`, `ci_high` and `source`.
Row = Mapping[str, Any]


@dataclass(frozen=True)
class Departure:
    """A `setting` that the run `used` and the `paper` did not.

    `scope` says which results it bears on, as {column: name}. With a column left out, it bears on every name there.
    """

    setting: str
    used: object
    paper: object
    scope: Mapping[str, str] = field(default_factory=dict)


def departures_table(departures: Iterable[Departure], scope: Sequence[str] = ()) -> pd.DataFrame:
    """The table that a study writes as `<name>_departures`. `scope` lists the columns that the scopes may have."""
    rows = [
        [*(each.scope.get(column, "") for column in scope), each.setting, str(each.used), str(each.paper)]
        for each in departures
    ]
    return pd.DataFrame(rows, columns=[*scope, "setting", "used", "paper"])


def describe_departures(results: Results, study: str, **scope: Collection[str]) -> str:
    """The run's departures that bear on any of the names that `scope` lists for each column. Empty if none do."""
    if f"{study}_departures" not in results:
        return "the data is synthetic" if results.is_synthetic(study) else ""
    rows = results.read(f"{study}_departures", scope)
    for column in scope.keys() & set(rows):
        rows = rows[rows[column].isin(["", *scope[column]])]
    named = [
        f"{row.setting}: {row.used} (the paper: {row.paper})" for row in rows.drop_duplicates("setting").itertuples()
    ]
    more = len(named) - MOST_DEPARTURES_NAMED
    return "; ".join(named[:MOST_DEPARTURES_NAMED] + ([f"and {more} more"] if more > 0 else []))


@dataclass(frozen=True)
class Claim:
    """It holds if the interval of its `measure` lies above `bound` (or `below` it), and fails on the other side.

    The report shows the measure with `digits` decimals.
    """

    text: str
    measure: str
    bound: float = 0
    below: bool = False
    digits: int = 1


@dataclass(frozen=True)
class Finding:
    """A claim's measure, with its 95% interval, on the part of a run that `scope` names.

    `departures` is from `describe_departures`, and a `note` is shown in its place. For a claim that the run could not
    measure, give no `value`, and say why in `departures`. It has `failed` if that is because a job did.
    """

    claim: Claim
    scope: str = ""
    value: float = math.nan
    ci_low: float = math.nan
    ci_high: float = math.nan
    departures: str = ""
    note: str = ""
    failed: bool = False

    @property
    def verdict(self) -> str:
        if self.failed:
            return FAILED
        above, below = self.ci_low > self.claim.bound, self.ci_high < self.claim.bound
        if not (above or below):
            return UNDECIDED
        return HOLDS if below == self.claim.below else FAILS


def half_width(row: Row) -> float:
    """Of the row's interval, or 0 if it has none."""
    width = (row.get("ci_high", math.nan) - row.get("ci_low", math.nan)) / 2
    return 0.0 if math.isnan(width) else width


def both_intervals(figure: Row, ours: Row) -> float:
    return math.hypot(half_width(figure), half_width(ours))


@dataclass(frozen=True, eq=False)
class Paper:
    """A study's paper.py exports one as `PAPER`. Only `name`, which is the study's, and `title` are needed.

    Published figures:
      keys: the key columns of each result table that has published figures. Such a table has a `value`.
      numeric_keys: the key columns that hold numbers, so that 0.50 is 0.5.
      cased_keys: those that hold the user's own names. The others are read in lower case.
      spellings: the tables' names for other ways to write a key, which are given in lower case without separators.
      unit(figure): PERCENT for a score, POINTS for a difference of such, or FRACTION. It says what `5%` means.
      checks_data(figure): whether it describes the data, as a count does. Such a figure is not a result of the paper.
    Their verdicts:
      departures(figure, results): the departures that bear on it, in words. By default, those whose scope fits its key.
      tolerance(figure, ours): how far our row's value may lie from it, and still match.
      chance(figure, results): what guessing would score, or NaN.
      nearest(figure, results): results to read next to a second-hand figure that has no row of ours, in words.
      stages, stage(figure): the steps that build on each other, in order, and the one that it tests. Among the
        differing figures that share their first key column, the earliest stage is named.
      remarks: text, with its punctuation, to follow a stage or a missing key that a reason ends with, by that name.
    Claims:
      claims, findings(results): what the paper claims, and what a run measured of that.
    The end of a run:
      headlines(results): a few lines with the main scores.
    """

    name: str
    title: str
    keys: Mapping[str, Sequence[str]] = field(default_factory=dict)
    numeric_keys: Collection[str] = ()
    cased_keys: Collection[str] = ()
    spellings: Mapping[str, str] = field(default_factory=dict)
    unit: Callable[[Row], str] = lambda figure: ""
    checks_data: Callable[[Row], bool] = lambda figure: False
    departures: Callable[[Row, Results], str] | None = None
    tolerance: Callable[[Row, Row], float] = both_intervals
    chance: Callable[[Row, Results], float] = lambda figure, results: math.nan
    nearest: Callable[[Row, Results], str] = lambda figure, results: ""
    stages: Sequence[str] = ()
    stage: Callable[[Row], str] = lambda figure: ""
    remarks: Mapping[str, str] = field(default_factory=dict)
    claims: Sequence[Claim] = ()
    findings: Callable[[Results], Iterable[Finding]] = lambda results: ()
    headlines: Callable[[Results], Iterable[str]] = lambda results: ()

    def departures_of(self, figure: Row, results: Results) -> str:
        if self.departures:
            return self.departures(figure, results)
        return describe_departures(results, self.name, **{key: [figure[key]] for key in self.keys[figure["table"]]})

    def figure_names(self, rows: pd.DataFrame, table: str) -> pd.Series:
        """Each row's key in words, such as `sst2 dev chance accuracy`. A number is written as `column=2`."""
        keys = self.keys[table]
        names = [
            " ".join(
                f"{key}={cell}" if key in self.numeric_keys else cell
                for key, cell in zip(keys, row, strict=True)
                if cell
            )
            for row in rows[list(keys)].itertuples(index=False)
        ]
        return pd.Series(names, rows.index, dtype="str")
