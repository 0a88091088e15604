"""Where a run stands: its jobs, what has happened to each, and the time that is left. It loads no large library."""

import json
import re
import time
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import asdict, dataclass, field
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any, Self

JOURNAL = ".journal.jsonl"
DONE, RUNNING, QUEUED, FAILED, BLOCKED, LEFT = STATES = ("done", "running", "queued", "failed", "blocked", "left")
START_SECONDS = 3  # of each job, which its cost leaves out
LOG_TAIL_BYTES = 100_000
PROGRESS_LINE = re.compile(r"(?P<label>.+?): +(?P<percent>\d+)%\|.*<(?P<left>[\d:]+)?")


@dataclass
class Entry:
    """One job. `seconds` is its estimate, `reads` has keys, and `record` is the file that ends its result."""

    key: str
    stage: str
    label: str
    seconds: float
    reads: list[str]
    record: str
    threads: int = 1
    state: str = LEFT
    since: float = 0
    took: float | None = None
    cause: str = ""
    log: str = ""


@dataclass
class Journal:
    """The run's plan on its first line, and then one line for each change, so that a kill at any time leaves it whole.

    Paths are relative to `results`. `slurm_name` is that of its jobs on a cluster, and `cores` is for a local run.
    """

    results: Path
    entries: dict[str, Entry]
    cores: int = 1
    slurm_name: str = ""
    began: float = field(default_factory=time.time)
    published_the_rest: bool = False

    def save(self) -> None:
        head: dict[str, Any] = {"cores": self.cores, "slurm_name": self.slurm_name, "began": self.began}
        head["published_the_rest"] = self.published_the_rest
        head["entries"] = [asdict(entry) for entry in self.entries.values()]
        (partial := self.results / f"{JOURNAL}.partial").write_text(json.dumps(head) + "\n")
        partial.replace(self.results / JOURNAL)

    @classmethod
    def load(cls, results: Path) -> Self:
        head, *changes = map(json.loads, (results / JOURNAL).read_text().split("\n")[:-1])
        journal = cls(results, {entry["key"]: Entry(**entry) for entry in head.pop("entries")}, **head)
        for change in changes:
            vars(journal.entries[change["key"]]).update(change)
        return journal

    def note(self, key: str, **change: Any) -> None:
        vars(self.entries[key]).update(change)
        with (self.results / JOURNAL).open("a") as file:
            file.write(json.dumps({"key": key, **change}) + "\n")

    def in_order(self) -> list[Entry]:
        keys = TopologicalSorter({key: entry.reads for key, entry in self.entries.items()}).static_order()
        return [self.entries[key] for key in keys if key in self.entries]

    def by_state(self) -> dict[str, list[Entry]]:
        """A job is blocked if it needs one that has failed."""
        found: dict[str, list[Entry]] = {state: [] for state in STATES}
        lost: set[str] = set()
        for entry in self.in_order():
            state = BLOCKED if entry.state == LEFT and lost.intersection(entry.reads) else entry.state
            found[state].append(entry)
            if state in (FAILED, BLOCKED):
                lost.add(entry.key)
        return found

    def log_of(self, entry: Entry) -> Path:
        return self.results / (entry.log or log_name(entry.stage, entry.key))

    def progress_of(self, entry: Entry) -> tuple[str, float | None]:
        """The last bar in a running job's log, in words, and the seconds that it says are left."""
        lines = tail(self.log_of(entry)).splitlines()
        if not (bar := lines and PROGRESS_LINE.match(lines[-1])) or bar["percent"] == "100":
            return "", None
        parts = reversed(bar["left"].split(":")) if bar["left"] else ()
        return f"{bar['label']} {bar['percent']}%", sum(int(part) * 60**at for at, part in enumerate(parts)) or None

    def seconds_left(self) -> float:
        """The longer of the longest chain, and all the work shared among the cores or the cluster's running jobs.

        Each stage's estimates are scaled by what its finished jobs took. Time in the queue is unknown, and left out.
        """
        states, by_stage = self.by_state(), defaultdict(list)
        for entry in (entry for entry in states[DONE] if entry.took is not None):
            by_stage[entry.stage].append(entry)
        paces = {stage: _pace(entries) for stage, entries in by_stage.items()}
        waiting, work = {entry.key for state in (RUNNING, QUEUED, LEFT) for entry in states[state]}, 0.0
        ends: dict[str, float] = {}
        for entry in (entry for entry in self.in_order() if entry.key in waiting):
            seconds = (entry.seconds + START_SECONDS) * paces.get(entry.stage, 1)
            if entry.state == RUNNING:
                seconds = self.progress_of(entry)[1] or max(seconds - (time.time() - entry.since), seconds / 10)
            ends[entry.key] = seconds + max((ends.get(key, 0) for key in entry.reads), default=0)
            work += seconds * (1 if self.slurm_name else min(entry.threads, self.cores))
        side_by_side = (len(states[RUNNING]) or len(states[QUEUED]) or 1) if self.slurm_name else self.cores
        return max([work / side_by_side, *ends.values()])

    def see_queue(self, started: Collection[str], waiting: Collection[str]) -> None:
        """SLURM's word on these keys. It is not saved, since a reader can ask again."""
        for entry in (entry for entry in self.entries.values() if entry.state != DONE):
            if entry.key in started and entry.state != RUNNING:
                entry.state, entry.since = RUNNING, time.time()
            elif entry.key in waiting:
                entry.state = QUEUED


def _pace(entries: Iterable[Entry]) -> float:
    times = [(entry.took or 0, entry.seconds + START_SECONDS) for entry in entries]
    return sum(took for took, _ in times) / sum(estimate for _, estimate in times)


def log_name(stage: str, key: str) -> str:
    return f"logs/{stage}/{key}.log"


def tail(log: Path) -> str:
    """Empty if there is no such log."""
    try:
        with log.open("rb") as file:
            file.seek(max(0, log.stat().st_size - LOG_TAIL_BYTES))
            return file.read().decode(errors="replace")
    except OSError:
        return ""
