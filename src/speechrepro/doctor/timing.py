"""Time each costly step as a job would run it, and turn the times into the rates that a plan goes by."""

import os
import time
from collections import deque
from collections.abc import Callable
from itertools import islice
from pathlib import Path

import torch

from speechrepro.core.audio import SAMPLE_RATE, to_pcm16
from speechrepro.core.items import Item, Items
from speechrepro.core.memory import allowed_host_bytes
from speechrepro.core.node import environment
from speechrepro.core.rates import Rates
from speechrepro.models.encoders.untrained import described, untrained_encoder
from speechrepro.models.kernels import fastest_dense
from speechrepro.models.model import WHISPER_SECONDS
from speechrepro.models.recognizers.random_whisper import decode_noise, random_network
from speechrepro.models.voices import BatchVoice
from speechrepro.models.voices.stand_in import random_voice
from speechrepro.speechglue import placement
from speechrepro.speechglue.costs import probe_bytes
from speechrepro.speechglue.frames import FRAMES_PER_GROUP, FrameSource
from speechrepro.speechglue.rehearsal import MadeUpTask, RandomFrames, made_up_trainer, sentences, stored

Clock = Callable[[Callable[[], object]], float]

TIMED_SHAPE = "wavlm-large"  # the slowest for its arithmetic
TOKENS_PER_WINDOW = 300  # of a song, with the attempts that fall back to a higher temperature
# Examples in a batch, the batches, an example's seconds, and the sentences that the voice speaks.
SIZES = {"cpu": (2, 1, 3, 2), "cuda": (32, 4, 11, 1024)}
READ_BYTES, PIECE_BYTES = 2**29, 2**24
JOB_BYTES = 16 * 2**30  # of the host, which a probe's job needs besides the frames that it holds


def clock_for(device: torch.device) -> Clock:
    wait = torch.get_device_module(device).synchronize

    def seconds(work: Callable[[], object]) -> float:
        wait()
        started = time.perf_counter()
        work()
        wait()
        return time.perf_counter() - started

    return seconds


def step_seconds(
    source: FrameSource, clock: Clock, batch_size: int = 32, passes: int = 2, held: float = 0, on_host: float = 0
) -> float:
    """Of three seeds' training, over whole `passes`, after one that is not timed."""
    per_pass = -(-len(source.lengths) // batch_size)
    # The steps go on past those that are timed, so that reading ahead does too.
    steps = made_up_trainer(source, batch_size, held=held, on_host=on_host).steps((passes + 1) * per_pass + 8)
    deque(islice(steps, per_pass))
    return clock(lambda: deque(islice(steps, passes * per_pass))) / (passes * per_pass)


def speaking_speed(voice: BatchVoice, texts: list[str], folder: Path, clock: Clock) -> float:
    """Seconds of speech that reach the disk in a second."""
    made: list[Path] = []
    items = (Item(place, to_pcm16(wave)) for place, wave, _ in voice.speak_all(texts))
    seconds = clock(lambda: made.append(stored(folder, items, len(texts))))
    return Items(made[0]).nbytes / 2 / SAMPLE_RATE / seconds


def reading_rate(folder: Path) -> float:
    """Bytes a second from this folder's disk, and not from the system's cache of it."""
    with (folder / "frames").open("w+b", buffering=0) as file:
        piece = os.urandom(PIECE_BYTES)
        for _ in range(READ_BYTES // PIECE_BYTES):
            file.write(piece)
        os.fsync(file.fileno())
        if hasattr(os, "posix_fadvise"):  # macOS lacks it
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        buffer, started = bytearray(PIECE_BYTES), time.perf_counter()
        file.seek(0)
        while file.readinto(buffer):
            pass
        return READ_BYTES / (time.perf_counter() - started)


def measure_rates(device: torch.device, folder: Path) -> Rates:
    """`folder` is an empty one, on the disk that caches would be read from."""
    (batch_size, batches, seconds, spoken), clock = SIZES[device.type], clock_for(device)
    encoder, model = untrained_encoder(TIMED_SHAPE, device, dense=fastest_dense(device)), described(TIMED_SHAPE)
    on_gpu, frames = device.type == "cuda", int(seconds * model.frames_per_second)

    def encoding(count: int, seconds: float) -> float:
        return step_seconds(MadeUpTask(folder, count * batches, seconds).frames(encoder, device), clock, count)

    def probing(count: int, frames: int) -> float:
        source = RandomFrames(model.layers, model.width, [frames] * count * batches, device, encoder.arithmetic)
        return step_seconds(source, clock, count, passes=8, held=on_gpu)

    least, probe = probing(batch_size, 1), probing(batch_size, frames)
    flops = batch_size * seconds * model.flops_per_second / (encoding(batch_size, seconds) - probe)
    layers = model.layers / max(encoding(1, 0.05) - least, least)
    device_room = 0.0
    if on_gpu:  # A job asks what is spare after its largest group, and keeps room for two more.
        largest = FRAMES_PER_GROUP["cuda"]
        encoding(batch_size, largest / batch_size / model.frames_per_second)
        device_room = placement.spare_device_bytes(device) - 4 * largest * model.layers * model.width

    voice, texts = random_voice(device), sentences(spoken, 5)
    speaking_speed(voice, texts, folder, clock)  # cuDNN plans each shape once
    whisper = random_network("small", device)
    decode_noise(whisper, 1, 1)
    return Rates(
        flops=flops,
        layers=layers,
        steps=1 / least,
        memory_bytes=batch_size * frames * probe_bytes(model, 3) / probe,
        cache_bytes=reading_rate(folder),
        song_seconds=WHISPER_SECONDS / clock(lambda: decode_noise(whisper, 1, TOKENS_PER_WINDOW)),
        copy_bytes=placement.copy_rate(device),
        device_room=max(0, device_room),
        host_room=max(0, allowed_host_bytes() - JOB_BYTES) if on_gpu else 0,
        voices={"coqui": speaking_speed(voice, texts, folder, clock)},
        measured_on=environment()["GPU" if on_gpu else "processor"],
    )
