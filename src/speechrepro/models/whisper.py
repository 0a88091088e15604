"""The contract that every Whisper engine meets, and the registry of engines. Imports no torch."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import numpy as np

from speechrepro.core.seeds import seed_from

if TYPE_CHECKING:
    import torch

Recordings = Iterable[tuple[str, np.ndarray]]


@dataclass(frozen=True)
class DecodingOptions:
    """How to decode. The defaults are those of openai-whisper's `transcribe()`."""

    language: str | None  # None detects it from each recording's first 30 s
    seed: int = 0
    temperatures: tuple[float, ...] = (0.0, 0.2, 0.4, 0.6, 0.8, 1.0)
    compression_ratio_threshold: float = 2.4
    logprob_threshold: float = -1.0
    no_speech_threshold: float = 0.6
    condition_on_previous_text: bool = True

    def seeds(self, key: str) -> Iterator[int]:
        """One seed for each attempt at a window, so that dropping an attempt early leaves the others as they were."""
        return (seed_from(self.seed, key, attempt) for attempt in itertools.count())


class Engine(Protocol):
    precision: str

    def transcribe(self, recordings: Recordings) -> Iterator[tuple[str, str]]:
        """Yield (key, transcript) for each (key, 16 kHz float32 wave), as each finishes.

        Recordings are read lazily. Sampling is seeded by the key, and a transcript never depends
        on the other recordings.
        """
        ...


def _openai(folder: Path, device: torch.device, options: DecodingOptions) -> Engine:
    from speechrepro.models.whisper_openai import OpenAIEngine

    return OpenAIEngine(folder, device, options)


def _fast(folder: Path, device: torch.device, options: DecodingOptions) -> Engine:
    from speechrepro.models.whisper_fast import FastEngine

    return FastEngine(folder, device, options)


ENGINES: dict[str, Callable[[Path, torch.device, DecodingOptions], Engine]] = {
    "openai": _openai,
    "fast": _fast,
}
DEFAULT_ENGINE = "fast"


def load_engine(name: str, folder: Path, device: torch.device, options: DecodingOptions) -> Engine:
    """Load the checkpoint in `folder`, which has the hub's layout, into the named engine."""
    if device.type == "cuda":
        import torch

        # cuDNN's attention builds a plan for each new shape, and every token gives the text a new length.
        torch.backends.cuda.enable_cudnn_sdp(False)
    return ENGINES[name](Path(folder), device, options)
