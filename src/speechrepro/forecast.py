"""`speechrepro plan`: what a config needs, before an allocation is spent on it."""

import shutil
import textwrap
from collections.abc import Iterator
from pathlib import Path

from speechrepro.core.jobs import walk
from speechrepro.run import Run

ROW = "{:<15}{:>7}{:>15}{:>11}{:>12}{:>12}"


def describe(run: Run, file: Path) -> Iterator[str]:
    left, device = run.jobs_left(), run.config["device"]
    yield ROW.format("study", "jobs", "speech hours", "disk GB", "GPU hours", "CPU hours")
    for study, tables in run.tables.items():
        plan, jobs = run.plans[study], walk([tables])
        costs = [job.cost for job in jobs if job.part is None]
        hours = sum(cost.seconds(device) for cost in costs) / 3600
        gpu_hours = 0 if device == "cpu" else sum(cost.gpu_seconds or 0 for cost in costs) / 3600
        gigabytes = (plan.download_bytes + sum(cost.disk_bytes for cost in costs)) / 1e9
        figures = map(_rough, (plan.speech_hours, gigabytes, gpu_hours, hours - gpu_hours))
        yield ROW.format(study, len({job.key for job in jobs} & {job.key for job in left}), *figures)
    yield f"\n{len(left):,} jobs are left to run, with the report."
    where = "on CPUs" if device == "cpu" else "with the GPU rules on GPUs"
    yield f"The other figures are estimates, for a run from nothing {where}. Their basis:"
    for study in run.tables:
        yield textwrap.fill(f"{study}: {run.plans[study].basis}", 110, initial_indent="  ", subsequent_indent="    ")

    absent = dict.fromkeys(source.origin for source in run.absent(run.jobs.values()))
    programs = [
        f"{program}, for `--profile slurm` only: {how}"
        for program, how in (("conda", "install Miniforge, or load its module"), ("sbatch", "run on a login node"))
        if shutil.which(program) is None
    ]
    for heading, lines in (
        ("Data for you to bring", run.left_out),
        (f"Not downloaded yet; a run fetches them, as does `speechrepro run {file} download`", list(absent)),
        ("Missing software", [*run.missing_software(run.plans, in_conda_envs=False), *programs]),
    ):
        if lines:
            yield "\n  ".join([f"\n{heading}:", *lines])


def _rough(number: float) -> str:
    return "<0.1" if number < 0.1 else f"~{float(f'{number:.2g}'):,g}"
