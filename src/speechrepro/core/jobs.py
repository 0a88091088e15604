"""A study's plan is a graph of jobs. Each has a key, made from all that decides its result and nothing else."""

import dataclasses
import hashlib
import json
import math
import pickle
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from speechrepro.core.files import PathLike, atomic
from speechrepro.core.inputs import Input
from speechrepro.core.registry import Code

START_MINUTES = 10
SAFETY_FACTOR = 2  # costs are rough
CUDA_MEGABYTES = 4000  # of the host, for its libraries and pinned buffers. Assumed, not measured.


@dataclass(frozen=True)
class Stage:
    """One step of a study. `name` is its rule's, and its folder's in the store.

    `function` is `module:attribute`, and is called as `function(work, **settings, **hints)`.
    A stage that is costly, or that a costly one reads from, has a `version`. Raise it when the stage's output
    changes. A stage without one is redone after any edit to its code.
    A `scratch` stage keeps its results on the scratch disk, which may be emptied at any time.
    """

    name: str
    function: str
    version: int | None = None
    scratch: bool = False

    @property
    def code(self) -> Code:
        return Code(self.name, self.function)


@dataclass(frozen=True)
class Cost:
    """What a whole result takes, however it is cut into jobs. `gpu_seconds` is None for work that uses no GPU.

    `spare_megabytes` only make the work quicker, so a retry asks for no more of them.
    """

    cpu_seconds: float = 0
    gpu_seconds: float | None = None
    megabytes: float = 2000
    threads: int = 1
    disk_bytes: float = 0
    spare_megabytes: float = 0

    def on_gpu(self, device: str) -> bool:
        return device != "cpu" and self.gpu_seconds is not None

    def seconds(self, device: str) -> float:
        return (self.gpu_seconds or 0) if self.on_gpu(device) else self.cpu_seconds

    def host_megabytes(self, device: str, attempt: int = 1) -> float:
        return (self.megabytes + CUDA_MEGABYTES * self.on_gpu(device)) * 1.5 ** (attempt - 1) + self.spare_megabytes


Upstream = Mapping[str, "Job | Sequence[Job] | Mapping[str, Job]"]


@dataclass(frozen=True, eq=False, repr=False)
class Job:
    """Made by `Context.job`, which explains the fields. `code` maps each target that it runs to its fingerprint."""

    stage: Stage
    label: str
    result_key: str
    items_key: str | None
    settings: Mapping[str, Any]
    hints: Mapping[str, Any]
    inputs: Upstream
    code: Mapping[str, str]
    cost: Cost
    part: int | None = None
    parts: int = 1

    @cached_property
    def key(self) -> str:
        """A part has a key of its own. The job that ends the work has the result's, however the work is cut."""
        return self.result_key if self.part is None else key_of(self.result_key, self.part, self.parts)

    def __repr__(self) -> str:
        part = "" if self.part is None else f" (part {self.part + 1} of {self.parts})"
        return f"{self.stage.name} {self.label}".strip() + part

    def minutes(self, device: str) -> int:
        return math.ceil(START_MINUTES + SAFETY_FACTOR * self.cost.seconds(device) / self.parts / 60)

    def in_parts(self, count: int) -> Self:
        """Share the job's items among `count` jobs that run side by side. It then gathers them, as its `parts`."""
        if count == 1:
            return self
        parts = [replace(self, part=part, parts=count) for part in range(count)]
        return replace(self, inputs={**self.inputs, "parts": parts}, parts=count)

    def in_sequence(self, count: int) -> Self:
        """Cut the job into `count` that each carry on from the checkpoint of the one `earlier`."""
        earlier: Upstream = {}
        for part in range(count - 1):
            earlier = {"earlier": replace(self, inputs={**self.inputs, **earlier}, part=part, parts=count)}
        return replace(self, inputs={**self.inputs, **earlier}, parts=count)

    def upstream(self, name: str | None = None) -> list["Job"]:
        """The jobs that it reads, in all or under one name."""
        return list(find(self.inputs if name is None else self.inputs.get(name), Job))

    @cached_property
    def outside_inputs(self) -> list[Input]:
        return list(find([self.settings, self.hints], Input))


def walk(jobs: Iterable[Job], skip: Callable[[Job], bool] = lambda job: False) -> list[Job]:
    """These jobs and all that they read, once each. It does not go through a job for which `skip` is true."""
    seen: dict[str, Job | None] = {}
    waiting = list(jobs)
    while waiting:
        job = waiting.pop()
        if job.key not in seen:
            seen[job.key] = None if skip(job) else job
            waiting += job.upstream() if seen[job.key] else []
    return [job for job in seen.values() if job]


def each_job(upstream: Any, change: Callable[[Job], Any]) -> Any:
    """The same nest of lists and maps, with `change` applied to each job in it."""
    if isinstance(upstream, Mapping):
        return {name: each_job(each, change) for name, each in upstream.items()}
    if isinstance(upstream, Job):
        return change(upstream)
    return None if upstream is None else [each_job(each, change) for each in upstream]


def find(value: Any, kind: type) -> Iterator[Any]:
    """Each instance of `kind` within nested lists, maps and dataclasses."""
    if isinstance(value, kind):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from find(each, kind)
    elif dataclasses.is_dataclass(value):
        yield from find(vars(value), kind)


def in_key_order(value: Any) -> Any:
    """A key ignores the order of a map, so its job must not see that order either."""
    if isinstance(value, Mapping):
        return {name: in_key_order(value[name]) for name in sorted(value)}
    return [in_key_order(each) for each in value] if isinstance(value, list) else value


def key_of(*values: Any) -> str:
    """A job stands for its key, and a dataclass for the fields that it compares. A path is refused."""

    def plain(value: Any) -> Any:
        if isinstance(value, Job):
            return value.key
        if dataclasses.is_dataclass(value):
            return {each.name: getattr(value, each.name) for each in dataclasses.fields(value) if each.compare}
        raise TypeError(f"{value!r} cannot be part of a key")

    return hashlib.sha256(json.dumps(values, sort_keys=True, default=plain).encode()).hexdigest()[:20]


def _bare(job: Job) -> Job:
    return replace(job, settings={}, hints={}, inputs={})


@dataclass(frozen=True)
class Schedule:
    """The jobs of a run as it planned them, in a file. Jobs go by this, and never plan again from the live config.

    `parts` are the jobs whose results are published, and `about` is what the manifest says of them.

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

    def save(self, file: PathLike) -> None:
        with atomic(file) as temporary:
            temporary.write_bytes(pickle.dumps(self))

    @staticmethod
    def load(file: PathLike) -> "Schedule":
        """Only a job calls this, on the file that its own run has just written."""
        schedule: Schedule = pickle.loads(Path(file).read_bytes())
        return schedule

    def job(self, key: str) -> Job | None:
        """With its arguments. None if its result was in the store when the run began."""
        if key not in self.jobs or self.jobs[key].result_key not in self.arguments:
            return None
        settings, hints = pickle.loads(self.arguments[self.jobs[key].result_key])
        return replace(self.jobs[key], settings=settings, hints=hints)
