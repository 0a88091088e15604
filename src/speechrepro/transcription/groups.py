"""Every metric for all recordings and for each level of each feature, with bootstrap intervals."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from speechrepro.transcription.degradation import ORIGINAL
from speechrepro.transcription.resampling import ENOUGH_FOR_AN_INTERVAL, Weights, as_observed, interval, resamples
from speechrepro.transcription.scoring import rates

COLUMNS = ["model", "condition", "feature", "level", "metric", "value", "ci_low", "ci_high", "recordings"]
PROPORTIONS = ("CSl", "quejios")
PROPORTION_EDGES = (0, 0.1, 0.25, 0.5, 1)
MOST_NUMERIC_LEVELS = 6

Counts = Mapping[str, np.ndarray]  # each is [recording, seed, model and condition]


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
    """`counts` has a frame for each (model, condition), with the rows of `features` once for each seed.

    Levels are of the originals. `units` has the unit of each condition's strength.
    """
    decodings = list(counts)
    stacked = {
        name: np.stack([counts[each][name].to_numpy(float).reshape(-1, len(features)).T for each in decodings], axis=2)
        for name in counts[decodings[0]]
    }
    own_wer = rates(stacked)["wer"]
    stacked |= {"rated": np.isfinite(own_wer).astype(float), "summed_wer": np.nan_to_num(own_wer)}
    rows = list(_group_rows(stacked, decodings, ("all", "all"), draws))
    originals = [n for n, (_, condition) in enumerate(decodings) if condition == ORIGINAL]
    stacked, decodings = (
        {name: table[..., originals] for name, table in stacked.items()},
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
        degradation=names[0].where(names[1] != ""),
        strength=pd.to_numeric(names[2]),
        unit=table["condition"].map(dict(units)),
        note=np.where(few, "too few recordings for a trustworthy interval", ""),
    )


def _group_rows(
    counts: Counts, decodings: list[tuple[str, str]], group: tuple[str, str], draws: int
) -> Iterator[tuple]:
    size, seeds, _ = counts["words"].shape
    originals = [decodings.index((model, ORIGINAL)) for model, _ in decodings]

    def metrics(weights: Weights) -> dict[str, np.ndarray]:
        sums = {name: weights.sums(table) for name, table in counts.items()}
        pooled = rates(sums)
        mean = sums["summed_wer"] / np.where(sums["rated"] > 0, sums["rated"], np.nan)
        return {**pooled, "wer_mean": mean, "wer_change": pooled["wer"] - pooled["wer"][:, originals]}

    resampled = [metrics(weights) for weights in resamples(size, seeds, draws if size > 1 else 1)]
    behind = {"culture_recall": counts["culture_words"] > 0, "wer_mean": counts["rated"] > 0}
    for metric, values in metrics(as_observed(size, seeds)).items():
        samples = np.concatenate([batch[metric] for batch in resampled])
        for n, (model, condition) in enumerate(decodings):
            recordings = int(behind[metric][:, 0, n].sum()) if metric in behind else size
            if (metric == "culture_recall" and not recordings) or (metric, condition) == ("wer_change", ORIGINAL):
                continue
            yield model, condition, *group, metric, values[0, n], *interval(samples[:, n], recordings), recordings
