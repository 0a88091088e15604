"""wav2vec 2.0, HuBERT, WavLM and data2vec on packed batches.

Padding would change an example's features, so there is none: the steps that look along time (convolutions and
attention) see one example each, and the matrix products see every frame of the batch.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.nn import functional
from torch.nn.utils import parametrize

from speechrepro.core.audio import SAMPLE_RATE
from speechrepro.core.node import sized_as
from speechrepro.models.encoders.batching import Packed, product_type, run_batch, spans
from speechrepro.models.encoders.pretrained import load_pretrained
from speechrepro.models.kernels.dense import Dense
from speechrepro.models.model import Model

SECONDS_PER_BATCH = {"cpu": 30, "cuda": 400}
FRAMES_PER_TILE = {"cpu": 64, "cuda": 3000}


class FrontEnd:
    """The convolutions that turn a waveform into frames, each as a matrix product over one stretch of time at once.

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


class Block:
    """One transformer layer over the frames of several examples, laid end to end."""

    def __init__(self, layer: Any, heads: int, norm_first: bool, dense: type[Dense] = Dense) -> None:
        self._layer, self._heads, self._norm_first = layer, heads, norm_first
        attention, feed_forward = layer.attention, layer.feed_forward
        projections = (attention.q_proj, attention.k_proj, attention.v_proj)
        self._qkv = [dense(projection.weight, projection.bias) for projection in projections]
        self._out = dense(attention.out_proj.weight, attention.out_proj.bias)
        self._up = dense(feed_forward.intermediate_dense.weight, feed_forward.intermediate_dense.bias)
        self._down = dense(feed_forward.output_dense.weight, feed_forward.output_dense.bias)

    def __call__(
        self, frames: torch.Tensor, lengths: list[int], bias: torch.Tensor | None, dtype: torch.dtype
    ) -> torch.Tensor:
        first_norm, second_norm = self._layer.layer_norm, self._layer.final_layer_norm
        if self._norm_first:
            frames = frames + self._attend(first_norm(frames), lengths, bias, dtype)
            frames = frames + self._down(self._up(second_norm(frames).to(dtype), gelu=True))
        else:
            frames = first_norm(frames + self._attend(frames, lengths, bias, dtype))
            frames = second_norm(frames + self._down(self._up(frames.to(dtype), gelu=True)))
        adapter = getattr(self._layer, "adapter_layer", None)
        return frames if adapter is None else frames + adapter(frames)

    def _attend(
        self, frames: torch.Tensor, lengths: list[int], bias: torch.Tensor | None, dtype: torch.dtype
    ) -> torch.Tensor:
        rows = frames.to(dtype)
        qkv = [self._by_head(project(rows)).split(lengths, dim=2) for project in self._qkv]
        gates = self._gates(frames).split(lengths, dim=2) if bias is not None else ()
        mixed = []
        for index, (query, key, value) in enumerate(zip(*qkv, strict=True)):
            length = lengths[index]
            mask = None if bias is None else (gates[index] * bias[:, :length, :length]).to(dtype)
            mixed.append(functional.scaled_dot_product_attention(query, key, value, mask)[0].transpose(0, 1))
        return self._out(torch.cat(mixed).flatten(1))

    def _by_head(self, frames: torch.Tensor) -> torch.Tensor:
        return frames.view(1, len(frames), self._heads, -1).transpose(1, 2)

    def _gates(self, frames: torch.Tensor) -> torch.Tensor:
        """How strongly WavLM applies its relative position bias, for each head and querying frame."""
        attention = self._layer.attention
        logits = attention.gru_rel_pos_linear(self._by_head(frames)).unflatten(-1, (2, 4)).sum(-1)
        update, reset = logits.sigmoid().chunk(2, dim=-1)
        gates: torch.Tensor = update * (reset * attention.gru_rel_pos_const - 1) + 2
        return gates


class Wav2VecEncoder:
    """Runs the weights of `network`, a transformers model, as far as `last_layer`."""

    def __init__(
        self,
        network: Any,
        device: torch.device,
        dtype: torch.dtype,
        last_layer: int,
        normalize: bool,
        dense: type[Dense] = Dense,
    ) -> None:
        config = network.config
        last_layer %= config.num_hidden_layers + 1
        self.layers: int = last_layer + 1
        self.width: int = config.hidden_size
        self._device, self._dtype, self._normalize = device, dtype, normalize
        self._norm_first = (
            bool(getattr(config, "do_stable_layer_norm", False)) and config.model_type != "data2vec-audio"
        )
        self._norm_last = self._norm_first and last_layer == config.num_hidden_layers
        network.encoder.layers = network.encoder.layers[:last_layer]
        self._network = network.to(device)
        for module in list(network.modules()):
            if parametrize.is_parametrized(module):  # Otherwise the weight norm is recomputed on every call.
                parametrize.remove_parametrizations(module, "weight")
        self._front = FrontEnd(network.feature_extractor, FRAMES_PER_TILE[sized_as(device)], dense)
        heads = config.num_attention_heads
        self._blocks = [Block(layer, heads, self._norm_first, dense) for layer in network.encoder.layers]

    def encode_packed(self, examples: Sequence[Any]) -> Packed:
        return Packed.of(self.encode(examples))

    def encode(self, waves: Sequence[np.ndarray]) -> list[torch.Tensor]:
        batches = spans([len(wave) for wave in waves], SECONDS_PER_BATCH[sized_as(self._device)] * SAMPLE_RATE)
        return [states for batch in batches for states in run_batch(self._forward, waves[batch], self._dtype)]

    def _forward(self, waves: Sequence[np.ndarray], dtype: torch.dtype) -> list[torch.Tensor]:
        encoder = self._network.encoder
        samples = torch.from_numpy(np.concatenate(waves, dtype=np.float32)).to(self._device)
        embedded = [self._embed(wave, dtype) for wave in samples.split([len(wave) for wave in waves])]
        lengths = [len(frames) for frames in embedded]
        frames = torch.cat(embedded) if self._norm_first else encoder.layer_norm(torch.cat(embedded))
        bias = None
        if self._blocks and self._network.config.model_type == "wavlm":
            # The fused attention kernels of a GPU take only a mask whose rows are contiguous.
            bias = encoder.layers[0].attention.compute_bias(max(lengths), max(lengths)).contiguous()
        states = frames.new_empty(self.layers, *frames.shape)
        states[0] = frames
        for index, block in enumerate(self._blocks, 1):
            states[index] = block(states[index - 1], lengths, bias, dtype)
        if self._norm_last:
            states[-1] = encoder.layer_norm(states[-1])
        return list(states.split(lengths, dim=1))

    def _embed(self, wave: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        if self._normalize and len(wave):
            wave = (wave - wave.mean()) / (wave.var(correction=0) + 1e-7).sqrt()
        projected = self._network.feature_projection(self._front(wave, dtype).float())
        frames: torch.Tensor = projected[0] if isinstance(projected, tuple) else projected
        positions: torch.Tensor = self._network.encoder.pos_conv_embed(frames[None])[0]
        return frames + positions


def load_wav2vec(model: Model, device: torch.device, last_layer: int, dense: type[Dense] | None) -> Wav2VecEncoder:
    dtype, normalize = product_type(model, device), model.options["normalize"]
    return Wav2VecEncoder(load_pretrained(model), device, dtype, last_layer, normalize, dense or Dense)
