"""The one way in for audio: any format, found by content, as 16 kHz mono."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import av
import numpy as np
import soxr

from speechrepro.core.audio import SAMPLE_RATE
from speechrepro.core.audio.containers import whole_seconds
from speechrepro.core.audio.packets import decode, open_track, sound_packets
from speechrepro.core.errors import InputError
from speechrepro.core.files import PathLike
from speechrepro.core.inputs import FileCache, Input

MAX_HOURS = 4
# Channels cancel if their sum has under this share of their energy. Unrelated ones keep all of it, and equal ones more.
CANCELLED = 0.5
# Some programs save floats on the scale of integers. No true recording stays this far over full scale.
OVERLOADED, INTEGER_SCALES = 4, (2**7, 2**15, 2**23, 2**31)


def _refuse_too_long(path: PathLike, seconds: float) -> None:
    if seconds > MAX_HOURS * 3600:
        raise InputError(f"{path}: longer than the limit of {MAX_HOURS} hours; split it")


def _mono_blocks(
    frames: Iterable[av.AudioFrame], signs: dict[int, np.ndarray], covariances: dict[int, np.ndarray]
) -> Iterator[np.ndarray]:
    """Multiplies the channels by `signs`, and adds to their `covariances`. Both are by the number of channels."""
    # Joined files may change rate or channels midway.
    for (rate, *_), run in itertools.groupby(frames, lambda f: (f.sample_rate, f.layout.name, f.format.name)):
        to_float = av.AudioResampler(format="flt", frame_size=1 << 16)
        to_rate = soxr.ResampleStream(rate, SAMPLE_RATE, 1)
        for frame in itertools.chain(run, [None]):
            for block in to_float.resample(frame):
                count = block.layout.nb_channels
                channels = block.to_ndarray().reshape(-1, count)
                if count > 1:
                    covariance = np.cov(channels.T.copy(), bias=True) * len(channels)
                    covariances[count] = covariances.get(count, 0) + covariance
                mono = (channels * signs[count] if count in signs else channels).mean(axis=1)
                yield mono if rate == SAMPLE_RATE else to_rate.resample_chunk(mono)
        yield to_rate.resample_chunk(np.zeros(0, np.float32), last=True)


def _mix(path: PathLike, signs: dict[int, np.ndarray], covariances: dict[int, np.ndarray]) -> np.ndarray:
    blocks, samples = [], 0
    with open_track(path) as (container, track), np.errstate(invalid="ignore"):
        frames = (frame for packet in sound_packets(container, track) for frame in decode(packet) or ())
        for block in _mono_blocks(frames, signs, covariances):
            blocks.append(block)
            samples += len(block)
            _refuse_too_long(path, samples / SAMPLE_RATE)
    if samples == 0:
        raise InputError(f"{path}: holds no sound")
    return np.concatenate(blocks)


def read_audio(path: PathLike) -> np.ndarray:
    """A whole recording as 16 kHz float32: the mean of its channels, with those in opposite phase turned over."""
    covariances: dict[int, np.ndarray] = {}
    audio = _mix(path, {}, covariances)
    if not np.isfinite(audio).all():
        raise InputError(f"{path}: holds samples that are not numbers")
    signs = {count: _signs(each) for count, each in covariances.items() if each.sum() < CANCELLED * each.trace()}
    if signs:
        audio = _mix(path, signs, {})
    if np.mean(np.abs(audio) > OVERLOADED) > 0.01:
        peak = np.abs(audio).max()
        audio /= next((scale for scale in INTEGER_SCALES if peak < 1.5 * scale), peak)  # resampling overshoots
    return audio


def _signs(covariance: np.ndarray) -> np.ndarray:
    """-1 for each channel that opposes the loudest, or the first of those that are about as loud."""
    energies = covariance.diagonal()
    leading = np.argmax(energies > energies.max() / 2)
    return np.where(covariance[leading] < 0, -1, 1).astype(np.float32)


def _measure(path: Path) -> float:
    seconds = whole_seconds(path)
    _refuse_too_long(path, seconds)
    with open_track(path) as (container, track):
        has_floats, tracks = track.cctx.name.startswith(("pcm_f", "wavpack")), len(container.streams.audio)
        is_unusual = has_floats or tracks > 1 or track.cctx.channels > 2
    if is_unusual and not read_audio(path).any() and tracks > 1:
        raise InputError(f"{path}: the default one of its {tracks} audio tracks is silent; export the right one alone")
    return seconds


@dataclass(frozen=True)
class Recording:
    """A file that passed the check, and its length. `file.identity` is its SHA-256."""

    file: Input
    seconds: float = field(compare=False)


def check_recording(path: PathLike, files: FileCache) -> Recording:
    """Raises if it is missing, empty, damaged, cut off or too long. A sound file is not read again until it changes."""
    return Recording(files.file(path), files.get(path, "checked_seconds", _measure))
