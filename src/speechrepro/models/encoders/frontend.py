"""The convolutions that turn waveforms into frames, in the wav2vec 2.0 family, for a whole batch at once.

Each waveform starts on a multiple of the hop, so one pass over them all gives the frames that each would have alone.
The frame or two that straddle a boundary are dropped.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from speechrepro.core.node import sized_as, to_device
from speechrepro.models.encoders.blocks import Kernels, Weights
from speechrepro.models.encoders.precision import Arithmetic, Precision
from speechrepro.models.kernels.attention import ALIGNMENT
from speechrepro.models.kernels.norm import Sum, normalise
from speechrepro.models.kernels.segments import Segments, lay_out

# Stretches of time keep the wide early layers in a CPU's cache, and keep memory flat in the length of a waveform.
FRAMES_PER_TILE = {"cpu": 64, "cuda": 64_000}


class FrontEnd:
    """normalize: whether each waveform gets zero mean and unit variance."""

    def __init__(self, extractor: Any, normalize: bool, kernels: Kernels) -> None:
        self._layers, self._normalize = list(extractor.conv_layers), normalize
        self._products = [kernels.linear(partial(_as_product, layer.conv)) for layer in self._layers[1:]]
        norms = [getattr(layer, "layer_norm", None) for layer in self._layers]
        self._group_norm = norms[0] if isinstance(norms[0], torch.nn.GroupNorm) else None
        self._norms = [norm if isinstance(norm, torch.nn.LayerNorm) else None for norm in norms]
        self.window, self.hop = 1, 1
        for layer in self._layers:
            self.window += (layer.conv.kernel_size[0] - 1) * self.hop
            self.hop *= layer.conv.stride[0]
        (self._taps,), (self._stride,) = self._layers[0].conv.kernel_size, self._layers[0].conv.stride

    def __call__(self, waves: Sequence[np.ndarray], segments: Segments, run: Precision) -> torch.Tensor:
        """[frames, channels]. A waveform shorter than one window is padded with silence to give one frame."""
        samples, slots = lay_out(waves, self.hop, self.window, segments.device)
        lengths = np.array([len(wave) for wave in waves])
        if self._normalize:
            samples = _standardised(samples, slots, lengths)
        patches = functional.pad(samples.flatten(), (0, self._taps)).unfold(0, self._taps, self._stride)
        # [slots, patches, taps + 1], where the last column is 1, for the bias.
        patches = functional.pad(patches[: samples.numel() // self._stride], (0, 1), value=1)
        patches = patches.view(slots.total, -1, self._taps + 1)
        weights = self._first_weights(patches, slots, np.maximum(lengths, self.window))
        step, overlap, tiles = FRAMES_PER_TILE[sized_as(slots.device)], (self.window - 1) // self.hop, []
        for start in range(0, slots.total - overlap, step):
            tile = slice(start, start + step + overlap)
            tiles.append(self._tile(partial(self._first_layer, patches[tile], weights, slots, tile), run))
        return torch.cat(tiles).index_select(0, segments.rows_from(slots.starts))

    def _tile(self, first_layer: Callable[[Arithmetic], torch.Tensor], run: Precision) -> torch.Tensor:
        frames = run("convolution 1", first_layer)
        for index in range(1, len(self._layers)):
            frames = run(f"convolution {index + 1}", partial(self._later_layer, index, frames))
        return frames

    def _first_layer(
        self, patches: torch.Tensor, weights: torch.Tensor, slots: Segments, tile: slice, use: Arithmetic
    ) -> torch.Tensor:
        # No more patches than give the tile's own frames, since the next tile gives those of the overlap.
        needed = (
            (len(patches) - 1 - (self.window - 1) // self.hop) * self.hop + self.window - self._taps
        ) // self._stride
        if use.dtype != torch.float32:
            patches, weights = _in_two_halves(patches, weights, use.dtype)
        own = weights if self._group_norm is None else weights.index_select(0, slots.owners[tile])
        frames, norm = (patches @ own).flatten(0, 1)[: needed + 1], self._norms[0]
        return normalise(Sum(frames), norm, use.dtype, gelu=True) if norm else functional.gelu(frames)

    def _later_layer(self, index: int, frames: torch.Tensor, use: Arithmetic) -> torch.Tensor:
        conv, norm, channels = self._layers[index].conv, self._norms[index], frames.shape[1]
        patches = frames.to(use.dtype).flatten().unfold(0, conv.kernel_size[0] * channels, conv.stride[0] * channels)
        frames = self._products[index - 1](patches, use, gelu=not norm)
        return normalise(Sum(frames), norm, use.dtype, gelu=True) if norm else frames

    def _first_weights(self, patches: torch.Tensor, slots: Segments, lengths: np.ndarray) -> torch.Tensor:
        """[taps + 1, channels], or one such for each example, with the Base models' group norm folded in.

        That norm spans a whole waveform. Each channel's mean and variance follow from those of the patches it reads.
        """
        conv, norm = self._layers[0].conv, self._group_norm
        weight = conv.weight[:, 0].T
        if norm is None:
            return functional.pad(weight, (0, 0, 0, 1)) if conv.bias is None else torch.cat([weight, conv.bias[None]])
        counts, weight = (lengths - self._taps) // self._stride + 1, weight.double()
        own = torch.where(_within(slots, counts, patches.shape[1])[..., None], patches, 0).double()
        moments = slots.sums(own.mT @ own)[:, :-1] / slots.divisors(counts)[..., None]
        mean = moments[..., -1:]
        variance = ((moments[..., :-1] - mean * mean.mT) @ weight * weight).sum(1, keepdim=True)
        weight = weight * (norm.weight * (variance + norm.eps).rsqrt())
        return torch.cat([weight, norm.bias - mean.mT @ weight], dim=1).float()


def _as_product(conv: Any) -> Weights:
    return conv.weight.transpose(1, 2).flatten(1), conv.bias


def _within(slots: Segments, counts: np.ndarray, per_slot: int) -> torch.Tensor:
    """[slots, per_slot]: whether a place is among the first `counts` of its example."""
    left = to_device(slots.spread(counts) - per_slot * slots.positions, slots.device)
    return torch.arange(per_slot, device=slots.device) < left[:, None]


def _standardised(samples: torch.Tensor, slots: Segments, lengths: np.ndarray) -> torch.Tensor:
    wide = samples.double()
    mean, power = (slots.sums(torch.stack([wide.sum(1), wide.square().sum(1)], 1)) / slots.divisors(lengths)).T
    spread = ((power - mean.square()).clamp(min=0) + 1e-7).sqrt()
    mean, spread = torch.stack([mean, spread], 1).float().index_select(0, slots.owners).split(1, dim=1)
    return torch.where(_within(slots, lengths, samples.shape[1]), (samples - mean) / spread, 0)


def _in_two_halves(patches: torch.Tensor, weights: torch.Tensor, dtype: torch.dtype) -> tuple[torch.Tensor, ...]:
    """Factors in `dtype` that carry their own rounding errors as further terms, so that their product has none.

    Rounded samples would put a noise floor under the quiet bands, which the first layer amplifies.
    """
    rows, columns = patches.to(dtype), weights.to(dtype)
    rows = torch.cat([rows, (patches - rows).to(dtype), rows], dim=-1)
    columns = torch.cat([columns, columns, (weights - columns).to(dtype)], dim=-2)
    spare = -rows.shape[-1] % ALIGNMENT
    return functional.pad(rows, (0, spare)), functional.pad(columns, (0, 0, 0, spare))
