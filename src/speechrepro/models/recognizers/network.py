"""Whisper's forward pass, for inference alone, over layers that an `Arithmetic` supplies."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor
from torch.nn import functional
from whisper.model import ModelDimensions

from speechrepro.models.kernels.dense import Dense, Norm
from speechrepro.models.layouts import WHISPER_OUTPUT
from speechrepro.models.recognizers import HEAD_WIDTH
from speechrepro.models.recognizers.vocabulary import own_scores

Layer = Callable[[Tensor], Tensor]


class KeyValues(Protocol):
    """Keys and values to attend to, built from rows that end with the keys and then the values."""

    def attend(self, queries: Tensor) -> Tensor:
        """Reads the queries from the first columns."""


@dataclass(frozen=True)
class Arithmetic:
    """`linear(weight, bias, norm, gelu)` applies the norm or the GELU to its input."""

    name: str
    dtype: torch.dtype
    linear: Callable[..., Layer]
    key_values: Callable[[Tensor, int], KeyValues]
    recordings_at_once: int


class FloatLinear:
    def __init__(self, weight: Tensor, bias: Tensor, norm: Norm | None = None, gelu: bool = False) -> None:
        self.dense, self.norm, self.gelu = Dense(weight, bias), norm, gelu

    def __call__(self, rows: Tensor) -> Tensor:
        if self.norm:
            rows = functional.layer_norm(rows, rows.shape[1:], *self.norm)
        return self.dense(functional.gelu(rows) if self.gelu else rows)


class FloatKeyValues:
    def __init__(self, rows: Tensor, heads: int) -> None:
        self.keys, self.values = _by_head(rows)[:, -2 * heads :].contiguous().chunk(2, dim=1)

    def attend(self, queries: Tensor) -> Tensor:
        return _attention(_by_head(queries)[:, : self.keys.shape[1]], self.keys, self.values)


def _by_head(rows: Tensor) -> Tensor:
    return rows.view(1, len(rows), -1, HEAD_WIDTH).transpose(1, 2)


def _attention(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None = None) -> Tensor:
    mixed = functional.scaled_dot_product_attention(queries, keys, values, mask)
    return mixed.transpose(1, 2).reshape(queries.shape[2], -1)


@dataclass(frozen=True)
class Window:
    """For each decoder block: the keys and values of 30 s of audio, and the cache for those of the text."""

    cross_attention: list[KeyValues]
    kv_cache: list[Tensor]


@dataclass(frozen=True)
class Step:
    """Read `tokens` at `position`, forgetting what stood there and later, and score the last `wanted` of them."""

    window: Window
    position: int
    tokens: list[int]
    wanted: int


class Block:
    def __init__(self, weights: Callable[[str], Tensor], linear: Callable[..., Layer], cross_attention: bool) -> None:
        def layer(*names: str, norm: str = "", gelu: bool = False) -> Layer:
            matrices = [weights(f"{name}.weight") for name in names]
            biases = [
                matrix.new_zeros(len(matrix)) if name.endswith("key") else weights(f"{name}.bias")
                for name, matrix in zip(names, matrices, strict=True)
            ]
            affine = (weights(f"{norm}.weight"), weights(f"{norm}.bias")) if norm else None
            return linear(matrices[0] if len(names) == 1 else torch.cat(matrices), torch.cat(biases), affine, gelu)

        self.qkv = layer("attn.query", "attn.key", "attn.value", norm="attn_ln")
        self.out = layer("attn.out")
        self.mlp_in, self.mlp_out = layer("mlp.0", norm="mlp_ln"), layer("mlp.2", gelu=True)
        if cross_attention:
            self.cross_query = layer("cross_attn.query", norm="cross_attn_ln")
            self.cross_out = layer("cross_attn.out")
            self.cross_key_value = layer("cross_attn.key", "cross_attn.value", norm="encoder.ln_post")


class Network:
    def __init__(
        self, dimensions: ModelDimensions, weights: dict[str, Tensor], device: torch.device, arithmetic: Arithmetic
    ) -> None:
        def get(name: str) -> Tensor:
            # A mapped tensor lies wherever its file put it, and a product's rounding follows its alignment.
            return weights[name].to(device, arithmetic.dtype, copy=True)

        def block(prefix: str) -> Block:
            def own(name: str) -> Tensor:
                return get(name if name.startswith("encoder.") else f"{prefix}.{name}")

            return Block(own, arithmetic.linear, cross_attention=prefix.startswith("decoder"))

        self.dimensions, self.arithmetic = dimensions, arithmetic
        self.convolutions = [(get(f"encoder.conv{n}.weight"), get(f"encoder.conv{n}.bias")) for n in (1, 2)]
        self.audio_positions = get("encoder.positional_embedding")
        self.encoder = [block(f"encoder.blocks.{n}") for n in range(dimensions.n_audio_layer)]
        self.decoder = [block(f"decoder.blocks.{n}") for n in range(dimensions.n_text_layer)]
        self.embedding, self.text_positions = get("decoder.token_embedding.weight"), get("decoder.positional_embedding")
        last_norm = get("decoder.ln.weight"), get("decoder.ln.bias")
        output = get(WHISPER_OUTPUT) if WHISPER_OUTPUT in weights else self.embedding
        self.logits = arithmetic.linear(output, output.new_zeros(len(output)), last_norm)
        self.causal = self.embedding.new_full((dimensions.n_text_ctx,) * 2, -torch.inf).triu(1)

    def encode(self, mel: Tensor) -> Window:
        size, key_values = self.dimensions, self.arithmetic.key_values
        x = mel.to(self.embedding)[None]
        for stride, (weight, bias) in enumerate(self.convolutions, start=1):
            x = functional.gelu(functional.conv1d(x, weight, bias, stride, padding=1))
        x = x[0].T.contiguous() + self.audio_positions
        for block in self.encoder:
            qkv = block.qkv(x)
            x += block.out(key_values(qkv, size.n_audio_head).attend(qkv))
            x += block.mlp_out(block.mlp_in(x))
        return Window(
            [key_values(block.cross_key_value(x), size.n_text_head) for block in self.decoder],
            [x.new_empty(1, 2 * size.n_text_head, size.n_text_ctx, HEAD_WIDTH) for _ in self.decoder],
        )

    def decode(self, steps: Sequence[Step]) -> Sequence[Tensor]:
        """Each step's logits, on the CPU. Steps share only the linear layers, so the weights are read once for all."""
        lengths = [len(step.tokens) for step in steps]
        tokens = [token for step in steps for token in step.tokens]
        positions = [step.position + n for step in steps for n in range(len(step.tokens))]
        x = self.embedding[tokens] + self.text_positions[positions]
        masks = [self.causal[s.position :, : s.position + len(s.tokens)][: len(s.tokens)].contiguous() for s in steps]
        for n, block in enumerate(self.decoder):
            parts = zip(steps, block.qkv(x).split_with_sizes(lengths), masks, strict=True)
            attended = [_self_attention(step.window.kv_cache[n], qkv, mask) for step, qkv, mask in parts]
            x += block.out(torch.cat(attended))
            queries = zip(steps, block.cross_query(x).split_with_sizes(lengths), strict=True)
            x += block.cross_out(torch.cat([step.window.cross_attention[n].attend(rows) for step, rows in queries]))
            x += block.mlp_out(block.mlp_in(x))
        wanted = [rows[-step.wanted :] for step, rows in zip(steps, x.split_with_sizes(lengths), strict=True)]
        logits: Tensor = own_scores(self.logits(torch.cat(wanted)).float().cpu(), self.dimensions.n_vocab)
        return logits.split_with_sizes([step.wanted for step in steps])


def _self_attention(kv_cache: Tensor, qkv: Tensor, mask: Tensor) -> Tensor:
    """Cache the new keys and values, then attend to the text so far."""
    (count, end), heads = mask.shape, kv_cache.shape[1] // 2
    new = _by_head(qkv)
    kv_cache[:, :, end - count : end] = new[:, heads:]
    return _attention(new[:, :heads], kv_cache[:, :heads, :end], kv_cache[:, heads:, :end], mask if count > 1 else None)
