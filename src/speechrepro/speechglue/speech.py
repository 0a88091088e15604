"""A task's spoken examples, put together from its sentence shards."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from speechrepro.core.audio import SAMPLE_RATE, from_pcm16
from speechrepro.core.files import PathLike
from speechrepro.core.shards import Shard
from speechrepro.speechglue.examples import Examples

_NOISE = np.random.RandomState(0).standard_normal(SAMPLE_RATE // 20)  # RandomState's stream never changes
BURST = (0.99 * _NOISE / np.abs(_NOISE).max()).astype(np.float32)


class Shards:
    """Several shards read as one."""

    def __init__(self, paths: Sequence[PathLike]) -> None:
        self._shards = [Shard(path) for path in paths]
        self._starts = list(accumulate(map(len, self._shards), initial=0))
        self.keys = [shard.key for shard in self._shards]
        self.shapes = [shape for shard in self._shards for shape in shard.shapes]
        self.notes = [note for shard in self._shards for note in shard.notes]
        self.devices = {shard.metadata["device"] for shard in self._shards}

    def read(self, item: int, mapped: bool = False) -> np.ndarray:
        which = bisect_right(self._starts, item) - 1
        shard, item = self._shards[which], item - self._starts[which]
        return shard.mapped(item) if mapped else shard[item]


class Speech:
    def __init__(self, examples: Examples, paths: Sequence[PathLike]) -> None:
        self.sentences, self._parts = Shards(paths), examples.parts
        lengths = np.array([shape[0] for shape in self.sentences.shapes])
        self.samples = lengths[self._parts].sum(1) + len(BURST) * (self._parts.shape[1] - 1)

    def wave(self, example: int) -> np.ndarray:
        """A pair is its first sentence, a fixed 50 ms burst of noise, and its second."""
        first, *second = (from_pcm16(self.sentences.read(part)) for part in self._parts[example])
        return np.concatenate([first, BURST, *second]) if second else first

    def phonemes(self, example: int) -> np.ndarray:
        """The voice's ids plus one, so that 0 can separate a pair."""
        first, *second = ([ord(symbol) + 1 for symbol in self.sentences.notes[part]] for part in self._parts[example])
        return np.array([*first, 0, *second[0]] if second else first or [0])
