"""The difference in WER between each two models, paired on the same lyrics."""

import itertools
from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit

from speechrepro.core.significance import LEVEL, holm
from speechrepro.transcription.breakdown import RECORDINGS, count_errors, unit_for
from speechrepro.transcription.kinds import Error

COLUMNS = ["model", "other", "difference", "ci_low", "ci_high", "p_adjusted", "resampled", "note"]


def pair_table(
    words: Mapping[str, Sequence[int]], errors: Mapping[str, Sequence[Sequence[Sequence[Error]]]]
) -> pd.DataFrame:
    """By model, as for `count_errors`. `difference` is the WER of `model` less that of `other`.

    Sampling moves a whole song's errors at once. With one run of either, only the spread between recordings shows
    that, so passages would make two runs of one model differ.
    """
    tally = cache(lambda model, unit: count_errors(words[model], errors[model], unit))
    rows = []
    for model, other in itertools.combinations(errors, 2):
        unit = unit_for(len(words[model])) if min(len(errors[model]), len(errors[other])) > 1 else RECORDINGS
        ours, theirs = tally(model, unit), tally(other, unit)
        tested = paired_test((ours.errors - theirs.errors).sum(axis=2), ours.words)
        rows.append((model, other, *tested, ours.unit, ours.note))
    table = pd.DataFrame(rows, columns=COLUMNS)
    known = table["p_adjusted"].notna()
    table.loc[known, "p_adjusted"] = holm(table.loc[known, "p_adjusted"].to_numpy(float))
    return table


def paired_test(extra: np.ndarray, words: np.ndarray) -> tuple[float, float, float, float]:
    """The difference in points, its 95% interval and its p-value. `extra` errors are by unit and seed.

    Student's t on a ratio of sums. The variances between units and between seeds add, with Satterthwaite's degrees of
    freedom: three seeds tell theirs too roughly for a bootstrap's p-value.
    """
    (size, seeds), total = extra.shape, words.sum() / 100
    difference = extra.sum() / seeds / total if total else np.nan
    if size < 2 or not total:
        return difference, np.nan, np.nan, np.nan
    parts = [(size * np.var(extra.mean(axis=1) - difference / 100 * words, ddof=1) / total**2, size - 1)]
    if seeds > 1:
        parts.append((np.var(extra.sum(axis=0) / total, ddof=1) / seeds, seeds - 1))
    variance = sum(part for part, _ in parts)
    if variance < 1e-18:  # every unit agrees, which is all that a sign test can see
        return difference, difference, difference, 2.0 ** (1 - np.count_nonzero(words)) if difference else 1.0
    freedom = variance**2 / sum(part**2 / count for part, count in parts)
    reach = stdtrit(freedom, 1 - LEVEL / 2) * np.sqrt(variance)
    return difference, difference - reach, difference + reach, 2 * stdtr(freedom, -abs(difference) / np.sqrt(variance))
