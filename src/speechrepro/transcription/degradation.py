"""One controlled fault for each part of the audio quality score.

A degradation is a function of a 16 kHz wave, a strength and a random generator, with a line in `DEGRADATIONS`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from speechrepro.core.audio import SAMPLE_RATE
from speechrepro.core.registry import Registry
from speechrepro.core.seeds import seed_from

ORIGINAL = "original"
CLICK_SAMPLES = SAMPLE_RATE // 500
CROWD = 6


def _mixed(wave: np.ndarray, noise: np.ndarray, snr_db: float) -> np.ndarray:
    signal_power, noise_power = (np.mean(np.square(sound), dtype=np.float64) for sound in (wave, noise))
    return wave + noise * float(np.sqrt(signal_power / max(noise_power, 1e-20) / 10 ** (snr_db / 10)))


def white_noise(wave: np.ndarray, snr_db: float, random: Generator) -> np.ndarray:
    return _mixed(wave, random.standard_normal(len(wave), dtype=np.float32), snr_db)


def clicks(wave: np.ndarray, per_second: float, random: Generator) -> np.ndarray:
    """Bursts of 2 ms that start as loud as the recording's peak."""
    clicked = np.pad(wave, (0, CLICK_SAMPLES))
    burst = np.abs(wave).max() * np.exp(-np.arange(CLICK_SAMPLES) / (CLICK_SAMPLES / 4))
    for _ in range(round(per_second * len(wave) / SAMPLE_RATE)):
        start = random.integers(len(wave))
        clicked[start : start + CLICK_SAMPLES] += burst * random.choice((-1, 1), CLICK_SAMPLES)
    return clicked[: len(wave)]


def background(wave: np.ndarray, snr_db: float, random: Generator) -> np.ndarray:
    """A murmur of the recording itself, backwards: it has the sound of voices and no words to transcribe."""
    murmur = np.zeros_like(wave)
    for shift in random.integers(len(wave), size=CROWD):
        murmur += np.roll(wave[::-1], shift)
    return _mixed(wave, murmur, snr_db)


def clipping(wave: np.ndarray, percent: float, random: Generator) -> np.ndarray:
    """Turns the gain up until this share of the sounding samples saturates at the recording's peak."""
    sizes = np.abs(wave[wave != 0])
    if len(sizes) == 0:
        return wave
    ceiling = np.percentile(sizes, 100 - percent)
    return np.asarray(np.clip(wave, -ceiling, ceiling) / ceiling * sizes.max())


@dataclass(frozen=True)
class Degradation:
    """`target` is its function, and `unit` that of its strength. A unit with SNR in it is plotted as falling."""

    target: str
    unit: str


DEGRADATIONS = Registry(
    "degradation",
    {
        "white_noise": Degradation("speechrepro.transcription.degradation:white_noise", "dB SNR"),
        "clicks": Degradation("speechrepro.transcription.degradation:clicks", "clicks per second"),
        "background": Degradation("speechrepro.transcription.degradation:background", "dB SNR"),
        "clipping": Degradation("speechrepro.transcription.degradation:clipping", "% of samples clipped"),
    },
)


def list_conditions(strengths: Mapping[str, Sequence[float]]) -> list[str]:
    """`original`, then names such as `white_noise:10`."""
    degraded = (f"{name}:{strength:g}" for name in DEGRADATIONS for strength in sorted(strengths.get(name, ())))
    return [ORIGINAL, *dict.fromkeys(degraded)]


def degrade(wave: np.ndarray, condition: str, *seed: object) -> np.ndarray:
    """Every strength of a degradation shares one random draw, so that a sweep changes nothing but the strength."""
    if condition == ORIGINAL:
        return wave
    name, _, strength = condition.partition(":")
    degraded = DEGRADATIONS.load(name)(wave, float(strength), np.random.default_rng(seed_from(name, *seed)))
    return np.asarray(degraded / max(1, np.abs(degraded).max()), dtype=np.float32)
