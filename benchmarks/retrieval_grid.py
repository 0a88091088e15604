"""One paper-sized run of each kind of job after the embeddings, and the whole grid's cost from those."""

import resource
import tempfile
from pathlib import Path

import numpy as np
from retrieval_planted import DESIGNS, cpu_seconds, figure, write_split

from speechrepro.core.files import read_json
from speechrepro.retrieval.composers import COMPOSERS
from speechrepro.retrieval.costs import Sizes
from speechrepro.retrieval.departures import PAPER_GRID
from speechrepro.retrieval.event_tables import Events
from speechrepro.retrieval.events import measure_events
from speechrepro.retrieval.journal import read_arrays
from speechrepro.retrieval.nap_tables import Naps, contrast_rows, experiment_rows
from speechrepro.retrieval.papers import PAPER
from speechrepro.retrieval.products import score_products
from speechrepro.retrieval.ranking import score_queries
from speechrepro.retrieval.requests import ask, pose
from speechrepro.retrieval.runs import run_composer
from speechrepro.retrieval.schedule import learned_runs
from speechrepro.retrieval.sides import EVALUATION, Side

EXPERIMENTS = ["composers", "scales", "priors", "budgets", "matched"]
BUDGETS, WEIGHTS = [0.01, 0.05, 0.1, 0.25, 1], [0.25, 1, 4]
RUNS, TIMED_RUN = learned_runs(EXPERIMENTS, BUDGETS), "full_state-deepsets-1"
MSP, DESIGN = PAPER["msp_podcast"], DESIGNS["msp_podcast"]


def time_scoring(scores: Path, calibration: Path) -> None:
    side = Side.load(scores, EVALUATION)
    requests, composer = ask(side, DESIGN), COMPOSERS["deepsets_r"](4, 64, 0)

    def score() -> None:
        score_queries(
            lambda part: composer.forward(part)[0], pose(requests, side, read_json(calibration), "full_state")
        )

    figure(f"scoring DeepSets+R at width 64, {len(requests):,} queries by 4,095", cpu_seconds(score), "s", 5)


def time_bootstraps(folder: Path) -> None:
    sums = {name: np.array([each] * 3) for name, each in read_arrays(folder / "products.npz").items()}
    counts, *_ = (sums.pop(key)[0] for key in ("counts", "distinct", "unfiltered"))
    sums |= dict.fromkeys(RUNS, np.array([read_arrays(folder / "run.npz")["sums"]] * 3))

    def bootstrap() -> None:
        for size in (2, 3, 4, 2, 3):  # MSP-Podcast's, and as many again as LibriTTS-P has
            naps = Naps(sums, counts, size)
            list(experiment_rows(naps, EXPERIMENTS, BUDGETS, WEIGHTS)), list(contrast_rows(naps))
        list(Events([read_arrays(folder / "events.npz")] * 4).contrast_rows())

    figure("all bootstraps", cpu_seconds(bootstrap), "s", 60)


def main(folder: Path) -> None:
    settings = {"sampling": MSP["pairs"], "design": vars(DESIGN), "positive_weights": WEIGHTS}
    files = write_split("msp_podcast", folder)
    others = cpu_seconds(lambda: measure_events(settings, *files, folder / "events.npz"))
    others += cpu_seconds(lambda: score_products(settings, *files, folder / "products.npz"))
    figure("relation metrics and Product, one MSP-Podcast split", others, "s")
    step = {"settings": settings | {"run": RUNS[TIMED_RUN] | {"seeds": MSP["seeds"]}, "grid": PAPER_GRID}}
    timed = cpu_seconds(lambda: run_composer(step, *files, folder / "run.npz", folder / "run.json"))
    figure("DeepSets on one MSP-Podcast split: three cells, each selected and refitted thrice", timed, "s")
    time_scoring(*files)
    time_bootstraps(folder)
    figure("peak memory of those", resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024, "MB", 4000)

    msp, libritts = Sizes(4, 8192, 256, 4096, 0.5, 6, 3), Sizes(3, 12_288, 512, 2048, 1.0, 2, 3)
    planned = sum(size.run_seconds(run, PAPER_GRID) for size in (msp, msp, msp, libritts) for run in RUNS.values())
    whole = planned * timed / msp.run_seconds(RUNS[TIMED_RUN], PAPER_GRID) + 4 * others
    figure("both corpora from embeddings, extrapolated from that run", whole / 3600, "core-hours", 8)
    figure("the same if the longest training always wins, by the planner's model", planned / 3600, "core-hours", 8)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
