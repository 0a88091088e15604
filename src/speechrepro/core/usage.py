"""Which runs use what in a store, so that one run can clear out its leftovers and never another's results."""

import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from speechrepro.core.errors import InputError
from speechrepro.core.files import digest, read_json, write_json, write_text
from speechrepro.core.jobs import Job
from speechrepro.core.store import Result, Stores, in_turn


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

    def register(self, provisional: bool = False) -> None:
        """Say what this run uses, before it relies on any of it. A `provisional` plan lets go of nothing."""
        if self._uses or self._file.exists():
            with self.locked():
                try:
                    before = read_json(self._file)
                except (FileNotFoundError, ValueError):
                    before = {"uses": [], "used": []}
                uses = self._uses.union(before["uses"] if provisional else ())
                record = {"id": self._id, "results": self._place, "uses": sorted(uses)}
                write_json(record | {"used": sorted(uses.union(before["used"]))}, self._file)

    def leftovers(self) -> tuple[list[Path], dict[Path, Path]]:
        """What this run used and no run uses now. Also the record and folder of each run that holds on to more."""
        records = self._records()
        used = {entry for record in records.values() if record["id"] == self._id for entry in record["used"]}
        others = {file: set(record["uses"]) for file, record in records.items() if file != self._file}
        holders = {
            file: (self.root / records[file]["results"]).resolve()
            for file in others
            if others[file] & (used - self._uses)
        }
        paths = []
        for entry in sorted(used.difference(*others.values())):
            result, items, partial = (self.root / f"{entry}{suffix}" for suffix in ("", ".items", ".partial"))
            if entry not in self._uses:
                paths += [result, items, partial]
            else:  # what killed jobs left. A checkpoint stays until its result is whole.
                paths += [*items.glob("*/*.partial"), *([partial] if Result(result).record() else partial.glob("*/"))]
        return [path for path in paths if path.exists()], holders
