"""Training on made-up examples, with no store, plan or download: to check a device, or to time or count a step."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from speechrepro.core.audio import SAMPLE_RATE
from speechrepro.models.encoders import Encoder
from speechrepro.speechglue.frames import SAMPLES_PER_FRAME, FrameSource, groups
from speechrepro.speechglue.packing import Frames, to_half
from speechrepro.speechglue.prepare import Examples
from speechrepro.speechglue.training import Schedule, Trainer

NEVER = 10**9


def noise(count: int, mean_seconds: float) -> list[np.ndarray]:
    """Waveforms whose lengths spread as sentences' do. An encoder's time does not depend on what it hears."""
    draw = np.random.default_rng(0)
    lengths = draw.lognormal(0, 0.4, count)
    lengths *= mean_seconds * SAMPLE_RATE / lengths.mean()
    return [(0.1 * draw.standard_normal(int(length))).astype(np.float32) for length in lengths]


class GivenWaves(FrameSource):
    """A loaded encoder's frames of `waves`. `arithmetic` is the encoder's, which the probe's products follow."""

    def __init__(self, encoder: Encoder, waves: Sequence[np.ndarray], device: torch.device, arithmetic: str) -> None:
        self._encoder, self._waves, self.device, self.arithmetic = encoder, waves, device, arithmetic
        self.lengths = np.array([len(wave) // SAMPLES_PER_FRAME + 1 for wave in waves])

    @property
    def shape(self) -> tuple[int, int]:
        return self._encoder.layers, self._encoder.width

    def fetch(self, group: Sequence[int]) -> list[np.ndarray]:
        return [self._waves[example] for example in group]

    def compute(self, fetched: list[np.ndarray]) -> Frames:
        return to_half(self._encoder.encode_packed(fetched))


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
    source: FrameSource, batch_size: int = 32, seeds: Sequence[int] = (1, 2, 3), dev: int = 0, held: bool = False
) -> Trainer:
    """A trainer on two classes. `list(trainer.steps(n))` trains to step n, and `trainer.state()` waits for the result.

    dev: how many of the last examples are kept for `trainer.evaluate()`.
    held: whether all frames are first put in the device's memory.
    """
    count = len(source.lengths)
    splits = {"train": range(count - dev), "dev": range(count - dev, count)}
    examples = Examples([], np.arange(count)[:, None], np.arange(count) % 2, splits)
    room = (int(source.lengths.sum()), *source.shape)
    memory = [torch.empty(room, dtype=torch.float16, device=source.device)] if held else []
    trainer = Trainer(source, examples, 2, Schedule(NEVER, NEVER, batch_size, 1e-4, seeds), memory)
    for _ in trainer.holdings.stream(groups(source, range(count)) if held else []):
        pass
    return trainer
