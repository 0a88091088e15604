"""What Snakemake's SLURM plugin lacks for a long run: taking over an earlier run's jobs, and seeing every job end."""

import getpass
import os
import re
import shlex
import subprocess
import sys
from collections.abc import AsyncIterator, Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from speechrepro.core.errors import InputError
from speechrepro.core.files import digest
from speechrepro.core.store import run_id

STARTED = ("RUNNING", "SUSPENDED", "CONFIGURING")
CAUSES = {
    "CANCELLED": "it was cancelled",
    "TIMEOUT": "it ran out of time; raise longest_job_minutes, or run again and it carries on",
    "OUT_OF_MEMORY": "it ran out of memory; give its rule more mem_mb under set-resources in the profile",
    "NODE_FAIL": "its node failed",
    "BOOT_FAIL": "its node did not start",
    "DEADLINE": "it missed its deadline",
}


@dataclass(frozen=True)
class QueuedJob:
    id: str
    key: str
    started: bool


def job_name(results: Path) -> str:
    """Every run of one results folder gives its jobs this name. A copy of the folder has another."""
    return f"speechrepro-{digest(run_id(results), results.resolve())}"


def queued_jobs(name: str, seconds: float = 120) -> list[QueuedJob]:
    """Those that wait or run. The plugin puts each job's key in its comment, and may put a prefix before its name."""
    command = ["squeue", "--noheader", "--all", "--user", getpass.getuser(), "--format", "%i|%T|%j|%k"]
    try:
        listed = subprocess.run(command, capture_output=True, text=True, timeout=seconds, check=True).stdout
    except (OSError, subprocess.SubprocessError) as error:
        raise InputError(f"squeue does not answer: {getattr(error, 'stderr', None) or error}".strip()) from error
    rows = re.findall(rf"(?m)^(\w+)\|(\w+)\|[\w-]*{name}\|rule_\w+_wildcards_([0-9a-f]+)$", listed)
    return [QueuedJob(id, key, state in STARTED) for id, state, key in rows if state != "COMPLETING"]


class Slurm:
    """Amends `executor`, the plugin's, before its first job. `states` has each job's last state, by its key."""

    def __init__(self, executor: Any, results: Path) -> None:
        self._executor, self._submit = executor, executor.run_job
        self.name = job_name(results)
        self.states: dict[str, str] = {}
        self._survivors: dict[str, QueuedJob] = {}
        self._active: dict[str, str] = {}
        executor.run_uuid = "_".join(filter(None, [executor.executor_settings.jobname_prefix, self.name]))
        executor.executor_settings.status_command = "squeue"  # so that the plugin never waits for sacct itself
        executor.run_job = self._run_job
        self._check, executor.check_active_jobs = executor.check_active_jobs, self._check_active_jobs
        self._plugin: Any = sys.modules[type(executor).__module__]
        self._query = self._plugin.query_job_status
        setattr(self._plugin, "query_job_status", self._query_states)  # noqa: B010

    def take_over(self, logs: dict[str, Path]) -> tuple[Collection[str], int]:
        """Keep the running jobs of a run that was killed, if their keys are among `logs`. Cancel its other jobs.

        One that still waits is submitted anew, since the restart may be meant to change what it asks for.
        Returns the keys that are kept, and how many jobs were cancelled.
        """
        earlier = queued_jobs(self.name)
        self._survivors = {job.key: job for job in earlier if job.started and job.key in logs}
        if unwanted := [job.id for job in earlier if job not in self._survivors.values()]:
            subprocess.run(["scancel", "--quiet", *unwanted])
        for log in (logs[key] for key in self._survivors):  # Snakemake deletes a job's log before it submits it
            with suppress(OSError):
                log.with_suffix(".kept").unlink(missing_ok=True)
                os.link(log, log.with_suffix(".kept"))
        return list(self._survivors), len(unwanted)

    def _run_job(self, job: Any) -> None:
        self.states.pop(job.wildcards.key, None)
        if (survivor := self._survivors.pop(job.wildcards.key, None)) is None:
            self._submit(job)
            return
        with suppress(OSError):
            Path(job.log[0]).with_suffix(".kept").replace(job.log[0])
        log = self._executor.slurm_logdir / f"rule_{job.name}" / survivor.key / f"{survivor.id}.log"
        self._executor.report_job_submission(self._plugin.SubmittedJobInfo(job, survivor.id, {"slurm_logfile": log}))

    async def _check_active_jobs(self, submitted: list[Any]) -> AsyncIterator[Any]:
        """A job that was preempted and not requeued is submitted again. That is no failure, and uses up no retry."""
        self._active = {each.external_jobid: each.job.wildcards.key for each in submitted}
        async for each in self._check(submitted):
            if self.states.get(each.job.wildcards.key) == "PREEMPTED":
                self._run_job(each.job)
            else:
                yield each

    async def _query_states(self, _: str, logger: Any) -> tuple[dict[str, str] | None, float | None]:
        """The plugin takes `CANCELLED by 1000` and a final `PREEMPTED` for running, and would wait for ever.

        squeue knows each job until some minutes after its end, and only the others are looked up with sacct. A job
        that neither knows is UNKNOWN, and Snakemake then goes by whether its result is there.
        """
        states, seconds = await self._query(self._plugin.query_job_status_squeue(self._executor.run_uuid), logger)
        if states is None:
            return None, None
        if forgotten := [id for id in self._active if id not in states]:
            columns = ["--allocations", "--parsable2", "--noheader", "--format=JobIdRaw,State"]
            clusters = ["--clusters=all"] if self._executor._submitted_job_clusters else []
            sacct = ["sacct", *columns, *clusters, "--jobs", ",".join(forgotten)]
            accounted = (await self._query(shlex.join(sacct), logger))[0] or {}
            states |= {id: accounted.get(id, "UNKNOWN") for id in forgotten}
        ended = {id: states[id].split()[0] for id in self._active}
        self.states |= {self._active[id]: state for id, state in ended.items()}
        return {id: "RUNNING" if state == "PREEMPTED" else state for id, state in ended.items()}, seconds
