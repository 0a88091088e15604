"""`retrieval_events`: how well each input ranks and calibrates single relations, and the tables' rows about that."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from speechrepro.core.errors import InputError
from speechrepro.core.files import write_arrays
from speechrepro.core.progress import progress
from speechrepro.core.worker import Work
from speechrepro.retrieval.bootstrap import SEED, Row, interval, times_drawn
from speechrepro.retrieval.calibration import probability
from speechrepro.retrieval.splits import EVALUATION, PairSampling, Split, draw_pairs
from speechrepro.retrieval.vocabulary import AFFINE_INPUTS, EVENTS, INPUTS, STATES

BINS = 15
CLIP = 1e-7
MEASURES = ("prevalence", "auroc", "nll", "brier", "ece")
SIGMOID, FULL_AFFINE = INPUTS.index("sigmoid"), INPUTS.index("full_affine")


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


def measure_events(work: Work, sampling: PairSampling, names: Sequence[str]) -> None:
    """Writes each measure as [event, input, ...], on evaluation pairs. `names` are the attributes', for `Split`."""
    split = Split.load(work.input("split"), names)
    utterances = split[EVALUATION]
    pairs = draw_pairs(utterances, sampling)
    speakers = np.unique(utterances.speakers, return_inverse=True)[1][pairs[0]]
    columns = utterances.attributes.tolist(), split.calibrations, utterances.scores(*pairs), utterances.states(*pairs)
    events, measured = [], []
    for name, calibration, raw, states in progress(list(zip(*columns, strict=True)), "measuring relations"):
        for event in EVENTS[calibration["kind"]]:
            positive = states == STATES[calibration["kind"]][event]
            if positive.all() or not positive.any():
                raise InputError(f"{name}: {'every' if positive.all() else 'no'} evaluation pair has the state {event}")
            events.append((name, event))
            inputs = (probability(calibration, raw, event, input_) for input_ in INPUTS)
            measured.append([measure_event(p, positive, speakers) for p in inputs])
    arrays = {key: np.array([[each[key] for each in row] for row in measured]) for key in measured[0][0]}
    write_arrays(arrays | {"events": np.array(events), "pairs": np.array(pairs.shape[1])}, work.output / "events.npz")


class EventMeasures:
    """A corpus's rows about single relations, averaged over what `measure_events` wrote for each split."""

    def __init__(self, splits: list[dict[str, np.ndarray]]) -> None:
        self.names = [{"attribute": attribute, "state": state} for attribute, state in splits[0]["events"].tolist()]
        self.pairs = int(splits[0]["pairs"])
        # Each is [split, event, input, ...].
        self.measured = {key: np.array([split[key] for split in splits]) for key in (*MEASURES, "auroc_error", "bins")}
        self.means = {key: values.mean(axis=0) for key, values in self.measured.items()}

    def event_rows(self) -> Iterator[Row]:
        for event, place in np.ndindex(len(self.names), len(INPUTS)):
            measures = {key: self.means[key][event, place] for key in MEASURES}
            yield self.names[event] | {"input": INPUTS[place]} | measures

    def relation_rows(self) -> Iterator[Row]:
        """Intervals cover the draw of pairs from this panel, not the draw of the panel."""
        for event, name in enumerate(self.names):
            share, area, area_error = (
                self.means[key][event, SIGMOID] for key in ("prevalence", "auroc", "auroc_error")
            )
            share_error = np.sqrt(share * (1 - share) / self.pairs)
            for metric, value, error in (("prevalence", share, share_error), ("auroc", area, area_error)):
                low, high = np.clip([value - 1.96 * error, value + 1.96 * error], 0, 1)
                yield name | {"metric": metric, "value": value, "ci_low": low, "ci_high": high}

    def calibration_rows(self) -> Iterator[Row]:
        for input_, ece in zip(INPUTS, self.means["ece"].mean(axis=0), strict=True):
            yield {"experiment": "calibration", "input": input_, "metric": "ece", "value": ece}

    def reliability_rows(self) -> Iterator[Row]:
        pairs, confidence, positives = np.moveaxis(self.means["bins"].sum(axis=3), 2, 0)
        for cell in zip(*pairs.nonzero(), strict=True):
            event, place, bin_ = cell
            yield self.names[event] | {
                "input": INPUTS[place],
                "bin": bin_,
                "confidence": confidence[cell] / pairs[cell],
                "frequency": positives[cell] / pairs[cell],
                "share": pairs[cell] / self.pairs,
            }

    def contrast_rows(self) -> Iterator[Row]:
        areas = self.measured["auroc"]
        change = np.abs(areas[..., [INPUTS.index(name) for name in AFFINE_INPUTS]] - areas[..., [SIGMOID]]).max()
        yield {"contrast": "affine_auroc_change", "value": change, "ci_low": change, "ci_high": change}
        eces = self.means["ece"].mean(axis=0)
        speakers = times_drawn(np.random.default_rng(SEED), self.means["bins"].shape[3])
        low, high = interval(self._ece_draws(speakers, SIGMOID) - self._ece_draws(speakers, FULL_AFFINE))
        yield {"contrast": "ece_drop", "value": eces[SIGMOID] - eces[FULL_AFFINE], "ci_low": low, "ci_high": high}

    def _ece_draws(self, speakers: np.ndarray, place: int) -> np.ndarray:
        """Mean ECE when each reference speaker's pairs count as often as the speaker was drawn."""
        events = self.measured["bins"][:, :, place].reshape(-1, *self.means["bins"].shape[2:])
        eces = [np.abs(speakers @ (p - hits)).sum(axis=1) / (speakers @ pairs.sum(axis=1)) for pairs, p, hits in events]
        return np.mean(eces, axis=0)
