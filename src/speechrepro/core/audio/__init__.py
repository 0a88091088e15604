"""The one way in for audio: any format, found by content, as 16 kHz mono."""

import itertools
import wave
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import av
import numpy as np
import soxr

from speechrepro.core.audio.containers import ends_early
from speechrepro.core.errors import InputError
from speechrepro.core.files import PathLike, atomic
from speechrepro.core.inputs import FileCache, Input

SAMPLE_RATE = 16_000
MAX_HOURS = 4
# Playlists are left out: they would open other files or addresses.
FORMATS = "wav,w64,flac,mp3,aac,ogg,mov,matroska,aiff,caf,asf,nistsphere,au"


@contextmanager
def _opened(path: PathLike) -> Iterator[tuple[av.container.InputContainer, av.AudioStream]]:
    if not Path(path).is_file():
        raise InputError(f"{path}: no such file")
    if Path(path).stat().st_size == 0:
        raise InputError(f"{path}: the file is empty")
    try:
        # Through a bare descriptor, so that the name's extension has no say in the format.
        with (
            Path(path).open("rb") as named,
            open(named.fileno(), "rb", closefd=False) as file,
            av.open(file, "r", options={"format_whitelist": FORMATS}, metadata_errors="ignore") as container,
        ):
            if not container.streams.audio:
                raise InputError(f"{path}: has no audio track")
            yield container, container.streams.audio[0]
    except (av.FFmpegError, OSError) as error:
        raise InputError(f"{path}: not audio, or damaged or cut off ({error.strerror})") from error


def _refuse_too_long(path: PathLike, seconds: float) -> None:
    if seconds > MAX_HOURS * 3600:
        raise InputError(f"{path}: longer than the limit of {MAX_HOURS} hours; split it")


def _mono_blocks(frames: Iterable[av.AudioFrame]) -> Iterator[np.ndarray]:
    # Joined files may change rate or channels midway.
    for (rate, *_), run in itertools.groupby(frames, lambda f: (f.sample_rate, f.layout.name, f.format.name)):
        to_float = av.AudioResampler(format="flt", frame_size=1 << 16)
        to_rate = soxr.ResampleStream(rate, SAMPLE_RATE, 1)
        for frame in itertools.chain(run, [None]):
            for block in to_float.resample(frame):
                mono = block.to_ndarray().reshape(-1, block.layout.nb_channels).mean(axis=1)
                yield mono if rate == SAMPLE_RATE else to_rate.resample_chunk(mono)
        yield to_rate.resample_chunk(np.zeros(0, np.float32), last=True)


def read_audio(path: PathLike) -> np.ndarray:
    """A whole recording as 16 kHz float32: the mean of its channels."""
    blocks, samples = [], 0
    with _opened(path) as (container, stream):
        for block in _mono_blocks(container.decode(stream)):
            blocks.append(block)
            samples += len(block)
            _refuse_too_long(path, samples / SAMPLE_RATE)
    if samples == 0:
        raise InputError(f"{path}: holds no sound")
    audio = np.concatenate(blocks)
    if not np.isfinite(audio).all():
        raise InputError(f"{path}: holds samples that are not numbers")
    return audio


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


def _measure(path: PathLike) -> float:
    """Seconds of sound, from the packets alone: decoding would take many times as long."""
    with _opened(path) as (container, stream):
        tick = float(stream.time_base or 0)
        declared = (stream.duration or 0) * tick or (container.duration or 0) / av.time_base
        ticks, end, last = 0, 0, b""
        for packet in container.demux(stream):
            last = bytes(packet) or last
            ticks += packet.duration or 0
            end = max(end, (packet.pts or 0) + (packet.duration or 0))
            _refuse_too_long(path, ticks * tick)
        seconds, kind = max(ticks, end) * tick, container.format.name
    if ends_early(Path(path), kind, declared - seconds, last):
        raise InputError(f"{path}: cut off after {seconds:.1f} s; copy or export it again")
    if seconds == 0:
        raise InputError(f"{path}: holds no sound")
    return seconds


@dataclass(frozen=True)
class Recording:
    """A file that passed the check, and its length. `file.identity` is its SHA-256."""

    file: Input
    seconds: float = field(compare=False)


def check_recording(path: PathLike, files: FileCache) -> Recording:
    """Raises if it is missing, empty, cut off or too long. A sound file is not read again until it changes."""
    return Recording(files.file(path), files.get(path, "seconds", _measure))
