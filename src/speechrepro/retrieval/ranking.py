"""Queries as a composer reads them, the Product composer, and normalised average precision."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

SMALLEST_PROBABILITY = 1e-7
INACTIVE = 0  # the row of an attribute that a query leaves free
SCORES_AT_ONCE = 2**18


@dataclass(frozen=True)
class Conditions:
    """One row per reference, attribute and wanted state; one column per candidate.

    The reference is not among the candidates, and short pools are padded on the right.
    """

    probability: np.ndarray  # float32
    met: np.ndarray  # whether the labels satisfy the condition; False in the padding
    channel: np.ndarray  # per row, the state's place in DeepSets+R's one-hot

    @classmethod
    def blank(cls, rows: int, candidates: int) -> Self:
        """Room for `rows` conditions after the inactive row, which every candidate meets."""
        met = np.zeros((rows + 1, candidates), dtype=bool)
        met[INACTIVE] = True
        return cls(np.ones(met.shape, np.float32), met, np.zeros(rows + 1, np.intp))

    @cached_property
    def log_probability(self) -> np.ndarray:
        return np.log(np.maximum(self.probability, np.float32(SMALLEST_PROBABILITY)))


@dataclass(frozen=True)
class QueryBatch:
    """QueryBatch as indices into rows of probabilities that they share."""

    conditions: Conditions
    rows: np.ndarray  # [queries, attributes], into the conditions
    sizes: np.ndarray  # each query's number of candidates
    speakers: np.ndarray  # each query's reference speaker

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, chosen: np.ndarray | slice) -> Self:
        return replace(self, rows=self.rows[chosen], sizes=self.sizes[chosen], speakers=self.speakers[chosen])

    @property
    def attributes(self) -> int:
        return int(self.rows.shape[1])

    def positives(self) -> np.ndarray:
        """[queries, candidates]: who meets every condition."""
        return np.logical_and.reduce(self.conditions.met[self.rows], axis=1)

    def hide_padding(self, scores: np.ndarray) -> np.ndarray:
        for row, size in zip(scores, self.sizes, strict=True):
            row[size:] = -np.inf
        return scores


Scorer = Callable[[QueryBatch], np.ndarray]


def product(queries: QueryBatch) -> np.ndarray:
    """The log of the product of each candidate's probabilities."""
    return queries.hide_padding(queries.conditions.log_probability[queries.rows].sum(axis=1))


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


def score_queries(scorer: Scorer, queries: QueryBatch) -> np.ndarray:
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
