"""What `speechrepro plan` and `speechrepro clean` say of a planned run: what it needs, and what it no longer does."""

import shutil
import textwrap
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from speechrepro.core import room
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
        ("Disk", room.describe(run.room_needed())),
        ("Data for you to bring", run.left_out),
        (f"Not downloaded yet; a run fetches them, as does `speechrepro run {file} download`", list(absent)),
        ("Missing software", [*run.missing_software(run.plans, in_conda_envs=False), *programs]),
    ):
        if lines:
            yield "\n  ".join([f"\n{heading}:", *lines])


def _rough(number: float) -> str:
    return "<0.1" if number < 0.1 else f"~{float(f'{number:.2g}'):,g}"


def clean(run: Run, remove: bool) -> None:
    """List the leftovers by stage, and remove them if asked. What the config needs, or another run uses, stays."""
    if not (run.results / ".run-id").exists():
        print(f"Nothing to remove: no run has used a store from {run.results}.")
        return
    run.lock()
    total = count = 0
    for usage in (usage for usage in run.usage() if usage.root.is_dir()):
        with usage.locked():
            paths, holders = usage.leftovers()
            sizes: dict[Path, list[int]] = defaultdict(list)
            for path in paths:
                sizes[usage.root / path.relative_to(usage.root).parts[0]].append(_size(path))
            for stage, each in sizes.items():
                print(f"{_in_words(sum(each)):>10}  {len(each):>5} in {stage}")
            for record, folder in holders.items():
                hint = "" if folder.exists() else f" That folder is not there; if its run is gone, delete {record}."
                if folder == run.results.resolve():
                    print(f"More is kept in {usage.root} until a run of this config has finished.")
                else:
                    print(f"More is kept because the run in {folder} uses it.{hint}")
            for path in paths if remove else ():
                shutil.rmtree(path) if path.is_dir() else path.unlink()
        total, count = total + sum(map(sum, sizes.values())), count + len(paths)
    if not count:
        print("Nothing to remove.")
    else:
        print(f"Removed {_in_words(total)}." if remove else f"Add --yes to remove these {_in_words(total)}.")


def _size(path: Path) -> int:
    return sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())


def _in_words(size: int) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.1f} MB"
