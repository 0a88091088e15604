"""The study's tables."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from speechrepro.core.audio import SAMPLE_RATE
from speechrepro.core.files import PathLike, read_json
from speechrepro.core.outputs import write_table
from speechrepro.core.progress import progress
from speechrepro.speechglue import paper
from speechrepro.speechglue.examples import Examples
from speechrepro.speechglue.history import History
from speechrepro.speechglue.metrics import scores
from speechrepro.speechglue.scoring import Row, best_evaluations, chance_predictions, score_rows
from speechrepro.speechglue.speech import Speech
from speechrepro.speechglue.tasks import TASKS

# In the order of the layout's tables.
COLUMNS = {
    "scores": "task split system metric value kind headline final sd ci_low ci_high seeds examples",
    "layers": "task system layer weight",
    "pooled": "task split system layer metric value",
    "data": "task split rows dropped used hours recognizer_wer",
    "departures": "task system setting used paper",
    "provenance": "item value",
}


def write_tables(outputs: Sequence[PathLike], files: Mapping[str, Any], run: Mapping[str, Any]) -> None:
    """`files` holds each task's inputs, and `run` the config's settings."""
    counts = {task: read_json(files[task]["counts"]) for task in run["tasks"]}
    rows: dict[str, list[Any]] = defaultdict(list)
    for task in progress(run["tasks"], "scoring"):
        examples = Examples.load(files[task]["examples"])
        histories = {name: History.load(path) for name, path in sorted(files[task]["histories"].items())}
        speech = Speech(examples, files[task]["audio"]) if files[task]["audio"] else None
        rows["scores"] += _scores(task, examples, histories, run["systems"])
        rows["layers"] += _layers(task, examples, histories)
        rows["pooled"] += _pooled(task, examples, files[task]["pooled"])
        rows["data"] += _data(task, examples, counts[task], speech, files[task]["recognition"])
        rows["provenance"] += [(f"{task} {split} sha256", own["sha256"]) for split, own in counts[task].items()]
        devices = {
            "synthesis": speech.sentences.devices if speech else set(),
            "probe": {device for history in histories.values() for device in history.devices},
        }
        rows["provenance"] += [(f"{task} {work} device", ", ".join(sorted(on))) for work, on in devices.items() if on]
    rows["departures"] = sorted(paper.departures(run, counts))
    rows["provenance"] = [*_settings(run), *rows["provenance"]]
    for (name, columns), path in zip(COLUMNS.items(), outputs, strict=True):
        write_table(pd.DataFrame(rows[name], columns=columns.split()), path)


def _dev_splits(examples: Examples) -> Iterator[tuple[str, np.ndarray, slice]]:
    """Each dev split's labels, and its place among a probe's predictions."""
    offset = len(examples.splits["train"])
    for split, rows in list(examples.splits.items())[1:]:
        yield split, examples.labels[rows], slice(rows.start - offset, rows.stop - offset)


def _scores(task: str, examples: Examples, histories: dict[str, History], systems: Mapping[str, Any]) -> Iterator[Row]:
    for split, labels, place in _dev_splits(examples):
        predictions = {name: np.stack(history.predictions)[..., place] for name, history in histories.items()}
        for name, predicted in (predictions | {"chance": chance_predictions(TASKS[task], labels)}).items():
            key = {"task": task, "split": split, "system": name, "kind": systems.get(name, {"kind": "chance"})["kind"]}
            yield from (key | row for row in score_rows(TASKS[task], labels, predicted))


def _layers(task: str, examples: Examples, histories: dict[str, History]) -> Iterator[tuple[str, str, int, float]]:
    """The mean over seeds, each at its best step on the first dev split."""
    _, labels, place = next(_dev_splits(examples))
    for name, history in histories.items():
        best = best_evaluations(TASKS[task], labels, np.stack(history.predictions)[..., place])
        weights = np.stack(history.layer_weights)[best, np.arange(len(best))].mean(0, dtype=float)
        if len(weights) > 1:
            yield from ((task, name, layer, weight) for layer, weight in enumerate(weights))


def _pooled(task: str, examples: Examples, paths: Mapping[str, str]) -> Iterator[tuple[str, str, str, int, str, float]]:
    for split, labels, place in _dev_splits(examples):
        for name, path in sorted(paths.items()):
            for metric, values in scores(labels, np.load(path)[:, place], len(TASKS[task].classes)).items():
                yield from ((task, split, name, layer, metric, 100 * value) for layer, value in enumerate(values))


def _data(
    task: str, examples: Examples, counts: Mapping[str, Any], speech: Speech | None, recognition: str | None
) -> Iterator[Row]:
    checks = read_json(recognition) if recognition else {}
    for split, rows in examples.splits.items():
        hours = speech.samples[rows].sum() / SAMPLE_RATE / 3600 if speech else np.nan
        wer = 100 * checks[split]["wer"] if split in checks else np.nan
        yield {"task": task, "split": split, **counts[split], "hours": hours, "recognizer_wer": wer}


def _settings(run: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    yield "synthetic", str(run["glue"] == "demo").lower()
    yield "glue", run["glue"]
    yield "voice", "{backend}: {model}".format_map(run["voice"])
    if run["recognizer"]:
        yield "recognizer", f"{run['recognizer']}, on up to {run['recognizer_sample']} sentences of each dev split"
    yield "encoder precision", run["precision"]
    yield "probe seeds", ", ".join(map(str, run["probe"]["seeds"]))
    yield from (
        (f"model {name}", system["model"]) for name, system in sorted(run["systems"].items()) if "model" in system
    )
    yield from ((f"deviation {number}", text) for number, text in enumerate(paper.DEVIATIONS, 1))
