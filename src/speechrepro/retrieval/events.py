"""How well each input ranks and calibrates single relations, on pairs from the evaluation side."""

from typing import Any

import numpy as np

from speechrepro.core.errors import InputError
from speechrepro.core.files import PathLike, read_json
from speechrepro.core.progress import progress
from speechrepro.retrieval.calibration import probability
from speechrepro.retrieval.journal import write_arrays
from speechrepro.retrieval.pairs import Sampling, draw_pairs
from speechrepro.retrieval.sides import EVALUATION, Side
from speechrepro.retrieval.vocabulary import EVENTS, INPUTS, STATES, kind_of

BINS = 15
CLIP = 1e-7


def auroc(scores: np.ndarray, positive: np.ndarray) -> tuple[float, float]:
    """The area under the ROC curve, with ties counting half, and DeLong's standard error."""
    positives, negatives = np.sort(scores[positive]), np.sort(scores[~positive])
    wins, losses = (
        (np.searchsorted(others, own, "left") + np.searchsorted(others, own, "right")) / (2 * len(others))
        for own, others in ((positives, negatives), (negatives, positives))
    )
    return float(wins.mean()), float(np.sqrt(wins.var() / len(wins) + losses.var() / len(losses)))


def measure_event(p: np.ndarray, positive: np.ndarray, speakers: np.ndarray) -> dict[str, Any]:
    """`bins` is [pairs, sum of p or positives, reference speaker, bin], which ECE and its interval follow from."""
    area, error = auroc(p, positive)
    p = np.clip(p, CLIP, 1 - CLIP)
    cells, size = speakers * BINS + (p * BINS).astype(np.intp), (speakers.max() + 1) * BINS
    bins = np.array([np.bincount(cells, weights, size) for weights in (None, p, positive)]).reshape(3, -1, BINS)
    return {
        "prevalence": positive.mean(),
        "auroc": area,
        "auroc_error": error,
        "nll": -np.log(np.where(positive, p, 1 - p)).mean(),
        "brier": np.square(p - positive).mean(),
        "ece": np.abs((bins[1] - bins[2]).sum(axis=0)).sum() / len(p),
        "bins": bins,
    }


def measure_events(settings: dict[str, Any], scores: PathLike, calibration: PathLike, output: PathLike) -> None:
    """Writes each measure as [event, input, ...], with the `events` named by attribute and state."""
    side, calibrations = Side.load(scores, EVALUATION), read_json(calibration)
    pairs = draw_pairs(side, Sampling(**settings["sampling"]))
    speakers = np.unique(side.speakers, return_inverse=True)[1][pairs[0]]
    relations = zip(side.attributes.tolist(), side.scores(*pairs), side.states(*pairs), strict=True)
    events, measured = [], []
    for name, raw, states in progress(relations, "measuring relations", len(side.attributes)):
        for event in EVENTS[kind_of(name)]:
            positive = states == STATES[kind_of(name)][event]
            if positive.all() or not positive.any():
                raise InputError(f"{name}: {'every' if positive.all() else 'no'} evaluation pair has the state {event}")
            events.append((name, event))
            inputs = (probability(calibrations[name], raw, event, input_) for input_ in INPUTS)
            measured.append([measure_event(p, positive, speakers) for p in inputs])
    arrays = {key: np.array([[each[key] for each in row] for row in measured]) for key in measured[0][0]}
    write_arrays(arrays | {"events": np.array(events), "pairs": np.array(pairs.shape[1])}, output)
