"""One paper-sized run of each kind of job after the embeddings, and the whole grid's cost from those."""

import resource
import tempfile
from pathlib import Path

import numpy as np
from retrieval_planted import DESIGNS, cpu_seconds, figure, planted_split

from speechrepro.core.files import read_arrays
from speechrepro.core.items import Items
from speechrepro.core.jobs import Job
from speechrepro.core.study import Context
from speechrepro.core.worker import Work
from speechrepro.retrieval import plan
from speechrepro.retrieval.bootstrap import MeanNaps
from speechrepro.retrieval.composers import build_composer
from speechrepro.retrieval.costs import Sizes
from speechrepro.retrieval.events import EventMeasures
from speechrepro.retrieval.experiments import TrainingRun, training_runs
from speechrepro.retrieval.paper import CORPORA, PAPER_GRID
from speechrepro.retrieval.queries import build_queries, make_batch
from speechrepro.retrieval.ranking import score_queries
from speechrepro.retrieval.splits import EVALUATION, PairSampling, Split
from speechrepro.retrieval.tables import contrast_rows, experiment_rows

EXPERIMENTS = ["composers", "scales", "priors", "budgets", "matched"]
COMPOSERS = ["log_linear", "deepsets", "deepsets_r"]
BUDGETS, WEIGHTS = [0.01, 0.05, 0.1, 0.25, 1], [0.25, 1, 4]
RUNS, TIMED_RUN = training_runs(EXPERIMENTS, BUDGETS, COMPOSERS), "full_state-deepsets-1"
MSP, DESIGN = CORPORA["msp_podcast"], DESIGNS["msp_podcast"]


def time_scoring(split: Split) -> None:
    utterances = split[EVALUATION]
    queries, composer = build_queries(utterances, DESIGN), build_composer("deepsets_r", 4, 64, 0)

    def score() -> None:
        batch = make_batch(queries, utterances, split.calibrations, "full_state")
        score_queries(lambda part: composer.forward(part)[0], batch)

    figure(f"scoring DeepSets+R at width 64, {len(queries):,} queries by 4,095", cpu_seconds(score), "s", 5)


def time_bootstraps(events: Path, products: Path, training: Path) -> None:
    sums = {name: np.array([each] * 3) for name, each in read_arrays(products / "products.npz").items()}
    counts, *_ = (sums.pop(key)[0] for key in ("counts", "distinct", "unfiltered"))
    sums |= dict.fromkeys(RUNS, np.array([np.stack(list(Items(training)), axis=1)] * 3))

    def bootstrap() -> None:
        for size in (2, 3, 4, 2, 3):  # MSP-Podcast's, and as many again as LibriTTS-P has
            naps = MeanNaps(sums, counts, size)
            list(experiment_rows(naps, EXPERIMENTS, BUDGETS, WEIGHTS, COMPOSERS)), list(contrast_rows(naps))
        list(EventMeasures([read_arrays(events / "events.npz")] * 4).contrast_rows())

    figure("all bootstraps", cpu_seconds(bootstrap), "s", 60)


def planned_seconds(corpus: str, run: TrainingRun) -> float:
    sizes, epochs = Sizes.of(CORPORA[corpus]), max(PAPER_GRID["epochs"])
    widths = [0] if run.composer == "log_linear" else PAPER_GRID["widths"]
    selecting = sizes.selection_seconds(run, widths, len(PAPER_GRID["rates"]), epochs)
    return selecting + len(CORPORA[corpus]["seeds"]) * sizes.refit_seconds(run, max(widths), epochs)


def main(folder: Path) -> None:
    context = Context(dict.fromkeys(("results", "downloads", "store", "scratch"), str(folder)))

    def seconds(*jobs: Job) -> float:
        return sum(cpu_seconds(Work(job, context.stores, context.inputs).run) for job in jobs)

    split, inputs = planted_split("msp_podcast"), {"split": context.job(plan.CALIBRATE)}
    split.save(folder / "planted")
    (folder / plan.CALIBRATE.name).mkdir()
    context.stores.result(inputs["split"]).commit(folder / "planted", {"shards": {}})

    sampling, shared = {"sampling": PairSampling(**MSP["pairs"])}, {"run": RUNS[TIMED_RUN], "design": DESIGN}
    events = context.job(plan.EVENTS, settings=sampling | {"names": list(MSP["attributes"])}, inputs=inputs)
    products = context.job(
        plan.PRODUCTS, settings=sampling | {"design": DESIGN, "positive_weights": WEIGHTS}, inputs=inputs
    )
    others = seconds(events, products)
    figure("relation metrics and Product, one MSP-Podcast split", others, "s")
    selection = context.job(plan.SELECT, settings=shared | PAPER_GRID | {"seed": MSP["seeds"][0]}, inputs=inputs)
    inputs |= {"selection": selection}
    training = context.job(plan.TRAIN, settings=shared | {"seeds": MSP["seeds"]}, inputs=inputs, items=selection)
    timed = seconds(selection, training)
    figure("DeepSets on one MSP-Podcast split: three cells, each selected and refitted thrice", timed, "s")
    time_scoring(split)
    time_bootstraps(*(context.stores.result(job).folder for job in (events, products, training)))
    figure("peak memory of those", resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024, "MB", 4000)

    splits = ["msp_podcast"] * 3 + ["libritts_p"]
    planned = sum(planned_seconds(corpus, run) for corpus in splits for run in RUNS.values())
    whole = planned * timed / planned_seconds("msp_podcast", RUNS[TIMED_RUN]) + 4 * others
    figure("both corpora from embeddings, extrapolated from that run", whole / 3600, "core-hours", 8)
    figure("the same if the longest training always wins, by the planner's model", planned / 3600, "core-hours", 8)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
