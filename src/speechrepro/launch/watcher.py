"""Keeps a run's journal from Snakemake's log of events, and finds out why a job failed."""

import logging
import os
import re
import sys
import time
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from speechrepro.core.errors import CAUSE_HEADING
from speechrepro.core.store import RECORD
from speechrepro.launch.journal import DONE, FAILED, LEFT, QUEUED, RUNNING, Entry, Journal, tail
from speechrepro.launch.slurm import CAUSES, STARTED, Slurm
from speechrepro.run import Run

KILLED = "it ended without a message, as a job does that is killed or runs out of memory"
NO_RESULT = "it ended without a result"


def list_entries(run: Run, keys: Collection[str], stages: list[str]) -> dict[str, Entry]:
    """The jobs with these keys, which are to run, and those that the store has. They come in the order of `stages`."""
    entries = {}
    for job in sorted(run.jobs.values(), key=lambda job: (stages.index(job.stage.name), repr(job))):
        result, seconds = run.stores.result(job), job.cost.seconds(run.config["device"]) / job.parts
        file, reads = os.path.relpath(result.folder / RECORD, run.results), [each.key for each in job.upstream()]
        seconds *= "parts" not in job.inputs  # such a job only gathers
        entry = Entry(job.key, job.stage.name, repr(job), seconds, reads, file, job.cost.threads)
        if job.key in keys:
            entries[job.key] = entry
        elif record := result.record():
            entries[job.key], entry.state, entry.took, entry.reads = entry, DONE, record["seconds"], []
    return entries


def cause_in(log: Path) -> str:
    """What a job wrote as it failed, if it could."""
    _, heading, cause = tail(log).rpartition(f"\n{CAUSE_HEADING}\n")
    return cause.strip() if heading else ""


class Watcher(logging.Handler):
    """`jobs` are Snakemake's own that have a key, by their number."""

    def __init__(self, run: Run, journal: Journal, jobs: Mapping[int, Any], slurm: Slurm | None) -> None:
        super().__init__()
        self._run, self._journal, self._jobs, self._slurm = run, journal, jobs, slurm

    def emit(self, record: logging.LogRecord) -> None:
        told = vars(record)
        if (job := self._jobs.get(told.get("jobid", told.get("job_id", -1)))) is None:
            return
        entry = self._journal.entries[job.wildcards.key]
        if told["event"] == "job_info":
            state = RUNNING if job.is_local or not self._slurm else QUEUED
            self._journal.note(entry.key, state=state, since=time.time(), cause="", log="")
        elif told["event"] == "job_finished":
            stored = self._run.stores.result(self._run.jobs[entry.key]).record() or {}
            self._journal.note(entry.key, state=DONE, took=stored.get("seconds"))
        elif told["event"] == "job_error":
            cause, log = self._why(entry, told["rule_msg"] or "", [Path(log) for log in told["log"][1:] if log])
            again = job.attempt <= job.restart_times
            self._journal.note(entry.key, state=LEFT if again else FAILED, cause=cause, log=log)
            trying = "; trying again" if again else ""
            print(f"{entry.label} failed{trying}: {cause.splitlines()[0]}", file=sys.stderr, flush=True)

    def _why(self, entry: Entry, message: str, slurm_logs: list[Path]) -> tuple[str, str]:
        """The cause, and the log that shows it if that is not the job's own."""
        if cause := cause_in(self._journal.log_of(entry)):
            return cause, ""
        if refused := re.search(r"(?s)sbatch failed\. The error message was '(.*?)'\.\n", message):
            return f"SLURM refused it: {refused[1]}", ""
        if not self._slurm or not slurm_logs:
            return message.partition("For further")[0].strip() or KILLED, ""
        state = self._slurm.states.get(entry.key, "")
        said = re.findall(r"(?m)^\w*(?:Error|Exception)\b.*:.+", tail(slurm_logs[0]))
        unsaid = next((line for line in said if "CalledProcessError" not in line), KILLED)
        return CAUSES.get(state, unsaid), os.path.relpath(slurm_logs[0], self._run.results)

    def refresh(self) -> None:
        if self._slurm:
            states = self._slurm.states.copy()
            active = {key for key in states if self._journal.entries[key].state in (RUNNING, QUEUED)}
            self._journal.see_queue({key for key in active if states[key] in STARTED}, ())

    def settle(self, failed: Collection[str]) -> None:
        """At the end, only the jobs that Snakemake gave up on have failed. Others were cut short by the user."""
        for entry in self._journal.entries.values():
            if entry.key in failed:
                self._journal.note(entry.key, state=FAILED, cause=entry.cause or NO_RESULT)
            elif entry.state not in (DONE, LEFT):
                self._journal.note(entry.key, state=LEFT)
