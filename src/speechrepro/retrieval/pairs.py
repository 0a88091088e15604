"""Sample ordered pairs of utterances within each pool, and calibrate on them."""

from dataclasses import dataclass

import numpy as np

from speechrepro.core.errors import InputError
from speechrepro.retrieval.calibration import Calibration, fit_calibration, summarize
from speechrepro.retrieval.sides import Side
from speechrepro.retrieval.vocabulary import SPEAKER, kind_of


@dataclass(frozen=True)
class Sampling:
    most: int  # over all pools
    seed: int
    speaker_seed: int | None  # if set, the speaker's standardisation and full-state fit use pairs of their own


def draw_pairs(side: Side, sampling: Sampling) -> np.ndarray:
    """[reference or candidate, pairs], with replacement."""
    generator, pools, pairs = np.random.default_rng(sampling.seed), side.pool_members(), []
    for members in pools:
        size = len(members)
        count = min(sampling.most // len(pools), size * (size - 1))
        left, right = generator.integers(size, size=count), generator.integers(size - 1, size=count)
        pairs.append(members[[left, right + (right >= left)]])
    return np.hstack(pairs)


def draw_distinct_pairs(side: Side, most: int, seed: int) -> np.ndarray:
    """The same without replacement, from the pairs of all pools together."""
    pools = side.pool_members()
    starts = np.cumsum([0, *(len(members) * (len(members) - 1) for members in pools)])
    numbers = np.random.default_rng(seed).choice(starts[-1], min(most, starts[-1]), replace=False)
    pairs = []
    for members, start, end in zip(pools, starts, starts[1:], strict=False):
        left, right = np.divmod(numbers[(start <= numbers) & (numbers < end)] - start, len(members) - 1)
        pairs.append(members[[left, right + (right >= left)]])
    return np.hstack(pairs)


def calibrate_side(side: Side, sampling: Sampling, positive_weights: list[float]) -> list[dict[str, Calibration]]:
    """For each weight of the positives, every attribute's calibration."""
    pairs = draw_pairs(side, sampling)
    fits: list[dict[str, Calibration]] = [{} for _ in positive_weights]
    problems: list[str] = []
    for name, scores, states in zip(side.attributes.tolist(), side.scores(*pairs), side.states(*pairs), strict=True):
        try:
            own = None
            if name == SPEAKER and sampling.speaker_seed is not None:
                distinct = draw_distinct_pairs(side, sampling.most, sampling.speaker_seed)
                own = summarize(name, kind_of(name), side.scores(*distinct)[0], side.states(*distinct)[0])
            sample = summarize(name, kind_of(name), scores, states, like=own)
        except InputError as error:
            problems += error.problems
            continue
        for fit, weight in zip(fits, positive_weights, strict=True):
            fit[name] = fit_calibration(kind_of(name), sample, weight, full_state=own)
    if problems:
        raise InputError(*problems)
    return fits
