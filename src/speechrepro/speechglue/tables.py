"""The study's tables. They come from small results alone, so they need neither the speech nor the frames."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from speechrepro.core.files import read_arrays, read_json
from speechrepro.core.outputs import write_table
from speechrepro.core.progress import progress
from speechrepro.core.worker import Work
from speechrepro.report.failed import FAILED_ROW, table_of
from speechrepro.report.paper import departures_table
from speechrepro.speechglue import paper
from speechrepro.speechglue.examples import Examples
from speechrepro.speechglue.glue import TASKS
from speechrepro.speechglue.scoring import Row, best_evaluations, chance_predictions, metrics, score_rows, scores

COLUMNS = {
    "speechglue": "task split system metric value kind headline final sd ci_low ci_high seeds examples",
    "speechglue_layers": "task system layer weight",
    "speechglue_pooled": "task split system layer metric value",
    "speechglue_data": "task split rows dropped used hours recognizer_wer",
    "speechglue_provenance": "item value",
}

# Each system's arrays, as its probe wrote them.
Probes = Mapping[str, Mapping[str, np.ndarray]]
Folders = Mapping[str, Path | None]


def write_tables(work: Work, config: Mapping[str, Any]) -> None:
    """`config` has the settings of the config's `speechglue` section that the tables show. A lost input is None."""
    prepared, measures, recognitions = (work.input(name) for name in ("examples", "measures", "recognitions"))
    probe_folders, pooled_folders = work.input("probes"), work.input("pooled")
    counts = {task: read_json(folder / "counts.json") for task, folder in prepared.items() if folder}
    rows: dict[str, list[Row]] = defaultdict(list)
    rows["speechglue_provenance"] += [{"item": item, "value": value} for item, value in _settings(config)]
    for task in progress(config["tasks"], "scoring"):
        if not prepared[task]:
            lost = _of_task(probe_folders, task), _of_task(pooled_folders, task)
            _add_failed(rows, task, [*lost[0], "chance"], [*lost[1]], config["systems"])
            rows["speechglue_data"] += [{"task": task, "split": split} | FAILED_ROW for split in TASKS[task].splits]
            continue
        examples = Examples.load(prepared[task])
        probes, pooled = _read(probe_folders, task, "probe.npz"), _read(pooled_folders, task, "pooled.npz")
        speech = read_json(measures[task] / "speech.json") if measures.get(task) else {}
        recognition = read_json(recognitions[task] / "recognition.json") if recognitions.get(task) else {}
        rows["speechglue"] += _scores(task, examples, probes, config["systems"])
        rows["speechglue_layers"] += _layers(task, examples, probes)
        rows["speechglue_pooled"] += _pooled(task, examples, pooled)
        _add_failed(rows, task, _lost(probe_folders, task), _lost(pooled_folders, task), config["systems"])
        for split, count in counts[task].items():
            failed = (measures and not speech) or (recognitions and not recognition and split != "train")
            hours = speech["hours"][split] if speech else np.nan
            wer = 100 * recognition["splits"][split]["wer"] if recognition and split != "train" else np.nan
            rows["speechglue_data"].append(
                {"task": task, "split": split, **count, "hours": hours, "recognizer_wer": wer}
                | (FAILED_ROW if failed else {})
            )
        facts = {f"{split} sha256": count["sha256"] for split, count in counts[task].items()} | {
            "synthesis device": ", ".join(speech.get("devices", ())),
            "probe device": ", ".join(sorted({device for probe in probes.values() for device in probe["devices"]})),
            "encoder arithmetic": _arithmetics(probes),
            "pooled encoder arithmetic": _arithmetics(pooled),
            "recognizer arithmetic": recognition.get("arithmetic"),
        }
        rows["speechglue_provenance"] += [
            {"item": f"{task} {item}", "value": value} for item, value in facts.items() if value
        ]
    tables = {name: table_of(rows[name], columns.split()) for name, columns in COLUMNS.items()}
    departures = departures_table(paper.departures(config, counts), ["task", "system"])
    tables["speechglue_departures"] = departures.sort_values(list(departures))
    for name, table in tables.items():
        write_table(table, work.output / "tables" / f"{name}.csv")


def _of_task(folders: Folders, task: str) -> Folders:
    """`folders` are named `task/system`, and those returned by their system alone."""
    return {name.partition("/")[2]: folder for name, folder in folders.items() if name.startswith(f"{task}/")}


def _read(folders: Folders, task: str, file: str) -> Probes:
    return {system: read_arrays(folder / file) for system, folder in _of_task(folders, task).items() if folder}


def _lost(folders: Folders, task: str) -> list[str]:
    return [system for system, folder in _of_task(folders, task).items() if not folder]


def _add_failed(
    rows: Mapping[str, list[Row]], task: str, probes: Sequence[str], pooled: Sequence[str], systems: Mapping[str, Any]
) -> None:
    """The rows of the systems whose `probes` or `pooled` probes are lost. One row stands for all layers."""
    failed = {"task": task} | FAILED_ROW
    cells = [
        failed | {"split": split, "metric": each} for split in TASKS[task].dev_splits for each in metrics(TASKS[task])
    ]
    for name in probes:
        system = {"system": name, "kind": _kind(name, systems)}
        rows["speechglue"].extend(
            cell | system | {"headline": cell["metric"] == TASKS[task].headline} for cell in cells
        )
        rows["speechglue_layers"].extend([failed | system] if "model" in systems.get(name, ()) else [])
    rows["speechglue_pooled"].extend(cell | {"system": name} for name in pooled for cell in cells)


def _kind(name: str, systems: Mapping[str, Any]) -> str:
    return str(systems[name]["kind"]) if name in systems else "chance"


def _arithmetics(probes: Probes) -> str:
    """Such as `float32: bert, fbank; int16: hubert`."""
    systems = defaultdict(list)
    for name, probe in probes.items():
        systems[str(probe["arithmetic"])].append(name)
    return "; ".join(f"{arithmetic}: {', '.join(names)}" for arithmetic, names in sorted(systems.items()))


def _dev_splits(examples: Examples) -> Iterator[tuple[str, np.ndarray, slice]]:
    """Each dev split's labels, and its place among a probe's predictions."""
    offset = len(examples.splits["train"])
    for split, rows in list(examples.splits.items())[1:]:
        yield split, examples.labels[rows], slice(rows.start - offset, rows.stop - offset)


def _scores(task: str, examples: Examples, probes: Probes, systems: Mapping[str, Any]) -> Iterator[Row]:
    for split, labels, place in _dev_splits(examples):
        predictions = {name: probe["predictions"][..., place] for name, probe in probes.items()}
        for name, predicted in (predictions | {"chance": chance_predictions(TASKS[task], labels)}).items():
            key = {"task": task, "split": split, "system": name, "kind": _kind(name, systems)}
            yield from (key | row for row in score_rows(TASKS[task], labels, predicted))


def _layers(task: str, examples: Examples, probes: Probes) -> Iterator[Row]:
    """The mean over seeds, each at its best step on the first dev split."""
    _, labels, place = next(_dev_splits(examples))
    for name, probe in probes.items():
        best = best_evaluations(TASKS[task], labels, probe["predictions"][..., place])
        weights = probe["layer_weights"][best, np.arange(len(best))].mean(0, dtype=float)
        if len(weights) > 1:
            yield from (
                {"task": task, "system": name, "layer": layer, "weight": weight} for layer, weight in enumerate(weights)
            )


def _pooled(task: str, examples: Examples, probes: Probes) -> Iterator[Row]:
    for split, labels, place in _dev_splits(examples):
        for name, probe in probes.items():
            for metric, values in scores(labels, probe["predictions"][:, place], len(TASKS[task].classes)).items():
                key = {"task": task, "split": split, "system": name, "metric": metric}
                yield from (key | {"layer": layer, "value": 100 * value} for layer, value in enumerate(values))


def _settings(config: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    yield "synthetic", str(config["glue"] == "demo").lower()
    yield "glue", config["glue"]
    yield "voice", "{backend}: {model}".format_map(config["voice"])
    if config["recognizer"]:
        yield (
            "recognizer",
            f"{config['recognizer']}, on up to {config['recognizer_sample']} sentences of each dev split",
        )
    yield "encoder precision", config["precision"]
    yield "probe seeds", ", ".join(map(str, config["probe"]["seeds"]))
    yield from (
        (f"model {name}", system["model"]) for name, system in sorted(config["systems"].items()) if "model" in system
    )
    yield from ((f"deviation {number}", text) for number, text in enumerate(paper.DEVIATIONS, 1))
