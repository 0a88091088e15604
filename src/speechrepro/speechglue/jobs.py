"""What each job of the plan reads, depends on and asks for. `job` is its wildcards."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from speechrepro.core.downloads import Source
from speechrepro.speechglue import costs, paper
from speechrepro.speechglue.plan import Plan
from speechrepro.speechglue.tasks import TASKS

START_MINUTES = 10
# Small jobs get through more by running side by side than by sharing cores.
THREADED_FROM_SECONDS, THREADS = 600, 4
# Host memory for CUDA's libraries and for the pinned frames that are read ahead. Assumed, not measured.
CUDA_MEGABYTES = 4000


@dataclass(frozen=True)
class Job:
    """`settings` hold only what the output depends on, so that nothing else reruns it."""

    inputs: dict[str, Any]
    settings: dict[str, Any]
    megabytes: float = 2000
    minutes: float = START_MINUTES
    threads: int = 1


@dataclass(frozen=True)
class Jobs:
    plan: Plan
    fetched: Callable[[Source], Any]

    def prepare(self, job: Any) -> Job:
        plan = self.plan
        files = self.fetched(plan.corpora[job.task]) if job.task in plan.corpora else plan.files[job.task]
        return Job({"files": files}, {"task": job.task, "files": plan.files[job.task], "limit": plan.settings["limit"]})

    def synthesize(self, job: Any) -> Job:
        plan, parts = self.plan, len(self.plan.audio(job.task))
        voice = list(map(str, plan.own_voice_files)) or self.fetched(plan.voice)
        inputs = {"examples": plan.paths.examples(job.task), "voice": voice}
        settings = {**plan.settings["voice"], "folder": plan.folder(plan.voice), "part": int(job.part), "parts": parts}
        cost = self._cost(lambda rates: plan.speaking_seconds(job.task, rates) / parts)
        return Job(inputs, settings, self._on_device(4000 + self._index_megabytes(job.task)), *cost)

    def recognize(self, job: Any) -> Job:
        plan = self.plan
        sample = plan.settings["recognizer_sample"]
        inputs = {
            "examples": plan.paths.examples(job.task),
            "audio": plan.audio(job.task),
            "model": self.fetched(plan.recognizer),
        }
        sentences = min(sample * len(TASKS[job.task].dev_splits), 2 * plan.sizes[job.task].dev_rows)
        cost = self._cost(lambda rates: sentences * (0.5 + 5e11 / rates.flops))
        settings = {"folder": plan.folder(plan.recognizer), "sample": sample}
        return Job(inputs, settings, self._on_device(8000 + self._index_megabytes(job.task)), *cost)

    def encode(self, job: Any) -> Job:
        plan, cell = self.plan, (job.task, job.system)
        parts = len(plan.features(*cell))
        settings = {"system": self._system(job.system), "form": job.form, "part": int(job.part), "parts": parts}
        cost = self._cost(lambda rates: plan.encoding_seconds(*cell, rates) / parts)
        return Job(self._encoder_inputs(*cell), settings, self._encoder_megabytes(*cell), *cost)

    def probe(self, job: Any) -> Job:
        plan, cell = self.plan, (job.task, job.system)
        chain = plan.chain(*cell)
        earlier = [plan.paths.history(*cell, step) for step in chain if step < int(job.until)][-1:]
        if cell in plan.cached:
            inputs = {"examples": plan.paths.examples(job.task), "frames": plan.features(*cell), "earlier": earlier}
            megabytes = self._on_device(4000)
        else:
            inputs = {**self._encoder_inputs(*cell), "frames": [], "earlier": earlier}
            megabytes = self._encoder_megabytes(*cell)
        settings = {
            "system": self._system(job.system),
            "outputs": TASKS[job.task].outputs,
            "schedule": paper.schedule(job.task, plan.settings["probe"]),
            "until": int(job.until),
        }
        return Job(
            inputs, settings, megabytes, *self._cost(lambda rates: plan.training_seconds(*cell, rates) / len(chain))
        )

    def pool(self, job: Any) -> Job:
        plan, cell = self.plan, (job.task, job.system)
        work = plan.work[cell]
        inputs = {"examples": plan.paths.examples(job.task), "features": plan.features(*cell)}
        reading = work.cache_bytes("frames" if cell in plan.cached else "means") / 1e8
        summing = work.size.train_rows * work.layers * work.width**2 / 1e10
        megabytes = 1500 + 8e-6 * work.layers * work.width**2 + self._index_megabytes(job.task)
        return Job(inputs, {"outputs": TASKS[job.task].outputs}, megabytes, START_MINUTES + (reading + summing) / 60)

    def tabulate(self, job: Any) -> Job:
        plan, paths = self.plan, self.plan.paths
        tasks = {
            task: {
                "examples": paths.examples(task),
                "counts": paths.counts(task),
                "audio": plan.audio(task) if plan.speaks else [],
                "recognition": paths.recognition(task) if plan.recognizer else None,
                "histories": {
                    name: paths.history(task, name, plan.chain(task, name)[-1])
                    for own, name in plan.weighted
                    if own == task
                },
                "pooled": {name: paths.pooled(task, name) for own, name in plan.pooled if own == task},
            }
            for task in plan.tasks
        }
        shown = ("glue", "voice", "recognizer", "recognizer_sample", "precision", "systems", "probe")
        run = {"tasks": plan.tasks, **{key: plan.settings[key] for key in shown}}
        settings = {"files": tasks, "run": run if plan.recognizer else run | {"recognizer": None}}
        largest = max(map(self._index_megabytes, plan.tasks))
        return Job({"files": _paths_in(tasks)}, settings, 2000 + largest, START_MINUTES + len(plan.work) / 10)

    def _system(self, name: str) -> dict[str, Any]:
        system = dict(self.plan.systems[name])
        if system.pop("model", None):
            system |= {"folder": self.plan.folder(self.plan.models[name]), "precision": self.plan.settings["precision"]}
        return system

    def _encoder_inputs(self, task: str, name: str) -> dict[str, Any]:
        plan = self.plan
        model = self.fetched(plan.models[name]) if name in plan.models else []
        return {"examples": plan.paths.examples(task), "audio": plan.audio_for(task, name), "model": model}

    def _encoder_megabytes(self, task: str, name: str) -> float:
        """The weights as loaded and as prepared, and room for a batch."""
        work = self.plan.work[task, name]
        return self._on_device(3000 + 2.5 * 4e-6 * 12 * (work.layers - 1) * work.width**2 + self._index_megabytes(task))

    def _on_device(self, megabytes: float) -> float:
        return megabytes + CUDA_MEGABYTES * (self.plan.rates is costs.GPU)

    def _index_megabytes(self, task: str) -> float:
        return self.plan.sizes[task].train_rows / 300

    def _cost(self, seconds: Callable[[costs.Rates], float]) -> tuple[float, int]:
        threads = THREADS if seconds(costs.CPU) > THREADED_FROM_SECONDS else 1
        return math.ceil(START_MINUTES + 2 * seconds(self.plan.rates) / 60), threads


def _paths_in(files: Any) -> list[str]:
    if isinstance(files, str):
        return [files]
    return [path for part in (files.values() if isinstance(files, dict) else files or []) for path in _paths_in(part)]
