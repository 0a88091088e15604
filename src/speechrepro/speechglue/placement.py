"""Where a probe's frames come from: the device's memory, the host's, the cache on disk, or the encoder.

A CPU reads frames far more quickly than it computes them. A GPU may not, so there the job times each way.
"""

import math
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

import numpy as np
import torch

from speechrepro.core.memory import spare_host_bytes
from speechrepro.core.node import sized_as
from speechrepro.core.staging import staged
from speechrepro.core.worker import Work
from speechrepro.speechglue.cache import CachedFrames
from speechrepro.speechglue.examples import Examples
from speechrepro.speechglue.frames import GROUPS_READ_AHEAD, FrameSource, groups, stream
from speechrepro.speechglue.systems import KINDS, System

TIMED_BATCHES, TIMED_BYTES = 8, 2**27
HOST_RESERVE_BYTES = 2 * 2**30  # for the steps themselves
GPU_RESERVE = 0.1  # of its memory: for the probe, and for the gaps that the allocator leaves
SMALLEST_PINNED_BYTES = 2**28


def find_sources(work: Work, system: System, examples: Examples) -> list[FrameSource]:
    """The job's cache, or else its encoder. On a GPU it is both, if the encoder would give what the cache holds."""
    cache, speech = work.input("frames"), work.input("speech")
    sources: list[FrameSource] = [CachedFrames(cache, work.device)] if cache else []
    if not cache or (sized_as(work.device) != "cpu" and (speech or not system.reads_speech)):
        sources.append(KINDS.load(system.kind)(system.model, examples, speech, work.device))
    return [source for source in sources if source.arithmetic == sources[0].arithmetic]


@contextmanager
def placed(
    sources: list[FrameSource], work: Work, batch_size: int, passes: float
) -> Iterator[tuple[FrameSource, list[torch.Tensor]]]:
    """The quickest of `sources`, which is all that the list keeps, and the memory in which to hold its frames.

    passes: how many times the job reads each example.
    """
    with ExitStack() as copies:
        copies.enter_context(staged(sources[0].items, work.local_disk, passes))
        if sources[0].symbols:
            memory = []
        elif sized_as(work.device) == "cpu":
            # The system holds a cache's pages itself, and gives them up when it must.
            memory = [] if isinstance(sources[0], CachedFrames) else _cpu_memory(sources[0], work)
        else:
            rates = [source_rate(source, batch_size) for source in sources]
            for name, rate in zip(map(_name, sources), rates, strict=True):
                print(f"{name} gives {rate / 1e9:.2f} GB of frames a second")
            if rates[-1] > rates[0]:
                del sources[0]
                copies.close()
                copies.enter_context(staged(sources[0].items, work.local_disk, passes))
            del sources[1:]  # An encoder that lost leaves its memory to the frames.
            memory = _gpu_memory(sources[0], max(rates), work)
        room = sum(block.nbytes for block in memory)
        print(f"frames come from {_name(sources[0])}, and memory holds up to {room / 1e9:.1f} GB of them")
        yield sources[0], memory


def _name(source: FrameSource) -> str:
    return "the cache" if isinstance(source, CachedFrames) else "the encoder"


def source_rate(source: FrameSource, batch_size: int) -> float:
    """Bytes of float16 frames that reach the device in a second, on batches drawn as training's are."""
    drawn = np.random.default_rng(0).permutation(len(source.lengths))
    first, *rest = np.resize(drawn, (1 + TIMED_BATCHES, min(batch_size, len(drawn)))).tolist()

    def run(batches: Sequence[Sequence[int]]) -> int:
        wanted = (group for batch in batches for group in groups(source, batch))
        return sum(piece.nbytes for frames in stream(source, wanted) for piece in frames.pieces)

    run([first])
    return _rate(lambda: run(rest), source.device)


def copy_rate(device: torch.device) -> float:
    """Bytes that reach the device from the host's memory in a second."""
    block = torch.zeros(TIMED_BYTES, dtype=torch.uint8, pin_memory=device.type == "cuda")
    place = torch.empty_like(block, device=device).copy_(block)
    return _rate(lambda: place.copy_(block, non_blocking=True).nbytes, device)


def _rate(move: Callable[[], int], device: torch.device) -> float:
    wait = torch.get_device_module(device).synchronize
    wait()
    started, moved = time.perf_counter(), move()
    wait()
    return moved / (time.perf_counter() - started)


def _cpu_memory(source: FrameSource, work: Work) -> list[torch.Tensor]:
    """Its pages are taken only as they fill."""
    frame_bytes = 2 * math.prod(source.shape)  # This loads the encoder, whose memory is then no longer spare.
    return _blocks(source, [spare_host_bytes(work.job.cost.megabytes) - HOST_RESERVE_BYTES], frame_bytes, work.device)


def _gpu_memory(source: FrameSource, rate: float, work: Work) -> list[torch.Tensor]:
    """The device's first, and for the rest the host's, if a copy from there beats the source's `rate`."""
    # torch keeps the memory of the largest group for later ones, so what is free after it is spare.
    largest = groups(source, np.argsort(-source.lengths).tolist())[0]
    group_bytes = sum(piece.nbytes for piece in source.compute(source.fetch(largest)).pieces)
    # `lengths` are rough, and an example is held twice if it was being read ahead at the end of the first pass.
    needed = 1.2 * group_bytes * source.lengths.sum() / source.lengths[largest].sum() + GROUPS_READ_AHEAD * group_bytes
    frame_bytes, on_device = 2 * math.prod(source.shape), max(0, spare_device_bytes(work.device) - 2 * group_bytes)
    memory = _blocks(source, [min(needed, on_device)], frame_bytes, work.device)
    if needed > on_device and copy_rate(work.device) > rate:
        in_transit = 2 * (GROUPS_READ_AHEAD + 2) * group_bytes if isinstance(source, CachedFrames) else 0
        spare = spare_host_bytes(work.job.cost.host_megabytes("cuda")) - HOST_RESERVE_BYTES - in_transit
        sizes = powers_of_two(int(min(needed - on_device + SMALLEST_PINNED_BYTES, spare)))
        memory += _blocks(source, sizes, frame_bytes, torch.device("cpu"), pinned=work.device.type == "cuda")
    return memory


def spare_device_bytes(device: torch.device) -> int:
    """Outside SLURM other jobs may share the GPU, so half of it is left to them."""
    free, total = torch.cuda.mem_get_info(device)
    return int(free - total * (GPU_RESERVE if "SLURM_JOB_ID" in os.environ else 0.5))


def powers_of_two(size: int) -> list[int]:
    """Sizes that sum to nearly `size`. torch rounds pinned memory up to a power of two, which could double it."""
    return [
        2**bit
        for bit in reversed(range(max(0, size).bit_length()))
        if size >> bit & 1 and 2**bit >= SMALLEST_PINNED_BYTES
    ]


def _blocks(
    source: FrameSource, sizes: Sequence[float], frame_bytes: int, device: torch.device, pinned: bool = False
) -> list[torch.Tensor]:
    counts = [int(size // frame_bytes) for size in sizes if size >= frame_bytes]
    return [
        torch.empty(count, *source.shape, dtype=torch.float16, device=device, pin_memory=pinned) for count in counts
    ]
