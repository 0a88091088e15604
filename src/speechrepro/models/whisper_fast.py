"""The fast engine: the reference's search, with less work for each token and several recordings in each pass."""

from collections.abc import Iterator
from pathlib import Path

import torch

from speechrepro.models.integer_kernels import can_compile
from speechrepro.models.whisper import DecodingOptions, Recordings
from speechrepro.models.whisper_checkpoint import read_dimensions, read_weights
from speechrepro.models.whisper_int8 import Int8Linear, Int8Memory
from speechrepro.models.whisper_network import Arithmetic, FloatLinear, FloatMemory, Network, Step
from speechrepro.models.whisper_search import Search, Steps, log_mel


def float_arithmetic(device: torch.device) -> Arithmetic:
    """One recording at a time, since a floating-point product changes with the size of its batch."""
    name = "float16" if device.type == "cuda" else "float32"
    return Arithmetic(name, getattr(torch, name), FloatLinear, FloatMemory, recordings_at_once=1)


def fastest_arithmetic(device: torch.device) -> Arithmetic:
    if device.type != "cpu" or not can_compile():
        return float_arithmetic(device)
    return Arithmetic("int8", torch.float32, Int8Linear, Int8Memory, recordings_at_once=6)


class FastEngine:
    def __init__(
        self, folder: Path, device: torch.device, options: DecodingOptions, arithmetic: Arithmetic | None = None
    ) -> None:
        dimensions = read_dimensions(folder, options.language)
        self.network = Network(dimensions, read_weights(folder), device, arithmetic or fastest_arithmetic(device))
        self.options, self.precision = options, self.network.arithmetic.name

    @torch.inference_mode()
    def transcribe(self, recordings: Recordings) -> Iterator[tuple[str, str]]:
        waiting: list[tuple[str, Steps[str], Step]] = []

        def resume(key: str, search: Steps[str], logits: torch.Tensor | None) -> Iterator[tuple[str, str]]:
            try:
                waiting.append((key, search, next(search) if logits is None else search.send(logits)))
            except StopIteration as finished:
                yield key, finished.value

        def decode_until(remaining: int) -> Iterator[tuple[str, str]]:
            while len(waiting) > remaining:
                keys, searches, steps = zip(*waiting, strict=True)
                waiting.clear()
                for key, search, logits in zip(keys, searches, self.network.decode(steps), strict=True):
                    yield from resume(key, search, logits)

        for key, wave in recordings:
            mel = log_mel(wave, self.network.dimensions.n_mels)
            yield from resume(key, Search(self.network, self.options, key).transcribe(mel), None)
            yield from decode_until(self.network.arithmetic.recordings_at_once - 1)
        yield from decode_until(0)
