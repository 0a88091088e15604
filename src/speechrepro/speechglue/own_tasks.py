"""Tasks from the user's own tables: one text or a pair, or recordings, with a class or a number to predict."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pandas as pd

from speechrepro.core.audio.reading import Recording, check_recording
from speechrepro.core.errors import InputError, Problems
from speechrepro.core.files import digest
from speechrepro.core.inputs import Input, Inputs
from speechrepro.core.progress import progress
from speechrepro.core.tables import Table, read_table
from speechrepro.core.tables.text import fold
from speechrepro.speechglue.costs import CHARACTERS_PER_SECOND
from speechrepro.speechglue.glue import AUDIO, MAX_TEXT, TASKS, TEXT, Task

MOST_CLASSES, LONGEST_SECONDS = 10_000, 300
SUMMARIES = ("total", "grand_total", "sum", "mean", "average")


class OwnSplit(NamedTuple):
    """`rows` go by their numbers in the file. They have the task's columns, and for recordings each one's hash too."""

    file: Input
    rows: pd.DataFrame


@dataclass(frozen=True)
class OwnRows:
    """A key has the digest of the rows as they were read, so saving a table in another format redoes nothing."""

    digest: str
    splits: Mapping[str, OwnSplit] = field(compare=False)


class OwnTask(NamedTuple):
    """`sizes` are each split's rows and mean characters, or as many as would take as long to say."""

    task: Task
    rows: OwnRows
    sizes: dict[str, tuple[int, float]]
    recordings: Input | None


def hash_column(column: str) -> str:
    return f"{column}_sha256"


def read_own_task(name: str, settings: Mapping[str, Any], inputs: Inputs) -> OwnTask:
    if name.lower() in TASKS:
        raise InputError(f"speechglue.own_tasks.{name}: that is the name of a GLUE task; choose another")
    tables, problems = {}, Problems()
    files = {split: inputs.file(settings[split]) for split in ("train", "dev")}
    for split, file in files.items():
        with problems.gather():
            tables[split] = read_table(
                file.path, ["label"], [*TEXT, *AUDIO], others=False, prose=TEXT, columns=settings.get("columns")
            )
    if any(": no column `" in problem for problem in problems):
        problems.append(f"speechglue.own_tasks.{name}: name a table's own headers as in `columns: {{label: Emotion}}`")
    problems.check()
    columns = _columns(tables, settings.get("columns", {}))
    classes, labels = _labels(name, tables, settings.get("predict"))
    rows, sizes = {}, {}
    recordings: dict[str, tuple[str, str, str]] = {}
    for split, table in tables.items():
        rows[split] = table.frame[list(columns)].assign(label=labels[split])
        characters = 0.0
        for column in columns:
            if column in AUDIO:
                found = _recordings(table, column, inputs)
                rows[split][hash_column(column)] = pd.Series({row: each.file.identity for row, each in found.items()})
                characters += CHARACTERS_PER_SECOND * sum(each.seconds for each in found.values())
                recordings |= {each.file.identity: each.file.files[0] for each in found.values()}
            else:
                lengths = table.filled(column).str.len()
                table.complain(lengths.index[lengths > MAX_TEXT], f"`{column}` is over {MAX_TEXT:,} characters long")
                characters += lengths.sum()
                if not classes and fold(table.frame[column].iloc[-1]).strip(":") in SUMMARIES:
                    table.complain(int(lengths.index[-1]), "seems to sum up the rows above; delete it, or move it up")
        sizes[split] = len(table.frame), characters / len(table.frame)
        problems += table.problems
    problems.check()
    if recordings:
        _refuse_shared_recordings(tables, rows, [hash_column(column) for column in columns])
    content = {split: each.reset_index().to_numpy().tolist() for split, each in rows.items()}
    return OwnTask(
        Task(name, columns, "label", classes, (), "accuracy" if classes else "pearson"),
        OwnRows(digest(content), {split: OwnSplit(files[split], rows[split]) for split in files}),
        sizes,
        Input(digest(sorted(recordings)), files["train"].path.parent, tuple(recordings.values()))
        if recordings
        else None,
    )


def _columns(tables: Mapping[str, Table], mapped: Mapping[str, str]) -> tuple[str, ...]:
    """Recordings are used where there are any, unless the config maps a text."""
    found = {}
    for split, table in tables.items():
        kinds = (TEXT,) if "text" in mapped and "audio" not in mapped else (AUDIO, TEXT)
        if not (pair := next((each for each in kinds if each[0] in table.frame), None)):
            raise InputError(f"{table.path}: no column `text` or `audio`; `columns` maps the table's own headers")
        found[split] = tuple(column for column in pair if column in table.frame)
    if found["train"] != found["dev"]:
        train, dev = (f"{tables[split].path} has {', '.join(found[split])}" for split in tables)
        raise InputError(f"{train}, but {dev}; give both the same columns")
    return found["train"]


def _labels(
    name: str, tables: Mapping[str, Table], predict: str | None
) -> tuple[tuple[str, ...], dict[str, pd.Series]]:
    """The classes, or none for a number, and each split's labels as numbers."""
    train, is_numeric = tables["train"], tables["train"].looks_numeric("label")
    if predict == "number" or (is_numeric and predict is None):
        values = {split: table.numbers("label", required=True) for split, table in tables.items()}
        seen = sorted(values["train"].dropna().unique())
        if len(seen) == 1:
            raise InputError(f"{train.path}: every row has the same `label`")
        if predict or any(value % 1 for value in seen) or any(table.problems for table in tables.values()):
            return (), values
        if len(seen) > 2 and seen != list(range(len(seen))):
            raise InputError(
                f"speechglue.own_tasks.{name}: the labels {seen[0]:g} to {seen[-1]:g} could be classes or amounts; "
                "add `predict: class` or `predict: number`"
            )
    cells = {split: table.filled("label").str.replace(r"\s+", " ", regex=True) for split, table in tables.items()}
    if is_numeric:  # as a spreadsheet or pandas writes 1
        cells = {split: each.str.replace(r"^(-?\d+)[.,]0+$", r"\1", regex=True) for split, each in cells.items()}
    return _classes(tables, cells)


def _classes(
    tables: Mapping[str, Table], cells: Mapping[str, pd.Series]
) -> tuple[tuple[str, ...], dict[str, pd.Series]]:
    """A class takes its commonest spelling. Case does not count, but for one letter, where it may mean something."""
    names: dict[str, str] = {}
    train = tables["train"]
    for spelling in cells["train"][cells["train"] != ""].value_counts().index:
        if names.setdefault(spelling.casefold(), spelling) != spelling and len(spelling) == 1:
            cause = f"`{spelling}` and `{spelling.swapcase()}` may be one class or two; write them alike, or rename one"
            train.complain(cells["train"].index[cells["train"] == spelling][:1], cause)
    if not 2 <= len(names) <= MOST_CLASSES:
        cause = f"a task has 2 to {MOST_CLASSES:,} classes, and `label` has {len(names):,}"
        raise InputError(*train.problems, f"{train.path}: {cause}")
    order = sorted(names, key=lambda name: (len(name) * name.isdigit(), name))
    labels = {
        split: each.str.casefold().map({name: n for n, name in enumerate(order)}) for split, each in cells.items()
    }
    for row, cell in cells["dev"][labels["dev"].isna() & (cells["dev"] != "")].items():
        tables["dev"].complain(row, f"the class {cell[:40]!r} is not in {train.path.name}")
    return tuple(names[name] for name in order), labels


def _recordings(table: Table, column: str, inputs: Inputs) -> dict[int, Recording]:
    found, paths = {}, table.paths(column)[table.frame[column] != ""]
    for row, path in progress(list(paths.items()), f"checking the audio of {table.path.name}"):
        try:
            found[row] = check_recording(path, inputs)
        except InputError as error:
            table.complain(row, str(error))
        else:
            if found[row].seconds > LONGEST_SECONDS:
                table.complain(row, f"{path} is longer than the limit of {LONGEST_SECONDS} s")
    return found


def _refuse_shared_recordings(tables: Mapping[str, Table], rows: Mapping[str, pd.DataFrame], hashes: list[str]) -> None:
    train, dev = (rows[split][hashes].agg(" ".join, axis=1) for split in ("train", "dev"))
    first = dict(zip(train, train.index, strict=True))
    for row, each in dev[dev.isin(train)].items():
        tables["dev"].complain(
            row, f"the probe would be trained on this sound, in row {first[each]} of {tables['train'].path.name}"
        )
    tables["dev"].check()
