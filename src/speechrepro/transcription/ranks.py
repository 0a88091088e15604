"""Rank statistics of one feature against WER. A feature is floats if numeric, and text if it names groups."""

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import ncfdtr, ndtri

ENOUGH_EXCEEDANCES = 100
SHUFFLES_AT_ONCE = 500


def is_numeric(feature: pd.Series) -> bool:
    return bool(feature.dtype.kind == "f")


def standard_ranks(values: pd.Series) -> np.ndarray:
    """Centred, and of unit length."""
    ranks = values.rank().to_numpy() - (len(values) + 1) / 2
    return np.asarray(ranks / np.linalg.norm(ranks))


def explained(feature: pd.Series, ranks: np.ndarray) -> np.ndarray:
    """The share of the variance in each row of standard ranks that the feature explains."""
    if is_numeric(feature):
        return np.asarray((ranks @ standard_ranks(feature)) ** 2)
    groups = pd.factorize(feature)[0]
    sizes = np.bincount(groups)
    sums = np.add.reduceat(ranks[..., np.argsort(groups, kind="stable")], np.cumsum(sizes) - sizes, axis=-1)
    return np.asarray((sums**2 / sizes).sum(axis=-1))


def beyond_chance(share: float, size: int, groups: int) -> float:
    """Many groups explain much by chance alone; this takes that part away."""
    return max(0.0, 1 - (1 - share) * (size - 1) / (size - groups))


def effect_size(feature: pd.Series, wer: pd.Series) -> tuple[float, float, float]:
    """Spearman's rho, or its counterpart for groups (epsilon on ranks, 0 to 1), and a 95% interval."""
    size, ranks = len(wer), standard_ranks(wer)
    if is_numeric(feature):
        rho = float(np.clip(ranks @ standard_ranks(feature), -1 + 1e-12, 1 - 1e-12))
        reach = ndtri(0.975) * np.sqrt((1 + rho**2 / 2) / (size - 3))  # Bonett and Wright's standard error
        return rho, np.tanh(np.arctanh(rho) - reach), np.tanh(np.arctanh(rho) + reach)
    groups, share = feature.nunique(), min(float(explained(feature, ranks)), 1 - 1e-12)
    epsilon, freedom = np.sqrt(beyond_chance(share, size, groups)), (groups - 1, size - groups)
    ratio = min(share / (1 - share) * freedom[1] / freedom[0], 1e3 * size / freedom[0])
    shifts = [_noncentrality(ratio, freedom, p) for p in (0.975, 0.025)]
    low, high = (np.sqrt(shift / (shift + size)) for shift in shifts)
    return epsilon, min(low, epsilon), max(high, epsilon)


def _noncentrality(ratio: float, freedom: tuple[int, int], p: float) -> float:
    """The shift that makes `ratio` the F distribution's quantile p. SciPy's ncfdtrinc stops at 10,000."""

    def excess(shift: float) -> float:
        return float(np.nan_to_num(ncfdtr(*freedom, shift, ratio))) - p  # NaN far into the lower tail

    return float(brentq(excess, 0, 4 * ratio * freedom[0] + 100)) if excess(0) > 0 else 0.0


def permutation_p(feature: pd.Series, wer: pd.Series, most_shuffles: int, seed: int) -> float:
    """Valid under any ties. Stops early, by Besag and Clifford's rule, once the effect is clearly ordinary."""
    random, ranks = np.random.default_rng(seed), standard_ranks(wer)
    observed = explained(feature, ranks) - 1e-12
    exceedances = shuffles = 0
    while shuffles < most_shuffles:
        shuffled = random.permuted(np.tile(ranks, (SHUFFLES_AT_ONCE, 1)), axis=1)
        found = np.flatnonzero(explained(feature, shuffled) >= observed)
        if exceedances + len(found) >= ENOUGH_EXCEEDANCES:
            return ENOUGH_EXCEEDANCES / (shuffles + int(found[ENOUGH_EXCEEDANCES - exceedances - 1]) + 1)
        exceedances, shuffles = exceedances + len(found), shuffles + SHUFFLES_AT_ONCE
    return (exceedances + 1) / (shuffles + 1)


def holm(p_values: np.ndarray) -> np.ndarray:
    order = np.argsort(p_values)
    adjusted = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.asarray(np.minimum(adjusted, 1)[np.argsort(order)])
