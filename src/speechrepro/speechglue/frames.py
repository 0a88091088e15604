"""What a probe reads: each example's frames, from a cache or straight from the encoder."""

import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch

from speechrepro.core.downloads import Folder
from speechrepro.core.files import PathLike, digest
from speechrepro.models.batching import spans
from speechrepro.speechglue.examples import Examples
from speechrepro.speechglue.speech import Shards, Speech
from speechrepro.speechglue.stamps import files_stamp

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
    """`lengths` are each example's frames, roughly. `key` names the content. `symbols` is 0 unless it gives ids."""

    layers: int
    width: int
    symbols: int
    lengths: np.ndarray
    key: str
    device: torch.device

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


class CachedFrames:
    symbols = 0

    def __init__(self, paths: Sequence[PathLike], device: torch.device) -> None:
        self._shards, self.device = Shards(paths), device
        self.layers, _, self.width = self._shards.shapes[0]
        self.lengths = np.array([shape[1] for shape in self._shards.shapes])
        self.key = digest(self._shards.keys)

    def fetch(self, group: Sequence[int]) -> list[Frames]:
        mapped = (torch.from_numpy(self._shards.read(example, mapped=True)) for example in group)
        values = [value.pin_memory() if self.device.type == "cuda" else value for value in mapped]
        return [Frames(value, self._shards.notes[example]) for value, example in zip(values, group, strict=True)]

    def compute(self, fetched: list[Frames]) -> list[Frames]:
        return [Frames(values.to(self.device, non_blocking=True), scale) for values, scale in fetched]


@dataclass(frozen=True)
class System:
    kind: str
    folder: str | None = None
    normalize: bool | None = None
    seed: int = 0
    precision: str = "auto"


class EncodedFrames:
    """Rounds to float16 as the cache does, so that both ways train the same probe."""

    symbols = 0

    def __init__(self, system: System, examples: Examples, audio: Sequence[PathLike], device: torch.device) -> None:
        self._encoder, self.device = _load_encoder(system, device), device
        self.layers, self.width = self._encoder.layers, self._encoder.width
        self._read: Any
        if system.kind == "text":
            self._read, content = examples.texts, digest(examples.sentences)
            self.lengths = np.array([len(text) // 4 + 2 for text in examples.sentences])[examples.parts].sum(1)
        else:
            speech = Speech(examples, audio)
            self._read, content = speech.wave, digest(speech.sentences.keys)
            self.lengths = speech.samples // 320 + 1
        self.key = digest(system, system.folder and files_stamp(Folder(system.folder).files()), content)

    def fetch(self, group: Sequence[int]) -> list[Any]:
        return [self._read(example) for example in group]

    def compute(self, fetched: list[Any]) -> list[Frames]:
        return to_half(self._encoder.encode(fetched))


def _load_encoder(system: System, device: torch.device) -> Any:
    # Imported one by one, since transformers takes seconds to load and a cached probe needs none of them.
    if system.kind == "fbank":
        from speechrepro.models.fbank import Fbank

        return Fbank(device)
    folder = Path(str(system.folder))
    if system.kind == "text":
        from speechrepro.models.text_encoder import TextEncoder

        return TextEncoder(folder, device, system.precision)
    from speechrepro.models.encoders import load_speech_encoder

    seed = system.seed if system.kind == "random" else None
    return load_speech_encoder(
        folder, device, normalize=system.normalize, random_seed=seed, precision=system.precision, integers=True
    )


class PhonemeFrames:
    layers, width = 1, 128

    def __init__(self, examples: Examples, audio: Sequence[PathLike], device: torch.device) -> None:
        self._speech, self.device = Speech(examples, audio), device
        notes = self._speech.sentences.notes
        self.symbols = ord(max(max(note, default="\0") for note in notes)) + 2
        self.lengths = np.array([len(note) + 1 for note in notes])[examples.parts].sum(1)
        self.key = digest(self._speech.sentences.keys)

    def fetch(self, group: Sequence[int]) -> list[np.ndarray]:
        return [self._speech.phonemes(example) for example in group]

    def compute(self, fetched: list[np.ndarray]) -> list[Frames]:
        ids = torch.from_numpy(np.concatenate(fetched)).to(self.device)
        return [Frames(own[None]) for own in ids.split([len(own) for own in fetched])]
