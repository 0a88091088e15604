"""The experiments' stages on one split: `retrieval_products`, `retrieval_select` and `retrieval_train`.

They leave sums of nAP by reference speaker, which is all that the tables and their bootstrap need.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from fractions import Fraction

import numpy as np

from speechrepro.core.files import read_json, write_arrays, write_json
from speechrepro.core.items import Item
from speechrepro.core.progress import progress
from speechrepro.core.worker import Checkpoint, Work
from speechrepro.retrieval.calibration import Calibration
from speechrepro.retrieval.composers.training import (
    Hyperparameters,
    Trainer,
    first_best,
    grid_search,
    train_and_measure,
)
from speechrepro.retrieval.queries import Evaluation, Queries, QueryDesign, build_queries, count_unfiltered, make_batch
from speechrepro.retrieval.ranking import QueryBatch, product, score_queries
from speechrepro.retrieval.splits import CALIBRATION, EVALUATION, FITTING, PairSampling, Split, Utterances, calibrate
from speechrepro.retrieval.vocabulary import AFFINE_INPUTS, INPUTS, PARTITIONS, WEIGHT_DECAY, number_key, product_key

VALIDATION_SEED = 2026090708
BUDGET_SEED = 2026090804
COMPARED_INPUTS = ("sigmoid", "full_state")
BUDGETED_COMPOSERS = ("log_linear", "deepsets")
MATCHED = "matched"
MATCHED_WEIGHT_DECAY = 0.0001


@dataclass(frozen=True)
class TrainingRun:
    """A learned composer on one input and one share of the training queries."""

    input: str
    composer: str
    budget: float = 1.0
    matched: bool = False  # train on the evaluation's templates, not on the seen pairs
    weight_decay: float = WEIGHT_DECAY


def run_name(input_: str, composer: str, budget: float = 1.0) -> str:
    return f"{input_}-{composer}-{number_key(budget)}"


def training_runs(
    experiments: Sequence[str], budgets: Sequence[float], composers: Collection[str]
) -> dict[str, TrainingRun]:
    """What the experiments train, by name. The whole budget is the `composers` run, so the two share a name."""
    cells: list[tuple[str, str, float]] = []
    if "composers" in experiments:
        cells += [(input_, composer, 1.0) for input_ in COMPARED_INPUTS for composer in composers]
    if "budgets" in experiments:
        cells += [("full_state", composer, float(budget)) for composer in BUDGETED_COMPOSERS for budget in budgets]
    runs = {run_name(*cell): TrainingRun(*cell) for cell in cells}
    if MATCHED in experiments:
        runs[MATCHED] = TrainingRun("full_state", "deepsets_r", matched=True, weight_decay=MATCHED_WEIGHT_DECAY)
    return runs


def score_products(work: Work, design: QueryDesign, sampling: PairSampling, positive_weights: Sequence[float]) -> None:
    """Score Product on every input, and on the event fits under each other weight of the positives.

    Writes sums [partition, 1 seed, attributes - 2, speaker] for each, their `counts`, and totals of queries.
    """
    split = Split.load(work.input("split"))
    utterances = split[EVALUATION]
    evaluation = Evaluation(utterances, design)
    runs = [(input_, 1.0, split.calibrations) for input_ in INPUTS]
    if weights := [weight for weight in positive_weights if weight != 1]:
        fits = calibrate(split[CALIBRATION], sampling, weights)
        runs += [(input_, *weighted) for weighted in zip(weights, fits, strict=True) for input_ in AFFINE_INPUTS]
    queries = evaluation.queries
    arrays = {
        "counts": evaluation.sum_by_partition(np.ones(len(queries))),
        "distinct": np.bincount(queries.sizes - 2, minlength=len(utterances.attributes) - 1),
        "unfiltered": count_unfiltered(utterances, design),
    }
    for input_, weight, fit in progress(runs, "scoring Product"):
        naps = score_queries(product, make_batch(queries, utterances, fit, input_))
        arrays[product_key(input_, weight)] = evaluation.sum_by_partition(naps)[:, None]
    write_arrays(arrays, work.output / "products.npz")


def select_composer(
    work: Work,
    run: TrainingRun,
    design: QueryDesign,
    widths: Sequence[int],
    rates: Sequence[float],
    epochs: Sequence[int],
    seed: int,
) -> None:
    """Writes each partition's trials and the one `selected`, or neither if there is too little to select on."""
    split, checkpoint, selections = Split.load(work.input("split")), work.checkpoint(), []
    utterances = split[FITTING]
    for partition, queries in training_queries(utterances, design, run).items():
        fitting, validation = validation_split(queries, utterances, split.calibrations, run.input)
        selection: dict[str, object] = {
            "partition": partition,
            "queries": len(queries),
            "fitting_queries": len(fitting),
            "validation_queries": len(validation),
        }
        if len(fitting) and len(validation):
            trials = grid_search(
                run.composer,
                fitting,
                validation,
                checkpoint,
                partition,
                widths=widths,
                rates=rates,
                epochs=epochs,
                weight_decay=run.weight_decay,
                seed=seed,
            )
            selection |= {"selected": asdict(first_best(trials)), "trials": [asdict(trial) for trial in trials]}
        selections.append(selection)
    write_json(selections, work.output / "selection.json")


def train_composer(work: Work, run: TrainingRun, design: QueryDesign, seeds: Sequence[int]) -> None:
    """Refit what was selected on all the run's queries, and score it.

    Each seed is an item: sums [partition, attributes - 2, speaker], with NaN where nothing was selected.
    """

    def refits(missing: list[int]) -> Iterator[Item]:
        split, checkpoint = Split.load(work.input("split")), work.checkpoint()
        selected = {
            each["partition"]: each.get("selected") for each in read_json(work.input("selection") / "selection.json")
        }
        utterances, evaluation = split[FITTING], Evaluation(split[EVALUATION], design)
        tested = make_batch(evaluation.queries, evaluation.utterances, split.calibrations, run.input)
        batches = {
            partition: make_batch(queries, utterances, split.calibrations, run.input)
            for partition, queries in training_queries(utterances, design, run).items()
        }
        for number in missing:
            sums = []
            for partition, batch in batches.items():
                held_out = tested[evaluation.held_out[partition]]
                naps = np.full(len(held_out), np.nan)
                if best := selected[partition]:
                    settings = Hyperparameters(run.composer, best["width"], best["lr"], run.weight_decay, seeds[number])
                    naps = _refit(Trainer(settings, batch), best["epochs"], held_out, checkpoint, partition)
                sums.append(evaluation.sum_by_speaker(partition, naps))
            yield Item(number, np.array(sums))

    work.keep_items([str(seed) for seed in seeds], lambda: "float32", refits)


def _refit(trainer: Trainer, epochs: int, held_out: QueryBatch, checkpoint: Checkpoint, partition: str) -> np.ndarray:
    name = f"{partition} seed {trainer.settings.seed}"
    return train_and_measure(trainer, [epochs], lambda: score_queries(trainer.score, held_out), checkpoint, name)[0]


def training_queries(utterances: Utterances, design: QueryDesign, run: TrainingRun) -> dict[str, Queries]:
    """For each partition, the run's share of the seen pairs, or of all other queries if it is matched."""
    queries = build_queries(utterances, design)
    return {
        partition: within_budget(queries[queries.are_seen(design, partition) != run.matched], run.budget)
        for partition in PARTITIONS
    }


def within_budget(queries: Queries, fraction: float) -> Queries:
    if fraction == 1:
        return queries
    count = math.ceil(Fraction(str(fraction)) * len(queries))  # in floats, 0.07 of 100 is over 7
    return queries[np.random.default_rng(BUDGET_SEED).permutation(len(queries))[:count]]


def validation_split(
    queries: Queries, utterances: Utterances, calibrations: Sequence[Calibration], input_: str
) -> tuple[QueryBatch, QueryBatch]:
    """Queries to fit on and to validate on, each with candidates from its own speakers only."""
    speakers = np.random.default_rng(VALIDATION_SEED).permutation(np.unique(utterances.speakers))
    held = np.isin(utterances.speakers, speakers[: max(1, len(speakers) // 5)])

    def among(members: np.ndarray) -> tuple[QueryBatch, np.ndarray]:
        own = queries[members[queries.references]]
        renumbered = replace(own, references=np.cumsum(members)[own.references] - 1)
        batch = make_batch(renumbered, utterances[members], calibrations, input_)
        return batch, batch.positives().sum(axis=1)

    (fitting, fitting_positives), (validation, positives) = among(~held), among(held)
    # nAP is undefined without a negative, too.
    return fitting[fitting_positives > 0], validation[(positives > 0) & (positives < validation.sizes)]
