"""Speak a task's sentences, or read its recordings, and put its examples together from them."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np

from speechrepro.core.audio import SAMPLE_RATE, from_pcm16, to_pcm16
from speechrepro.core.audio.reading import read_audio
from speechrepro.core.audio.writing import write_mp3
from speechrepro.core.files import write_json
from speechrepro.core.inputs import Input
from speechrepro.core.items import Item, Items
from speechrepro.core.node import environment
from speechrepro.core.progress import progress
from speechrepro.core.worker import Work
from speechrepro.models.model import Model
from speechrepro.models.voices import arithmetic_of, load_voice, speak_all
from speechrepro.speechglue.examples import Examples

CLIP_BITS_PER_SECOND = 32_000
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


def load_recordings(work: Work, recordings: Input) -> None:
    """An item is a recording in 16-bit samples, named by its file's hash, and is read as speech is."""
    hashes, paths = (
        Examples.load(work.input("examples")).sentences,
        {sha256: path for path, _, sha256 in recordings.files},
    )

    def read(numbers: list[int]) -> Iterator[Item]:
        for number in progress(numbers, "reading recordings"):
            yield Item(number, to_pcm16(read_audio(paths[hashes[number]])), {})

    work.keep_items(hashes, lambda: "int16", read)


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


def measure_speech(work: Work, clips: int) -> None:
    """Write the little that the tables need of the speech, so that they can be rebuilt once it is deleted.

    clips: how many of the first dev examples to keep, for listening.
    """
    examples = Examples.load(work.input("examples"))
    speech = Speech(examples, work.input("speech"))
    hours = {split: speech.samples[rows].sum() / SAMPLE_RATE / 3600 for split, rows in examples.splits.items()}
    devices = sorted({note["device"] for note in speech.sentences.notes if note})
    for number, example in enumerate(range(len(examples.splits["train"]), len(examples))[:clips], 1):
        write_mp3(speech.wave(example), work.output / f"{number}.mp3", CLIP_BITS_PER_SECOND)
    write_json({"hours": hours, "devices": devices}, work.output / "speech.json")
