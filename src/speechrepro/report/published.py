"""Published figures: those that ship, and the user's own."""

from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from speechrepro.core.errors import InputError
from speechrepro.core.files import PathLike
from speechrepro.core.tables import Table, read_table

# The key of each table that has published figures.
KEYS = {
    "speechglue": ["task", "split", "system", "metric"],
    "relations": ["corpus", "attribute", "state", "metric"],
    "retrieval": ["corpus", "experiment", "input", "composer", "attributes", "budget", "positive_weight", "metric"],
}
NUMERIC_KEYS = ("attributes", "budget", "positive_weight")
USERS_NAMES = ("system", "corpus", "attribute")
OPTIONAL = ["ci_low", "ci_high", "source"]


def figure_names(rows: pd.DataFrame, table: str) -> pd.Series:
    """Each row's key in words, such as `libritts_p composers sigmoid product attributes=2 nap`."""
    keys = KEYS[table]
    names = [
        " ".join(f"{key}={cell}" if key in NUMERIC_KEYS else cell for key, cell in zip(keys, row, strict=True) if cell)
        for row in rows[keys].itertuples(index=False)
    ]
    return pd.Series(names, rows.index, dtype="str")


def published_files(shipped: Path, own: Iterable[str]) -> list[str]:
    """Checked now, so that a slip in one shows before the run and not at its end."""
    files = [*sorted(map(str, shipped.glob("*.csv")), reverse=True), *(str(Path(file).expanduser()) for file in own)]
    read_published(files)
    return files


def read_published(files: Iterable[PathLike]) -> pd.DataFrame:
    """One row for each figure, with its `table`, its `figure` name and its key. Raises every problem at once."""
    figures = []
    problems: list[str] = []
    places: dict[str, str] = {}
    for file in files:
        try:
            table = read_table(file, ["metric", "value"], [key for keys in KEYS.values() for key in keys] + OPTIONAL)
            figures.append(_figures(table))
        except InputError as error:
            problems += error.problems
            continue
        for row, name in figures[-1]["figure"].items():
            if name in places:
                table.complain(row, f"repeats the figure in {places[name]}")
            places.setdefault(name, f"{file}, row {row}")
        problems += table.problems
    if problems:
        raise InputError(*problems)
    return pd.concat(figures, ignore_index=True)


def _figures(table: Table) -> pd.DataFrame:
    name = next((name for name, keys in KEYS.items() if set(keys) <= set(table.frame)), None)
    if name is None:
        choices = "; or ".join(", ".join(keys) for keys in KEYS.values())
        raise InputError(f"{table.path}: published figures need the columns {choices}")
    table.frame = table.frame.reindex(columns=[*KEYS[name], "value", *OPTIONAL], fill_value="")
    rows = pd.DataFrame({"table": name, "source": table.frame["source"].str.lower()})
    for key in KEYS[name]:
        if key in NUMERIC_KEYS:
            rows[key] = ["" if pd.isna(number) else f"{number:g}" for number in table.numbers(key)]
        else:
            rows[key] = table.frame[key] if key in USERS_NAMES else table.frame[key].str.lower()
    rows["value"] = table.numbers("value", required=True)
    rows["ci_low"], rows["ci_high"] = table.numbers("ci_low"), table.numbers("ci_high")
    table.complain(rows.index[rows["ci_low"] > rows["ci_high"]], "`ci_low` is above `ci_high`")
    return rows.assign(figure=figure_names(rows, name))
