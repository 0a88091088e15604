"""Where a run stands, in words: for `speechrepro status`, and for the terminal of the run itself."""

import json
import os
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from speechrepro.core.errors import InputError
from speechrepro.launch.journal import BLOCKED, DONE, FAILED, JOURNAL, LEFT, QUEUED, RUNNING, STATES, Entry, Journal
from speechrepro.launch.slurm import queued_jobs
from speechrepro.report.manifest import UNFINISHED

MOST_LISTED, MOST_LINES_OF_A_CAUSE = 10, 12
SQUEUE_SECONDS = 10


def duration(seconds: float) -> str:
    for unit, size in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.0f} s"


def overview(journal: Journal) -> str:
    """Such as `12 of 37 jobs done, 2 running, 1 failed; about 3 min left`."""
    states = journal.by_state()
    others = "".join(f", {len(states[state])} {state}" for state in (RUNNING, QUEUED, FAILED, BLOCKED) if states[state])
    left = f"; about {duration(seconds)} left" if (seconds := journal.seconds_left()) else ""
    return f"{len(states[DONE])} of {len(journal.entries)} jobs done{others}{left}"


def running_jobs(journal: Journal) -> Iterator[str]:
    running = journal.by_state()[RUNNING]
    for entry in running[:MOST_LISTED]:
        yield f"  {entry.label}  {journal.progress_of(entry)[0]}".rstrip()
    if len(running) > MOST_LISTED:
        yield f"  and {len(running) - MOST_LISTED} more"


def failed_jobs(journal: Journal) -> Iterator[str]:
    """Jobs with one cause are listed together, since a broken model fails on every task."""
    by_cause = defaultdict(list)
    for entry in journal.by_state()[FAILED]:
        by_cause[entry.cause].append(entry)
    for cause, entries in by_cause.items():
        yield f"Failed: {_labels(entries)}"
        lines = cause.splitlines()
        yield from (f"  {line}" for line in lines[:MOST_LINES_OF_A_CAUSE])
        if len(lines) > MOST_LINES_OF_A_CAUSE:
            yield f"  and {len(lines) - MOST_LINES_OF_A_CAUSE} more lines"
        if (log := journal.log_of(entries[0])).exists():
            yield f"  log: {os.path.normpath(log)}"


def _labels(entries: list[Entry]) -> str:
    more = f"; and {len(entries) - MOST_LISTED} more" if len(entries) > MOST_LISTED else ""
    return "; ".join(entry.label for entry in entries[:MOST_LISTED]) + more


def status(results: Path) -> Iterable[str]:
    """It needs neither the config nor a live Snakemake, and changes nothing."""
    live, unfinished = _is_locked(results), (results / UNFINISHED).exists()
    if not (results / JOURNAL).exists():
        if live:
            return [f"The run in {results} is starting: it downloads what it lacks, and builds its envs."]
        if unfinished:
            return [f"The last run in {results} stopped before its first job. Run it again to see why."]
        return [f"The run in {results} has finished."]
    try:
        journal = Journal.load(results)
    except (ValueError, TypeError, KeyError) as error:
        raise InputError(f"{results / JOURNAL} is damaged; the next run writes it anew") from error
    warnings = _bring_up_to_date(journal, live) if unfinished else []
    states = journal.by_state()
    lines = [f"The run in {results} {_in_a_word(journal, live, unfinished)}", *warnings, "", *_by_stage(journal)]
    lines += ["", overview(journal) + (", not counting the queue." if journal.slurm_name and states[QUEUED] else ".")]
    return [*lines, *(["Running:"] if states[RUNNING] else []), *running_jobs(journal), *failed_jobs(journal)]


def _is_locked(results: Path) -> bool:
    try:
        with FileLock(results / ".lock", blocking=False):
            return False
    except Timeout:
        return True
    except OSError:  # a folder that is closed to this user
        return False


def _bring_up_to_date(journal: Journal, live: bool) -> list[str]:
    """The store knows what is done, and SLURM what runs, also after Snakemake has been killed."""
    for entry in (entry for entry in journal.entries.values() if entry.state != DONE):
        if entry.state != FAILED and (record := journal.results / entry.record).exists():
            entry.state, entry.took = DONE, json.loads(record.read_bytes())["seconds"]
        elif entry.state in (RUNNING, QUEUED) and not live:
            entry.state = LEFT
    if journal.slurm_name:
        try:
            queue = queued_jobs(journal.slurm_name, SQUEUE_SECONDS)
        except InputError as error:
            return [f"Which jobs run is unknown, since {error}"]
        journal.see_queue({job.key for job in queue if job.started}, {job.key for job in queue})
    return []


def _in_a_word(journal: Journal, live: bool, unfinished: bool) -> str:
    states = journal.by_state()
    if live:
        return f"has been going for {duration(time.time() - journal.began)}."
    if not unfinished:
        return "has finished."
    if states[RUNNING] or states[QUEUED]:
        return "has lost its Snakemake, and its jobs live on. Run the same command again to take them over."
    if journal.published_the_rest:
        return "has failed in part. Its tables and report.html have what finished. Mend the cause and run it again."
    if states[FAILED] and not states[LEFT]:
        return "has failed. Mend the cause and run it again: finished work is kept."
    return "is unfinished. Run it again: finished work is kept."


def _by_stage(journal: Journal) -> Iterator[str]:
    counts: dict[str, dict[str, int]] = {entry.stage: dict.fromkeys(STATES, 0) for entry in journal.entries.values()}
    for state, entries in journal.by_state().items():
        for entry in entries:
            counts[entry.stage][state] += 1
    width = max(map(len, counts), default=0)
    yield "stage".ljust(width) + "".join(f"{state:>9}" for state in STATES)
    for stage, each in counts.items():
        yield stage.ljust(width) + "".join(f"{count or '.':>9}" for count in each.values())
