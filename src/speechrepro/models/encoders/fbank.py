"""Kaldi-style log-mel bands with deltas: the baseline that has learned nothing."""

from collections.abc import Sequence

import numpy as np
import torch
from torch.nn import functional

from speechrepro.core.audio import SAMPLE_RATE
from speechrepro.models.encoders.batching import Packed
from speechrepro.models.model import Model

BANDS, WINDOW, HOP, FFT_SIZE = 80, 400, 160, 512
LOWEST_HZ, PREEMPHASIS = 20, 0.97


def _mel(hertz: torch.Tensor) -> torch.Tensor:
    return 1127 * torch.log1p(hertz / 700)


def _deltas(frames: torch.Tensor) -> torch.Tensor:
    """The slope over five frames, with the first and last frame repeated."""
    padded = torch.cat([frames[:1], frames[:1], frames, frames[-1:], frames[-1:]])
    return (padded[3:-1] - padded[1:-3] + 2 * (padded[4:] - padded[:-4])) / 10


class Fbank:
    layers, width = 1, 3 * BANDS

    def __init__(self, model: Model, device: torch.device, *_: object) -> None:
        low, high = _mel(torch.tensor([LOWEST_HZ, SAMPLE_RATE / 2])).tolist()
        spacing = (high - low) / (BANDS + 1)
        centres = low + spacing * torch.arange(1, BANDS + 1)
        bins = _mel(torch.fft.rfftfreq(FFT_SIZE, 1 / SAMPLE_RATE))
        self._triangles = (1 - (bins[:, None] - centres).abs() / spacing).clamp(min=0).to(device)
        self._povey = torch.hann_window(WINDOW, periodic=False, device=device) ** 0.85

    def encode_packed(self, examples: Sequence[np.ndarray]) -> Packed:
        return Packed.of(self.encode(examples))

    def encode(self, waves: Sequence[np.ndarray]) -> list[torch.Tensor]:
        return [self._features(wave)[None] for wave in waves]

    def log_mel(self, wave: np.ndarray) -> torch.Tensor:
        samples = torch.as_tensor(wave, dtype=torch.float32, device=self._povey.device)
        frames = functional.pad(samples, (0, max(0, WINDOW - len(wave)))).unfold(0, WINDOW, HOP)
        frames = frames - frames.mean(1, keepdim=True)
        frames = frames - PREEMPHASIS * torch.cat([frames[:, :1], frames[:, :-1]], dim=1)
        spectrum = torch.fft.rfft(frames * self._povey, FFT_SIZE)
        energies: torch.Tensor = (spectrum.real.square() + spectrum.imag.square()) @ self._triangles
        return energies.clamp(min=torch.finfo(torch.float32).eps).log()

    def _features(self, wave: np.ndarray) -> torch.Tensor:
        bands = self.log_mel(wave)
        slopes = _deltas(bands)
        features = torch.cat([bands, slopes, _deltas(slopes)], dim=1)
        centred = features - features.mean(0)
        spread = (centred.square().sum(0) / max(len(features) - 1, 1)).sqrt()
        return centred / spread.clamp(min=1e-4)  # A band that never moves stays at zero.
