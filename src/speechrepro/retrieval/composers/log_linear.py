"""The log-linear composer, which is also the shortest example of a `Composer`."""

import math

import numpy as np

from speechrepro.retrieval.composers import Backward
from speechrepro.retrieval.ranking import QueryBatch


class LogLinear:
    """Product with a positive weight per attribute."""

    def __init__(self, attributes: int, width: int, seed: int) -> None:
        self.parameters = np.full(attributes, math.log(math.e - 1), dtype=np.float32)
        self.weights = {"raw_weight": self.parameters}

    def forward(self, queries: QueryBatch) -> tuple[np.ndarray, Backward]:
        logs = queries.conditions.log_probability[queries.rows]
        weight = np.logaddexp(np.float32(0), self.parameters)

        def backward(by_score: np.ndarray) -> np.ndarray:
            return (logs @ by_score[:, :, None]).sum(axis=0)[:, 0] * -np.expm1(-weight)

        # Unlike a matrix product, this gives equal candidates equal scores wherever they stand.
        return queries.hide_padding((logs * weight[:, None]).sum(axis=1)), backward
