"""Rough costs, from which the plan cuts work into jobs and shares out the cache."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import TypeVar

from speechrepro.speechglue.sizes import TaskSize

Key = TypeVar("Key")

FRAMES_PER_SECOND = {"speech": 50, "random": 50, "fbank": 100, "phonemes": 16, "text": 4}
CONVOLUTION_FLOPS = 1e8  # for each frame of a speech model
DROPOUT_FRAMES_PER_SECOND = 2e6  # masks are drawn on one CPU core, whatever the device
AUDIO_BYTES_PER_SECOND = 32_000


@dataclass(frozen=True)
class Rates:
    """What one job gets through in a second."""

    flops: float
    cache_bytes: float
    steps: float
    speech_seconds: Mapping[str, float]  # by voice backend


# The CPU's are about half of what one core measured. The GPU's are assumed, for a card like a V100.
CPU = Rates(flops=1e11, cache_bytes=1e9, steps=100, speech_seconds={"piper": 15, "coqui": 1})
GPU = Rates(flops=2e13, cache_bytes=3e9, steps=60, speech_seconds={"piper": 15, "coqui": 40})
BASIS = (
    f"speech from text lengths; a GPU assumed to sustain {GPU.flops / 1e12:.0f} TFLOP/s, to read frames at "
    f"{GPU.cache_bytes / 1e9:.0f} GB/s and to speak {GPU.speech_seconds['coqui']} s of speech a second (unmeasured)"
)


@dataclass(frozen=True)
class Workload:
    """One system on one task."""

    size: TaskSize
    kind: str
    layers: int
    width: int
    window_seconds: int = 0  # the encoder pads each example to this

    def frames(self, seconds: float) -> float:
        return seconds * FRAMES_PER_SECOND[self.kind]

    def cache_bytes(self, form: str = "frames") -> float:
        frames = self.frames(self.size.seconds) if form == "frames" else self.size.train_rows + self.size.dev_rows
        return 2 * frames * self.layers * self.width

    def encoding_seconds(self, rates: Rates, speech_seconds: float) -> float:
        convolutions = CONVOLUTION_FLOPS if self.kind in ("speech", "random") else 0
        padding = max(1, self.window_seconds * (self.size.train_rows + self.size.dev_rows) / self.size.seconds)
        frames = padding * self.frames(speech_seconds)
        return frames * (24 * (self.layers - 1) * self.width**2 + convolutions) / rates.flops

    def step_seconds(self, rates: Rates, cached: bool, batch_size: int, evaluate_every: int, seeds: int) -> float:
        """With its share of the evaluations."""
        speech = self.size.train_seconds * min(1, batch_size / self.size.train_rows)
        speech += self.size.dev_seconds / evaluate_every
        reading = 2 * self.frames(speech) * self.layers * self.width / rates.cache_bytes
        probing = seeds * self.frames(speech) * (6 * 256 * self.width / rates.flops + 1 / DROPOUT_FRAMES_PER_SECOND)
        return 1 / rates.steps + probing + (reading if cached else self.encoding_seconds(rates, speech))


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
