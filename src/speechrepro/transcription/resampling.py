"""The bootstrap behind the study's intervals: over recordings or passages, and over the seeds of decoding."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, stdtrit

from speechrepro.core.seeds import seed_from

ENOUGH_FOR_AN_INTERVAL = 10
DRAWS_AT_ONCE = 250


class Weights(NamedTuple):
    """How much each unit and each seed counts, with a row for each resample. A row of `seeds` sums to 1."""

    units: np.ndarray
    seeds: np.ndarray

    def sums(self, counts: np.ndarray) -> np.ndarray:
        """[unit, seed, column] to [resample, column]: the sum over units of the mean over seeds."""
        by_seed = (self.units @ counts.reshape(len(counts), -1)).reshape(-1, *counts.shape[1:])
        return np.asarray((by_seed * self.seeds[..., None]).sum(axis=1))


def as_observed(size: int, seeds: int) -> Weights:
    return Weights(np.ones((1, size)), np.full((1, seeds), 1 / seeds))


def resamples(size: int, seeds: int, draws: int) -> Iterator[Weights]:
    """One seed fewer is drawn than there are, which gives the variance of their mean without bias (Rao and Wu)."""
    of_units, of_seeds = (np.random.default_rng(seed_from(name, size)) for name in ("bootstrap", "seeds"))
    drawn = max(1, seeds - 1)
    for start in range(0, draws, DRAWS_AT_ONCE):
        count = min(DRAWS_AT_ONCE, draws - start)
        picks = of_units.integers(size, size=(count, size)) + size * np.arange(count)[:, None]
        units = np.bincount(picks.ravel(), minlength=count * size).reshape(count, size).astype(float)
        yield Weights(units, of_seeds.multinomial(drawn, np.full(seeds, 1 / seeds), count) / drawn)


def interval(samples: np.ndarray, size: int) -> tuple[float, float]:
    """95% percentiles, widened by Student's t: plain ones are too narrow for small groups."""
    samples = samples[np.isfinite(samples)]
    if size < 2 or len(samples) == 0:
        return np.nan, np.nan
    tail = ndtr(stdtrit(size - 1, 0.025) * np.sqrt(size / (size - 1)))
    low, high = np.quantile(samples, [tail, 1 - tail])
    return low, high
