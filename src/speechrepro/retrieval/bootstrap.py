"""Speaker-equal means of nAP, and their paired bootstrap."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from speechrepro.report.failed import FAILED_ROW
from speechrepro.retrieval.vocabulary import product_key

Row = dict[str, Any]

DRAWS = 10_000
SEED = 2026090904
TOO_SMALL = "too small to select on"
NO_QUERIES = "no evaluation query has this many attributes"
NO_GAIN = "the full-affine gain may be zero, so a share of it has no interval"


def interval(draws: np.ndarray) -> tuple[float, float]:
    """The central 95% of the draws that are defined."""
    defined = draws[np.isfinite(draws)]
    low, high = np.percentile(defined, [2.5, 97.5]) if len(defined) else (np.nan, np.nan)
    return float(low), float(high)


@dataclass(frozen=True)
class Resampled:
    """A figure and its draws. All figures of one `Bootstrap` share their draws, so differences are paired.

    It has `failed` if it rests on a run that did.
    """

    value: float
    main: np.ndarray
    sensitivity: np.ndarray
    failed: bool = False

    def __sub__(self, other: "Resampled") -> "Resampled":
        draws = self.main - other.main, self.sensitivity - other.sensitivity
        return Resampled(self.value - other.value, *draws, self.failed or other.failed)

    def percent_of(self, whole: "Resampled") -> "Resampled":
        with np.errstate(divide="ignore", invalid="ignore"):
            value = np.divide(100 * self.value, whole.value) if whole.value else np.nan
            draws = 100 * self.main / whole.main, 100 * self.sensitivity / whole.sensitivity
        return Resampled(value, *draws, self.failed or whole.failed)


def times_drawn(generator: np.random.Generator, items: int) -> np.ndarray:
    """[draw, item]: how often each item comes up when as many are drawn with replacement."""
    drawn = generator.integers(items, size=(DRAWS, items)) + items * np.arange(DRAWS)[:, None]
    return np.bincount(drawn.ravel(), minlength=DRAWS * items).reshape(DRAWS, items).astype(float)


class Bootstrap:
    """For queries of one size, of which `counts` [partition, speaker] were scored in each split and seed."""

    def __init__(self, counts: np.ndarray, splits: int, seeds: int) -> None:
        self._asked = counts.any(axis=0)
        counts, self._shape = counts[:, self._asked], (splits, len(counts), seeds)
        generator = np.random.default_rng(SEED)
        by_speaker, by_split, by_seed, by_partition = (
            times_drawn(generator, items) for items in (counts.shape[1], splits, seeds, len(counts))
        )
        plain = [np.ones((1, items)) for items in (counts.shape[1], *self._shape)]
        self._weights = [
            _weights(counts, *plain),
            _weights(counts, by_speaker, by_split, np.ones_like(by_partition), by_seed),
            _weights(counts, by_speaker, by_split, by_partition, by_seed),
        ]

    def mean(self, sums: np.ndarray) -> Resampled:
        """From sums [split, partition, seed, speaker]. A method without seeds gives one, which stands for all."""
        sums = sums[..., self._asked]
        cells = np.broadcast_to(sums, (*self._shape, sums.shape[-1])).reshape(-1, sums.shape[-1])
        value, main, sensitivity = (np.vecdot(by_cell @ cells, by_speaker) for by_cell, by_speaker in self._weights)
        return Resampled(float(value[0]), main, sensitivity)


def _weights(
    counts: np.ndarray, by_speaker: np.ndarray, by_split: np.ndarray, by_partition: np.ndarray, by_seed: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Per draw, the weight of each cell in a speaker's sum, and of each speaker's sum in the mean."""
    by_cell = np.einsum("dr,dp,dk->drpk", by_split, by_partition, by_seed).reshape(len(by_split), -1)
    rows = by_partition @ counts * by_split.shape[1] * by_seed.shape[1]
    present = by_speaker * (rows > 0)  # a speaker may have no query in the partitions drawn
    with np.errstate(invalid="ignore"):
        return by_cell, present / np.maximum(rows, 1) / present.sum(axis=1, keepdims=True)


class MeanNaps:
    """Each run's mean nAP, in percent, on the queries of one size."""

    def __init__(
        self, sums: Mapping[str, np.ndarray | None], counts: np.ndarray | None, size: int, seeds: int = 0
    ) -> None:
        """`sums` are [split, partition, seed, size - 2, speaker] by run; `counts` lacks split and seed.

        A run that failed is None. The draws depend on the number of `seeds`, which only the runs with seeds show.
        """
        self.size, self.asked = size, counts is not None and bool(counts[:, size - 2].any())
        no_draws = np.full(1, np.nan)
        self.means = {name: Resampled(np.nan, no_draws, no_draws, each is None) for name, each in sums.items()}
        if counts is not None and self.asked:
            finished = {name: each for name, each in sums.items() if each is not None}
            splits, _, most_seeds, *_ = max(each.shape for each in finished.values())
            bootstrap = Bootstrap(counts[:, size - 2], splits, seeds or most_seeds)
            self.means |= {name: bootstrap.mean(100 * each[..., size - 2, :]) for name, each in finished.items()}

    def product(self, input_: str, weight: float = 1.0) -> Resampled:
        return self.means[product_key(input_, weight)]

    def gain(self, input_: str, weight: float = 1.0) -> Resampled:
        return self.product(input_, weight) - self.product("sigmoid")

    def row(self, figure: Resampled) -> Row:
        """The value and its intervals as a table's cells, or a note of why there is none."""
        if figure.failed:
            return dict(FAILED_ROW)
        if np.isnan(figure.value):
            return {"note": TOO_SMALL if self.asked else NO_QUERIES}
        ends = (*interval(figure.main), *interval(figure.sensitivity))
        names = ("ci_low", "ci_high", "sensitivity_low", "sensitivity_high")
        return {"value": figure.value} | dict(zip(names, ends, strict=True))

    def recovered(self, weight: float = 1.0) -> Row:
        """The intercepts' gain, in percent of the full-affine gain."""
        whole = self.gain("full_affine", weight)
        share = self.gain("intercept_only", weight).percent_of(whole)
        if self.asked and not interval(whole.main)[0] > 0:
            return {"value": share.value if whole.value > 0 else np.nan, "note": NO_GAIN}
        return self.row(share)
