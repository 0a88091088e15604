"""Sound as the package holds it: 16 kHz mono, in float32 or in 16 bits."""

import wave

import numpy as np
import soxr

from speechrepro.core.files import PathLike, atomic

SAMPLE_RATE = 16_000


def resample(audio: np.ndarray, rate: float, to_rate: float = SAMPLE_RATE) -> np.ndarray:
    return audio if rate == to_rate else soxr.resample(audio, rate, to_rate)


def to_pcm16(audio: np.ndarray) -> np.ndarray:
    return np.clip(np.rint(audio * 32768), -32768, 32767).astype("<i2")


def from_pcm16(samples: np.ndarray) -> np.ndarray:
    return samples.astype(np.float32) / 32768


def write_wav(audio: np.ndarray, path: PathLike) -> None:
    with atomic(path) as temporary, wave.open(str(temporary), "wb") as file:
        file.setparams((1, 2, SAMPLE_RATE, len(audio), "NONE", ""))
        file.writeframes(to_pcm16(audio).tobytes())
