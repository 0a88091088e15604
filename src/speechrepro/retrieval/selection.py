"""Choose a composer's width, rate and epochs by validation nAP, resumably."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from speechrepro.core.progress import progress
from speechrepro.retrieval.journal import Journal
from speechrepro.retrieval.queries import Queries
from speechrepro.retrieval.ranking import score_queries, speaker_mean
from speechrepro.retrieval.training import Recipe, Trainer
from speechrepro.retrieval.vocabulary import EPOCHS, RATES, WIDTHS


@dataclass(frozen=True)
class Grid:
    widths: Sequence[int] = WIDTHS
    rates: Sequence[float] = RATES
    epochs: Sequence[int] = EPOCHS


@dataclass(frozen=True)
class Candidate:
    width: int
    lr: float
    epochs: int
    validation_nap: float


def train_and_measure(
    trainer: Trainer, stops: Sequence[int], measure: Callable[[], np.ndarray], journal: Journal, name: str
) -> list[np.ndarray]:
    """One run, measured after each number of epochs in `stops`, which ascend. The journal's part is not redone."""
    state = [f"{name}/state/{part}" for part in ("parameters", "moments", "losses")]
    if state[0] in journal.entries:
        parameters, moments, losses = (journal.entries[part] for part in state)
        trainer.restore(parameters, moments, losses.tolist())
    results = [f"{name}/result/{epochs}" for epochs in stops]
    for epochs, result in zip(stops, results, strict=True):
        if result in journal.entries:
            continue
        for _ in progress(range(len(trainer.losses) // trainer.updates_per_epoch, epochs), name):
            for _ in range(trainer.updates_per_epoch):
                trainer.update()
            now = (trainer.composer.parameters, trainer.moments, trainer.losses)
            journal.record({part: np.array(value) for part, value in zip(state, now, strict=True)})
        journal.record({result: measure()})
    journal.forget(f"{name}/state/")
    return [journal.entries[result] for result in results]


def try_grid(
    base: Recipe, grid: Grid, fitting: Queries, validation: Queries, journal: Journal, name: str
) -> list[Candidate]:
    """Every candidate, in the order in which ties are settled. Log-linear has no width, and keeps `base`'s."""
    widths = [base.width] if base.model == "log_linear" else grid.widths
    stops = sorted(grid.epochs)
    candidates = []
    for width, lr in itertools.product(widths, grid.rates):
        trainer = Trainer(Recipe(base.model, width, lr, base.weight_decay, base.seed), fitting)

        def validate(trainer: Trainer = trainer) -> np.ndarray:
            return np.array(speaker_mean(score_queries(trainer.score, validation), validation.speakers))

        naps = train_and_measure(trainer, stops, validate, journal, f"{name} width {width} rate {lr}")
        candidates += [Candidate(width, lr, epochs, float(nap)) for epochs, nap in zip(stops, naps, strict=True)]
    return candidates


def first_best(candidates: Sequence[Candidate]) -> Candidate:
    return max(candidates, key=lambda candidate: candidate.validation_nap)
