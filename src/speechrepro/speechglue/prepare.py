"""From a task's files to its normalised, sampled examples."""

from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path

import numpy as np

from speechrepro.core.errors import InputError
from speechrepro.core.files import file_sha256, write_json
from speechrepro.core.inputs import Input
from speechrepro.core.progress import progress
from speechrepro.core.seeds import seed_from
from speechrepro.core.worker import Work
from speechrepro.speechglue.examples import DEV_ROWS, Examples
from speechrepro.speechglue.glue import Row, Task, read_split, split_file
from speechrepro.speechglue.own_tasks import OwnRows, OwnSplit, hash_column
from speechrepro.speechglue.text import normalize

UNSPEAKABLE = "nothing to say, or a number too large"
# Each row, with the names of its sounds: the sentences as they are spoken, or the recordings' hashes.
Usable = list[tuple[Row, tuple[str, ...]]]


def prepare(
    work: Work,
    name: str,
    task: Task,
    glue: Input | None,
    from_hub: bool,
    limit: Mapping[str, int | None],
    own: OwnRows | None = None,
) -> None:
    """Write the examples, the dev rows as their files have them, and counts.json.

    name: the task's name in the config, which seeds the sample.
    glue: the folder that holds the tasks, or None to read the demo's or the user's `own` rows.
    limit: the most rows to take from the `train` split, and from each `dev` split.
    """
    spoken = cache(normalize)
    numbers: dict[str, int] = {}
    parts: list[list[int]] = []
    rows, splits, counts = [], {}, {}
    for split in task.splits:
        if own:
            usable = _own_rows(own.splits[split], task, spoken)
            total, sha256 = len(usable), own.digest
        else:
            path = split_file(glue.path if glue else work.input("demo"), name, task, split, from_hub)
            read = read_split(path, task)
            usable, total, sha256 = _glue_rows(path, read, spoken), len(read), file_sha256(path)
        # The front of one fixed shuffle, so that a larger sample contains a smaller one.
        shuffle = np.random.default_rng(seed_from("sample", name, split)).permutation(len(usable))
        chosen = [usable[index] for index in sorted(shuffle[: limit["train" if split == "train" else "dev"]])]
        splits[split] = range(len(parts), len(parts) + len(chosen))
        parts += [[numbers.setdefault(sound, len(numbers)) for sound in sounds] for _, sounds in chosen]
        rows += [row for row, _ in chosen]
        counts[split] = {"rows": total, "dropped": total - len(usable), "used": len(chosen), "sha256": sha256}
    labels, trained, centre, unit = np.array([row.label for row in rows]), len(splits["train"]), 0.0, 1.0
    if own and not task.classes:  # the probe's steps are too small to reach, say, a pitch in hertz
        centre, unit = float(labels[:trained].mean()), float(labels[:trained].std()) or 1
    labels = ((labels - centre) / unit).astype(np.int64 if task.classes else np.float32)
    Examples(list(numbers), np.array(parts), labels, splits).save(work.output)
    dev = [[row.line, *row.texts, row.label] for row in rows[trained:]]
    write_json({"rows": dev, "centre": centre, "unit": unit}, work.output / DEV_ROWS)
    write_json(counts, work.output / "counts.json")


def _glue_rows(path: Path, rows: list[Row], spoken: Callable[[str], str]) -> Usable:
    """A row that cannot be read or said is dropped, logged and counted."""
    usable = []
    for row in progress(rows, f"normalising {path.parent.name} {path.stem}"):
        if row.texts and all(sounds := tuple(map(spoken, row.texts))):
            usable.append((row, sounds))
        else:
            print(f"dropped {path}, line {row.line}: {row.problem or UNSPEAKABLE}")
    if not usable:
        raise InputError(f"{path}: no row has text that can be spoken")
    return usable


def _own_rows(split: OwnSplit, task: Task, spoken: Callable[[str], str]) -> Usable:
    usable = []
    for line, cells in progress(list(split.rows.to_dict("index").items()), f"reading {split.file.path.name}"):
        row = Row(line, tuple(cells[column] for column in task.texts), cells["label"])
        sounds = [cells[hash_column(column)] for column in task.texts] if task.recorded else map(spoken, row.texts)
        usable.append((row, tuple(sounds)))
    if silent := [row.line for row, sounds in usable if not all(sounds)]:
        raise InputError(*(f"{split.file.path}, row {line}: the text has {UNSPEAKABLE}" for line in silent))
    return usable
