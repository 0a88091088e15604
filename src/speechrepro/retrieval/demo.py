"""`retrieval_demo`: a corpus of synthetic speakers with known pitch and rate, who say nonsense syllables."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from speechrepro.core.audio import SAMPLE_RATE, write_wav
from speechrepro.core.outputs import write_table
from speechrepro.core.progress import progress
from speechrepro.core.seeds import seed_from
from speechrepro.core.worker import Work

SECONDS = 1.2
# Rough first three formants of five vowels, in Hz.
VOWELS = np.array([[750, 1200, 2600], [480, 1900, 2550], [300, 2250, 2950], [500, 900, 2500], [330, 800, 2300]])
TYPICAL = {"f": (205.0, 1.12), "m": (115.0, 0.96)}  # F0, and the scale of the formants
CONSONANT_SHARE = 0.3


@dataclass(frozen=True)
class Speaker:
    log_f0: float
    rate: float
    formant_scale: float
    bandwidth: float
    breath: float
    colour: np.ndarray  # log gains at evenly spaced frequencies

    @classmethod
    def draw(cls, gender: str, generator: np.random.Generator) -> Self:
        f0, scale = TYPICAL[gender]
        return cls(
            log_f0=generator.normal(np.log(f0), 0.10),
            rate=generator.normal(4.8, 0.5),
            formant_scale=generator.normal(scale, 0.05),
            bandwidth=generator.uniform(60, 160),
            breath=generator.uniform(0.005, 0.06),
            colour=generator.normal(0, 0.7, 9),
        )


def speak(speaker: Speaker, log_f0: float, rate: float, generator: np.random.Generator) -> np.ndarray:
    times = np.arange(round(SECONDS * SAMPLE_RATE)) / SAMPLE_RATE
    melody = np.sin(2 * np.pi * (generator.uniform(0.6, 1.6) * times + generator.random()))
    cycles = np.cumsum(np.exp(log_f0 + 0.05 * (melody - melody.mean()))) / SAMPLE_RATE
    source = -np.diff(cycles % 1, prepend=0) + speaker.breath * generator.normal(size=len(times))
    hertz = np.fft.rfftfreq(len(times), 1 / SAMPLE_RATE)
    colour = np.exp(np.interp(hertz, np.linspace(0, hertz[-1], len(speaker.colour)), speaker.colour))
    formants = VOWELS[..., None] * speaker.formant_scale
    filters = (formants**2 / (formants**2 - hertz**2 + 1j * hertz * speaker.bandwidth)).prod(axis=1)
    vowels = np.fft.irfft(np.fft.rfft(source) * filters * colour * (1 + hertz / 2000), len(times))
    hiss = np.fft.irfft(np.fft.rfft(generator.normal(size=len(times))) * colour * hertz, len(times))

    syllable, within = np.divmod(times * rate + generator.random(), 1)
    syllable = syllable.astype(int)
    vowel_of, hiss_of = generator.integers(len(VOWELS), size=syllable[-1] + 1), generator.random(syllable[-1] + 1)
    voiced = (vowels / vowels.std(axis=1, keepdims=True))[vowel_of[syllable], np.arange(len(times))]
    opening = np.sin(np.pi * np.clip((within - CONSONANT_SHARE) / (1 - CONSONANT_SHARE), 0, 1))
    friction = np.sin(np.pi * np.minimum(within / CONSONANT_SHARE, 1)) * 0.3 * hiss_of[syllable]
    wave = voiced * opening + hiss / hiss.std() * friction + 0.003 * generator.normal(size=len(times))
    return 0.6 * wave / np.abs(wave).max()


def make_corpus(work: Work, speakers: int, utterances: int) -> None:
    """Writes `speakers` for each of the three roles, half of each gender, and their metadata.csv."""
    rows = []
    for number in progress(range(3 * speakers), "making speakers"):
        generator, gender = np.random.default_rng(seed_from("retrieval demo", number)), "fm"[number % 2]
        name, speaker = f"{gender}{number:03}", Speaker.draw(gender, generator)
        for take in range(utterances):
            log_f0 = round(generator.normal(speaker.log_f0, 0.11), 4)
            rate = round(max(2.0, generator.normal(speaker.rate, 0.8)), 4)
            utterance = f"{name}-{take:02}"
            write_wav(speak(speaker, log_f0, rate, generator), work.output / f"{utterance}.wav")
            rows.append((utterance, f"{utterance}.wav", name, gender, log_f0, rate))
    columns = ["utterance", "path", "speaker", "gender", "log_f0", "syllables_per_second"]
    write_table(pd.DataFrame(rows, columns=columns), work.output / "metadata.csv")
