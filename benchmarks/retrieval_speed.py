"""Composer updates and `speechrelcal` at the paper's size, beside the plain versions in ../shared/relcal."""

import subprocess
import sys
import tempfile
from pathlib import Path

from harness import compare
from retrieval_planted import DESIGNS, cpu_seconds, figure, planted_panel

from speechrepro.retrieval.composers.training import Hyperparameters, Trainer
from speechrepro.retrieval.queries import build_queries, make_batch
from speechrepro.retrieval.splits import EVALUATION, PairSampling, calibrate

RELCAL = Path(__file__).parents[2] / "shared/relcal"
UPDATES = 1000


def run_command(*arguments: object) -> tuple[float, float]:
    """CPU seconds and peak megabytes of the whole command."""
    # Through a small process, since a child's peak memory starts at its parent's.
    measure = "import subprocess as s,sys; s.run(sys.argv[1:],check=True,stdout=s.DEVNULL); "
    measure += "import resource as r; u=r.getrusage(r.RUSAGE_CHILDREN); print(u.ru_utime+u.ru_stime,u.ru_maxrss/1024)"
    command = [sys.executable, "-c", measure, sys.executable, "-m", "speechrepro.retrieval.cli", *map(str, arguments)]
    seconds, megabytes = subprocess.run(command, check=True, capture_output=True).stdout.split()
    return float(seconds), float(megabytes)


def time_updates(plain) -> None:
    panel, subsets = planted_panel("msp_podcast")
    utterances = panel[subsets == EVALUATION]
    queries = build_queries(utterances, DESIGNS["msp_podcast"])
    fits = calibrate(utterances, PairSampling(200_000, 0, None), [1.0])[0]
    plain.update_seconds(16, updates=3)
    for width in (16, 64):
        baseline = cpu_seconds(lambda: plain.update_seconds(width)) / 100  # noqa: B023
        # The paper trains on two conditions; the plain update computes all four either way.
        for model, conditions in (("deepsets", 2), ("deepsets_r", 2), ("deepsets", 4), ("deepsets_r", 4)):
            batch = make_batch(queries[queries.sizes == conditions], utterances, fits, "full_state")
            trainer = Trainer(Hyperparameters(model, width, 0.001, 0.01, 0), batch)
            trainer.update()
            ours = cpu_seconds(lambda: [trainer.update() for _ in range(UPDATES)]) / UPDATES  # noqa: B023
            compare(f"{model} update, width {width}, {conditions} conditions", baseline=baseline, ours=ours, goal=10)


def time_commands(plain, folder: Path) -> None:
    sizes = ["--speakers", "256", "--utterances", "16", "--pairs", "2000000", "--references", "1"]
    subprocess.run([sys.executable, RELCAL / "planted.py", folder, *sizes], check=True)
    pairs = folder / "calibration.csv"
    seconds, megabytes = run_command("calibrate", "--pairs", pairs, "--output", folder / "calibration.json")
    baseline = cpu_seconds(lambda: plain.calibrate_seconds(pairs))
    compare("speechrelcal calibrate, 8 million rows", baseline=baseline, ours=seconds, goal=6)
    figure("speechrelcal calibrate, peak memory", megabytes, "MB", 1000)
    figure("speechrelcal --help", run_command("--help")[0], "s", 0.3)


if __name__ == "__main__":
    if not RELCAL.is_dir():
        sys.exit(print(f"skipped: the baselines in {RELCAL} are not here"))
    sys.path.insert(0, str(RELCAL))
    sys.dont_write_bytecode = True
    import plain

    time_updates(plain)
    with tempfile.TemporaryDirectory() as scratch:
        time_commands(plain, Path(scratch))
