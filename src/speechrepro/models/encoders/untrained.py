"""Encoders of the published sizes on random weights, to check and time a device with nothing downloaded."""

import zlib
from collections.abc import Sequence
from typing import Any

import torch
import transformers

from speechrepro.models.encoders.batching import PackedEncoder
from speechrepro.models.encoders.precision import narrowest
from speechrepro.models.encoders.text import BertEncoder
from speechrepro.models.encoders.wav2vec import Wav2VecEncoder
from speechrepro.models.kernels.dense import Dense

LARGE = {"hidden_size": 1024, "num_hidden_layers": 24, "num_attention_heads": 16, "intermediate_size": 4096}
NORM_FIRST = LARGE | {"feat_extract_norm": "layer", "do_stable_layer_norm": True, "conv_bias": True}
# transformers' defaults are the Base sizes. HuBERT and XLSR-53 compute as wav2vec 2.0 of their size does.
SHAPES: dict[str, tuple[str, dict[str, Any]]] = {
    "wav2vec2-base": ("wav2vec2", {}),
    "wav2vec2-large": ("wav2vec2", NORM_FIRST),
    "wavlm-base": ("wavlm", {}),
    "wavlm-large": ("wavlm", NORM_FIRST),
    "data2vec-base": ("data2vec-audio", {}),
    "data2vec-large": ("data2vec-audio", LARGE),
    "bert-base": ("bert", {}),
    "bert-large": ("bert", LARGE),
}


def untrained_network(name: str, *, meta: bool = False, **settings: Any) -> Any:
    """transformers' model of one of `SHAPES`, with the same weights at every call. `settings` change its config."""
    kind, sizes = SHAPES[name]
    config = transformers.AutoConfig.for_model(kind, **sizes | settings)
    with torch.random.fork_rng(devices=[]), torch.device("meta" if meta else "cpu"):
        torch.default_generator.manual_seed(0)
        return transformers.AutoModel.from_config(config, dtype=torch.float32).eval().requires_grad_(False)


def untrained_encoder(
    name: str, device: torch.device, precision: str = "auto", dense: type[Dense] | None = None, **settings: Any
) -> PackedEncoder:
    """`untrained_network(name, **settings)` as `load_encoder` would run it. A BERT takes each word as one token.

    It has run once, so a first call counts and takes what later ones do.
    """
    network = untrained_network(name, meta=device.type == "meta", **settings)
    words = network.config.vocab_size

    def tokenize(texts: Sequence[Sequence[str]], limit: int) -> list[list[int]]:
        return [
            [zlib.crc32(word.encode()) % words for word in f"[ {' | '.join(text)} ]".split()][:limit] for text in texts
        ]

    is_text = network.config.model_type == "bert"
    encoder = BertEncoder(network, tokenize, device, -1) if is_text else Wav2VecEncoder(network, device, -1, True)
    encoder.narrow_to(narrowest(precision, device, None if is_text else dense), strict=precision == "auto")
    encoder.encode_packed(encoder.sample()[-1:])
    return encoder
