"""`speechrepro clean`: what a run has left in its stores and no longer needs."""

import shutil
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

from speechrepro.core.errors import InputError
from speechrepro.run import Run


def clean(run: Run, remove: bool) -> None:
    """List the leftovers by stage, and remove them if asked. What the config needs, or another run uses, stays."""
    if not (run.results / ".run-id").exists():
        print(f"Nothing to remove: no run has used a store from {run.results}.")
        return
    run.lock()
    if run.out_of_date() and run.absent(run.jobs.values()):
        raise InputError("what this config needs is not known until its models are downloaded; run `download` first")
    total = count = 0
    for usage in (usage for usage in run.usage() if usage.root.is_dir()):
        with ExitStack() as held:
            if remove:
                usage.register()
                held.enter_context(usage.locked())
            paths, holders = usage.leftovers()
            sizes: dict[Path, list[int]] = defaultdict(list)
            for path in paths:
                sizes[usage.root / path.relative_to(usage.root).parts[0]].append(_size(path))
            for stage, each in sizes.items():
                print(f"{_in_words(sum(each)):>10}  {len(each):>5} in {stage}")
            for record, folder in holders.items():
                hint = "" if folder.exists() else f" That folder is not there; if its run is gone, delete {record}."
                print(f"More is kept because the run in {folder} uses it.{hint}")
            for path in paths if remove else ():
                _remove(path)
        total, count = total + sum(map(sum, sizes.values())), count + len(paths)
    if not count:
        print("Nothing to remove.")
    else:
        print(f"Removed {_in_words(total)}." if remove else f"Add --yes to remove these {_in_words(total)}.")


def _size(path: Path) -> int:
    return sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())


def _in_words(size: int) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.1f} MB"


def _remove(path: Path) -> None:
    try:
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    except PermissionError as error:
        raise InputError(f"{error.filename} cannot be removed: {error.strerror}") from error
