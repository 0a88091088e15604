"""Kaldi-style log-mel bands with deltas: the baseline that has learned nothing."""

from collections.abc import Sequence

import numpy as np
import torch

from speechrepro.core.audio import SAMPLE_RATE
from speechrepro.core.node import sized_as, to_device
from speechrepro.models.encoders.batching import PackedEncoder
from speechrepro.models.encoders.precision import Precision
from speechrepro.models.kernels.segments import Segments, frame_count, lay_out
from speechrepro.models.model import Model

BANDS, WINDOW, HOP, FFT_SIZE = 80, 400, 160, 512
LOWEST_HZ, PREEMPHASIS = 20, 0.97
FRAMES_PER_BATCH = {"cpu": 500, "cuda": 120_000}
FFT_ROWS = {"cpu": 1, "cuda": 4096}  # cuFFT makes a plan for each number of rows, so they are a multiple of this


def _mel(hertz: torch.Tensor) -> torch.Tensor:
    return 1127 * torch.log1p(hertz / 700)


def _deltas(frames: torch.Tensor, neighbours: torch.Tensor) -> torch.Tensor:
    """The slope over five frames. `neighbours` are the rows from two before each frame to two after it."""
    earliest, earlier, later, latest = frames.index_select(0, neighbours).chunk(4)
    return (later - earlier + 2 * (latest - earliest)) / 10


class Fbank(PackedEncoder):
    def __init__(self, model: Model, device: torch.device, last_layer: int) -> None:
        super().__init__(1, 3 * BANDS, device, FRAMES_PER_BATCH[sized_as(device)])
        low, high = _mel(torch.tensor([LOWEST_HZ, SAMPLE_RATE / 2])).tolist()
        spacing = (high - low) / (BANDS + 1)
        centres = low + spacing * torch.arange(1, BANDS + 1)
        bins = _mel(torch.fft.rfftfreq(FFT_SIZE, 1 / SAMPLE_RATE))
        self._triangles = (1 - (bins[:, None] - centres).abs() / spacing).clamp(min=0).to(device)
        self._povey = torch.hann_window(WINDOW, periodic=False, device=device) ** 0.85

    def frames(self, example: np.ndarray) -> int:
        return frame_count(len(example), HOP, WINDOW)

    def log_mel(self, waves: Sequence[np.ndarray], segments: Segments) -> torch.Tensor:
        samples, slots = lay_out(waves, HOP, WINDOW, self.device)
        rows = segments.spread(slots.starts) + segments.positions
        rows = np.pad(rows, (0, -len(rows) % FFT_ROWS[sized_as(self.device)]))
        frames = samples.flatten().unfold(0, WINDOW, HOP).index_select(0, to_device(rows, self.device))
        frames = frames - frames.mean(1, keepdim=True)
        frames = frames - PREEMPHASIS * torch.cat([frames[:, :1], frames[:, :-1]], dim=1)
        spectrum = torch.fft.rfft(frames * self._povey, FFT_SIZE)[: segments.total]
        energies: torch.Tensor = (spectrum.real.square() + spectrum.imag.square()) @ self._triangles
        return energies.clamp(min=torch.finfo(torch.float32).eps).log()

    def forward(self, batch: Sequence[np.ndarray], segments: Segments, states: torch.Tensor, run: Precision) -> None:
        # An example's first and last frames are repeated beyond its ends.
        around = (segments.positions + np.array([[-2], [-1], [1], [2]])).clip(0, segments.spread(segments.lengths - 1))
        neighbours = to_device((around + segments.spread(segments.starts)).ravel(), self.device)
        bands = self.log_mel(batch, segments)
        slopes = _deltas(bands, neighbours)
        features = torch.cat([bands, slopes, _deltas(slopes, neighbours)], dim=1)
        mean = segments.sums(features.double()) / segments.divisors(segments.lengths)
        centred = features - mean.float().index_select(0, segments.owners)
        spread = (segments.sums(centred.square().double()) / segments.divisors(segments.lengths - 1)).sqrt().float()
        # A band that never moves stays at zero.
        torch.div(centred, spread.clamp(min=1e-4).index_select(0, segments.owners), out=states[0])
