"""Checks before the queue: that each disk has room for what a run will write, and that its caches can be written."""

import math
import os
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from speechrepro.core.downloads import Hub, Url, local_folder, staging_folder
from speechrepro.core.errors import InputError, Problems
from speechrepro.core.files import read_json
from speechrepro.core.jobs import Job
from speechrepro.core.store import RECORD, Stores

TRIFLE_BYTES = 1e9
# An estimate can be twice the truth: a sentence that recurs is stored once, and weights may come in 16 bits.
SURE_SHARE = 0.5


@dataclass(frozen=True)
class Writes:
    """The bytes still to be written under the `folder` that the config's `key` sets: as estimated, and at the least."""

    key: str
    folder: Path
    estimate: float
    least: float


@dataclass(frozen=True)
class Need:
    """What a run will write on one file system, largest first, and the bytes that are free there."""

    writes: tuple[Writes, ...]
    free: float

    @property
    def estimate(self) -> float:
        return sum(each.estimate for each in self.writes)

    @property
    def least(self) -> float:
        return sum(each.least for each in self.writes)

    @property
    def notable(self) -> list[Writes]:
        return [self.writes[0], *(each for each in self.writes[1:] if each.estimate >= TRIFLE_BYTES)]


def needs(jobs_left: Iterable[Job], absent: Iterable[Hub | Url], config: Mapping[str, Any]) -> list[Need]:
    """One for each file system that these jobs and downloads write to. It makes no folder."""
    wholes = list({job.result_key: job for job in jobs_left}.values())  # each part has the cost of the whole
    stores, downloads = Stores.of(config), Path(config["downloads"])
    folders = (
        ("store", stores.store, _of_jobs([job for job in wholes if not job.stage.scratch], stores)),
        ("scratch", Path(config["scratch"]), _of_jobs([job for job in wholes if job.stage.scratch], stores)),
        ("downloads", downloads, _of_downloads(absent, wholes, downloads)),
    )
    by_device = defaultdict(list)
    for key, folder, amounts in folders:
        estimate, least = 0.0, 0.0
        for most, fewest in amounts:
            estimate, least = estimate + max(0, most), least + max(0, fewest)
        if estimate:
            by_device[_existing(folder).stat().st_dev].append(Writes(key, folder.absolute(), estimate, least))
    return [
        Need(tuple(sorted(writes, key=lambda each: -each.estimate)), _free(writes[0].folder))
        for writes in by_device.values()
    ]


def _of_jobs(jobs: list[Job], stores: Stores) -> Iterator[tuple[float, float]]:
    """The estimate and the least, for each folder that they fill. Several jobs may share one folder of items."""
    estimates: dict[Path, float] = defaultdict(float)
    for job in jobs:
        if job.cost.disk_bytes:
            estimates[stores.items(job) if job.items_key else stores.partial(job)] += job.cost.disk_bytes
    finished = cache(_shards_of_results)
    for folder, estimate in estimates.items():
        sizes = _sizes(folder)
        # The shards of a finished result may hold these jobs' items (a smaller sample) or others (another task).
        begun = sum(size for file, size in sizes.items() if file not in finished(folder.parent))
        yield estimate - begun, SURE_SHARE * estimate - sum(sizes.values())


def _shards_of_results(stage_folder: Path) -> set[Path]:
    names = set()
    for record in stage_folder.glob(f"*/{RECORD}"):
        with suppress(OSError, ValueError, KeyError):  # a damaged result is not a finished one
            names.update(read_json(record)["shards"])
    return {stage_folder / name for name in names}


def _of_downloads(absent: Iterable[Hub | Url], jobs: list[Job], downloads: Path) -> Iterator[tuple[float, float]]:
    """The estimate and the least, for each download. A model's size follows from its parameters."""
    models = (value for job in jobs for value in job.settings.values() if hasattr(value, "parameters"))
    weights = {(model.base or model.files).source: 4 * model.parameters for model in models if model.files}
    for source in absent:
        estimate = (source.size + source.unpacked_size if isinstance(source, Url) else 0) or weights.get(source, 0)
        held = sum(_sizes(staging_folder(source, downloads)).values())
        if estimate and not (isinstance(source, Url) and source.members):  # its sizes are of what is lacking
            held += sum(_sizes(local_folder(source, downloads)).values())
        yield estimate - held, SURE_SHARE * estimate - held


def _sizes(folder: Path) -> dict[Path, int]:
    sizes = {}
    for file in (Path(parent, name) for parent, _, names in os.walk(folder) for name in names):
        with suppress(FileNotFoundError):  # a job that is still running has renamed it
            sizes[file] = file.stat().st_size
    return sizes


def _existing(folder: Path) -> Path:
    """The folder, or the nearest above it that exists."""
    folder = folder.resolve()
    return next(each for each in (folder, *folder.parents) if os.path.exists(each))  # noqa: PTH110  (never raises)


def _free(folder: Path) -> float:
    """Some network file systems give no sizes at all, which does not mean that they are full."""
    usage = shutil.disk_usage(_existing(folder))
    return usage.free if usage.total else math.inf


def describe(needs: Iterable[Need]) -> list[str]:
    """A line for each file system that gets more than a trifle."""
    lines = []
    for need in (need for need in needs if need.estimate >= TRIFLE_BYTES):
        room = f" That disk has {_in_words(need.free)} free" if need.free < math.inf else ""
        end = ", which may be too little." if need.free < need.estimate else "." if room else ""
        lines.append(f"Still to be written: {_places(need)}.{room}{end}")
    return lines


def check_room(needs: Iterable[Need]) -> None:
    """Refuses only a disk that would fill even if every estimate were twice too high. It cannot see quotas."""
    Problems(
        f"too little room: this run has yet to write {_places(need)}, and that disk has {_in_words(need.free)} free. "
        f"Free some space, or set {' or '.join(f'`{each.key}`' for each in need.notable)} to a folder on a larger disk."
        for need in needs
        if need.free < need.least
    ).check()


def _places(need: Need) -> str:
    return ", ".join(f"about {_in_words(each.estimate)} in {each.folder} (`{each.key}`)" for each in need.notable)


def _in_words(size: float) -> str:
    return f"{size / 1e9:,.{0 if size >= 1e10 else 1}f} GB" if size >= 1e9 else f"{size / 1e6:,.0f} MB"


def check_caches(on_cluster: bool) -> None:
    """Every job stops if it cannot write Snakemake's cache. Only a real write meets a full quota.

    Matplotlib makes do with a temporary folder, numba writes in the run's snapshot, and no job uses the hub's cache.
    """
    folder = user_cache_path("snakemake") / "snakemake/source-cache"
    try:
        with tempfile.TemporaryFile(dir=_existing(folder), buffering=0) as file:
            file.write(bytes(4096))
            os.fsync(file.fileno())
    except OSError as error:
        writer = "every node" if on_cluster else "you"
        raise InputError(
            f"Snakemake cannot write its cache in {folder} ({error.strerror}). "
            f"Set the environment variable XDG_CACHE_HOME to a folder that {writer} can write to."
        ) from error
