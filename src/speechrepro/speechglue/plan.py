"""Check the study's config and files, and cut its work into jobs."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from speechrepro.core.downloads import HUB_NAME, Folder, Hub, Source, local_folder, model_source
from speechrepro.core.errors import InputError
from speechrepro.core.planning import Estimate
from speechrepro.models.encoder_settings import check_speech_model, check_text_model
from speechrepro.models.voices import lacks_extra, missing_programs, voice_files, voice_source
from speechrepro.speechglue import costs, demo, paper
from speechrepro.speechglue.glue import split_file
from speechrepro.speechglue.layout import Layout
from speechrepro.speechglue.sizes import TaskSize, folder_split, model_shape, official_splits
from speechrepro.speechglue.tasks import TASKS

PLAIN_SHAPES = {"fbank": (1, 240), "phonemes": (1, 128)}
SYSTEM_KEYS = {"speech": {"model", "normalize"}, "random": {"model", "normalize", "seed"}, "text": {"model"}}
LONGEST_WORK_MINUTES = 180


def _misfits(name: str, system: Mapping[str, Any]) -> Iterator[str]:
    takes = SYSTEM_KEYS.get(system["kind"], set())
    for key in sorted(system.keys() - takes - {"kind"}):
        yield f"speechglue.systems.{name}: the kind {system['kind']} takes no `{key}`"
    if takes and "model" not in system:
        yield f"speechglue.systems.{name}: the kind {system['kind']} needs a `model`, a hub name or a folder"


def _shape(system: Mapping[str, Any], source: Source) -> tuple[int, int, int]:
    """A folder is checked now, or its faults would show only after all the speech is made."""
    if isinstance(source, Folder):
        if system["kind"] == "text":
            check_text_model(Path(source.path))
        else:
            check_speech_model(Path(source.path), system.get("normalize"))
    return model_shape(source)


class Plan:
    runs = True
    left_out: tuple[str, ...] = ()

    def __init__(self, config: Mapping[str, Any]) -> None:
        self.settings = settings = config["speechglue"]
        self.tasks, self.systems = sorted(settings["tasks"], key=list(TASKS).index), settings["systems"]
        self.paths, self._downloads = Layout(config["results"], config["scratch"]), config["downloads"]
        self._problems = [problem for name, system in self.systems.items() for problem in _misfits(name, system)]
        self.speaks = any(system["kind"] != "text" for system in self.systems.values())
        backend, voice = settings["voice"]["backend"], settings["voice"]["model"]
        self.voice = self._checked(voice_source, backend, voice)
        own_voice = isinstance(self.voice, Folder)
        self.own_voice_files = self._checked(voice_files, backend, Path(self.voice.path), voice) if own_voice else ()
        self.recognizer: Any = (
            self.speaks and settings["recognizer"] and self._checked(model_source, settings["recognizer"])
        )
        named = {name: system["model"] for name, system in self.systems.items() if "model" in system}
        self.models = {name: self._checked(model_source, model) for name, model in named.items()}
        shapes = {
            name: self._checked(_shape, self.systems[name], source) for name, source in self.models.items() if source
        }
        self.corpora: dict[str, Hub] = {}
        self.files: dict[str, list[str]] = {}
        splits = {task: self._locate(task) for task in self.tasks}
        if self._problems:
            raise InputError(*dict.fromkeys(self._problems))
        self.sizes = {task: TaskSize.of(splits[task], settings["limit"]) for task in self.tasks}
        self.work = {
            (task, name): costs.Workload(size, system["kind"], *shapes.get(name) or PLAIN_SHAPES[system["kind"]])
            for task, size in self.sizes.items()
            for name, system in sorted(self.systems.items())
        }
        self.weighted = [cell for cell in self.work if "weighted" in settings["probes"]]
        self.pooled = [cell for cell in self.work if "pooled" in settings["probes"] and cell[1] in self.models]
        self.cached = self._share_cache()
        self.rates = costs.CPU if config["device"] == "cpu" else costs.GPU
        # Half of the limit, since the costs are rough.
        self._job_seconds = 60 * min(LONGEST_WORK_MINUTES, config["longest_job_minutes"] / 2)

    def _checked(self, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return function(*arguments)
        except InputError as error:
            self._problems += error.problems
            return None

    def _locate(self, task: str) -> dict[str, tuple[int, float]]:
        """Note the task's files, and give each split's rows and mean characters."""
        glue, splits = self.settings["glue"], TASKS[task].splits
        folder, hub = Path(glue).expanduser(), HUB_NAME.fullmatch(glue)
        if glue == "demo":
            if task != "sst2":
                self._problems.append("speechglue.glue: demo has one task, so set speechglue.tasks to [sst2]")
            self.files[task] = self.paths.demo()
            return {split: (rows, demo.MEAN_CHARACTERS) for split, rows in demo.ROWS.items()}
        if folder.is_dir():
            self.files[task] = [str(split_file(folder, task, split, from_hub=False)) for split in splits]
            return {split: self._checked(folder_split, folder, task, split) for split in splits}
        if not hub or hub["repo"] != "nyu-mll/glue":
            self._problems.append(f"speechglue.glue: `{glue}` is not a folder, nyu-mll/glue or demo")
            return {}
        names = tuple(split_file(Path(), task, split, from_hub=True).as_posix() for split in splits)
        self.corpora[task] = Hub(hub["repo"], hub["revision"], names, "dataset")
        self.files[task] = [f"{self.folder(self.corpora[task])}/{name}" for name in names]
        return official_splits(task)

    def _share_cache(self) -> set[tuple[str, str]]:
        needs = {cell: self.work[cell].cache_bytes() for cell in self.weighted if cell[1] in self.models}
        # By the folder: Snakemake deletes a shard to redo it, and jobs that start meanwhile must make the same plan.
        held = {cell for cell in needs if Path(self.paths.features(*cell, "frames", 0)).parent.exists()}
        budget, largest = (1e9 * self.settings["cache"][key] for key in ("budget_gb", "largest_gb"))
        return costs.share_cache(needs, held, budget, largest)

    def folder(self, source: Source) -> str:
        return str(local_folder(source, self._downloads))

    @property
    def sources(self) -> list[Source]:
        every: list[Any] = [*self.corpora.values(), self.speaks and self.voice, self.recognizer, *self.models.values()]
        return list(dict.fromkeys(filter(None, every)))

    @property
    def missing_programs(self) -> list[str]:
        backend = self.settings["voice"]["backend"]
        return [
            f"The {backend} voice needs the program {program} on every node: install it (Debian's package has that "
            "name), or set speechglue.voice to {backend: piper, model: en_US-ljspeech-medium}, which needs nothing."
            for program in (missing_programs(backend) if self.speaks else [])
        ]

    @property
    def missing_packages(self) -> list[str]:
        backend = self.settings["voice"]["backend"]
        line = f'The {backend} voice needs its extra: pip install ".[{backend}]" in the checkout, or use --sdm conda.'
        return [line] if self.speaks and lacks_extra(backend) else []

    # How work is cut into jobs.

    def _jobs(self, seconds: float) -> int:
        return max(1, math.ceil(seconds / self._job_seconds))

    def speaking_seconds(self, task: str, rates: costs.Rates) -> float:
        return self.sizes[task].seconds / rates.speech_seconds[self.settings["voice"]["backend"]]

    def encoding_seconds(self, task: str, system: str, rates: costs.Rates) -> float:
        work = self.work[task, system]
        return work.encoding_seconds(rates, work.size.seconds) + 4 * work.cache_bytes() / rates.cache_bytes

    def training_seconds(self, task: str, system: str, rates: costs.Rates) -> float:
        run = paper.schedule(task, self.settings["probe"])
        step_seconds = partial(self.work[task, system].step_seconds, rates, (task, system) in self.cached)
        return float(run["steps"] * step_seconds(run["batch_size"], run["evaluate_every"], len(run["seeds"])))

    def audio(self, task: str) -> list[str]:
        return [self.paths.speech(task, part) for part in range(self._jobs(self.speaking_seconds(task, self.rates)))]

    def audio_for(self, task: str, system: str) -> list[str]:
        return [] if self.systems[system]["kind"] == "text" else self.audio(task)

    def features(self, task: str, system: str) -> list[str]:
        """Every frame if the cache has room for them, and else the means that the pooled probe needs."""
        form = "frames" if (task, system) in self.cached else "means"
        parts = self._jobs(self.encoding_seconds(task, system, self.rates))
        return [self.paths.features(task, system, form, part) for part in range(parts)]

    def chain(self, task: str, system: str) -> list[int]:
        """The step at which each of a probe's jobs ends."""
        steps = paper.schedule(task, self.settings["probe"])["steps"]
        links = min(steps, self._jobs(self.training_seconds(task, system, self.rates)))
        return [steps * link // links for link in range(1, links + 1)]

    def estimate(self) -> Estimate:
        speech = sum(size.seconds for size in self.sizes.values()) * self.speaks
        speaking = sum(self.speaking_seconds(task, costs.GPU) for task in self.tasks) * self.speaks
        encoding = sum(self.encoding_seconds(*cell, costs.GPU) for cell in {*self.cached, *self.pooled})
        training = sum(self.training_seconds(*cell, costs.GPU) for cell in self.weighted)
        disk = speech * costs.AUDIO_BYTES_PER_SECOND + sum(self.work[cell].cache_bytes() for cell in self.cached)
        disk += sum(self.work[cell].cache_bytes("means") for cell in self.pooled if cell not in self.cached)
        rows = sum(self.sizes[task].train_rows for task in [*self.tasks, *(task for task, _ in self.pooled)])
        basis = f"{costs.BASIS}; {len(self.cached)} of {len(self.weighted)} probes read cached frames"
        return Estimate(speech / 3600, disk / 1e9, (speaking + encoding + training) / 3600, rows / 1e3 / 3600, basis)


def plan_study(config: Mapping[str, Any]) -> Plan:
    return Plan(config)
