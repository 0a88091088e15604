"""Train a composer with AdamW on batches of four queries."""

import math
from dataclasses import dataclass

import numpy as np

from speechrepro.retrieval.composers import COMPOSERS
from speechrepro.retrieval.queries import Queries

BATCH = 4
BETAS = (0.9, 0.999)
EPSILON = 1e-8


@dataclass(frozen=True)
class Recipe:
    model: str
    width: int
    lr: float
    weight_decay: float
    seed: int


def loss_and_gradient(scores: np.ndarray, positive: np.ndarray) -> tuple[float, np.ndarray]:
    """The batch mean of logsumexp less the positives' mean score, and its gradient by the scores."""
    shifted = scores - scores.max(axis=1, keepdims=True)
    gradient = np.exp(shifted)
    total = gradient.sum(axis=1, keepdims=True)
    gradient /= total * len(scores)
    loss = float(np.log(total).sum())
    for row, by_score, wanted in zip(shifted, gradient, positive, strict=True):
        places = wanted.nonzero()[0]
        loss -= float(row[places].sum()) / len(places)
        by_score[places] -= 1 / (len(places) * len(scores))
    return loss / len(scores), gradient


class Trainer:
    """One run. Its state is the parameters, their two moments and the losses so far."""

    def __init__(self, recipe: Recipe, queries: Queries) -> None:
        self.recipe, self.queries = recipe, queries
        self.composer = COMPOSERS[recipe.model](queries.attributes, recipe.width, recipe.seed)
        self.moments = np.zeros((2, len(self.composer.parameters)), np.float32)
        self.losses: list[float] = []
        self.generator = np.random.default_rng(recipe.seed)
        self.order, self.cursor = self.generator.permutation(len(queries)), 0

    @property
    def updates_per_epoch(self) -> int:
        return math.ceil(len(self.queries) / BATCH)

    def score(self, queries: Queries) -> np.ndarray:
        return self.composer.forward(queries)[0]

    def update(self) -> None:
        batch = self.queries[self._draw()]
        scores, backward = self.composer.forward(batch)
        loss, by_score = loss_and_gradient(scores, batch.positives())
        if not math.isfinite(loss):
            raise FloatingPointError(f"the loss is {loss} at update {len(self.losses) + 1}")
        self.losses.append(loss)
        self._step(backward(by_score))

    def restore(self, parameters: np.ndarray, moments: np.ndarray, losses: list[float]) -> None:
        """Take up, in a new trainer, a run that stopped after `len(losses)` updates."""
        self.composer.parameters[:], self.moments[:], self.losses = parameters, moments, losses
        for _ in losses:
            self._draw()

    def _draw(self) -> np.ndarray:
        chosen = np.empty(BATCH, np.intp)
        for place in range(BATCH):
            if self.cursor == len(self.order):
                self.order, self.cursor = self.generator.permutation(len(self.order)), 0
            chosen[place] = self.order[self.cursor]
            self.cursor += 1
        return chosen

    def _step(self, gradient: np.ndarray) -> None:
        (mean, square), parameters = self.moments, self.composer.parameters
        steps, lr = len(self.losses), self.recipe.lr
        if steps % 64 == 0:
            # The moments of dead units decay into subnormal numbers, which some CPUs crawl on.
            self.moments[np.abs(self.moments) < 1e-30] = 0
        mean += (1 - BETAS[0]) * (gradient - mean)
        square += (1 - BETAS[1]) * (gradient * gradient - square)
        spread = np.sqrt(square) / math.sqrt(1 - BETAS[1] ** steps) + EPSILON
        parameters *= 1 - lr * self.recipe.weight_decay
        parameters -= lr / (1 - BETAS[0] ** steps) * (mean / spread)
