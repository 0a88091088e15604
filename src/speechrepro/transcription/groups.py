"""Every metric for all recordings and for each level of each feature, with bootstrap intervals."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd
from scipy.special import ndtr, stdtrit

from speechrepro.core.seeds import seed_from
from speechrepro.transcription.degradation import ORIGINAL
from speechrepro.transcription.scoring import rates

COLUMNS = ["model", "condition", "feature", "level", "metric", "value", "ci_low", "ci_high", "recordings"]
PROPORTIONS = ("CSl", "quejios")
PROPORTION_EDGES = (0, 0.1, 0.25, 0.5, 1)
MOST_NUMERIC_LEVELS = 6
ENOUGH_FOR_AN_INTERVAL = 10
DRAWS_AT_ONCE = 250

Counts = Mapping[str, np.ndarray]


def levels_of(values: pd.Series) -> pd.Series:
    """A feature as ordered levels: proportions in fixed bins, and other numbers as they are or else in quartiles."""
    if values.dtype.kind != "f":
        return values.astype("category")
    if values.name in PROPORTIONS and values.max() <= 1:
        binned = pd.cut(values, (-1, *PROPORTION_EDGES))
        return binned.cat.rename_categories(lambda b: f"({b.left:g}, {b.right:g}]" if b.right else "0")
    if values.nunique() <= MOST_NUMERIC_LEVELS:
        return values.astype("category").cat.rename_categories("{:.12g}".format)
    quartiles = np.searchsorted(values.quantile([0.25, 0.5, 0.75]), values)
    ranges = values.groupby(pd.Series(quartiles, values.index).where(values.notna()))
    names = {number: f"{group.min():.12g} to {group.max():.12g}" for number, (_, group) in enumerate(ranges)}
    return ranges.ngroup().astype("category").cat.rename_categories(names)


def metric_table(
    counts: Mapping[tuple[str, str], pd.DataFrame], features: pd.DataFrame, draws: int, units: Mapping[str, str]
) -> pd.DataFrame:
    """`counts` has a frame for each (model, condition), with the rows of `features`. Levels are of the originals.

    `units` has the unit of each condition's strength.
    """
    decodings = list(counts)
    stacked = {
        name: np.stack([counts[each][name] for each in decodings], axis=1).astype(float)
        for name in counts[decodings[0]]
    }
    own_wer = rates(stacked)["wer"]
    stacked |= {"rated": np.isfinite(own_wer).astype(float), "summed_wer": np.nan_to_num(own_wer)}
    rows = list(_group_rows(stacked, decodings, ("all", "all"), draws))
    originals = [n for n, (_, condition) in enumerate(decodings) if condition == ORIGINAL]
    stacked, decodings = (
        {name: table[:, originals] for name, table in stacked.items()},
        [decodings[n] for n in originals],
    )
    for feature in features:
        levels = levels_of(features[feature])
        for level, members in levels.groupby(levels, observed=True).indices.items():
            rows += _group_rows(
                {name: table[members] for name, table in stacked.items()}, decodings, (feature, level), draws
            )
    table = pd.DataFrame(rows, columns=COLUMNS)
    names = table["condition"].str.partition(":")
    few = table["recordings"] < ENOUGH_FOR_AN_INTERVAL
    return table.assign(
        degradation=names[0].where(names[0] != ORIGINAL),
        strength=pd.to_numeric(names[2]),
        unit=table["condition"].map(dict(units)),
        note=np.where(few, "too few recordings for a trustworthy interval", ""),
    )


def _group_rows(
    counts: Counts, decodings: list[tuple[str, str]], group: tuple[str, str], draws: int
) -> Iterator[tuple]:
    size = len(counts["words"])
    originals = [decodings.index((model, ORIGINAL)) for model, _ in decodings]

    def metrics(weights: np.ndarray) -> dict[str, np.ndarray]:
        sums = {name: weights @ table for name, table in counts.items()}
        pooled = rates(sums)
        mean = sums["summed_wer"] / np.where(sums["rated"] > 0, sums["rated"], np.nan)
        return {**pooled, "wer_mean": mean, "wer_change": pooled["wer"] - pooled["wer"][:, originals]}

    resampled = [metrics(weights) for weights in _resamples(size, draws if size > 1 else 1)]
    behind = {"culture_recall": counts["culture_words"] > 0, "wer_mean": counts["rated"] > 0}
    for metric, values in metrics(np.ones((1, size))).items():
        samples = np.concatenate([batch[metric] for batch in resampled])
        for n, (model, condition) in enumerate(decodings):
            recordings = int(behind[metric][:, n].sum()) if metric in behind else size
            if (metric == "culture_recall" and not recordings) or (metric, condition) == ("wer_change", ORIGINAL):
                continue
            yield model, condition, *group, metric, values[0, n], *_interval(samples[:, n], recordings), recordings


def _resamples(size: int, draws: int) -> Iterator[np.ndarray]:
    """How often each recording is drawn, with a row for each resample."""
    random = np.random.default_rng(seed_from("bootstrap", size))
    for start in range(0, draws, DRAWS_AT_ONCE):
        count = min(DRAWS_AT_ONCE, draws - start)
        picks = random.integers(size, size=(count, size)) + size * np.arange(count)[:, None]
        yield np.bincount(picks.ravel(), minlength=count * size).reshape(count, size).astype(float)


def _interval(samples: np.ndarray, size: int) -> tuple[float, float]:
    """95% percentiles, widened by Student's t: plain ones are too narrow for small groups."""
    samples = samples[np.isfinite(samples)]
    if size < 2 or len(samples) == 0:
        return np.nan, np.nan
    tail = ndtr(stdtrit(size - 1, 0.025) * np.sqrt(size / (size - 1)))
    low, high = np.quantile(samples, [tail, 1 - tail])
    return low, high
