"""Speaker-equal means and their paired bootstrap."""

from dataclasses import dataclass

import numpy as np

DRAWS = 10_000
SEED = 2026090904


def interval(draws: np.ndarray) -> tuple[float, float]:
    """The central 95% of the draws that are defined."""
    defined = draws[np.isfinite(draws)]
    low, high = np.percentile(defined, [2.5, 97.5]) if len(defined) else (np.nan, np.nan)
    return float(low), float(high)


@dataclass(frozen=True)
class Resampled:
    """A figure and its draws. All figures of one `Bootstrap` share their draws, so differences are paired."""

    value: float
    main: np.ndarray
    sensitivity: np.ndarray

    def __sub__(self, other: "Resampled") -> "Resampled":
        return Resampled(self.value - other.value, self.main - other.main, self.sensitivity - other.sensitivity)

    def percent_of(self, whole: "Resampled") -> "Resampled":
        with np.errstate(divide="ignore", invalid="ignore"):
            value = np.divide(100 * self.value, whole.value) if whole.value else np.nan
            return Resampled(value, 100 * self.main / whole.main, 100 * self.sensitivity / whole.sensitivity)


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
