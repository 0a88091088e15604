"""Queries as indices into rows of probabilities that they share."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

SMALLEST_PROBABILITY = 1e-7
INACTIVE = 0  # the row of an attribute that a query leaves free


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
class Queries:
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
