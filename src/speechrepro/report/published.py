"""Published figures: those that ship and the user's own, and a run's rows joined with them."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import pandas as pd

from speechrepro.core.errors import InputError, Problems
from speechrepro.core.files import PathLike
from speechrepro.core.tables import Table, read_table
from speechrepro.report.paper import NOT_RUN, Paper, Row
from speechrepro.report.results import Results

OPTIONAL = ["ci_low", "ci_high", "source"]
JOINED = ["figure", "published", "published_low", "published_high", "verdict"]


def published_files(shipped: Path, own: Iterable[str], papers: Sequence[Paper]) -> list[str]:
    """Checked now, so that a slip in one shows before the run and not at its end."""
    files = [*sorted(map(str, shipped.glob("*.csv")), reverse=True), *(str(Path(file).expanduser()) for file in own)]
    read_published(files, papers)
    return files


def key_columns(papers: Sequence[Paper]) -> list[str]:
    return list(dict.fromkeys(key for paper in papers for keys in paper.keys.values() for key in keys))


def read_published(files: Iterable[PathLike], papers: Sequence[Paper]) -> list[Row]:
    """Each figure, with its `study`, its `table`, its `figure` name and its key. Raises every problem at once."""
    tables = {name: paper for paper in papers for name in paper.keys}
    columns = key_columns(papers)
    in_every_table = [key for key in columns if all(key in paper.keys[name] for name, paper in tables.items())]
    figures: list[Row] = []
    problems = Problems()
    places: dict[tuple[str, str], str] = {}
    for file in files:
        with problems.gather():
            table = read_table(file, [*in_every_table, "value"], columns + OPTIONAL)
            name = _result_table(table, tables)
            rows = _figures(table, tables[name], name)
            for row, figure in rows["figure"].items():
                if (name, figure) in places:
                    table.complain(row, f"repeats the figure in {places[name, figure]}")
                places.setdefault((name, figure), f"{file}, row {row}")
            figures += rows.to_dict("records")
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
    rows = pd.DataFrame({"study": paper.name, "table": name, "source": table.frame["source"].str.lower()})
    for key in paper.keys[name]:
        if key in paper.numeric_keys:
            rows[key] = ["" if pd.isna(number) else f"{number:g}" for number in table.numbers(key)]
        else:
            rows[key] = table.frame[key] if key in paper.cased_keys else table.frame[key].str.lower()
    rows["value"] = table.numbers("value", required=True)
    rows["ci_low"], rows["ci_high"] = table.numbers("ci_low"), table.numbers("ci_high")
    table.complain(rows.index[rows["ci_low"] > rows["ci_high"]], "`ci_low` is above `ci_high`")
    return rows.assign(figure=paper.figure_names(rows, name))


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
