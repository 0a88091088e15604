"""Rows of several examples laid end to end. The host knows where each lies, so it never has to ask the device."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch

from speechrepro.core.node import to_device


class Segments:
    def __init__(self, lengths: Sequence[int] | np.ndarray, device: torch.device) -> None:
        self.lengths, self.device = np.asarray(lengths, np.int64), device
        self.starts, self.total = np.cumsum(self.lengths) - self.lengths, int(self.lengths.sum())

    def spread(self, values: np.ndarray) -> np.ndarray:
        """Each example's value, for each of its rows."""
        return np.repeat(values, self.lengths)

    @cached_property
    def positions(self) -> np.ndarray:
        """Of each row within its example."""
        positions: np.ndarray = np.arange(self.total) - self.spread(self.starts)
        return positions

    def rows_from(self, starts: np.ndarray) -> torch.Tensor:
        """Where each row would lie if the examples began at `starts`."""
        return to_device(self.spread(starts) + self.positions, self.device)

    @cached_property
    def owners(self) -> torch.Tensor:
        return to_device(self.spread(np.arange(len(self.lengths))), self.device)

    @cached_property
    def offsets(self) -> torch.Tensor:
        return to_device(np.append(self.starts, self.total).astype(np.int32), self.device)

    def sums(self, rows: torch.Tensor) -> torch.Tensor:
        """Of each example's rows, in an order that is the same every time, as index_add's is not on a GPU."""
        return torch.segment_reduce(rows, "sum", offsets=self.offsets, unsafe=True)

    def divisors(self, counts: np.ndarray) -> torch.Tensor:
        """A float64 column of each example's count, or 1 in place of 0."""
        return to_device(np.maximum(counts, 1.0)[:, None], self.device)


def lay_out(waves: Sequence[np.ndarray], hop: int, window: int, device: torch.device) -> tuple[torch.Tensor, Segments]:
    """[slots, hop] samples, and each waveform's slots. Silence fills its last slot, and makes it one window long."""
    slots = Segments([-(-max(len(wave), window) // hop) for wave in waves], device)
    samples = torch.empty(slots.total, hop, pin_memory=device.type == "cuda")
    for wave, own in zip(waves, np.split(samples.numpy().reshape(-1), slots.starts[1:] * hop), strict=True):
        own[: len(wave)], own[len(wave) :] = wave, 0
    return samples.to(device, non_blocking=True), slots


def frame_count(samples: int, hop: int, window: int) -> int:
    return max(samples - window, 0) // hop + 1
