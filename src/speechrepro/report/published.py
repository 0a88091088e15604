"""Published figures: those that ship and the user's own, and a run's rows joined with them."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import pandas as pd

from speechrepro.core.errors import InputError, Problems
from speechrepro.core.files import PathLike
from speechrepro.core.tables import Table, read_table
from speechrepro.core.tables.text import fold
from speechrepro.report.paper import FRACTION, NOT_RUN, PERCENT, POINTS, Paper, Row
from speechrepro.report.results import Results

OPTIONAL = ["ci_low", "ci_high", "source"]
NOT_REPORTED = ("-", "–", "—")  # as papers mark a cell that they leave empty
JOINED = ["figure", "published", "published_low", "published_high", "verdict"]


def published_files(shipped: Path, own: Iterable[str]) -> list[str]:
    return [*sorted(map(str, shipped.glob("*.csv")), reverse=True), *(str(Path(file).expanduser()) for file in own)]


def key_columns(papers: Sequence[Paper]) -> list[str]:
    return list(dict.fromkeys(key for paper in papers for keys in paper.keys.values() for key in keys))


def read_published(files: Iterable[PathLike], papers: Sequence[Paper]) -> list[Row]:
    """Each figure, with its `study`, its `table`, its `figure` name and its key. Raises every problem at once."""
    tables = {name: paper for paper in papers for name in paper.keys}
    columns = key_columns(papers)
    in_every_table = [key for key in columns if all(key in paper.keys[name] for name, paper in tables.items())]
    figures: list[Row] = []
    problems = Problems()
    places: dict[tuple[str, str], tuple[str, Row]] = {}
    for file in files:
        with problems.gather():
            table = read_table(file, [*in_every_table, "value"], columns + OPTIONAL)
            name = _result_table(table, tables)
            rows = _figures(table, tables[name], name)
            for row, figure in zip(rows.index, rows.to_dict("records"), strict=True):
                place, first = places.setdefault((name, figure["figure"]), (f"{file}, row {row}", figure))
                if first is figure:
                    figures.append(figure)
                elif first["value"] != figure["value"]:
                    table.complain(row, f"repeats the figure in {place}, with another value")
            table.check()
    problems.check()
    return figures


def _result_table(table: Table, tables: dict[str, Paper]) -> str:
    """The one whose key columns the file has. Of several, the one that the file is named after, or the longest key."""
    keys = {name: paper.keys[name] for name, paper in tables.items()}
    fitting = [name for name in keys if set(keys[name]) <= set(table.frame)]
    if not fitting:
        choices = "; or ".join(", ".join(columns) for columns in keys.values())
        raise InputError(f"{table.path}: published figures need the columns {choices}")
    return max(fitting, key=lambda name: (name == table.path.stem, len(keys[name])))


def _figures(table: Table, paper: Paper, name: str) -> pd.DataFrame:
    table.frame = table.frame.reindex(columns=[*paper.keys[name], "value", *OPTIONAL], fill_value="")
    table.frame = table.frame[~table.frame["value"].isin(NOT_REPORTED)]
    rows = pd.DataFrame({"study": paper.name, "table": name, "source": table.frame["source"].str.lower()})
    for key in paper.keys[name]:
        if key in paper.numeric_keys:
            rows[key] = ["" if pd.isna(number) else f"{number:g}" for number in table.numbers(key)]
        else:
            typed = table.frame[key] if key in paper.cased_keys else table.frame[key].str.lower()
            rows[key] = [paper.spellings.get(_plain(name), name) for name in typed]
    units = pd.Series([paper.unit(row) for row in rows.to_dict("records")], rows.index)
    for column in ("value", "ci_low", "ci_high"):
        rows[column] = _in_units(table, column, units)
    table.complain(rows.index[rows["ci_low"] > rows["ci_high"]], "`ci_low` is above `ci_high`")
    return rows.assign(figure=paper.figure_names(rows, name))


def _in_units(table: Table, column: str, units: pd.Series) -> pd.Series:
    """A column as the run's tables have it: `56.3%` is 56.3 for a score, and 0.563 for a prevalence."""
    values, has_sign = table.numbers(column, required=column == "value"), table.frame[column].str.endswith("%")
    values = values.mask(has_sign & units.isin([PERCENT, POINTS]), (100 * values).round(10))
    scores = values[(units == PERCENT) & values.notna()]
    metrics = table.frame.get("metric", units)[scores.index].str.lower()
    all_small = scores.abs().groupby(metrics).transform("max") <= 1
    for row in scores.index[all_small & ~has_sign[scores.index] & (scores != 0)]:
        cause = f"may be a fraction, and scores are in percent; write {100 * scores[row]:g}, or {scores[row]:g}%"
        table.complain(row, f"`{column}` {scores[row]:g} {cause}")
    for row in values.index[(units == FRACTION) & (values > 1)]:
        table.complain(row, f"`{column}` {values[row]:g} is not a fraction; write {values[row]:g}% if it is in percent")
    return values


def as_the_run_spells(figures: Sequence[Row], results: Results, paper: Paper) -> list[Row]:
    """The figures of one study. A name such as `WavLM Large` becomes the run's `wavlm-large`, if only that one fits."""
    taken, spelled = {(figure["table"], figure["figure"]) for figure in figures}, []
    for figure in figures:
        table, new = figure["table"], dict(figure)
        for key in set(paper.keys[table]) - set(paper.numeric_keys) if table in results else ():
            names = results.read(table, paper.keys[table])[key].unique()
            if len(fitting := [name for name in names if _plain(name) == _plain(figure[key])]) == 1:
                new[key] = fitting[0]
        if new != figure:
            new["figure"] = paper.figure_names(pd.DataFrame([new]), table).item()
        spelled.append(figure if (table, new["figure"]) in taken else new)
        taken.add((table, new["figure"]))
    return spelled


def _plain(name: str) -> str:
    return fold(name).replace("-", "").replace("_", "")


def named_rows(results: Results, paper: Paper, table: str) -> pd.DataFrame:
    """The run's table, with each row's name as a `figure`."""
    rows = results.read(table, paper.keys[table])
    return rows.assign(figure=paper.figure_names(rows, table))


def with_published(results: Results, paper: Paper, table: str) -> pd.DataFrame:
    """The run's table, with the published figure and its verdict on each row that has one."""
    figures = results["comparison"]
    joined = named_rows(results, paper, table).merge(figures.loc[figures["table"] == table, JOINED], "left", "figure")
    return joined.fillna({"verdict": ""})


def only_published(results: Results, paper: Paper, table: str) -> pd.DataFrame:
    """The figures that the run has no row for."""
    figures = results.read("comparison", paper.keys[table])
    return figures.loc[(figures["table"] == table) & (figures["verdict"] == NOT_RUN), [*paper.keys[table], *JOINED]]
