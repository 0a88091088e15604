"""The weights that each family's network needs, from its config.json alone, and where a checkpoint keeps them."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from speechrepro.core.errors import InputError
from speechrepro.models.weights import Shapes, read_shapes, weight_files

Config = Mapping[str, Any]

EXHUBERT_BLOCKS = 48  # fixed by the model's own code, whatever its config says
WHISPER_OUTPUT = "proj_out.weight"
BERT_TYPES = ("bert", "roberta", "xlm-roberta", "camembert", "data2vec-text")
# What transformers takes where a config.json is silent.
CONVOLUTIONS = {"conv_dim": (512,) * 7, "conv_kernel": (10, 3, 3, 3, 3, 2, 2), "conv_stride": (5, 2, 2, 2, 2, 2, 2)}
SIZES = {"hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 12}
ANY_SHAPE = ()
# Counters and ranges that some releases save among the weights.
BUFFERS = (".position_ids", ".token_type_ids", ".num_batches_tracked")


def _layer(name: str, *shape: int, bias: bool = True) -> Shapes:
    return {f"{name}.weight": shape} | ({f"{name}.bias": shape[:1]} if bias else {})


def _blocks(name: str, count: int, block: Shapes) -> Shapes:
    return {f"{name}.{number}.{key}": shape for number in range(count) for key, shape in block.items()}


def wav2vec_layout(config: Config) -> Shapes:
    family, channels = config["model_type"], 1
    width, inner, blocks = (config.get(key, usual) for key, usual in SIZES.items())
    layout: Shapes = {}
    convolutions = zip(*(config.get(key, usual) for key, usual in CONVOLUTIONS.items()), strict=False)
    for number, (size, kernel, _) in enumerate(convolutions):
        name = f"feature_extractor.conv_layers.{number}"
        layout |= _layer(f"{name}.conv", size, channels, kernel, bias=config.get("conv_bias", False))
        if number == 0 or family == "data2vec-audio" or config.get("feat_extract_norm") == "layer":
            layout |= _layer(f"{name}.layer_norm", size)
        channels = size
    if family != "hubert" or config.get("feat_proj_layer_norm", True):
        layout |= _layer("feature_projection.layer_norm", channels)
    layout |= _layer("feature_projection.projection", width, channels) | _layer("encoder.layer_norm", width)
    layout |= {f"encoder.pos_conv_embed.{name}": ANY_SHAPE for name in _position_weights(config)}

    block = _layer("layer_norm", width) | _layer("final_layer_norm", width)
    block |= _layer("feed_forward.intermediate_dense", inner, width) | _layer("feed_forward.output_dense", width, inner)
    for name in ("q", "k", "v", "out"):
        block |= _layer(f"attention.{name}_proj", width, width)
    if family == "wavlm":
        gates = ("const", "linear.weight", "linear.bias")
        block |= {f"attention.gru_rel_pos_{name}": ANY_SHAPE for name in gates}
        layout["encoder.layers.0.attention.rel_attn_embed.weight"] = ANY_SHAPE
    elif family != "data2vec-audio" and config.get("do_stable_layer_norm") and (size := config.get("adapter_attn_dim")):
        block |= _layer("adapter_layer.norm", width)
        block |= _layer("adapter_layer.linear_1", size, width) | _layer("adapter_layer.linear_2", width, size)
    return layout | _blocks("encoder.layers", blocks, block)


def _position_weights(config: Config) -> Iterable[str]:
    if config["model_type"] == "data2vec-audio":
        return _blocks("layers", config.get("num_conv_pos_embeddings", 5), _layer("conv"))
    if config["model_type"] == "hubert" and config.get("conv_pos_batch_norm"):
        return [*_layer("conv"), *_layer("batch_norm"), "batch_norm.running_mean", "batch_norm.running_var"]
    return ["conv.bias", "conv.parametrizations.weight.original0", "conv.parametrizations.weight.original1"]


def exhubert_settings(config: Config) -> dict[str, Any]:
    return {**config, "model_type": "hubert", "num_hidden_layers": EXHUBERT_BLOCKS, "do_stable_layer_norm": True}


def exhubert_layout(config: Config) -> Shapes:
    width = config.get("hidden_size", SIZES["hidden_size"])
    gates = _blocks("encoder.layers", EXHUBERT_BLOCKS, _layer("gate_bb_linear", width, width))
    return wav2vec_layout(exhubert_settings(config)) | gates


def whisper_layout(config: Config, parts: tuple[str, ...] = ("encoder",)) -> Shapes:
    width = config["d_model"]
    layout = _layer("encoder.conv1", width, config["num_mel_bins"], 3) | _layer("encoder.conv2", width, width, 3)
    if "decoder" in parts:
        layout["decoder.embed_tokens.weight"] = (config["vocab_size"], width)
    for part in parts:
        inner, positions = config[f"{part}_ffn_dim"], "source" if part == "encoder" else "target"
        block = _layer("fc1", inner, width) | _layer("fc2", width, inner) | _layer("final_layer_norm", width)
        for attention in ("self_attn",) if part == "encoder" else ("self_attn", "encoder_attn"):
            block |= _layer(f"{attention}_layer_norm", width)
            for name in ("q", "k", "v", "out"):
                block |= _layer(f"{attention}.{name}_proj", width, width, bias=name != "k")
        layout |= _blocks(f"{part}.layers", config[f"{part}_layers"], block) | _layer(f"{part}.layer_norm", width)
        layout[f"{part}.embed_positions.weight"] = (config[f"max_{positions}_positions"], width)
    return layout


def text_layout(config: Config) -> Shapes:
    """Empty for a family that is not listed here, whose names transformers checks when it loads them."""
    if config.get("model_type") == "distilbert":
        width, inner = config["dim"], config["hidden_dim"]
        layers, count = "transformer.layer", config["n_layers"]
        squares = [f"attention.{name}_lin" for name in ("q", "k", "v", "out")]
        norms, up, down, layout = ("sa_layer_norm", "output_layer_norm"), "ffn.lin1", "ffn.lin2", {}
    elif config.get("model_type") in BERT_TYPES and not config.get("add_cross_attention"):
        width, inner, count = (config.get(key, usual) for key, usual in SIZES.items())
        layers, up, down = "encoder.layer", "intermediate.dense", "output.dense"
        squares = [f"attention.{name}" for name in ("self.query", "self.key", "self.value", "output.dense")]
        norms = ("attention.output.LayerNorm", "output.LayerNorm")
        layout = {"embeddings.token_type_embeddings.weight": (config.get("type_vocab_size", 2), width)}
    else:
        return {}
    block = _layer(up, inner, width) | _layer(down, width, inner) | _layer(norms[0], width) | _layer(norms[1], width)
    for name in squares:
        block |= _layer(name, width, width)
    layout["embeddings.word_embeddings.weight"] = (config["vocab_size"], width)
    layout["embeddings.position_embeddings.weight"] = (config.get("max_position_embeddings", 512), width)
    return layout | _layer("embeddings.LayerNorm", width) | _blocks(layers, count, block)


def encoder_layout(kind: str, config: Config) -> Shapes:
    """Empty for a kind whose names transformers checks when it loads them."""
    layouts = {"wav2vec": wav2vec_layout, "exhubert": exhubert_layout, "text": text_layout}
    return whisper_layout(config) if kind == "whisper" else layouts[kind](config) if kind in layouts else {}


def parts_of(names: Iterable[str]) -> set[str]:
    return {name.partition(".")[0] for name in names}


def without_heads(saved: dict[str, Any], layout: Shapes, folder: Path) -> dict[str, Any]:
    """The network's own tensors or shapes under its own names, whatever head or wrapper it was saved within."""
    if not layout:
        return saved
    starts = ((name, dot.end()) for name in saved for dot in re.finditer(r"^|\.", name))
    counts = Counter(name[:start] for name, start in starts if name[start:] in layout)
    most = max(counts.values(), default=0)
    prefixes = sorted(prefix for prefix, count in counts.items() if count == most) or [""]
    # Beside a teacher or a running average, the network proper has the name that transformers gives it.
    usual = {"", "model.", "wav2vec2.", "hubert.", "wavlm.", "data2vec_audio.", "bert.", "roberta.", "distilbert."}
    prefix, *others = sorted(usual.intersection(prefixes)) or prefixes
    if others:
        raise InputError(f"{folder}: holds one network under `{prefix}` and another under `{others[0]}`; save one")
    parts = tuple(f"{prefix}{part}." for part in parts_of(layout))
    own = {name.removeprefix(prefix): each for name, each in saved.items() if name.startswith(parts)}
    if (
        "decoder" in parts_of(layout)
        and (output := saved.get(prefix.removesuffix("model.") + WHISPER_OUTPUT)) is not None
    ):
        own.setdefault("decoder.embed_tokens.weight", output)  # of two tied tensors, either may be the one saved
        own[WHISPER_OUTPUT] = output
    return {name: each for name, each in own.items() if not name.endswith(BUFFERS)}


def check_weights(folder: Path, config: Config, layout: Shapes) -> None:
    if config.get("quantization_config"):
        raise InputError(f"{folder}: its weights are quantised; save them in float32, float16 or bfloat16")
    saved = read_shapes(weight_files(folder))
    if unmerged := [name for name in saved if re.search(r"\.(base_layer\.|lora_)", name)]:
        raise InputError(
            f"{folder}: LoRA is left unmerged in its weights, such as {unmerged[0]}; "
            "save the PEFT model with its own save_pretrained(), or call merge_and_unload() first"
        )
    if not layout:
        return
    found, whose = (
        without_heads(saved, layout, folder),
        "Whisper's" if "decoder" in parts_of(layout) else "the encoder's",
    )
    if WHISPER_OUTPUT in found:
        layout = layout | {WHISPER_OUTPUT: layout["decoder.embed_tokens.weight"]}
    shared = layout.keys() & found.keys()
    faults = (
        ("lacks", "Missing", layout.keys() - shared),
        ("has no place for", "Unexpected", found.keys() - shared),
        (
            "has another shape for",
            "Misshapen",
            {name for name in shared if layout[name] not in (ANY_SHAPE, found[name])},
        ),
    )
    problems = [
        f"{folder}: the {config.get('model_type')} model of its config.json {fault} {len(names)} of {whose} weights. "
        f"{label}: {min(names)}{', ...' * (len(names) > 1)}"
        for fault, label, names in faults
        if names
    ]
    if problems:
        raise InputError(*problems)
