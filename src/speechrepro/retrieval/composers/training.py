"""Train a composer with AdamW on batches of four queries, and select its width, rate and epochs, resumably."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from speechrepro.core.progress import progress
from speechrepro.retrieval.composers import build_composer
from speechrepro.retrieval.ranking import QueryBatch, score_queries, speaker_mean

if TYPE_CHECKING:
    from speechrepro.core.worker import Checkpoint

BATCH = 4
BETAS = (0.9, 0.999)
EPSILON = 1e-8


@dataclass(frozen=True)
class Hyperparameters:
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

    def __init__(self, settings: Hyperparameters, queries: QueryBatch) -> None:
        self.settings, self.queries = settings, queries
        self.composer = build_composer(settings.model, queries.attributes, settings.width, settings.seed)
        self.moments = np.zeros((2, len(self.composer.parameters)), np.float32)
        self.losses: list[float] = []
        self.generator = np.random.default_rng(settings.seed)
        self.order, self.cursor = self.generator.permutation(len(queries)), 0

    @property
    def updates_per_epoch(self) -> int:
        return math.ceil(len(self.queries) / BATCH)

    def score(self, queries: QueryBatch) -> np.ndarray:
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
        steps, lr = len(self.losses), self.settings.lr
        if steps % 64 == 0:
            # The moments of dead units decay into subnormal numbers, which some CPUs crawl on.
            self.moments[np.abs(self.moments) < 1e-30] = 0
        mean += (1 - BETAS[0]) * (gradient - mean)
        square += (1 - BETAS[1]) * (gradient * gradient - square)
        spread = np.sqrt(square) / math.sqrt(1 - BETAS[1] ** steps) + EPSILON
        parameters *= 1 - lr * self.settings.weight_decay
        parameters -= lr / (1 - BETAS[0] ** steps) * (mean / spread)


@dataclass(frozen=True)
class Trial:
    """One point of the selection grid, and how it did."""

    width: int
    lr: float
    epochs: int
    validation_nap: float


def train_and_measure(
    trainer: Trainer, stops: Sequence[int], measure: Callable[[], np.ndarray], checkpoint: "Checkpoint", name: str
) -> list[np.ndarray]:
    """One run, measured after each number of epochs in `stops`, which ascend. `name` is its checkpoint's."""
    state = [f"{name}/state/{part}" for part in ("parameters", "moments", "losses")]
    if state[0] in checkpoint.arrays:
        parameters, moments, losses = (checkpoint.arrays[part] for part in state)
        trainer.restore(parameters, moments, losses.tolist())
    results = [f"{name}/result/{epochs}" for epochs in stops]
    for epochs, result in zip(stops, results, strict=True):
        if result in checkpoint.arrays:
            continue
        for _ in progress(range(len(trainer.losses) // trainer.updates_per_epoch, epochs), name):
            for _ in range(trainer.updates_per_epoch):
                trainer.update()
            now = (trainer.composer.parameters, trainer.moments, trainer.losses)
            checkpoint.record({part: np.array(value) for part, value in zip(state, now, strict=True)})
        checkpoint.record({result: measure()})
    checkpoint.forget(f"{name}/state/")
    return [checkpoint.arrays[result] for result in results]


def grid_search(
    model: str,
    fitting: QueryBatch,
    validation: QueryBatch,
    checkpoint: "Checkpoint",
    name: str,
    *,
    widths: Sequence[int],
    rates: Sequence[float],
    epochs: Sequence[int],
    weight_decay: float,
    seed: int,
) -> list[Trial]:
    """Every trial, in the order in which ties are settled. One run serves all the numbers of epochs."""
    stops, trials = sorted(epochs), []
    for width, lr in itertools.product(widths, rates):
        trainer = Trainer(Hyperparameters(model, width, lr, weight_decay, seed), fitting)

        def validate(trainer: Trainer = trainer) -> np.ndarray:
            return np.array(speaker_mean(score_queries(trainer.score, validation), validation.speakers))

        naps = train_and_measure(trainer, stops, validate, checkpoint, f"{name} width {width} rate {lr}")
        trials += [Trial(width, lr, stop, float(nap)) for stop, nap in zip(stops, naps, strict=True)]
    return trials


def first_best(trials: Sequence[Trial]) -> Trial:
    return max(trials, key=lambda trial: trial.validation_nap)
