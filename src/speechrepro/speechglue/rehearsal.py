"""Training on made-up examples, with no plan or download: to check a device, or to time or count a step."""

import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from speechrepro.core.audio import SAMPLE_RATE, to_pcm16
from speechrepro.core.items import Item, Locations, hashed, write_items
from speechrepro.models.encoders import FBANK, Encoder
from speechrepro.speechglue.costs import CHARACTERS_PER_SECOND
from speechrepro.speechglue.examples import Examples
from speechrepro.speechglue.frames import FrameSource, PhonemeFrames, TextFrames, WaveFrames, groups
from speechrepro.speechglue.packing import Frames
from speechrepro.speechglue.training import Schedule, Trainer

NEVER = 10**9
WORDS = ("the", "of", "a", "rain", "was", "far", "we", "old", "city", "saw", "not", "in", "and", "it")  # a token each


def durations(count: int, mean_seconds: float) -> np.ndarray:
    """They spread as sentences' do."""
    spread = np.random.default_rng(0).lognormal(0, 0.4, count)
    return spread * mean_seconds / spread.mean()


def noise(count: int, mean_seconds: float) -> list[np.ndarray]:
    """An encoder's time does not depend on what it hears."""
    draw, lengths = np.random.default_rng(0), durations(count, mean_seconds) * SAMPLE_RATE
    return [0.1 * draw.standard_normal(int(length), np.float32) for length in lengths]


def sentences(count: int, mean_seconds: float) -> list[str]:
    draw, lengths = np.random.default_rng(0), (durations(count, mean_seconds) * CHARACTERS_PER_SECOND).astype(int) + 1
    return [" ".join(draw.choice(WORDS, length))[:length] for length in lengths]


def stored(folder: Path, items: Iterable[Item], count: int) -> Path:
    """A result for `Items` to read, in a new folder within `folder`."""
    own, names = Path(tempfile.mkdtemp(dir=folder)), hashed(map(str, range(count)))
    write_items(own / "float32", names, items, lambda: None)
    Locations.find(own / "float32", names).save(own / "result", own)
    return own / "result"


class MadeUpTask:
    """Examples of `parts` sentences each, whose speech lies in `folder` as a real task's would."""

    def __init__(self, folder: Path, count: int, mean_seconds: float, parts: int = 1) -> None:
        size = count * parts, mean_seconds / parts
        texts = sentences(*size)
        self.examples = Examples(texts, np.arange(len(texts)).reshape(count, parts), np.zeros(count), {})
        spoken = enumerate(zip(noise(*size), texts, strict=True))
        items = (Item(number, to_pcm16(wave), {"phonemes": text}) for number, (wave, text) in spoken)
        self.speech = stored(folder, items, len(texts))

    def frames(self, encoder: Encoder | None, device: torch.device, reads_text: bool = False) -> FrameSource:
        """As a job would get them from this encoder, or without one, the phonemes."""
        if encoder is None:
            return PhonemeFrames(None, self.examples, self.speech, device)
        source = (
            TextFrames(FBANK, self.examples, None, device)
            if reads_text
            else WaveFrames(FBANK, self.examples, self.speech, device)
        )
        source.encoder = encoder  # so that the model named above is never loaded
        return source


class RandomFrames(FrameSource):
    """Frames of these `lengths` that need no encoder. An example's values are the same on every device."""

    def __init__(self, layers: int, width: int, lengths: Sequence[int], device: torch.device, arithmetic: str) -> None:
        self.lengths, self.device, self.arithmetic = np.array(lengths), device, arithmetic
        shape = max(lengths) + len(lengths), layers, width
        self._values = torch.randn(shape, generator=torch.Generator().manual_seed(0)).half().to(device)

    @property
    def shape(self) -> tuple[int, int]:
        return self._values.shape[1], self._values.shape[2]

    def fetch(self, group: Sequence[int]) -> Any:
        return group

    def compute(self, fetched: Sequence[int]) -> Frames:
        pieces = [self._values[example : example + self.lengths[example]] for example in fetched]
        return Frames(pieces, torch.ones(len(pieces), device=self.device), [len(piece) for piece in pieces])


def made_up_trainer(
    source: FrameSource,
    batch_size: int = 32,
    seeds: Sequence[int] = (1, 2, 3),
    dev: int = 0,
    held: float = 0,
    on_host: float = 0,
) -> Trainer:
    """A trainer on two classes. `list(trainer.steps(n))` trains to step n, and `trainer.state()` waits for the result.

    dev: how many of the last examples are kept for `trainer.evaluate()`.
    held, on_host: the shares of the frames that are first put in the device's memory, and in the host's.
    """
    count, memory = len(source.lengths), []
    splits = {"train": range(count - dev), "dev": range(count - dev, count)}
    examples = Examples([], np.arange(count)[:, None], np.arange(count) % 2, splits)
    total = source.lengths.sum() * (1.2 if held + on_host >= 1 else 1)  # `lengths` are rough
    for share, device in ((held, source.device), (on_host, torch.device("cpu"))):
        if share:
            pinned = device.type == "cpu" and source.device.type == "cuda"
            room = int(share * total), *source.shape
            memory.append(torch.empty(room, dtype=torch.float16, device=device, pin_memory=pinned))
    trainer = Trainer(source, examples, 2, Schedule(NEVER, NEVER, batch_size, 1e-4, seeds), memory)
    for _ in trainer.holdings.stream(groups(source, range(count)) if memory else []):
        pass
    return trainer
