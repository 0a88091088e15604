"""Encoders of the published sizes on random weights, to check and time a device with nothing downloaded."""

import zlib
from collections.abc import Sequence
from typing import Any

import torch
import transformers

from speechrepro.models.encoders import describe, ecapa
from speechrepro.models.encoders.batching import PackedEncoder
from speechrepro.models.encoders.precision import narrowest
from speechrepro.models.encoders.text import BertEncoder
from speechrepro.models.encoders.wav2vec import Wav2VecEncoder
from speechrepro.models.kernels.dense import Dense
from speechrepro.models.model import Model

POOL = 1_000_003  # random numbers, which each weight takes from a place of its own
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


def described(name: str) -> Model:
    """Its sizes, as a plan would find them."""
    kind, sizes = SHAPES[name]
    return describe(None, "text" if kind == "bert" else "wav2vec", sizes)


def untrained_network(name: str, device: torch.device, **settings: Any) -> Any:
    """transformers' model of one of `SHAPES`, with the same weights on every device. `settings` change its config."""
    kind, sizes = SHAPES[name]
    config = transformers.AutoConfig.for_model(kind, **sizes | settings)
    with torch.device("meta"):
        network = transformers.AutoModel.from_config(config, dtype=torch.float32).eval().requires_grad_(False)
    if device.type == "meta":
        return network.to(device)
    # transformers' own draws take several seconds for each model, and leave every bias at 0.
    pool = torch.randn(POOL, generator=torch.Generator().manual_seed(0)).to(device)
    for name, tensor in network.to_empty(device=device).named_parameters():
        is_gain = name.endswith(("norm.weight", "Norm.weight", "original0", "_const"))
        spread = tensor[0].numel() ** -0.5 if tensor.dim() > 1 and not is_gain else 0.05
        drawn = pool.roll(zlib.crc32(name.encode()) % POOL).repeat(1 + tensor.numel() // POOL)[: tensor.numel()]
        tensor.copy_(drawn.view(tensor.shape) * spread + is_gain)
    for name, tensor in network.named_buffers():  # BERT's
        tensor.copy_(torch.arange(tensor.numel()) * name.endswith("position_ids"))
    return network


def untrained_encoder(
    name: str, device: torch.device, precision: str = "auto", dense: type[Dense] | None = None, **settings: Any
) -> PackedEncoder:
    """`untrained_network(name, **settings)` as `load_encoder` would run it. A BERT takes each word as one token.

    It has run once, so a first call counts and takes what later ones do.
    """
    network = untrained_network(name, device, **settings)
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


def untrained_ecapa(device: torch.device) -> ecapa.EcapaEncoder:
    """Needs speechbrain."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        sizes = ecapa.USUAL_SIZES | {"input_size": 80}
        return ecapa.EcapaEncoder({"n_mels": 80}, {"norm_type": "sentence", "std_norm": False}, sizes, device)
