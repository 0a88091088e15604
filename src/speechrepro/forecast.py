"""`speechrepro plan`: what a config needs, before an allocation is spent on it."""

import shutil
import textwrap
from collections.abc import Iterator
from pathlib import Path

from speechrepro import launcher
from speechrepro.core.config import load_config, read_yaml
from speechrepro.core.downloads import Folder, marker_path
from speechrepro.studies import missing_software, plan_studies

ROW = "{:<15}{:>7}{:>15}{:>11}{:>12}{:>12}"


def describe(file: Path) -> Iterator[str]:
    config = load_config(read_yaml(file), launcher.WORKFLOW / "config", [file])
    plans = plan_studies(config)
    estimates = {study: plan.estimate() for study, plan in plans.items() if plan.runs}
    jobs = launcher.jobs_left(file)

    yield ROW.format("study", "jobs", "speech hours", "disk GB", "GPU hours", "CPU hours")
    for study, cost in estimates.items():
        figures = (_rough(n) for n in (cost.speech_hours, cost.disk_gb, cost.gpu_hours, cost.cpu_hours))
        yield ROW.format(study, sum(count for rule, count in jobs.items() if rule.startswith(study)), *figures)
    yield f"\n{sum(jobs.values()):,} jobs are left to run, with downloads and the report."
    yield "The other figures are estimates, for a run from nothing with the GPU rules on GPUs. Their basis:"
    for study, cost in estimates.items():
        yield textwrap.fill(f"{study}: {cost.basis}", 110, initial_indent="  ", subsequent_indent="    ")

    sources = dict.fromkeys(s for study in estimates for s in plans[study].sources if not isinstance(s, Folder))
    absent = dict.fromkeys(s.origin for s in sources if not marker_path(s, config["downloads"]).exists())
    programs = [
        f"{program}, for `--profile slurm` only: {how}"
        for program, how in (("conda", "install Miniforge, or load its module"), ("sbatch", "run on a login node"))
        if shutil.which(program) is None
    ]
    for heading, lines in (
        ("Data for you to bring", [line for plan in plans.values() for line in plan.left_out]),
        (f"Not downloaded yet; a run fetches them, as does `speechrepro run {file} download`", list(absent)),
        ("Missing software", [*missing_software(plans.values(), in_conda_envs=False), *programs]),
    ):
        if lines:
            yield "\n  ".join([f"\n{heading}:", *lines])


def _rough(number: float) -> str:
    return "<0.1" if number < 0.1 else f"~{float(f'{number:.2g}'):,g}"
