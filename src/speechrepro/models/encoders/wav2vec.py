"""wav2vec 2.0, HuBERT, WavLM and data2vec on a batch laid end to end, in a fixed number of operations on a GPU.

transformers' padding would change an example's features. Here nothing that looks along time sees past its example.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from speechrepro.core.node import sized_as
from speechrepro.models.encoders.batching import PackedEncoder
from speechrepro.models.encoders.blocks import Block, Kernels, Modules, Residual
from speechrepro.models.encoders.frontend import FrontEnd
from speechrepro.models.encoders.precision import Arithmetic, Precision
from speechrepro.models.encoders.pretrained import load_pretrained
from speechrepro.models.kernels.attention import Attention
from speechrepro.models.kernels.convolution import GroupedConvolution
from speechrepro.models.kernels.dense import Dense
from speechrepro.models.kernels.norm import Sum, normalise
from speechrepro.models.kernels.segments import Segments, frame_count
from speechrepro.models.model import Model

FRAMES_PER_BATCH = {"cpu": 1500, "cuda": 60_000}  # the second holds 32 examples of 37 s


class Positions:
    """One of the convolutions whose output is added to the frames to say where they lie."""

    def __init__(self, module: Any, kernels: Kernels) -> None:
        conv, norm = module.conv, getattr(module, "layer_norm", None)
        self._convolve = kernels.lazy(
            lambda use: GroupedConvolution(conv.weight.to(use.dtype), conv.bias.to(use.dtype))
        )
        self._batch_norm, self._norm = getattr(module, "batch_norm", None), norm

    def __call__(self, frames: torch.Tensor, segments: Segments, use: Arithmetic) -> torch.Tensor:
        frames = self._convolve(use)(self._batch_norm(frames) if self._batch_norm else frames, segments)
        return normalise(Sum(frames), self._norm, use.dtype, gelu=True) if self._norm else functional.gelu(frames)


class Wav2VecEncoder(PackedEncoder):
    """Runs the weights of `network`, a transformers model, as far as `last_layer`."""

    def __init__(self, network: Any, device: torch.device, last_layer: int, normalize: bool) -> None:
        config, encoder = network.config, network.encoder
        last_layer %= config.num_hidden_layers + 1
        super().__init__(last_layer + 1, config.hidden_size, device, FRAMES_PER_BATCH[sized_as(device)])
        self._norm_first = (
            bool(getattr(config, "do_stable_layer_norm", False)) and config.model_type != "data2vec-audio"
        )
        self._norm_last = self._norm_first and last_layer == config.num_hidden_layers
        encoder.layers = encoder.layers[:last_layer]
        network.to(device)
        self._encoder, self._heads, self.kernels = encoder, config.num_attention_heads, Kernels()
        self._front = FrontEnd(network.feature_extractor, normalize, self.kernels)
        projection, norm = (
            network.feature_projection.projection,
            getattr(network.feature_projection, "layer_norm", None),
        )
        self._projection = self.kernels.linear(lambda: (projection.weight, projection.bias))
        self._projection_norm = norm
        convolutions = getattr(encoder.pos_conv_embed, "layers", [encoder.pos_conv_embed])
        self._positions = [Positions(module, self.kernels) for module in convolutions]
        is_wavlm = config.model_type == "wavlm" and last_layer > 0
        self._by_distance = _bias_by_distance(encoder.layers[0].attention, device) if is_wavlm else None
        self._adapters = [getattr(layer, "adapter_layer", None) for layer in encoder.layers]
        self._blocks = [
            Block(
                f"layer {number}",
                _modules(layer),
                self._norm_first,
                self.kernels,
                layer.attention if is_wavlm else None,
            )
            for number, layer in enumerate(encoder.layers, 1)
        ]

    def frames(self, example: np.ndarray) -> int:
        return frame_count(len(example), self._front.hop, self._front.window)

    def release(self) -> None:
        self.kernels.clear()

    def forward(self, batch: Sequence[np.ndarray], segments: Segments, states: torch.Tensor, run: Precision) -> None:
        frames = positions = run("projection", partial(self._project, self._front(batch, segments, run))).float()
        for number, convolve in enumerate(self._positions, 1):
            positions = run(f"positions {number}", partial(convolve, positions, segments))
        stream = Residual(Sum(frames, positions), states[0], None if self._norm_first else self._encoder.layer_norm)
        attention = Attention(segments, self._heads, self._by_distance)
        for index, block in enumerate(self._blocks):
            stream = self.finish_layer(index, block(stream, attention, run, states[index + 1]), states, run)
        (stream._replace(norm=self._encoder.layer_norm) if self._norm_last else stream).settled()

    def finish_layer(self, index: int, stream: Residual, states: torch.Tensor, run: Precision) -> Residual:
        """What follows the block that has just read `states[index]`."""
        if adapter := self._adapters[index]:
            frames = stream.settled().clone()
            return Residual(Sum(frames, adapter(frames)), stream.out)
        return stream

    def _project(self, frames: torch.Tensor, use: Arithmetic) -> torch.Tensor:
        rows = normalise(Sum(frames), self._projection_norm, use.dtype) if self._projection_norm else frames
        return self._projection(rows, use._replace(dense=Dense))  # too small a product for integers to gain on


def _modules(layer: Any) -> Modules:
    attention, inner = layer.attention, layer.feed_forward
    projections = attention.q_proj, attention.k_proj, attention.v_proj, attention.out_proj
    return Modules(*projections, layer.layer_norm, inner.intermediate_dense, inner.output_dense, layer.final_layer_norm)


def _bias_by_distance(attention: Any, device: torch.device) -> torch.Tensor:
    """All distances beyond the largest share its bucket."""
    distances = torch.arange(-attention.max_distance, attention.max_distance + 1)
    bias: torch.Tensor = attention.rel_attn_embed(attention._relative_positions_bucket(distances).to(device))
    return bias.T.contiguous()


def load_wav2vec(model: Model, device: torch.device, last_layer: int) -> Wav2VecEncoder:
    return Wav2VecEncoder(load_pretrained(model), device, last_layer, model.options["normalize"])
