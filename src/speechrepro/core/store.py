"""Where results lie, each in a folder named by its key. Nothing is overwritten, so configs and people can share it.

STAGE/KEY/            a result's files, and result.json, which lists them. It appears whole or not at all
STAGE/KEY.partial/    the checkpoints and unfinished files of the jobs that are making it
STAGE/KEY.items/      shards of items (items.py)
runs/                 what each results folder uses, so that none cleans away what another needs
"""

import fcntl
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from speechrepro.core.errors import InputError
from speechrepro.core.files import digest, file_sha256, read_json, write_json, write_text
from speechrepro.core.jobs import Job, Stage

RECORD = "result.json"


@dataclass(frozen=True)
class Stores:
    """The config's `store`, and one of the same layout under `scratch` for what is quick to lose."""

    store: Path
    scratch: Path

    @classmethod
    def of(cls, config: Mapping[str, Any]) -> Self:
        return cls(Path(config["store"] or Path(config["results"], "store")), Path(config["scratch"], "store"))

    def root(self, stage: Stage) -> Path:
        return self.scratch if stage.scratch else self.store

    def result(self, job: Job) -> "Result":
        return Result(self.root(job.stage) / job.stage.name / job.key)

    def partial(self, job: Job) -> Path:
        """Shared by all the parts of one result."""
        return self.root(job.stage) / job.stage.name / f"{job.result_key}.partial"

    def items(self, job: Job) -> Path:
        return self.root(job.stage) / job.stage.name / f"{job.items_key}.items"


@dataclass(frozen=True)
class Result:
    folder: Path

    def record(self) -> dict[str, Any] | None:
        """None unless the result is whole: every file that it lists is there, at its size."""
        try:
            record: dict[str, Any] = read_json(self.folder / RECORD)
            sizes = {self.folder / name: file["bytes"] for name, file in record["files"].items()}
            sizes |= {self.folder.parent / name: size for name, size in record["shards"].items()}
            return record if all(file.stat().st_size == size for file, size in sizes.items()) else None
        except (FileNotFoundError, NotADirectoryError, ValueError, KeyError):
            return None

    def checked_files(self) -> dict[str, str]:
        """Each file's name and SHA-256, once they are seen to be those that were stored."""
        if (record := self.record()) is None:
            raise InputError(f"{self.folder} is missing or damaged; run again, and it is remade")
        hashes = {name: file["sha256"] for name, file in record["files"].items()}
        for name, sha256 in hashes.items():
            if file_sha256(self.folder / name) != sha256:
                (self.folder / name).unlink(missing_ok=True)
                raise InputError(f"{self.folder / name} was damaged or edited; run again, and it is remade")
        return hashes

    def checked(self) -> Path:
        self.checked_files()
        return self.folder

    def commit(self, written: Path, record: dict[str, Any]) -> None:
        """Move the folder `written` into place. If another job got there first, its result stands."""
        files = {}
        for file in sorted(file for file in written.rglob("*") if file.is_file()):
            files[file.relative_to(written).as_posix()] = {"bytes": file.stat().st_size, "sha256": file_sha256(file)}
        write_json({**record, "files": files}, written / RECORD)
        if self.record() is None:
            with suppress(FileNotFoundError):  # what lies there is damaged
                shutil.rmtree(self.folder.rename(written.with_name(secrets.token_hex(4))))
            try:
                written.rename(self.folder)
            except OSError:
                if self.record() is None:
                    raise


@contextmanager
def in_turn(lock: Path) -> Iterator[None]:
    """Wait for others who hold `lock`. It dies with its process, and a file system without locks goes without."""
    lock.parent.mkdir(parents=True, exist_ok=True)
    with lock.open("a") as file:
        with suppress(OSError):
            fcntl.flock(file, fcntl.LOCK_EX)
        yield


def run_id(results: Path) -> str:
    """It moves with the folder, and a new folder in the old place has another."""
    if not (file := results / ".run-id").exists():
        write_text(secrets.token_hex(8), file)
    return file.read_text()


class Usage:
    """One run's record in one store, under runs/: the entries that it `uses` now, and all that it has `used`.

    An entry is STAGE/KEY, and stands for that key's result, its items and its partial work.
    """

    def __init__(self, root: Path, results: Path, jobs: Iterable[Job], stores: Stores) -> None:
        self.root, self._id = root, run_id(results)
        # Relative, so that a folder and its store can move together. A copy of the folder is another run.
        self._place = os.path.relpath(results.resolve(), root.resolve())
        self._file = root / "runs" / f"{digest(self._id, self._place)}.json"
        own = [job for job in jobs if stores.root(job.stage) == root]
        self._uses = {f"{job.stage.name}/{key}" for job in own for key in (job.key, job.items_key) if key}

    def _records(self) -> dict[Path, dict[str, Any]]:
        records = {}
        for file in sorted(self.root.glob("runs/[!.]*.json")):
            try:
                records[file] = read_json(file)
            except (OSError, ValueError) as error:
                raise InputError(f"{file} cannot be read, so it is unknown what that run uses ({error})") from error
        return records

    @contextmanager
    def locked(self) -> Iterator[None]:
        with in_turn(self.root / "runs" / ".lock"):
            yield

    def register(self, finished: bool = False) -> None:
        """Say what this run uses, before it relies on any of it. Only a `finished` run lets go of anything."""
        if self._uses or self._file.exists():
            with self.locked():
                try:
                    before = read_json(self._file)
                except (FileNotFoundError, ValueError):
                    before = {"uses": [], "used": []}
                uses = self._uses.union(() if finished else before["uses"])
                record = {"id": self._id, "results": self._place, "uses": sorted(uses)}
                write_json(record | {"used": sorted(uses.union(before["used"]))}, self._file)

    def leftovers(self) -> tuple[list[Path], dict[Path, Path]]:
        """What this run used and no run uses now. Also the record and folder of each run that holds on to more.

        That may be this run itself, if its config has changed since it last finished.
        """
        records = self._records()
        used = {entry for record in records.values() if record["id"] == self._id for entry in record["used"]}
        uses = {file: set(record["uses"]) for file, record in records.items()}
        holding = [file for file in uses if uses[file] & (used - self._uses)]
        own, paths = self._uses | uses.pop(self._file, set()), []
        for entry in sorted(used.difference(*uses.values())):
            result, items, partial = (self.root / f"{entry}{suffix}" for suffix in ("", ".items", ".partial"))
            if entry not in own:
                paths += [result, items, partial]
            else:  # what killed jobs left. A checkpoint stays until its result is whole.
                paths += [*items.glob("*/*.partial"), *([partial] if Result(result).record() else partial.glob("*/"))]
        holders = {file: (self.root / records[file]["results"]).resolve() for file in holding}
        return [path for path in paths if path.exists()], holders
