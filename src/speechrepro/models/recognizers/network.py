"""Whisper's forward pass, for inference alone, over layers that an `Arithmetic` supplies."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from speechrepro.core.node import to_device
from speechrepro.models.layouts import WHISPER_OUTPUT
from speechrepro.models.recognizers import HEAD_WIDTH
from speechrepro.models.recognizers.arithmetic import Arithmetic, KeyValues, Layer, Slots, attention
from speechrepro.models.recognizers.checkpoint import EMBEDDING, Dimensions


@dataclass(frozen=True)
class Cache:
    """For each decoder block, the keys and values of each slot's window of audio, and of its texts.

    A slot's texts share its places, and a mask tells each which are its own. So what they have in common is held once,
    and nothing is copied when a beam changes its mind. With one text, a token's place is its position.
    """

    audio: list[KeyValues]
    text: Tensor  # [block, slot, the keys' heads and then the values', place, 64]


@dataclass(frozen=True)
class Group:
    """Slots that attend in one call. Each has `width` rows in the pass, which see places before `end`."""

    slots: Slots
    width: int
    end: int


class Block:
    def __init__(self, layer: Callable[..., Layer], name: str) -> None:
        def own(*names: str, norm: str = "", gelu: bool = False) -> Layer:
            return layer([f"{name}.{each}" for each in names], norm and f"{name}.{norm}", gelu)

        self.qkv = own("attn.query", "attn.key", "attn.value", norm="attn_ln")
        self.out = own("attn.out")
        self.mlp_in, self.mlp_out = own("mlp.0", norm="mlp_ln"), own("mlp.2", gelu=True)
        if name.startswith("decoder"):
            self.cross_query, self.cross_out = own("cross_attn.query", norm="cross_attn_ln"), own("cross_attn.out")
            self.cross_key_value = layer([f"{name}.cross_attn.key", f"{name}.cross_attn.value"], "encoder.ln_post")


class Network:
    """For a `single_use`, each linear layer is built when called and then dropped, so that it takes no memory."""

    def __init__(
        self,
        dimensions: Dimensions,
        weights: Mapping[str, Tensor],
        device: torch.device,
        arithmetic: Arithmetic,
        single_use: bool = False,
    ) -> None:
        def get(name: str) -> Tensor:
            # A mapped tensor lies wherever its file put it, and a product's rounding follows its alignment.
            return weights[name].to(device, arithmetic.dtype, copy=True)

        def stacked(names: list[str], norm: str, gelu: bool) -> Layer:
            matrices = [get(f"{name}.weight") for name in names]
            biases = [
                matrix.new_zeros(len(matrix)) if name.endswith("key") else get(f"{name}.bias")
                for name, matrix in zip(names, matrices, strict=True)
            ]
            affine = (get(f"{norm}.weight"), get(f"{norm}.bias")) if norm else None
            matrix = matrices[0] if len(names) == 1 else torch.cat(matrices)
            return arithmetic.linear(matrix, torch.cat(biases), affine, gelu)

        def layer(names: list[str], norm: str, gelu: bool = False) -> Layer:
            build = partial(stacked, names, norm, gelu)
            return (lambda rows: build()(rows)) if single_use else build()

        self.dimensions, self.arithmetic, self.device = dimensions, arithmetic, device
        self.convolutions = [(get(f"encoder.conv{n}.weight"), get(f"encoder.conv{n}.bias")) for n in (1, 2)]
        self.audio_positions = get("encoder.positional_embedding")
        self.encoder = [Block(layer, f"encoder.blocks.{n}") for n in range(dimensions.n_audio_layer)]
        self.decoder = [Block(layer, f"decoder.blocks.{n}") for n in range(dimensions.n_text_layer)]
        self.embedding, self.text_positions = get(EMBEDDING), get("decoder.positional_embedding")
        last_norm = get("decoder.ln.weight"), get("decoder.ln.bias")
        output = get(WHISPER_OUTPUT) if WHISPER_OUTPUT in weights else self.embedding
        self.output = arithmetic.linear(output, output.new_zeros(len(output)), last_norm)
        self.causal = self.embedding.new_full((dimensions.n_text_ctx,) * 2, -torch.inf).triu(1)

    def new_cache(self, slots: int, places: int | None = None) -> Cache:
        heads, places = self.dimensions.n_text_head, places or self.dimensions.n_text_ctx
        audio = [self.arithmetic.key_values(slots, heads) for _ in self.decoder]
        return Cache(audio, self.embedding.new_empty(len(self.decoder), slots, 2 * heads, places, HEAD_WIDTH))

    def encode(self, cache: Cache, slots: Slots, mels: Tensor) -> Tensor:
        """Give each slot a window, from [slots, bands, frames], and no text. Returns the last block's rows."""
        x = mels.to(self.embedding.dtype)
        for stride, (weight, bias) in enumerate(self.convolutions, start=1):
            x = functional.gelu(functional.conv1d(x, weight, bias, stride, padding=1))
        x = (x.mT.contiguous() + self.audio_positions[: x.shape[2]]).flatten(0, 1)
        windows = Slots(range(len(slots)), self.device)
        key_values = self.arithmetic.key_values(len(slots), self.dimensions.n_audio_head)
        for block in self.encoder:
            qkv = block.qkv(x)
            key_values.store(windows, qkv)
            x += block.out(key_values.attend(windows, qkv))
            x += block.mlp_out(block.mlp_in(x))
        for block, audio in zip(self.decoder, cache.audio, strict=True):
            audio.store(slots, block.cross_key_value(x))
        cache.text.index_fill_(1, to_device(np.array(slots.numbers), self.device), 0)  # a mask does not hide a NaN
        return x

    def decode(
        self,
        cache: Cache,
        groups: Sequence[Group],
        slots: Tensor,
        positions: Tensor,
        tokens: Tensor,
        paths: tuple[Tensor, Tensor] | None = None,
    ) -> Tensor:
        """Read a token in each row, over what stood at its place. Returns the last block's rows.

        The rows come group after group, and in a group slot after slot. All share the linear layers, so the weights
        are read once. `paths` has each row's place, and its mask, which is 0 at the places that it sees and else -inf.
        Without them a slot has one text.
        """
        places, seen = paths or (positions, self.causal[positions])
        heads, counts = self.dimensions.n_text_head, [len(group.slots) * group.width for group in groups]
        x = self.embedding[tokens] + self.text_positions[positions]
        masks = [
            mask.view(len(group.slots), 1, group.width, -1)[..., : group.end]
            for group, mask in zip(groups, seen.split_with_sizes(counts), strict=True)
        ]
        for block, audio, text in zip(self.decoder, cache.audio, cache.text, strict=True):
            qkv = block.qkv(x)
            text[slots, :, places] = qkv.view(len(x), -1, HEAD_WIDTH)[:, heads:]
            parts = zip(groups, qkv.split_with_sizes(counts), masks, strict=True)
            x += block.out(_joined([attention(rows, text[g.slots.index, :, : g.end], mask) for g, rows, mask in parts]))
            queries = zip(groups, block.cross_query(x).split_with_sizes(counts), strict=True)
            x += block.cross_out(_joined([audio.attend(group.slots, rows) for group, rows in queries]))
            x += block.mlp_out(block.mlp_in(x))
        return x

    def read(self, cache: Cache, slots: Slots, texts: Sequence[Sequence[int]]) -> Tensor:
        """`decode` each slot's text from its start: [slots, the longest text, width]."""
        width = max(map(len, texts))
        tokens = np.array([[*text, *[0] * (width - len(text))] for text in texts])
        rows = np.stack([np.repeat(slots.numbers, width), np.tile(np.arange(width), len(texts)), tokens.ravel()])
        states = self.decode(cache, [Group(slots, width, width)], *to_device(rows, self.device))
        return states.view(len(texts), width, -1)

    def logits(self, rows: Tensor) -> Tensor:
        """In float32, of Whisper's own tokens and then of any `added_words`."""
        return self.output(rows).float()


def _joined(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts)
