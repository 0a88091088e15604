"""Composers turn a candidate's probabilities, one per condition, into one score."""

import math
from collections.abc import Callable
from typing import Protocol

import numpy as np

from speechrepro.retrieval.queries import Queries

# From the loss's gradient by the scores to its gradient by the parameters.
Backward = Callable[[np.ndarray], np.ndarray]


class Composer(Protocol):
    parameters: np.ndarray  # flat float32, updated in place
    weights: dict[str, np.ndarray]  # views of the parameters, by their names in a checkpoint

    def forward(self, queries: Queries) -> tuple[np.ndarray, Backward]:
        """Float32 scores [queries, candidates], -inf in the padding, and the way back."""


def product(queries: Queries) -> np.ndarray:
    return queries.hide_padding(queries.conditions.log_probability[queries.rows].sum(axis=1))


class LogLinear:
    """Product with a positive weight per attribute."""

    def __init__(self, attributes: int, width: int, seed: int) -> None:
        self.parameters = np.full(attributes, math.log(math.e - 1), dtype=np.float32)
        self.weights = {"raw_weight": self.parameters}

    def forward(self, queries: Queries) -> tuple[np.ndarray, Backward]:
        logs = queries.conditions.log_probability[queries.rows]
        weight = np.logaddexp(np.float32(0), self.parameters)

        def backward(by_score: np.ndarray) -> np.ndarray:
            return (logs @ by_score[:, :, None]).sum(axis=0)[:, 0] * -np.expm1(-weight)

        # Unlike a matrix product, this gives equal candidates equal scores wherever they stand.
        return queries.hide_padding((logs * weight[:, None]).sum(axis=1)), backward


def _deepsets(attributes: int, width: int, seed: int, *, aware: bool = False) -> Composer:
    from speechrepro.retrieval.deepsets import DeepSets  # loads numba

    return DeepSets(attributes, width, seed, aware=aware)


COMPOSERS: dict[str, Callable[[int, int, int], Composer]] = {
    "log_linear": LogLinear,
    "deepsets": _deepsets,
    "deepsets_r": lambda attributes, width, seed: _deepsets(attributes, width, seed, aware=True),
}
