"""Speak a task's sentences, and put its examples together from them."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np

from speechrepro.core.audio import SAMPLE_RATE, from_pcm16, to_pcm16
from speechrepro.core.files import write_json
from speechrepro.core.items import Item, Items
from speechrepro.core.node import environment
from speechrepro.core.progress import progress
from speechrepro.core.worker import Work
from speechrepro.models.model import Model
from speechrepro.models.voices import arithmetic_of, load_voice, speak_all
from speechrepro.speechglue.examples import Examples

_NOISE = np.random.RandomState(0).standard_normal(SAMPLE_RATE // 20)  # RandomState's stream never changes
BURST = (0.99 * _NOISE / np.abs(_NOISE).max()).astype(np.float32)


def synthesize(work: Work, voice: Model) -> None:
    """An item is a sentence in 16-bit samples, named by its text. Its note has one character for each phoneme."""
    sentences = Examples.load(work.input("examples")).sentences
    speaker = cache(lambda: load_voice(voice, work.device_setting, work.threads))

    def speak(numbers: list[int]) -> Iterator[Item]:
        spoken = speak_all(speaker(), [sentences[number] for number in numbers])
        device = "cuda" if "GPU" in environment() else "cpu"
        for place, wave, phonemes in progress(spoken, "speaking", len(numbers)):
            yield Item(numbers[place], to_pcm16(wave), {"phonemes": "".join(map(chr, phonemes)), "device": device})

    work.keep_items(sentences, lambda: arithmetic_of(speaker()), speak)


class Speech:
    """A task's spoken examples. `folder` is the result of `synthesize`, and `samples` has each example's length."""

    def __init__(self, examples: Examples, folder: Path) -> None:
        self.sentences, self._parts = Items(folder), examples.parts
        lengths = np.array([shape[0] for shape in self.sentences.shapes])
        self.samples = lengths[self._parts].sum(1) + len(BURST) * (self._parts.shape[1] - 1)

    def wave(self, example: int) -> np.ndarray:
        """A pair is its first sentence, a fixed 50 ms burst of noise, and its second."""
        first, *second = (from_pcm16(self.sentences[part]) for part in self._parts[example])
        return np.concatenate([first, BURST, *second]) if second else first


def measure_speech(work: Work) -> None:
    """Write the little that the tables say of the speech, so that they can be rebuilt once it is deleted."""
    examples = Examples.load(work.input("examples"))
    speech = Speech(examples, work.input("speech"))
    hours = {split: speech.samples[rows].sum() / SAMPLE_RATE / 3600 for split, rows in examples.splits.items()}
    devices = sorted({note["device"] for note in speech.sentences.notes})
    write_json({"hours": hours, "devices": devices}, work.output / "speech.json")
