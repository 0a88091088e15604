"""A corpus's rows about single relations, averaged over its re-splits."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from speechrepro.retrieval.bootstrap import SEED, interval, times_drawn
from speechrepro.retrieval.vocabulary import AFFINE_INPUTS, INPUTS

Row = dict[str, Any]

MEASURES = ("prevalence", "auroc", "nll", "brier", "ece")
SIGMOID, FULL_AFFINE = INPUTS.index("sigmoid"), INPUTS.index("full_affine")


class Events:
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
