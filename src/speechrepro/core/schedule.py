"""The jobs of a run as it planned them, in a file. Jobs go by this, and never plan again from the live config."""

import pickle
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from speechrepro.core.files import PathLike, atomic
from speechrepro.core.jobs import Job, each_job

FILE = ".schedule.pickle"


def _bare(job: Job) -> Job:
    return replace(job, settings={}, hints={}, inputs={})


@dataclass(frozen=True)
class Schedule:
    """`parts` are the jobs whose results are published, and `about` is what the manifest says of them.

    Each job's arguments are packed apart, so that a job imports only its own study, which its env has the packages for.
    """

    config: Mapping[str, Any]
    jobs: dict[str, Job]
    arguments: dict[str, bytes]
    parts: dict[str, Job]
    about: Mapping[str, Any]

    @classmethod
    def of(
        cls, config: Mapping[str, Any], jobs: Iterable[Job], parts: Mapping[str, Job], about: Mapping[str, Any]
    ) -> Self:
        left = {job.key: job for job in jobs}
        wholes = {job.result_key: job for job in left.values()}
        arguments = {key: pickle.dumps((job.settings, job.hints)) for key, job in wholes.items()}
        bare = {each.key: _bare(each) for job in left.values() for each in job.upstream()}
        bare |= {key: replace(_bare(job), inputs=each_job(job.inputs, _bare)) for key, job in left.items()}
        return cls(config, bare, arguments, each_job(parts, _bare), about)

    def save(self, results: PathLike) -> None:
        with atomic(Path(results, FILE)) as temporary:
            temporary.write_bytes(pickle.dumps(self))

    @staticmethod
    def load(results: PathLike) -> "Schedule":
        """Only a job calls this, on the file that its own run has just written."""
        schedule: Schedule = pickle.loads(Path(results, FILE).read_bytes())
        return schedule

    def job(self, key: str) -> Job | None:
        """With its arguments. None if its result was in the store when the run began."""
        if key not in self.jobs or self.jobs[key].result_key not in self.arguments:
            return None
        settings, hints = pickle.loads(self.arguments[self.jobs[key].result_key])
        return replace(self.jobs[key], settings=settings, hints=hints)
