"""What a probe reads: each example's frames, as each kind of system makes them."""

import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch

from speechrepro.models.encoders import load_encoder
from speechrepro.models.encoders.batching import spans
from speechrepro.models.kernels import fastest_dense
from speechrepro.models.model import Model
from speechrepro.speechglue.prepare import Examples
from speechrepro.speechglue.synthesis import Speech

FRAMES_PER_GROUP = {"cpu": 1500, "cuda": 8000}
GROUPS_READ_AHEAD = 2
HALF_MAX = torch.finfo(torch.float16).max


class Frames(NamedTuple):
    """One example's [layers, frames, width] states are `values * scale`. For phonemes, `values` are ids."""

    values: torch.Tensor
    scale: float = 1.0


def to_half(states: Sequence[torch.Tensor]) -> list[Frames]:
    """Some Large models exceed float16's range, so such an example is first divided by a power of two."""
    peaks = torch.stack([torch.maximum(state.amax(), -state.amin()) for state in states]).tolist()
    scales = [2.0 ** math.ceil(math.log2(max(1, peak / HALF_MAX))) for peak in peaks]
    return [
        Frames((state if scale == 1 else state / scale).half().contiguous(), scale)
        for state, scale in zip(states, scales, strict=True)
    ]


class FrameSource(Protocol):
    """`lengths` are each example's frames, roughly. `symbols` is 0 unless it gives ids."""

    symbols: int
    lengths: np.ndarray
    device: torch.device

    @property
    def arithmetic(self) -> str: ...

    @property
    def shape(self) -> tuple[int, int]:
        """Layers and width."""

    def fetch(self, group: Sequence[int]) -> Any:
        """Read from disk. On a GPU, another thread does this ahead of time."""

    def compute(self, fetched: Any) -> list[Frames]: ...


def groups(source: FrameSource, examples: Sequence[int]) -> list[Sequence[int]]:
    """Cut examples into runs of bounded size, so that memory does not follow the batch size or their lengths."""
    lengths = source.lengths[np.asarray(examples, dtype=int)].tolist()
    return [examples[span] for span in spans(lengths, FRAMES_PER_GROUP[source.device.type])]


def stream(source: FrameSource, wanted: Iterable[Sequence[int]]) -> Iterator[list[Frames]]:
    if source.device.type == "cpu":
        return (source.compute(source.fetch(group)) for group in wanted)
    return map(source.compute, read_ahead(source, iter(wanted)))


def read_ahead(source: FrameSource, wanted: Iterator[Sequence[int]]) -> Iterator[Any]:
    with ThreadPoolExecutor(GROUPS_READ_AHEAD) as pool:
        waiting = deque(pool.submit(source.fetch, group) for group in islice(wanted, GROUPS_READ_AHEAD))
        while waiting:
            fetched = waiting.popleft().result()
            waiting.extend(pool.submit(source.fetch, group) for group in islice(wanted, 1))
            yield fetched


class EncodedFrames:
    """Frames of a frozen encoder, which is loaded when first needed. They are rounded to float16, as in a cache."""

    symbols = 0

    def __init__(self, model: Model, device: torch.device, dense: Any = None) -> None:
        self._model, self._dense, self.device = model, dense, device

    @property
    def arithmetic(self) -> str:
        return str(self._encoder.arithmetic)

    @cached_property
    def _encoder(self) -> Any:
        return load_encoder(self._model, self.device, dense=self._dense)

    @property
    def shape(self) -> tuple[int, int]:
        return self._encoder.layers, self._encoder.width

    def compute(self, fetched: list[Any]) -> list[Frames]:
        return to_half(self._encoder.encode(fetched))


class WaveFrames(EncodedFrames):
    def __init__(self, model: Model, examples: Examples, speech: Path, device: torch.device, dense: Any = None) -> None:
        super().__init__(model, device, dense)
        self._speech = Speech(examples, speech)
        self.lengths = self._speech.samples // 320 + 1

    def fetch(self, group: Sequence[int]) -> list[np.ndarray]:
        return [self._speech.wave(example) for example in group]


def speech_model_frames(model: Model, examples: Examples, speech: Path, device: torch.device) -> WaveFrames:
    """Offers the encoder 16-bit integer products, where the CPU has them."""
    return WaveFrames(model, examples, speech, device, fastest_dense(device, model.options["precision"]))


class TextFrames(EncodedFrames):
    def __init__(self, model: Model, examples: Examples, speech: None, device: torch.device) -> None:
        super().__init__(model, device)
        self._examples = examples
        self.lengths = np.array([len(text) // 4 + 2 for text in examples.sentences])[examples.parts].sum(1)

    def fetch(self, group: Sequence[int]) -> list[list[str]]:
        return [self._examples.texts(example) for example in group]

    def compute(self, fetched: list[Any]) -> list[Frames]:
        if self.device.type != "cpu":
            return super().compute(fetched)
        # One at a time, since masked padding still moves the last bits, and a cache would then differ from none.
        return to_half([self._encoder.encode([texts])[0] for texts in fetched])


class PhonemeFrames:
    """The voice's ids plus one, so that 0 can separate a pair."""

    shape, arithmetic = (1, 128), "float32"

    def __init__(self, model: None, examples: Examples, speech: Path, device: torch.device) -> None:
        self._phonemes = [note["phonemes"] for note in Speech(examples, speech).sentences.notes]
        self._parts, self.device = examples.parts, device
        self.symbols = ord(max(max(symbols, default="\0") for symbols in self._phonemes)) + 2
        self.lengths = np.array([len(symbols) + 1 for symbols in self._phonemes])[examples.parts].sum(1)

    def fetch(self, group: Sequence[int]) -> list[np.ndarray]:
        return [self._ids(example) for example in group]

    def _ids(self, example: int) -> np.ndarray:
        first, *second = ([ord(symbol) + 1 for symbol in self._phonemes[part]] for part in self._parts[example])
        return np.array([*first, 0, *second[0]] if second else first or [0])

    def compute(self, fetched: list[np.ndarray]) -> list[Frames]:
        ids = torch.from_numpy(np.concatenate(fetched)).to(self.device)
        return [Frames(own[None]) for own in ids.split([len(own) for own in fetched])]
