"""Rough sizes and costs, from which the plan cuts work into jobs and shares out the cache."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any, Self

from speechrepro.core.errors import InputError
from speechrepro.core.jobs import Cost
from speechrepro.core.rates import Rates
from speechrepro.models.model import Model
from speechrepro.models.voices import VOICES
from speechrepro.speechglue.glue import OFFICIAL, Task, tsv_rows

CHARACTERS_PER_SECOND = 15  # measured with the LJSpeech voice
SAMPLED_ROWS = 500
AUDIO_BYTES_PER_SECOND = 32_000
PROBE_BYTES_PER_FRAME = 50_000  # that a step moves for each seed, besides the frames themselves
PHONEMES = Model(None, "phonemes", layers=1, width=128, frames_per_second=16)
# Small jobs get through more by running side by side than by sharing cores.
THREADED_FROM_SECONDS, THREADS = 600, 4
BATCHES_PINNED, MOST_FRAMES_AT_ONCE = 8, 50_000  # on their way from a cache to a GPU, with torch's rounding up
WORTH_HOLDING = 0.05  # the least share of a task's frames for which a job asks for more of the host's memory


def basis(rates: Mapping[str, Rates], config: Mapping[str, Any]) -> str:
    kind, guess = ("cpu", "one core") if config["device"] == "cpu" else ("cuda", "a slow GPU, such as a V100")
    used = rates[kind]
    node = f"as measured on {used.measured_on}"
    if not used.measured_on:
        node = f"assumed for {guess}, since `speechrepro doctor` has left no rates for one in {config['rates']}"
        node += " (without a GPU, set `device: cpu`)" * (config["device"] == "auto")
    return (
        f"speech from text lengths; encoders at {used.flops / 1e9:,.0f} GFLOP/s"
        f" and frames read at {used.cache_bytes / 1e9:.1f} GB/s, {node}"
    )


def probe_bytes(model: Model, seeds: int) -> int:
    """What a step moves for each frame."""
    return 8 * model.layers * model.width + seeds * PROBE_BYTES_PER_FRAME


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
    rates: Mapping[str, Rates]

    @classmethod
    def of(
        cls,
        splits: Mapping[str, tuple[int, float]],
        limit: Mapping[str, int | None],
        device: str,
        rates: Mapping[str, Rates],
    ) -> Self:
        """From each split's rows and their mean characters."""
        rows, seconds = {"train": 0, "dev": 0}, {"train": 0.0, "dev": 0.0}
        for split, (count, characters) in splits.items():
            part = split.partition("_")[0]
            rows[part] += (used := min(count, limit[part] or count))
            seconds[part] += used * characters / CHARACTERS_PER_SECOND
        return cls(rows["train"], rows["dev"], seconds["train"], seconds["dev"], device, rates)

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

    def loading(self) -> Cost:
        return Cost(self.seconds / 200 + self.rows / 100, disk_bytes=self.seconds * AUDIO_BYTES_PER_SECOND)

    def speaking(self, voice: Model) -> Cost:
        backend = VOICES[voice.kind]
        cpu_speed = self.rates["cpu"].voices.get(voice.kind, backend.cpu_speed)
        gpu_speed = self.rates["cuda"].voices.get(voice.kind, backend.gpu_speed)
        on_gpu = self.seconds / gpu_speed if gpu_speed else None
        return self._cost(self.seconds / cpu_speed, on_gpu, 4000, self.seconds * AUDIO_BYTES_PER_SECOND)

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

        size, steps = self.cache_bytes(model), schedule["steps"]
        passes, encoding = steps * speech / self.seconds, self._encoder_flops(model, self.seconds)

        def one_pass(rates: Rates) -> float:
            calls = self.seconds / speech * model.layers / rates.layers
            return size / rates.cache_bytes if cached else calls + encoding / rates.flops

        def on_host(rates: Rates) -> float:
            pays = passes > 2 and size / rates.copy_bytes < one_pass(rates)
            held = min(max(0, size - rates.device_room), rates.host_room)
            return held if pays and held > WORTH_HOLDING * size else 0

        def seconds(rates: Rates) -> float:
            products = seeds * 6 * 256 * model.width / rates.flops
            probing = 1 / rates.steps + frames * (products + probe_bytes(model, seeds) / rates.memory_bytes)
            lacking = max(0, 1 - (rates.device_room + on_host(rates)) / size)
            later = lacking * one_pass(rates) + on_host(rates) / rates.copy_bytes
            return float(steps * probing + min(1, passes) * one_pass(rates) + max(0, passes - 1) * later)

        if self.device == "cpu":
            return self._on_either(seconds, 4000 if cached else _encoder_megabytes(model))
        # On a GPU, a job that has a cache also tries its encoder.
        pinned = cached * BATCHES_PINNED * min(frames, MOST_FRAMES_AT_ONCE) * 2 * model.layers * model.width
        cost = self._on_either(seconds, _encoder_megabytes(model) + pinned / 2**20)
        return replace(cost, spare_megabytes=on_host(self.rates["cuda"]) / 2**20)

    def cache_pays(self, model: Model, schedule: Mapping[str, Any]) -> bool:
        """On a CPU it does. So it may under `auto`, until a GPU has been measured."""
        if self.device == "cpu" or (self.device == "auto" and not self.rates["cuda"].measured_on):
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
        return self._cost(seconds(self.rates["cpu"]), seconds(self.rates["cuda"]), megabytes, disk_bytes)

    def _cost(self, on_cpu: float, on_gpu: float | None, megabytes: float, disk_bytes: float) -> Cost:
        megabytes += self.index_megabytes
        return Cost(on_cpu, on_gpu, megabytes, THREADS if on_cpu > THREADED_FROM_SECONDS else 1, disk_bytes)


def _encoder_megabytes(model: Model) -> float:
    """The weights as loaded and as prepared, and room for a batch."""
    return 3000 + 2.5 * 4e-6 * model.parameters


def share_cache[Key](needs: Mapping[Key, float], held: Collection[Key], budget: float, largest: float) -> set[Key]:
    """Smallest first, since a small task is read the most times. Caches already `held` keep their place.

    So a new system or task never evicts another, and a plan made midway through a run equals the first.
    """
    granted = set()
    for key in sorted(needs, key=lambda key: (key not in held, needs[key], str(key))):
        if needs[key] <= min(budget, largest):
            granted.add(key)
            budget -= needs[key]
    return granted
