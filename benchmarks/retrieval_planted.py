"""Planted scores at the paper's size, for the retrieval benchmarks. Run alone, it does nothing."""

import time
from pathlib import Path

import numpy as np
from harness import note

from speechrepro.core.files import write_json
from speechrepro.retrieval.journal import write_arrays
from speechrepro.retrieval.pairs import Sampling, calibrate_side
from speechrepro.retrieval.papers import PAPER
from speechrepro.retrieval.requests import Design
from speechrepro.retrieval.sides import CALIBRATION, EVALUATION, FITTING, Side

DESIGNS = {"msp_podcast": Design(1, False, ["++", "+-"]), "libritts_p": Design(2, True, ["++", "-+"])}


def cpu_seconds(work) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def figure(what: str, value: float, unit: str, limit: float | None = None) -> None:
    note(what, f"{value:.3g} {unit}" + (f" (target: under {limit:g} {unit})" if limit else ""))


def planted_panel(corpus: str) -> tuple[Side, np.ndarray]:
    """The panel, and each utterance's side."""
    generator, attributes = np.random.default_rng(0), PAPER[corpus]["attributes"]
    per_side = [128, 128, 256] if corpus == "msp_podcast" else [256] * 3
    speakers = np.repeat(np.arange(sum(per_side)), 16)

    def habits(width: int, noise: float) -> np.ndarray:
        own = generator.normal(size=(sum(per_side), width))[speakers]
        return (own + noise * generator.normal(size=own.shape)) / np.hypot(1, noise)

    voices, thresholds = habits(192, 2.3), np.array([each["threshold"] for each in attributes.values()])
    labels = 1.7 * thresholds * habits(len(attributes), 1.3)
    panel = Side(
        attributes=np.array(["speaker", *attributes]),
        thresholds=thresholds,
        utterances=np.arange(len(speakers)).astype(str),
        speakers=speakers,
        pools=speakers % (2 if PAPER[corpus]["pool_by"] else 1),
        voices=(voices / np.linalg.norm(voices, axis=1, keepdims=True)).astype(np.float32),
        predicted=labels + 2 * thresholds * generator.normal(size=labels.shape),
        labels=labels,
    )
    return panel, np.repeat([FITTING, CALIBRATION, EVALUATION], 16 * np.array(per_side))


def write_split(corpus: str, folder: Path) -> tuple[Path, Path]:
    """What the calibration job leaves for the later ones."""
    panel, sides = planted_panel(corpus)
    write_arrays(vars(panel) | {"sides": sides}, folder / "scores.npz")
    fits = calibrate_side(panel[sides == CALIBRATION], Sampling(**PAPER[corpus]["pairs"]), [1.0])[0]
    write_json(fits, folder / "calibration.json")
    return folder / "scores.npz", folder / "calibration.json"
