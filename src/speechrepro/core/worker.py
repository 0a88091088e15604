"""Running one job: what its stage's function is handed, and the log, checks and record around it."""

import gc
import io
import secrets
import shutil
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

import numpy as np

from speechrepro.core.errors import CAUSE_HEADING, DamagedFile, InputError, naming_disk_faults
from speechrepro.core.files import PathLike, read_arrays, write_arrays
from speechrepro.core.fingerprint import PACKAGE, Source
from speechrepro.core.inputs import FileCache
from speechrepro.core.items import Item, Locations, hashed, write_items
from speechrepro.core.jobs import Job, Schedule, each_job
from speechrepro.core.node import environment, limit_threads, peak_megabytes, pick_device
from speechrepro.core.store import Stores, in_turn

if TYPE_CHECKING:
    import torch


class Checkpoint:
    """Named arrays that a long job saves now and then, so that a killed one carries on. No `path` keeps nothing."""

    def __init__(self, path: Path | None = None, seconds: float = 20, check: Callable[[], None] = lambda: None) -> None:
        self._path, self._seconds, self._check = path, seconds, check
        self._saved_at = time.monotonic()
        self.arrays: dict[str, np.ndarray] = {}
        with suppress(FileNotFoundError, DamagedFile):  # then it starts afresh
            self.arrays = read_arrays(path) if path else {}

    @property
    def due(self) -> bool:
        return time.monotonic() - self._saved_at >= self._seconds

    def record(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Add these, and save if it is time."""
        self.arrays |= arrays
        if self.due:
            self.save()

    def forget(self, prefix: str) -> None:
        self.arrays = {name: array for name, array in self.arrays.items() if not name.startswith(prefix)}

    def save(self) -> None:
        if self._path:
            self._check()
            write_arrays(self.arrays, self._path)
        self._saved_at = time.monotonic()


class Work:
    """What a stage's function works with. It writes its files into `output`, which becomes the job's result.

    `device_setting`, `threads` and `local_disk` are the node's, and must not change that result.
    """

    def __init__(
        self, job: Job, stores: Stores, files: FileCache, device: str = "auto", threads: int = 1, local_disk: str = ""
    ) -> None:
        self.job, self.stores, self.files = job, stores, files
        self.device_setting, self.threads, self.local_disk = device, threads, local_disk or tempfile.gettempdir()
        self.output = stores.partial(job) / secrets.token_hex(4)
        self._record: dict[str, Any] = {"shards": {}}
        self._source_stamps: list[tuple[int, int]] = []

    @property
    def device(self) -> "torch.device":
        return pick_device(self.device_setting)

    def input(self, name: str) -> Any:
        """The folder of the result read under `name`, or a list or map of them, or None, as the plan gave it."""
        return each_job(self.job.inputs.get(name), lambda job: self.stores.result(job).checked())

    def share(self, count: int) -> range:
        """Which of `count` items or steps fall to this job. The job that ends the work answers for all."""
        part, parts = self.job.part, self.job.parts
        return range(count) if part is None else range(count * part // parts, count * (part + 1) // parts)

    def keep_items(
        self, names: Sequence[str], arithmetic: Callable[[], str], make: Callable[[list[int]], Iterable[Item]]
    ) -> None:
        """Make the result a list of items, one for each of `names`, for `Items` to read.

        If the store has them all in one arithmetic, neither function is called. Otherwise `arithmetic()` names this
        node's, and `make(numbers)` gives those of this job's share that the store lacks in it, in any order.
        """
        folder, wanted = self.stores.items(self.job), hashed(names)
        held = {each.name: Locations.find(each, wanted) for each in sorted(folder.glob("*/"))}
        whole = [name for name, locations in held.items() if (locations.shard >= 0).all()]
        used = whole[0] if len(whole) == 1 else arithmetic()
        used = whole[0] if whole and used not in whole else used
        lacks = held[used].shard < 0 if used in held else np.ones(len(names), bool)
        first = np.unique(wanted, return_index=True)[1]
        missing = sorted(number for number in first[lacks[first]].tolist() if number in self.share(len(names)))
        print(f"making {len(missing):,} of {len(names):,} items, in {used}")
        made = write_items(folder / used, wanted, make(missing), self.check) if missing else 0
        self._record |= {"arithmetic": used, "items made": made}
        if self.job.part is None:
            locations = Locations.find(folder / used, wanted)
            if (locations.shard < 0).any():
                raise RuntimeError(f"{self.job} did not make all of its items")
            self._record["shards"] = locations.save(self.output, folder.parent)

    def checkpoint(self, arithmetic: str = "float32", seconds: float = 20) -> Checkpoint:
        """Shared by every job that works on this result in this arithmetic, and removed when the result is whole."""
        return Checkpoint(self.stores.partial(self.job) / f"{arithmetic}.npz", seconds, self.check)

    def check(self) -> None:
        """Nothing may be stored under a key that was made from other bytes."""
        for each in self.job.outside_inputs:
            each.check_unchanged()
        files = sorted(file for file in PACKAGE.rglob("*") if "__pycache__" not in file.parts and file.is_file())
        stamps = [(status.st_ino, status.st_ctime_ns) for status in (file.stat() for file in files)]
        if stamps != self._source_stamps:
            source, messages = Source(), self.job.stage.version is None
            if any(source.fingerprint(target, messages) != planned for target, planned in self.job.code.items()):
                raise InputError(f"the code of {self.job.stage.name} has changed since this run began; run again")
            self._source_stamps = stamps

    def run(self) -> None:
        """Make the job's result, unless the store has it. A second copy of a job waits for the first."""
        job, result, partial = self.job, self.stores.result(self.job), self.stores.partial(self.job)
        if result.record() is None:
            with in_turn(partial / f"{job.key}.lock"):
                if result.record() is None:
                    self._make()
        if job.part is None:
            shutil.rmtree(partial, ignore_errors=True)

    def _make(self) -> None:
        job, started = self.job, time.monotonic()
        self.check()
        self.output.mkdir(parents=True)
        try:
            with self.files:
                job.stage.code.load()(self, **job.settings, **job.hints)
            self.check()
            made = {"job": repr(job), "seconds": time.monotonic() - started}
            made |= {"peak_mb": peak_megabytes(), "ran with": environment()}
            self.stores.result(job).commit(self.output, made | self._record)
        finally:
            shutil.rmtree(self.output, ignore_errors=True)


def run_scheduled(schedule_file: PathLike, key: str, threads: int, local_disk: str = "") -> None:
    schedule = Schedule.load(schedule_file)
    config = schedule.config
    if job := schedule.job(key):
        print(job)
        Work(job, Stores.of(config), FileCache(config["results"]), config["device"], threads, local_disk).run()


class _Log(io.TextIOBase):
    """Gives each drawing of a progress bar a line of its own, which `terminal` gets as well."""

    encoding = "utf-8"

    def __init__(self, file: TextIO, terminal: TextIO | None) -> None:
        self.file, self.terminal = file, terminal

    def write(self, text: str) -> int:
        if text.startswith("\r") and text.strip():
            text = text.strip() + "\n"
            if self.terminal:
                self.terminal.write(text)
        return self.file.write(text)


@contextmanager
def logged(log: PathLike, threads: int, watched: bool = False) -> Iterator[None]:
    """Surrounds a rule's work. A failure ends its log with the cause, after any traceback.

    The log of a `watched` job is read by its run. Any other job shows its progress and that cause on the terminal.
    """
    limit_threads(threads)
    with Path(log).open("w", encoding="utf-8", buffering=1) as file:
        stream = _Log(file, None if watched else sys.stderr)
        try:
            with redirect_stdout(stream), redirect_stderr(stream), naming_disk_faults():
                yield
        except Exception as error:
            cause = str(error)
            if not isinstance(error, InputError):
                traceback.print_exc(file=file)
                cause = f"{type(error).__name__}: {error}"
            print(f"\n{CAUSE_HEADING}\n{cause}", file=file)
            sys.exit(1 if watched else f"Error: {cause}\nThe log is {log}")
    if "triton" not in sys.modules:  # which would report what is frozen as leaks
        gc.freeze()  # spares the collector a walk over torch's objects at exit
