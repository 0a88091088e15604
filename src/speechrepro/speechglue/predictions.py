"""What each probe answered, beside the dev rows, and how it got there."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from speechrepro.core.files import read_json
from speechrepro.speechglue.examples import DEV_ROWS, Examples
from speechrepro.speechglue.glue import AUDIO, TEXT, Task
from speechrepro.speechglue.scoring import Row, scores

PREDICTIONS, SEED = "predictions", " seed "
# Each system's arrays, as its probe wrote them.
Probes = Mapping[str, Mapping[str, np.ndarray]]


def dev_rows(task: Task, examples: Examples, prepared: Path) -> pd.DataFrame:
    """`row` is the line or row of the task's file. Texts, names of recordings and labels are as they stand there."""
    shown = (AUDIO if task.recorded else TEXT)[: len(task.texts)]
    rows = pd.DataFrame(read_json(prepared / DEV_ROWS)["rows"], columns=["row", *shown, "label"])
    rows.insert(0, "split", [split for split in task.dev_splits for _ in examples.splits[split]])
    return rows.assign(label=np.array(task.classes)[rows["label"].astype(int)]) if task.classes else rows


def predictions_table(
    task: Task, examples: Examples, prepared: Path, best: Mapping[str, np.ndarray], seeds: list[int]
) -> pd.DataFrame:
    """`best` has each system's [seeds, dev examples] predictions."""
    scale = read_json(prepared / DEV_ROWS)
    columns = {
        f"{system}{SEED}{seed}": (
            pd.Categorical.from_codes(own, task.classes)
            if task.classes
            else scale["centre"] + scale["unit"] * own.astype(float)
        )
        for system, predictions in best.items()
        for seed, own in zip(seeds, predictions, strict=True)
    }
    return dev_rows(task, examples, prepared).join(pd.DataFrame(columns).astype("str" if task.classes else float))


def curve_rows(task: Task, examples: Examples, probe: Mapping[str, np.ndarray], seeds: list[int]) -> Iterator[Row]:
    """The headline score is the mean over the task's dev sets."""
    by_split = [
        scores(labels, probe["predictions"][..., place], len(task.classes))[task.headline]
        for _, labels, place in examples.dev_splits()
    ]
    for place, seed in enumerate(seeds):
        points = zip(probe["evaluated_at"], probe["losses"][:, place], np.mean(by_split, 0)[:, place], strict=True)
        for step, loss, value in points:
            yield {"seed": seed, "step": step, "loss": float(loss), "value": 100 * value, "metric": task.headline}
