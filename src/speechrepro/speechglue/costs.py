"""Rough sizes and costs, from which the plan cuts work into jobs and shares out the cache."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from speechrepro.core.errors import InputError
from speechrepro.core.jobs import Cost
from speechrepro.models.model import Model
from speechrepro.models.voices import VOICES
from speechrepro.speechglue.glue import OFFICIAL, Task, tsv_rows

Key = TypeVar("Key")

CHARACTERS_PER_SECOND = 15  # measured with the LJSpeech voice
SAMPLED_ROWS = 500
AUDIO_BYTES_PER_SECOND = 32_000
PROBE_BYTES_PER_FRAME = 50_000  # that a step moves for each seed, besides the frames themselves
PHONEMES = Model(None, "phonemes", layers=1, width=128, frames_per_second=16)
# Small jobs get through more by running side by side than by sharing cores.
THREADED_FROM_SECONDS, THREADS = 600, 4
BATCHES_PINNED, MOST_FRAMES_AT_ONCE = 8, 50_000  # on their way from a cache to a GPU, with torch's rounding up


@dataclass(frozen=True)
class Rates:
    """What one job gets through in a second.

    cache_bytes: of frames read from disk.
    memory_bytes: moved within the device's memory.
    held_bytes: the room there for frames; a size, and no rate.
    measured: whether these are a node's own, and so whether there is such a node.
    """

    flops: float
    cache_bytes: float
    steps: float
    memory_bytes: float
    held_bytes: float = 0
    measured: bool = False


# The CPU's are about half of what one core measured. The GPU's are assumed, for a card like a V100.
CPU = Rates(flops=1e11, cache_bytes=1e9, steps=100, memory_bytes=4e10)
GPU = Rates(flops=2e13, cache_bytes=3e9, steps=60, memory_bytes=6e11, held_bytes=5e9)


def basis(voice: Model | None) -> str:
    speed = voice and VOICES[voice.kind].gpu_speed
    return (
        f"speech from text lengths; a GPU assumed to sustain {GPU.flops / 1e12:.0f} TFLOP/s"
        + (f", to speak {speed:g} s of speech a second" if speed else "")
        + f" and to read frames at {GPU.cache_bytes / 1e9:.0f} GB/s (unmeasured)"
    )


def official_splits(name: str) -> dict[str, tuple[int, float]]:
    rows, characters = OFFICIAL[name]
    return {split: (count, characters[split != "train"]) for split, count in rows.items()}


def estimate_split(path: Path, task: Task) -> tuple[int, float]:
    """Rows and mean characters, scaled up from the top of the file, which this also checks."""
    top = list(islice(tsv_rows(path, task), SAMPLED_ROWS))
    if not any(row.texts for row in top):
        raise InputError(f"{path}, line {top[0].line}: {top[0].problem}" if top else f"{path}: has no rows")
    with path.open("rb") as file:
        share = sum(map(len, islice(file, top[-1].line))) / path.stat().st_size
    return round(len(top) / share), sum(len(text) for row in top for text in row.texts) / len(top)


@dataclass(frozen=True)
class TaskCosts:
    """A task's size, and what each stage takes on it. `device` is the config's."""

    train_rows: int
    dev_rows: int
    train_seconds: float
    dev_seconds: float
    device: str

    @classmethod
    def of(cls, splits: Mapping[str, tuple[int, float]], limit: Mapping[str, int | None], device: str) -> "TaskCosts":
        """From each split's rows and their mean characters."""
        rows, seconds = {"train": 0, "dev": 0}, {"train": 0.0, "dev": 0.0}
        for split, (count, characters) in splits.items():
            part = split.partition("_")[0]
            rows[part] += (used := min(count, limit[part] or count))
            seconds[part] += used * characters / CHARACTERS_PER_SECOND
        return cls(rows["train"], rows["dev"], seconds["train"], seconds["dev"], device)

    @property
    def rows(self) -> int:
        return self.train_rows + self.dev_rows

    @property
    def seconds(self) -> float:
        return self.train_seconds + self.dev_seconds

    @property
    def index_megabytes(self) -> float:
        return self.train_rows / 300

    def reading(self) -> Cost:
        """One pass over the task's text, or over the index of its speech."""
        return Cost(self.train_rows / 1e3, megabytes=2000 + self.index_megabytes)

    def speaking(self, voice: Model) -> Cost:
        backend = VOICES[voice.kind]
        on_gpu = self.seconds / backend.gpu_speed if backend.gpu_speed else None
        return self._cost(self.seconds / backend.cpu_speed, on_gpu, 4000, self.seconds * AUDIO_BYTES_PER_SECOND)

    def recognizing(self, model: Model, sentences: int) -> Cost:
        sentences, flops = min(sentences, 2 * self.dev_rows), 2 * model.window_seconds * model.flops_per_second
        return self._on_either(lambda rates: sentences * (0.5 + flops / rates.flops), 8000)

    def cache_bytes(self, model: Model, means: bool = False) -> float:
        return (4 * self.rows if means else 2 * self.seconds * model.frames_per_second) * model.layers * model.width

    def encoding(self, model: Model, means: bool) -> Cost:
        size, flops = self.cache_bytes(model, means), self._encoder_flops(model, self.seconds)
        return self._on_either(
            lambda rates: flops / rates.flops + 4 * size / rates.cache_bytes, _encoder_megabytes(model), size
        )

    def training(self, model: Model, schedule: Mapping[str, Any], cached: bool) -> Cost:
        speech = self.train_seconds * min(1, schedule["batch_size"] / self.train_rows)
        speech += self.dev_seconds / schedule["evaluate_every"]  # a step's share of the evaluations
        frames, seeds = speech * model.frames_per_second, len(schedule["seeds"])

        size, frame_bytes = self.cache_bytes(model), 2 * model.layers * model.width

        def seconds(rates: Rates) -> float:
            moved = 4 * frame_bytes + seeds * PROBE_BYTES_PER_FRAME
            probing = frames * (seeds * 6 * 256 * model.width / rates.flops + moved / rates.memory_bytes)
            getting = size / rates.cache_bytes if cached else self._encoder_flops(model, self.seconds) / rates.flops
            passes = schedule["steps"] * speech / self.seconds
            passes -= max(0, passes - 1) * min(1, rates.held_bytes / size)  # what memory holds is got only once
            return float(schedule["steps"] * (1 / rates.steps + probing) + passes * getting)

        if cached and self.device == "cpu":
            return self._on_either(seconds, 4000)
        # On a GPU, a job that has a cache also tries its encoder.
        pinned = cached * BATCHES_PINNED * min(frames, MOST_FRAMES_AT_ONCE) * frame_bytes / 1e6
        return self._on_either(seconds, _encoder_megabytes(model) + pinned)

    def cache_pays(self, model: Model, schedule: Mapping[str, Any]) -> bool:
        """On a CPU it does. So it may under `auto`, until a GPU has been measured."""
        if self.device == "cpu" or (self.device == "auto" and not GPU.measured):
            return True
        writing, reading = self.encoding(model, means=False), self.training(model, schedule, cached=True)
        return writing.seconds("cuda") + reading.seconds("cuda") < self.training(model, schedule, False).seconds("cuda")

    def pooling(self, model: Model, means: bool) -> Cost:
        squares = model.layers * model.width**2
        seconds = self.cache_bytes(model, means) / 1e8 + self.train_rows * squares / 1e10
        return Cost(seconds, megabytes=1500 + 8e-6 * squares + self.index_megabytes)

    def _encoder_flops(self, model: Model, speech_seconds: float) -> float:
        padding = max(1, model.window_seconds * self.rows / self.seconds)
        return padding * speech_seconds * model.flops_per_second

    def _on_either(self, seconds: Callable[[Rates], float], megabytes: float, disk_bytes: float = 0) -> Cost:
        return self._cost(seconds(CPU), seconds(GPU), megabytes, disk_bytes)

    def _cost(self, on_cpu: float, on_gpu: float | None, megabytes: float, disk_bytes: float) -> Cost:
        megabytes += self.index_megabytes
        return Cost(on_cpu, on_gpu, megabytes, THREADS if on_cpu > THREADED_FROM_SECONDS else 1, disk_bytes)


def _encoder_megabytes(model: Model) -> float:
    """The weights as loaded and as prepared, and room for a batch."""
    return 3000 + 2.5 * 4e-6 * model.parameters


def share_cache(needs: Mapping[Key, float], held: Collection[Key], budget: float, largest: float) -> set[Key]:
    """Smallest first, since a small task is read the most times. Caches already `held` keep their place.

    So a new system or task never evicts another, and a plan made midway through a run equals the first.
    """
    granted = set()
    for key in sorted(needs, key=lambda key: (key not in held, needs[key], str(key))):
        if needs[key] <= min(budget, largest):
            granted.add(key)
            budget -= needs[key]
    return granted
