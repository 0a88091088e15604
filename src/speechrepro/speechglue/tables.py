"""The study's tables. They come from small results alone, so they need neither the speech nor the frames."""

import shutil
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from speechrepro.core.files import read_arrays, read_json
from speechrepro.core.outputs import write_table
from speechrepro.core.progress import progress
from speechrepro.core.worker import Work
from speechrepro.report.failed import FAILED_ROW, table_of
from speechrepro.report.paper import departures_table
from speechrepro.speechglue import paper
from speechrepro.speechglue.examples import Examples
from speechrepro.speechglue.glue import TEXT, Task
from speechrepro.speechglue.pairs import CHANCE, Scored, mean_of, overall_rows, pair_rows, score_together
from speechrepro.speechglue.predictions import PREDICTIONS, Probes, curve_rows, predictions_table
from speechrepro.speechglue.provenance import run_facts, task_facts
from speechrepro.speechglue.scoring import (
    Row,
    at_best,
    best_evaluations,
    chance_predictions,
    metrics,
    score_rows,
    scores,
)

COLUMNS = {
    "speechglue": "task split system metric value kind headline final sd ci_low ci_high seeds examples",
    "speechglue_overall": "system value ci_low ci_high tasks",
    "speechglue_pairs": "task system other difference ci_low ci_high p_adjusted",
    "speechglue_curves": "task system seed step loss value metric",
    "speechglue_checkpoints": "system run step",
    "speechglue_examples": "task split row text label file",
    "speechglue_layers": "task system layer weight",
    "speechglue_pooled": "task split system layer metric value",
    "speechglue_data": "task split rows dropped used hours recognizer_wer",
    "speechglue_provenance": "item value",
}

Folders = Mapping[str, Path | None]


def write_tables(work: Work, config: Mapping[str, Any], tasks: Mapping[str, Task]) -> None:
    """`config` has the settings of the config's `speechglue` section that the tables show. A lost input is None."""
    prepared, measures, recognitions = (work.input(name) for name in ("examples", "measures", "recognitions"))
    steps, systems, seeds = config["steps"], config["systems"], config["probe"]["seeds"]
    order = sorted(systems, key=lambda name: tuple(steps.get(name, (name, -1))))
    counts = {name: read_json(folder / "counts.json") for name, folder in prepared.items() if folder}
    rows: dict[str, list[Row]] = defaultdict(list)
    rows["speechglue_provenance"] += [{"item": item, "value": value} for item, value in run_facts(config)]
    rows["speechglue_checkpoints"] += [
        {"system": name, "run": steps[name][0], "step": steps[name][1]} for name in order if name in steps
    ]
    board: dict[str, dict[str, Scored | None]] = {}
    all_probes, all_pooled = work.input("probes"), work.input("pooled")
    for name in progress(config["tasks"], "scoring"):
        task, probe_folders, pooled_folders = (
            tasks[name],
            *(_of_task(each, name, order) for each in (all_probes, all_pooled)),
        )
        board[name] = dict.fromkeys([*probe_folders, CHANCE])
        if not prepared[name]:
            _add_failed(rows, name, task, [*board[name]], [*pooled_folders], systems)
            rows["speechglue_data"] += [{"task": name, "split": split} | FAILED_ROW for split in task.splits]
            continue
        examples = Examples.load(prepared[name])
        probes, pooled = _read(probe_folders, "probe.npz"), _read(pooled_folders, "pooled.npz")
        speech = read_json(measures[name] / "speech.json") if measures.get(name) else {}
        recognition = read_json(recognitions[name] / "recognition.json") if recognitions.get(name) else {}
        best = {system: _at_best(task, examples, probe) for system, probe in probes.items()}
        predictions = predictions_table(task, examples, prepared[name], best, seeds)
        write_table(predictions, work.output / PREDICTIONS / f"{name}.csv")
        board[name] |= _scored(name, task, examples, best)
        found = {
            "speechglue": _scores(task, examples, probes, systems),
            "speechglue_layers": _layers(task, examples, probes),
            "speechglue_pooled": _pooled(task, examples, pooled),
            "speechglue_curves": (
                row | {"system": system}
                for system in probes
                for row in curve_rows(task, examples, probes[system], seeds)
            ),
            "speechglue_examples": _publish_clips(name, predictions, measures.get(name), work.output),
            "speechglue_data": _data(counts[name], speech, recognition, name in measures, name in recognitions),
        }
        for table, own in found.items():
            rows[table] += ({"task": name} | row for row in own)
        _add_failed(rows, name, task, _lost(probe_folders), _lost(pooled_folders), systems)
        rows["speechglue_provenance"] += task_facts(name, task, counts[name], speech, recognition, probes, pooled)
    rows["speechglue_overall"], rows["speechglue_pairs"] = list(overall_rows(board)), pair_rows(board)
    tables = {name: table_of(rows[name], columns.split()) for name, columns in COLUMNS.items()}
    departures = departures_table(paper.departures(config, counts), ["task", "system"])
    tables["speechglue_departures"] = departures.sort_values(list(departures))
    for name, table in tables.items():
        write_table(table, work.output / "tables" / f"{name}.csv")


def _of_task(folders: Folders, task: str, order: Sequence[str]) -> Folders:
    """`folders` are named `task/system`, and those returned by their system alone."""
    return {system: folders[f"{task}/{system}"] for system in order if f"{task}/{system}" in folders}


def _read(folders: Folders, file: str) -> Probes:
    return {system: read_arrays(folder / file) for system, folder in folders.items() if folder}


def _lost(folders: Folders) -> list[str]:
    return [system for system, folder in folders.items() if not folder]


def _add_failed(
    rows: Mapping[str, list[Row]],
    task_name: str,
    task: Task,
    probes: Sequence[str],
    pooled: Sequence[str],
    systems: Mapping[str, Any],
) -> None:
    """The rows of the systems whose `probes` or `pooled` probes are lost. One row stands for all layers or steps."""
    failed = {"task": task_name} | FAILED_ROW
    cells = [failed | {"split": split, "metric": each} for split in task.dev_splits for each in metrics(task)]
    for name in probes:
        system = {"system": name, "kind": _kind(name, systems)}
        rows["speechglue"].extend(cell | system | {"headline": cell["metric"] == task.headline} for cell in cells)
        rows["speechglue_curves"].extend([failed | system] if name in systems else [])
        rows["speechglue_layers"].extend([failed | system] if "model" in systems.get(name, ()) else [])
    rows["speechglue_pooled"].extend(cell | {"system": name} for name in pooled for cell in cells)


def _kind(name: str, systems: Mapping[str, Any]) -> str:
    return str(systems[name]["kind"]) if name in systems else CHANCE


def _data(counts: Row, speech: Row, recognition: Row, is_measured: bool, is_checked: bool) -> Iterator[Row]:
    for split, count in counts.items():
        failed = (is_measured and not speech) or (is_checked and not recognition and split != "train")
        hours = speech["hours"][split] if speech else np.nan
        wer = 100 * recognition["splits"][split]["wer"] if recognition and split != "train" else np.nan
        yield {"split": split, **count, "hours": hours, "recognizer_wer": wer} | (FAILED_ROW if failed else {})


def _publish_clips(task: str, dev: pd.DataFrame, measured: Path | None, output: Path) -> Iterator[Row]:
    for clip in sorted(measured.glob("*.mp3")) if measured else ():
        row, file = dev.iloc[int(clip.stem) - 1], f"examples/{task}-{clip.name}"
        (output / file).parent.mkdir(exist_ok=True)
        shutil.copyfile(clip, output / file)
        yield {**row[["split", "row", "label"]], "text": " | ".join(row.filter(TEXT)), "file": file}


def _at_best(task: Task, examples: Examples, probe: Mapping[str, np.ndarray]) -> np.ndarray:
    return np.hstack(
        [at_best(task, labels, probe["predictions"][..., place]) for _, labels, place in examples.dev_splits()]
    )


def _scored(name: str, task: Task, examples: Examples, best: Mapping[str, np.ndarray]) -> dict[str, Scored]:
    by_split = []
    for split, labels, place in examples.dev_splits():
        predictions = {system: each[:, place] for system, each in best.items()} | {
            CHANCE: chance_predictions(task, labels)[0]
        }
        by_split.append(score_together(labels, predictions, len(task.classes), task.headline, f"{name} {split}"))
    return {system: mean_of([each[system] for each in by_split]) for system in by_split[0]}


def _scores(task: Task, examples: Examples, probes: Probes, systems: Mapping[str, Any]) -> Iterator[Row]:
    for split, labels, place in examples.dev_splits():
        predictions = {name: probe["predictions"][..., place] for name, probe in probes.items()}
        for name, predicted in (predictions | {CHANCE: chance_predictions(task, labels)}).items():
            key = {"split": split, "system": name, "kind": _kind(name, systems)}
            yield from (key | row for row in score_rows(task, labels, predicted))


def _layers(task: Task, examples: Examples, probes: Probes) -> Iterator[Row]:
    """The mean over seeds, each at its best step on the first dev split."""
    _, labels, place = next(examples.dev_splits())
    for name, probe in probes.items():
        best = best_evaluations(task, labels, probe["predictions"][..., place])
        weights = probe["layer_weights"][best, np.arange(len(best))].mean(0, dtype=float)
        if len(weights) > 1:
            yield from ({"system": name, "layer": layer, "weight": weight} for layer, weight in enumerate(weights))


def _pooled(task: Task, examples: Examples, probes: Probes) -> Iterator[Row]:
    for split, labels, place in examples.dev_splits():
        for name, probe in probes.items():
            for metric, values in scores(labels, probe["predictions"][:, place], len(task.classes)).items():
                key = {"split": split, "system": name, "metric": metric}
                yield from (key | {"layer": layer, "value": 100 * value} for layer, value in enumerate(values))
