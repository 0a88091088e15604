"""What a probe reads: each example's frames, as each kind of system makes them."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch

from speechrepro.core.audio import SAMPLE_RATE
from speechrepro.core.items import Items
from speechrepro.core.node import sized_as, to_device
from speechrepro.models.encoders import Encoder, load_encoder
from speechrepro.models.encoders.batching import Packed, spans
from speechrepro.models.encoders.trials import WRAPPED
from speechrepro.models.kernels import fastest_dense
from speechrepro.models.model import Model
from speechrepro.speechglue.examples import Examples
from speechrepro.speechglue.packing import Frames, to_half
from speechrepro.speechglue.synthesis import Speech

FRAMES_PER_GROUP = {"cpu": 1500, "cuda": 50_000}  # 32 of RTE's pairs, the longest in GLUE, have about 35,000
EXAMPLES_PER_GROUP = 256
GROUPS_READ_AHEAD = 3
SAMPLES_PER_FRAME = 320
SHARE_OF_GPU = 1 / 16  # the most that a group's float32 states may take


class FrameSource(ABC):
    """lengths: each example's frames, roughly.
    symbols: 0 unless it gives ids.
    items: what `fetch` reads from disk, if anything.
    may_overflow: whether frames go unchecked, which spares a wait for the device. Once it is set to False, an example
      that overflows is redone in float32.
    """

    lengths: np.ndarray
    arithmetic: str
    device: torch.device
    symbols = 0
    items: Items | None = None
    may_overflow = False

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]:
        """Layers and width."""

    @abstractmethod
    def fetch(self, group: Sequence[int]) -> Any:
        """The host's part of the work. For a GPU, other threads do this ahead of time."""

    @abstractmethod
    def compute(self, fetched: Any) -> Frames: ...


def groups(source: FrameSource, examples: Sequence[int]) -> list[Sequence[int]]:
    """Cut examples into runs of bounded size, so that memory does not follow the batch size or their lengths."""
    capacity: float = FRAMES_PER_GROUP[sized_as(source.device)]
    if source.device.type == "cuda":
        memory, (layers, width) = torch.cuda.get_device_properties(source.device).total_memory, source.shape
        capacity = min(capacity, SHARE_OF_GPU * memory / (4 * layers * width))
    lengths = source.lengths[np.asarray(examples, dtype=int)].clip(min=int(capacity / EXAMPLES_PER_GROUP))
    return [examples[span] for span in spans(lengths.tolist(), capacity)]


def stream(source: FrameSource, wanted: Iterable[Sequence[int]]) -> Iterator[Frames]:
    """An empty group gives no frames, and costs nothing."""
    nothing = Frames([], torch.empty(0), [])

    def fetch(group: Sequence[int]) -> Any:
        return source.fetch(group) if group else None

    def compute(fetched: Any) -> Frames:
        return nothing if fetched is None else source.compute(fetched)

    return map(compute, map(fetch, wanted) if sized_as(source.device) == "cpu" else read_ahead(fetch, iter(wanted)))


def read_ahead(fetch: Callable[[Sequence[int]], Any], wanted: Iterator[Sequence[int]]) -> Iterator[Any]:
    with ThreadPoolExecutor(GROUPS_READ_AHEAD) as pool:
        waiting = deque(pool.submit(fetch, group) for group in islice(wanted, GROUPS_READ_AHEAD))
        while waiting:
            fetched = waiting.popleft().result()
            waiting.extend(pool.submit(fetch, group) for group in islice(wanted, 1))
            yield fetched


class EncodedFrames(FrameSource):
    """Frames of a frozen encoder, which is loaded when first needed. They are rounded to float16, as in a cache."""

    may_overflow = True

    def __init__(self, model: Model, device: torch.device, dense: Any = None) -> None:
        self._model, self._dense, self.device = model, dense, device

    @cached_property
    def arithmetic(self) -> str:  # type: ignore[override]
        return self.encoder.arithmetic

    @cached_property
    def encoder(self) -> Encoder:
        return load_encoder(self._model, self.device, dense=self._dense)

    @property
    def shape(self) -> tuple[int, int]:
        return self.encoder.layers, self.encoder.width

    def compute(self, fetched: list[Any]) -> Frames:
        return to_half(self._encode(fetched))

    def _encode(self, examples: list[Any]) -> Packed:
        encoder = self.encoder
        return encoder.encode_packed(examples) if self.may_overflow else Packed.of(encoder.encode(examples))


class WaveFrames(EncodedFrames):
    def __init__(self, model: Model, examples: Examples, speech: Path, device: torch.device, dense: Any = None) -> None:
        super().__init__(model, device, dense)
        self._speech = Speech(examples, speech)
        hop, window = SAMPLES_PER_FRAME, 0
        if model.kind in WRAPPED:
            hop, window = (
                min(hop, max(1, int(SAMPLE_RATE / model.frames_per_second))),
                model.window_seconds * SAMPLE_RATE,
            )
        self.items, self.lengths = self._speech.sentences, self._speech.samples.clip(min=window) // hop + 1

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

    def _encode(self, examples: list[Any]) -> Packed:
        encode = super()._encode
        if sized_as(self.device) != "cpu":
            return encode(examples)
        # One at a time, since masked padding still moves the last bits, and a cache would then differ from none.
        return Packed.of([encode([texts]).states for texts in examples])


class PhonemeFrames(FrameSource):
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

    def compute(self, fetched: list[np.ndarray]) -> Frames:
        ids = to_device(np.concatenate(fetched), self.device)
        return Frames([ids], torch.ones(len(fetched), device=self.device), [len(own) for own in fetched])
