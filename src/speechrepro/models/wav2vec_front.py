"""The convolutions that turn one waveform into frames, in wav2vec 2.0, HuBERT, WavLM and data2vec."""

from typing import Any

import torch
from torch.nn import functional

from speechrepro.models.dense import Dense


class FrontEnd:
    """Computes each convolution as a matrix product over time-major frames, one stretch of time at once.

    The stretches keep the wide early layers in cache, and keep memory flat in the length of the waveform.
    """

    def __init__(self, extractor: Any, frames_per_tile: int, dense: type[Dense]) -> None:
        self._layers = list(extractor.conv_layers)
        self._dense = [
            (dense if index else Dense)(layer.conv.weight.transpose(1, 2).flatten(1), layer.conv.bias)
            for index, layer in enumerate(self._layers)
        ]
        self._frames_per_tile = frames_per_tile
        self.window, self.hop = 1, 1
        for layer in self._layers:
            self.window += (layer.conv.kernel_size[0] - 1) * self.hop
            self.hop *= layer.conv.stride[0]

    def __call__(self, wave: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        """[frames, channels]. A waveform shorter than one window is padded with silence to give one frame."""
        wave = functional.pad(wave, (0, max(0, self.window - len(wave))))
        dense = [self._first_layer(wave), *self._dense[1:]]
        step = self._frames_per_tile * self.hop
        starts = range(0, len(wave) - self.window + 1, step)
        tiles = (wave[start : start + step - self.hop + self.window] for start in starts)
        return torch.cat([self._tile(tile, dense, dtype) for tile in tiles])

    def _tile(self, samples: torch.Tensor, dense: list[Dense], dtype: torch.dtype) -> torch.Tensor:
        frames = samples[:, None]  # The first layer reads samples in float32, since half types would round them.
        for layer, product in zip(self._layers, dense, strict=True):
            channels = frames.shape[1]
            patches = frames.flatten().unfold(0, layer.conv.kernel_size[0] * channels, layer.conv.stride[0] * channels)
            norm = getattr(layer, "layer_norm", None)
            if isinstance(norm, torch.nn.LayerNorm):
                frames = functional.gelu(norm(product(patches).float()))
            else:
                frames = product(patches, gelu=True)
            frames = frames.to(dtype)
        return frames

    def _first_layer(self, wave: torch.Tensor) -> Dense:
        """Fold the Base models' group norm, which spans the whole waveform, into the first convolution.

        Each channel's mean and variance over time follow from those of the ten-sample patches that it reads.
        """
        conv, norm = self._layers[0].conv, getattr(self._layers[0], "layer_norm", None)
        if not isinstance(norm, torch.nn.GroupNorm):
            return self._dense[0]
        patches = wave.double().unfold(0, conv.kernel_size[0], conv.stride[0])
        mean = patches.mean(0)
        centred = patches - mean
        weight = conv.weight[:, 0].double()
        variance = (weight @ (centred.T @ centred / len(patches)) * weight).sum(1)
        weight = weight * (norm.weight / (variance + norm.eps).sqrt())[:, None]
        return Dense(weight.float(), (norm.bias - weight @ mean).float())
