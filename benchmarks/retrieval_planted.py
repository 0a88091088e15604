"""Planted scores at the paper's size, for the retrieval benchmarks. Run alone, it does nothing."""

import time

import numpy as np
from harness import note

from speechrepro.retrieval.paper import CORPORA
from speechrepro.retrieval.queries import QueryDesign
from speechrepro.retrieval.splits import CALIBRATION, EVALUATION, FITTING, PairSampling, Split, Utterances, calibrate

DESIGNS = {"msp_podcast": QueryDesign(1, False, ["++", "+-"]), "libritts_p": QueryDesign(2, True, ["++", "-+"])}


def cpu_seconds(work) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def figure(what: str, value: float, unit: str, limit: float | None = None) -> None:
    note(what, f"{value:.3g} {unit}" + (f" (target: under {limit:g} {unit})" if limit else ""))


def planted_panel(corpus: str) -> tuple[Utterances, np.ndarray]:
    """The panel, and each utterance's subset."""
    generator, attributes = np.random.default_rng(0), CORPORA[corpus]["attributes"]
    per_subset = [128, 128, 256] if corpus == "msp_podcast" else [256] * 3
    speakers = np.repeat(np.arange(sum(per_subset)), 16)

    def habits(width: int, noise: float) -> np.ndarray:
        own = generator.normal(size=(sum(per_subset), width))[speakers]
        return (own + noise * generator.normal(size=own.shape)) / np.hypot(1, noise)

    voices, thresholds = habits(192, 2.3), np.array([each["threshold"] for each in attributes.values()])
    labels = 1.7 * thresholds * habits(len(attributes), 1.3)
    panel = Utterances(
        attributes=np.array(["speaker", *attributes]),
        thresholds=thresholds,
        speakers=speakers,
        pools=speakers % (2 if CORPORA[corpus]["pool_by"] else 1),
        speaker_vectors=(voices / np.linalg.norm(voices, axis=1, keepdims=True)).astype(np.float32),
        predicted=labels + 2 * thresholds * generator.normal(size=labels.shape),
        labels=labels,
    )
    return panel, np.repeat([FITTING, CALIBRATION, EVALUATION], 16 * np.array(per_subset))


def planted_split(corpus: str) -> Split:
    """What the calibration job leaves for the later ones."""
    panel, subsets = planted_panel(corpus)
    fits = calibrate(panel[subsets == CALIBRATION], PairSampling(**CORPORA[corpus]["pairs"]), [1.0])[0]
    return Split(panel, subsets, fits)
