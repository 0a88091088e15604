"""Normalised average precision."""

from collections.abc import Callable

import numpy as np

from speechrepro.retrieval.queries import Queries

Scorer = Callable[[Queries], np.ndarray]

SCORES_AT_ONCE = 2**18


def normalized_average_precision(scores: np.ndarray, positive: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """nAP of each row of float32 scores, with ties in candidate order.

    Row i has `sizes[i]` candidates, both positive and negative ones, and then scores of -inf.
    """
    if np.isnan(scores).any():
        raise FloatingPointError("a composer gave a score of NaN")
    # One integer holds the score, the place and the label, since NumPy sorts integers many
    # times faster than it finds a stable order. Subtracting from zero also turns -0.0 into 0.0.
    bits = (np.float32(0) - scores).view(np.int32)
    keys = (bits ^ ((bits >> 31) & 0x7FFFFFFF)).astype(np.int64)
    keys <<= 32
    keys |= np.arange(scores.shape[1]) << 1
    keys |= positive
    keys.sort(axis=1)
    query, rank = np.divmod(np.flatnonzero((keys & 1).astype(bool)), scores.shape[1])
    counts = np.bincount(query, minlength=len(scores))
    found = np.arange(1, len(query) + 1) - (np.cumsum(counts) - counts)[query]
    precision = np.bincount(query, found / (rank + 1), minlength=len(scores)) / counts
    prevalence = counts / sizes
    return (precision - prevalence) / (1 - prevalence)


def score_queries(scorer: Scorer, queries: Queries) -> np.ndarray:
    """Each query's nAP under a composer."""
    step = max(1, SCORES_AT_ONCE // queries.conditions.met.shape[1])
    values = np.empty(len(queries))
    for start in range(0, len(queries), step):
        part = queries[start : start + step]
        values[start : start + step] = normalized_average_precision(scorer(part), part.positives(), part.sizes)
    return values


def speaker_mean(values: np.ndarray, speakers: np.ndarray) -> float:
    """The mean over speakers of each speaker's mean."""
    _, codes = np.unique(speakers, return_inverse=True)
    return float(np.mean(np.bincount(codes, values) / np.bincount(codes)))
