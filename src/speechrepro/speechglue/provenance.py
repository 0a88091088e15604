"""The data, devices and settings behind the study's tables."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from speechrepro.speechglue import paper
from speechrepro.speechglue.glue import OFFICIAL, Task
from speechrepro.speechglue.predictions import Probes
from speechrepro.speechglue.scoring import Row


def run_facts(config: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    has_glue = any(task in OFFICIAL for task in config["tasks"])
    yield "synthetic", str(has_glue and config["glue"] == "demo").lower()
    yield "glue", config["glue"] if has_glue else "none"
    yield "voice", "{backend}: {model}".format_map(config["voice"]) if config["speaks"] else "none"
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
    yield from ((f"{name} identity", identity) for name, identity in config["identities"].items())
    yield from ((f"deviation {number}", text) for number, text in enumerate(paper.DEVIATIONS, 1))


def task_facts(
    name: str, task: Task, counts: Row, speech: Row, recognition: Row, probes: Probes, pooled: Probes
) -> list[Row]:
    facts = {f"{split} sha256": count["sha256"] for split, count in counts.items()} | {
        "labels": "" if name in OFFICIAL else f"{len(task.classes)} classes" if task.classes else "a number",
        "synthesis device": ", ".join(speech.get("devices", ())),
        "probe device": ", ".join(sorted({device for probe in probes.values() for device in probe["devices"]})),
        "encoder arithmetic": _arithmetics(probes),
        "pooled encoder arithmetic": _arithmetics(pooled),
        "recognizer arithmetic": recognition.get("arithmetic"),
    }
    return [{"item": f"{name} {item}", "value": value} for item, value in facts.items() if value]


def _arithmetics(probes: Probes) -> str:
    """Such as `float32: bert, fbank; int16: hubert`."""
    systems = defaultdict(list)
    for name, probe in probes.items():
        systems[str(probe["arithmetic"])].append(name)
    return "; ".join(f"{arithmetic}: {', '.join(names)}" for arithmetic, names in sorted(systems.items()))
