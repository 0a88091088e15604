"""Check the study's config and files, and plan its jobs.

prepare -> synthesize -> encode -> probe, pool -> tabulate
                      -> measure, recognize    ->

A recorded task has `load` in place of `synthesize`.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from speechrepro.core.downloads import HUB_NAME, Hub
from speechrepro.core.errors import InputError, Problems
from speechrepro.core.jobs import Cost, Job, Stage, key_of
from speechrepro.core.study import Context, Plan
from speechrepro.models.model import Model
from speechrepro.models.recognizers import find_recognizer
from speechrepro.models.voices import find_voice
from speechrepro.speechglue import costs, demo, paper
from speechrepro.speechglue.glue import TASKS, Task, split_file
from speechrepro.speechglue.own_tasks import read_own_task
from speechrepro.speechglue.systems import System, expand_patterns, find_system

DEMO = Stage("speechglue_demo", "speechrepro.speechglue.demo:write_demo", version=1)
PREPARE = Stage("speechglue_prepare", "speechrepro.speechglue.prepare:prepare", version=3)
SYNTHESIZE = Stage("speechglue_synthesize", "speechrepro.speechglue.synthesis:synthesize", version=1)
LOAD = Stage("speechglue_load", "speechrepro.speechglue.synthesis:load_recordings", version=1)
MEASURE = Stage("speechglue_measure", "speechrepro.speechglue.synthesis:measure_speech", version=2)
RECOGNIZE = Stage("speechglue_recognize", "speechrepro.speechglue.recognition:recognize", version=2)
ENCODE = Stage("speechglue_encode", "speechrepro.speechglue.cache:encode", version=1, scratch=True)
PROBE = Stage("speechglue_probe", "speechrepro.speechglue.training:train", version=2)
POOL = Stage("speechglue_pool", "speechrepro.speechglue.pooled:probe_pooled", version=1)
TABULATE = Stage("speechglue_tabulate", "speechrepro.speechglue.tables:write_tables")

# For one result. A longer chain overflows Python's stack in Snakemake, and on CPUs the paper's would have thousands.
MOST_JOBS, MOST_JOBS_ON_CPUS = 100, 10
SHOWN_IN_TABLES = ("glue", "voice", "recognizer_sample", "precision", "probe")
CLIPS = 3  # of each spoken task, to listen to. The user's recordings stay out of the report, which is sent around.


@dataclass
class _TaskPlan:
    """The jobs that all systems share on one task."""

    context: Context
    name: str
    task: Task
    costs: costs.TaskCosts
    examples: Job
    speech: Job | None = None

    def jobs_for(self, cost: Cost) -> int:
        most = MOST_JOBS_ON_CPUS if self.context.config["device"] == "cpu" else MOST_JOBS
        return min(most, self.context.jobs_for(cost))

    def speak(self, voice: Model) -> None:
        """Sentences are keyed by the voice alone, so every task, sample and config finds those that another spoke."""
        cost = self.costs.speaking(voice)
        self.speech = self.context.job(
            SYNTHESIZE,
            self.name,
            settings={"voice": voice},
            inputs={"examples": self.examples},
            uses=voice.code,
            items=voice,
            cost=cost,
        ).in_parts(self.jobs_for(cost))

    def spoken(self, system: System | None = None) -> dict[str, Job]:
        """The examples, with their speech unless `system` does not read it."""
        speech = self.speech if system is None or system.reads_speech else None
        return {"examples": self.examples, **({"speech": speech} if speech else {})}

    def measure(self) -> Job:
        settings = {"clips": 0 if self.task.recorded else CLIPS}
        return self.context.job(MEASURE, self.name, settings=settings, inputs=self.spoken(), cost=self.costs.reading())

    def recognize(self, model: Model, sample: int) -> Job:
        cost = self.costs.recognizing(model, sample * len(self.task.dev_splits))
        settings = {"model": model, "sample": sample}
        return self.context.job(
            RECOGNIZE, self.name, settings=settings, inputs=self.spoken(), uses=model.code, cost=cost
        )

    def encode(self, name: str, system: System, means: bool = False) -> Job:
        """Each task has shards of its own, so that a node copies only what its probe reads."""
        settings, inputs = {"kind": system.kind, "model": system.model, "means": means}, self.spoken(system)
        voice = inputs["speech"].items_key if "speech" in inputs else None
        cost = self.costs.encoding(system.model or costs.PHONEMES, means)
        return self.context.job(
            ENCODE,
            f"{self.name} {name}" + " (means)" * means,
            settings=settings,
            inputs=inputs,
            uses=system.code,
            items=[self.name, settings, voice],
            cost=cost,
        ).in_parts(self.jobs_for(cost))

    @property
    def schedule(self) -> dict[str, Any]:
        return paper.schedule(self.name, self.context.config["speechglue"]["probe"])

    def wants_cache(self, system: System) -> bool:
        return system.has_layers and self.costs.cache_pays(system.model or costs.PHONEMES, self.schedule)

    def sources(self, system: System, frames: Job, cached: bool) -> dict[str, Job]:
        """A GPU may outrun its cache, so it gets the speech too, unless that would have to be made for this alone."""
        spoken, result = self.spoken(system), self.context.stores.result
        if not cached:
            return spoken
        if self.costs.device == "cpu" or (
            result(frames).record() and not (self.speech and result(self.speech).record())
        ):
            spoken = {}
        return spoken | {"frames": frames}

    def probe(self, name: str, system: System, frames: Job, cached: bool) -> Job:
        """Its key has that of the job that would cache its `frames`, whether or not that job is ever run."""
        schedule = self.schedule
        settings = {"frames_key": frames.key, "kind": system.kind, "model": system.model}
        cost = self.costs.training(system.model or costs.PHONEMES, schedule, cached)
        return self.context.job(
            PROBE,
            f"{self.name} {name}",
            settings=settings | {"outputs": self.task.outputs, "schedule": schedule},
            inputs={"examples": self.examples},
            uses=system.code,
            caches=self.sources(system, frames, cached),
            cost=cost,
        ).in_sequence(min(schedule["steps"], self.jobs_for(cost)))

    def pool(self, name: str, system: System, frames: Job, cached: bool) -> Job:
        return self.context.job(
            POOL,
            f"{self.name} {name}",
            settings={"frames_key": frames.key, "outputs": self.task.outputs},
            inputs={"examples": self.examples},
            caches={"frames": frames if cached else self.encode(name, system, means=True)},
            cost=self.costs.pooling(system.model or costs.PHONEMES, means=not cached),
        )


def plan_study(context: Context) -> Plan:
    settings, problems = context.config["speechglue"], Problems()
    if settings["own_tasks"] and settings["tasks"] == list(TASKS):  # the default, which takes days
        raise InputError(
            f"speechglue.tasks: list the tasks to run, as in `tasks: [{', '.join(settings['own_tasks'])}]`"
        )
    systems, tasks, voice, recognizer = {}, [], None, None
    named: dict[str, Any] = {}
    with problems.gather():
        named, steps = expand_patterns(settings["systems"])
    for name, system in named.items():
        with problems.gather():
            systems[name] = find_system(name, system, settings["precision"], context.inputs)
    for name in sorted(settings["tasks"], key=lambda name: ([*TASKS, name].index(name), name)):
        with problems.gather():
            tasks.append(_plan_own_task(context, name) if name in settings["own_tasks"] else _plan_task(context, name))
    spoken = [task for task in tasks if not task.task.recorded]
    if (spoken or not tasks) and any(system["kind"] != "text" for system in settings["systems"].values()):
        with problems.gather():
            voice = find_voice(settings["voice"]["backend"], settings["voice"]["model"], context.inputs)
        if settings["recognizer"]:
            with problems.gather():
                recognizer = find_recognizer(settings["recognizer"], context.inputs, language="en")
    problems.check()

    if voice:
        for task in spoken:
            task.speak(voice)
    left_out = _left_out(settings, tasks, systems)
    cells = [
        (task, name, system, task.encode(name, system))
        for task in tasks
        for name, system in systems.items()
        if system.takes_recordings or not task.task.recorded
    ]
    weighted = cells if "weighted" in settings["probes"] else []
    pooled = [cell for cell in cells if cell[2].has_layers and "pooled" in settings["probes"]]
    cached = _cached(context, [frames for task, _, system, frames in weighted if task.wants_cache(system)])
    inputs = {
        "examples": {task.name: task.examples for task in tasks},
        "measures": {task.name: task.measure() for task in tasks if task.speech},
        "recognitions": {
            task.name: task.recognize(recognizer, settings["recognizer_sample"]) for task in spoken if recognizer
        },
        "probes": {
            f"{task.name}/{name}": task.probe(name, system, frames, frames.key in cached)
            for task, name, system, frames in weighted
        },
        "pooled": {
            f"{task.name}/{name}": task.pool(name, system, frames, frames.key in cached)
            for task, name, system, frames in pooled
        },
    }
    shown = {key: settings[key] for key in SHOWN_IN_TABLES}
    shown |= {"tasks": [task.name for task in tasks], "recognizer": recognizer and settings["recognizer"]}
    shown |= {"systems": named, "steps": steps, "speaks": voice is not None}
    shown["identities"] = {name: key_of(each.model) for name, each in systems.items() if each.has_layers}
    shown["folders"] = sorted(name for name, each in systems.items() if each.has_layers and not each.is_from_hub)
    shown["voice_is_downloaded"] = bool(voice and voice.files and voice.files.source)
    cost = Cost(3 * len(cells), megabytes=2000 + max(task.costs.index_megabytes for task in tasks))
    reading = sum(frames.key in cached for *_, frames in weighted)
    basis = costs.basis(context.rates, context.config)
    return Plan(
        context.job(
            TABULATE,
            settings={"config": shown, "tasks": {task.name: task.task for task in tasks}},
            inputs=inputs,
            cost=cost,
        ),
        left_out=left_out,
        missing_packages=voice.missing_packages if voice else (),
        speech_hours=sum(task.costs.seconds for task in tasks if task.speech) / 3600,
        basis=f"{basis}; {reading} of {len(weighted)} probes read cached frames",
        can_score=_has_examples,
    )


def _has_examples(inputs: Mapping[str, Any]) -> bool:
    return any(inputs["examples"].values())


def _left_out(settings: Mapping[str, Any], tasks: list[_TaskPlan], systems: Mapping[str, System]) -> list[str]:
    recorded = [task.name for task in tasks if task.task.recorded]
    readers = [name for name, system in sorted(systems.items()) if not system.takes_recordings]
    if recorded and len(readers) == len(systems):
        raise InputError(f"speechglue.own_tasks.{recorded[0]} has recordings, and no system hears speech")
    unlisted = sorted(settings["own_tasks"].keys() - settings["tasks"])
    lines = [f"SpeechGLUE: the own task {name} is not listed in `speechglue.tasks`." for name in unlisted]
    return lines + [f"SpeechGLUE: {name} has no text for {', '.join(readers)}." for name in recorded if readers]


def _plan_own_task(context: Context, name: str) -> _TaskPlan:
    config = context.config["speechglue"]
    own = read_own_task(name, config["own_tasks"][name], context.inputs)
    sized = costs.TaskCosts.of(own.sizes, config["limit"], context.config["device"], context.rates)
    settings = {
        "name": name,
        "task": own.task,
        "glue": None,
        "from_hub": False,
        "limit": config["limit"],
        "own": own.rows,
    }
    plan = _TaskPlan(
        context, name, own.task, sized, context.job(PREPARE, name, settings=settings, cost=sized.reading())
    )
    if own.recordings:  # the examples' key has their hashes
        hints = {"recordings": own.recordings}
        plan.speech = context.job(
            LOAD, name, inputs=plan.spoken(), items="recordings", hints=hints, cost=sized.loading()
        )
    return plan


def _plan_task(context: Context, name: str) -> _TaskPlan:
    """Find the task's files, and estimate each split's rows and mean characters."""
    if name not in TASKS:
        raise InputError(f"speechglue.tasks: `{name}` is not one of {', '.join(TASKS)}, nor is it under `own_tasks`")
    config, task = context.config["speechglue"], TASKS[name]
    folder, hub = Path(config["glue"]).expanduser(), HUB_NAME.fullmatch(config["glue"])
    settings: dict[str, Any] = {"name": name, "task": task, "glue": None, "from_hub": False, "limit": config["limit"]}
    inputs: dict[str, Job] = {}
    splits: dict[str, tuple[int, float]] = {}
    if config["glue"] == "demo":
        if name != "sst2":
            raise InputError("speechglue.glue: demo has one task, so set speechglue.tasks to [sst2]")
        inputs["demo"] = context.job(DEMO, cost=Cost(megabytes=500))
        splits = {split: (rows, demo.MEAN_CHARACTERS) for split, rows in demo.ROWS.items()}
    elif folder.is_dir():
        files, problems = {split: split_file(folder, name, task, split) for split in task.splits}, Problems()
        for split, file in files.items():
            with problems.gather():
                splits[split] = costs.estimate_split(file, task)
        problems.check()
        settings["glue"] = context.inputs.files(folder, files.values())
    elif hub and hub["repo"] == "nyu-mll/glue":
        names = tuple(split_file(Path(), name, task, split, from_hub=True).as_posix() for split in task.splits)
        settings |= {
            "glue": context.inputs.source(Hub(hub["repo"], hub["revision"], names, "dataset")),
            "from_hub": True,
        }
        splits = costs.official_splits(name)
    else:
        raise InputError(f"speechglue.glue: `{config['glue']}` is not a folder, nyu-mll/glue or demo")
    sized = costs.TaskCosts.of(splits, config["limit"], context.config["device"], context.rates)
    examples = context.job(PREPARE, name, settings=settings, inputs=inputs, cost=sized.reading())
    return _TaskPlan(context, name, task, sized, examples)


def _cached(context: Context, candidates: list[Job]) -> set[str]:
    """The keys of the frames that get room. A cache is held from its first shard on, and when `limit` changes."""
    needs = {job.key: job.cost.disk_bytes for job in candidates}
    held = {job.key for job in candidates if context.stores.items(job).exists()}
    budget, largest = (1e9 * context.config["speechglue"]["cache"][key] for key in ("budget_gb", "largest_gb"))
    return costs.share_cache(needs, held, budget, largest)
