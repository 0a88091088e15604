"""From a task's files to its normalised, sampled examples."""

from collections.abc import Mapping
from functools import cache

import numpy as np

from speechrepro.core.errors import InputError
from speechrepro.core.files import file_sha256, write_json
from speechrepro.core.inputs import Input
from speechrepro.core.progress import progress
from speechrepro.core.seeds import seed_from
from speechrepro.core.worker import Work
from speechrepro.speechglue.examples import Examples
from speechrepro.speechglue.glue import Task, read_split, split_file
from speechrepro.speechglue.text import normalize


def prepare(
    work: Work, name: str, task: Task, glue: Input | None, from_hub: bool, limit: Mapping[str, int | None]
) -> None:
    """Write the examples, and counts.json. A row that cannot be read or said is dropped, logged and counted.

    name: the task's name in the config, which seeds the sample.
    glue: the folder that holds the tasks, or None to read the demo's.
    limit: the most rows to take from the `train` split, and from each `dev` split.
    """
    spoken = cache(normalize)
    numbers: dict[str, int] = {}
    parts: list[list[int]] = []
    labels, splits, counts = [], {}, {}
    for split in task.splits:
        path = split_file(glue.path if glue else work.input("demo"), name, task, split, from_hub)
        rows, usable = read_split(path, task), []
        for row in progress(rows, f"normalising {name} {split}"):
            if row.texts and all(map(spoken, row.texts)):
                usable.append(row)
            else:
                print(f"dropped {path}, line {row.line}: {row.problem or 'nothing to say, or a number too large'}")
        if not usable:
            raise InputError(f"{path}: no row has text that can be spoken")
        # The front of one fixed shuffle, so that a larger sample contains a smaller one.
        shuffle = np.random.default_rng(seed_from("sample", name, split)).permutation(len(usable))
        chosen = [usable[index] for index in sorted(shuffle[: limit["train" if split == "train" else "dev"]])]
        splits[split] = range(len(parts), len(parts) + len(chosen))
        parts += [[numbers.setdefault(spoken(text), len(numbers)) for text in row.texts] for row in chosen]
        labels += [row.label for row in chosen]
        dropped = len(rows) - len(usable)
        counts[split] = {"rows": len(rows), "dropped": dropped, "used": len(chosen), "sha256": file_sha256(path)}
    label_type = np.int64 if task.classes else np.float32
    Examples(list(numbers), np.array(parts), np.array(labels, label_type), splits).save(work.output)
    write_json(counts, work.output / "counts.json")
