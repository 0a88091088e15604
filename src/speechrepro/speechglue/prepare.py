"""From a task's files to its normalised, sampled examples."""

from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

import numpy as np

from speechrepro.core.errors import InputError
from speechrepro.core.files import PathLike, file_sha256, write_json
from speechrepro.core.progress import progress
from speechrepro.core.seeds import seed_from
from speechrepro.speechglue.examples import Examples
from speechrepro.speechglue.glue import read_split
from speechrepro.speechglue.tasks import TASKS
from speechrepro.speechglue.text import normalize


def prepare(
    examples_path: PathLike, counts_path: PathLike, task: str, files: Sequence[str], limit: Mapping[str, int | None]
) -> None:
    """`files` are the task's splits in order. A row that cannot be read or said is dropped, logged and counted."""
    spoken = cache(normalize)
    numbers: dict[str, int] = {}
    parts: list[list[int]] = []
    labels, splits, counts = [], {}, {}
    for split, path in zip(TASKS[task].splits, files, strict=True):
        rows, usable = read_split(Path(path), TASKS[task]), []
        for row in progress(rows, f"normalising {task} {split}"):
            if row.texts and all(map(spoken, row.texts)):
                usable.append(row)
            else:
                print(f"dropped {path}, line {row.line}: {row.problem or 'nothing to say, or a number too large'}")
        if not usable:
            raise InputError(f"{path}: no row has text that can be spoken")
        # The front of one fixed shuffle, so that a larger sample contains a smaller one.
        shuffle = np.random.default_rng(seed_from("sample", task, split)).permutation(len(usable))
        chosen = [usable[index] for index in sorted(shuffle[: limit["train" if split == "train" else "dev"]])]
        splits[split] = range(len(parts), len(parts) + len(chosen))
        parts += [[numbers.setdefault(spoken(text), len(numbers)) for text in row.texts] for row in chosen]
        labels += [row.label for row in chosen]
        dropped = len(rows) - len(usable)
        counts[split] = {"rows": len(rows), "dropped": dropped, "used": len(chosen), "sha256": file_sha256(path)}
    label_type = np.int64 if TASKS[task].classes else np.float32
    Examples(list(numbers), np.array(parts), np.array(labels, label_type), splits).save(examples_path)
    write_json(counts, counts_path)
