"""The ranking of what to fix first: each feature's effect on WER, and what the sheet is too small to tell.

A feature is floats if it is numeric, and text if it names groups.
"""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import ncfdtr, ndtri

from speechrepro.core.seeds import seed_from
from speechrepro.core.significance import holm
from speechrepro.transcription.sheet import PARTS

COLUMNS = ["model", "rank", "feature", "test", "effect", "ci_low", "ci_high"]
COLUMNS += ["p_adjusted", "significant", "recordings", "note"]
FEWEST_RECORDINGS = 10
SMALLEST_GROUP = 3
TOGETHER = 0.9  # the share of one feature's variance that the other explains
ALPHA = 0.05
SHUFFLES_PER_TEST = 200
ENOUGH_EXCEEDANCES = 100
SHUFFLES_AT_ONCE = 500


def effect_table(wers: Mapping[str, pd.Series], features: pd.DataFrame) -> pd.DataFrame:
    """`wers` has each model's WER by recording. Holm's correction covers every test of every model."""
    rated = features[next(iter(wers.values())).notna()]
    annotated = {name: rated[name].dropna() for name in rated if rated[name].notna().any()}
    obstacles = {name: _obstacle(values) for name, values in annotated.items()}
    testable = {name: _without_small_groups(values) for name, values in annotated.items() if not obstacles[name]}
    partners: dict[str, list[str]] = {name: [] for name in annotated}
    for one, other in _moving_together(testable):
        if other in PARTS.get(one, ()):  # a total that only mirrors one of its parts adds nothing
            obstacles[one] = f"follows its part {other}, which is tested in its place"
            del testable[one]
    for one, other in _moving_together(testable):
        partners[one].append(other)
        partners[other].append(one)
    shuffles = SHUFFLES_PER_TEST * max(10, len(testable) * len(wers))
    rows = []
    for model, wer in wers.items():
        if not annotated:
            rows.append({"model": model, "feature": "all", "recordings": len(rated), "note": "no feature is annotated"})
        for name, values in annotated.items():
            row = _test(testable[name], wer, shuffles) if name in testable else {"note": obstacles[name]}
            rows.append({"model": model, "feature": name, "recordings": len(values), **row})
    table = pd.DataFrame(rows).reindex(columns=[*COLUMNS, "p"])
    tested = table["p"].notna()
    table.loc[tested, "p_adjusted"] = holm(table.loc[tested, "p"].to_numpy())
    table["significant"] = table["p_adjusted"] <= ALPHA
    return pd.concat([_ranked(part, partners) for _, part in table.groupby("model", sort=False)])[COLUMNS]


def _without_small_groups(values: pd.Series) -> pd.Series:
    return values if is_numeric(values) else values[values.map(values.value_counts()) >= SMALLEST_GROUP]


def _obstacle(values: pd.Series) -> str:
    usable = _without_small_groups(values)
    if len(values) < FEWEST_RECORDINGS:
        return f"too few recordings: {len(values)} annotated, and a test needs {FEWEST_RECORDINGS}"
    if values.nunique() == 1:
        return "the same in every recording"
    if len(usable) < FEWEST_RECORDINGS or len(usable) - usable.value_counts().max() < SMALLEST_GROUP:
        return f"too few recordings per level: a test needs {FEWEST_RECORDINGS} in levels of {SMALLEST_GROUP} or more"
    return ""


def _moving_together(features: Mapping[str, pd.Series]) -> list[tuple[str, str]]:
    """Pairs in the order of the columns, and a total at most once with a part of its own."""
    pairs: dict[object, tuple[str, str]] = {}
    for one, other in itertools.combinations(features, 2):
        first, second = features[one].align(features[other], join="inner")
        comparable = len(first) >= FEWEST_RECORDINGS and min(first.nunique(), second.nunique()) > 1
        if comparable and min(_shares(first, second), default=0) >= TOGETHER:
            pairs.setdefault(one if other in PARTS.get(one, ()) else (one, other), (one, other))
    return list(pairs.values())


def _shares(first: pd.Series, second: pd.Series) -> Iterator[float]:
    """How much each tells of the other. That singers fix the sex, while sex leaves the singer open, is not enough."""
    for known, unknown in ((first, second), (second, first)):
        groups = 2 if is_numeric(known) else known.nunique()
        if groups == len(known):
            yield 0
        elif is_numeric(unknown):
            yield beyond_chance(float(explained(known, standard_ranks(unknown))), len(known), groups)
        else:  # the misses that knowing one feature saves in guessing the other
            misses = len(known) - unknown.groupby(known).value_counts().groupby(level=0).max().sum()
            yield 1 - misses / (len(known) - unknown.value_counts().max())


def _test(values: pd.Series, wer: pd.Series, shuffles: int) -> dict[str, Any]:
    wer = wer[values.index]
    if wer.nunique() == 1:
        return {"note": "undefined: every recording has the same WER"}
    effect, low, high = effect_size(values, wer)
    if is_numeric(values):
        test, note = "spearman", f"WER {'rises' if effect > 0 else 'falls'} as {values.name} rises"
    else:
        test, note = "kruskal-wallis", f"WER is highest for {wer.rank().groupby(values).mean().idxmax()}"
    p = permutation_p(values, wer, shuffles, seed_from("shuffles", values.name))
    return {
        "test": test,
        "effect": effect,
        "ci_low": low,
        "ci_high": high,
        "p": p,
        "recordings": len(wer),
        "note": note,
    }


def _ranked(table: pd.DataFrame, partners: Mapping[str, list[str]]) -> pd.DataFrame:
    """Only significant effects are ranked, by size. The ranking stops at features that cannot be told apart."""
    table = table.assign(size=table["effect"].abs()).sort_values(["significant", "size"], ascending=False)
    places, notes, blocked = [], [], False
    for place, row in enumerate(table.itertuples(), start=1):
        untested, others = np.isnan(row.effect), partners.get(row.feature)
        note = row.note if row.significant or untested else "no evidence of an effect"
        if others:
            blocked, note = True, f"moves together with {', '.join(others)}: the sheet cannot separate them; {note}"
        elif blocked and row.significant:
            note += "; not ranked, since stronger features cannot be separated"
        places.append(place if row.significant and not blocked else None)
        notes.append(note)
    return table.assign(rank=pd.array(places, dtype="Int64"), note=notes)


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
