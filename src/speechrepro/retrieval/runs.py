"""One learned composer on one split: for each partition, select, refit once per seed, and score."""

import math
from dataclasses import asdict, dataclass, replace
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from speechrepro.core.files import PathLike, digest, file_sha256, read_json, write_json
from speechrepro.retrieval.calibration import Calibration
from speechrepro.retrieval.journal import Journal, write_arrays
from speechrepro.retrieval.queries import Queries
from speechrepro.retrieval.ranking import score_queries
from speechrepro.retrieval.requests import Design, Requests, ask, pose
from speechrepro.retrieval.selection import Candidate, Grid, first_best, train_and_measure, try_grid
from speechrepro.retrieval.sides import EVALUATION, FITTING, Side
from speechrepro.retrieval.tallies import Evaluation
from speechrepro.retrieval.training import Recipe, Trainer
from speechrepro.retrieval.vocabulary import PARTITIONS, RATES, WIDTHS

VALIDATION_SEED = 2026090708
BUDGET_SEED = 2026090804


@dataclass(frozen=True)
class Run:
    model: str
    input: str
    budget: float
    matched: bool  # train on the evaluation's templates, not on the seen pairs
    weight_decay: float
    seeds: list[int]


def within_budget(requests: Requests, fraction: float) -> Requests:
    if fraction == 1:
        return requests
    count = math.ceil(Fraction(str(fraction)) * len(requests))  # in floats, 0.07 of 100 is over 7
    return requests[np.random.default_rng(BUDGET_SEED).permutation(len(requests))[:count]]


def validation_split(
    requests: Requests, side: Side, calibrations: dict[str, Calibration], input_: str
) -> tuple[Queries, Queries]:
    """Queries to fit on and to validate on, each with candidates from its own speakers only."""
    speakers = np.random.default_rng(VALIDATION_SEED).permutation(np.unique(side.speakers))
    held = np.isin(side.speakers, speakers[: max(1, len(speakers) // 5)])

    def among(members: np.ndarray) -> tuple[Queries, np.ndarray]:
        own = requests[members[requests.references]]
        renumbered = replace(own, references=np.cumsum(members)[own.references] - 1)
        queries = pose(renumbered, side[members], calibrations, input_)
        return queries, queries.positives().sum(axis=1)

    (fitting, fitting_positives), (validation, positives) = among(~held), among(held)
    # nAP is undefined without a negative, too.
    return fitting[fitting_positives > 0], validation[(positives > 0) & (positives < validation.sizes)]


def run_composer(
    step: dict[str, Any], scores: PathLike, calibration: PathLike, output: PathLike, record: PathLike
) -> None:
    """Writes sums of nAP [partition, seed, attributes - 2, speaker], NaN where there was too little to select on."""
    settings = step["settings"]
    run, design, grid = Run(**settings["run"]), Design(**settings["design"]), Grid(**settings["grid"])
    key = digest(step, file_sha256(scores), file_sha256(calibration))
    journal = Journal(Path(output).with_name(f".{Path(output).name}"), key)
    side, calibrations = Side.load(scores, FITTING), read_json(calibration)
    asked, evaluation = ask(side, design), Evaluation(Side.load(scores, EVALUATION), design)
    posed = pose(evaluation.requests, evaluation.side, calibrations, run.input)
    sums, selections = [], []
    for partition in PARTITIONS:
        requests = within_budget(asked[asked.are_seen(design, partition) != run.matched], run.budget)
        fitting, validation = validation_split(requests, side, calibrations, run.input)
        tested = posed[evaluation.held_out[partition]]
        selection: dict[str, Any] = {
            "partition": partition,
            "queries": len(requests),
            "fitting_queries": len(fitting),
            "validation_queries": len(validation),
        }
        naps = [np.full(len(tested), np.nan)] * len(run.seeds)
        if len(fitting) and len(validation):
            base = Recipe(run.model, WIDTHS[0], RATES[0], run.weight_decay, run.seeds[0])
            candidates = try_grid(base, grid, fitting, validation, journal, partition)
            best = first_best(candidates)
            selection |= {"selected": asdict(best), "candidates": [asdict(each) for each in candidates]}
            queries = pose(requests, side, calibrations, run.input)
            naps = [_refit(replace(base, seed=seed), best, queries, tested, journal, partition) for seed in run.seeds]
        sums.append([evaluation.tally(partition, values) for values in naps])
        selections.append(selection)
    write_arrays({"sums": np.array(sums)}, output)
    write_json(selections, record)
    journal.remove()


def _refit(base: Recipe, best: Candidate, queries: Queries, tested: Queries, journal: Journal, name: str) -> np.ndarray:
    trainer = Trainer(replace(base, width=best.width, lr=best.lr), queries)
    name = f"{name} seed {base.seed}"
    return train_and_measure(trainer, [best.epochs], lambda: score_queries(trainer.score, tested), journal, name)[0]
