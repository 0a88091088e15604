"""Read a Whisper checkpoint in the hub's layout under openai-whisper's names."""

import json
import re
from pathlib import Path

import torch
from safetensors.torch import load_file
from whisper.model import ModelDimensions

from speechrepro.core.errors import InputError

RENAMES = (
    (r"^model\.", ""),
    (r"\.layers\.", ".blocks."),
    (r"self_attn_layer_norm", "attn_ln"),
    (r"encoder_attn_layer_norm", "cross_attn_ln"),
    (r"final_layer_norm", "mlp_ln"),
    (r"self_attn", "attn"),
    (r"encoder_attn", "cross_attn"),
    (r"q_proj", "query"),
    (r"k_proj", "key"),
    (r"v_proj", "value"),
    (r"out_proj", "out"),
    (r"fc1", "mlp.0"),
    (r"fc2", "mlp.2"),
    (r"embed_positions\.weight", "positional_embedding"),
    (r"embed_tokens", "token_embedding"),
    (r"^encoder\.layer_norm", "encoder.ln_post"),
    (r"^decoder\.layer_norm", "decoder.ln"),
)
TIED_OUTPUT = "proj_out.weight"  # a copy of the token embedding, in some fine-tuned checkpoints


def read_dimensions(folder: Path) -> ModelDimensions:
    config = json.loads((folder / "config.json").read_text(encoding="utf-8"))
    if config.get("model_type") != "whisper":
        raise InputError(f"{folder}: a {config.get('model_type')} checkpoint, not Whisper")
    return ModelDimensions(
        n_mels=config["num_mel_bins"],
        n_audio_ctx=config["max_source_positions"],
        n_audio_state=config["d_model"],
        n_audio_head=config["encoder_attention_heads"],
        n_audio_layer=config["encoder_layers"],
        n_vocab=config["vocab_size"],
        n_text_ctx=config["max_target_positions"],
        n_text_state=config["d_model"],
        n_text_head=config["decoder_attention_heads"],
        n_text_layer=config["decoder_layers"],
    )


def read_weights(folder: Path) -> dict[str, torch.Tensor]:
    """Every tensor, memory-mapped, in the precision that it was saved in."""
    weights = {}
    for file in _weight_files(folder):
        weights.update(load_file(file))
    output = weights.pop(TIED_OUTPUT, None)
    weights = {_renamed(name): tensor for name, tensor in weights.items()}
    if output is not None:
        embedding = weights.setdefault("decoder.token_embedding.weight", output)
        if not torch.equal(output, embedding):
            raise InputError(f"{folder}: the output layer is not tied to the token embedding")
    return weights


def _weight_files(folder: Path) -> list[Path]:
    whole, index = folder / "model.safetensors", folder / "model.safetensors.index.json"
    if whole.exists():
        return [whole]
    if index.exists():
        shards = json.loads(index.read_text(encoding="utf-8"))["weight_map"].values()
        return [folder / shard for shard in sorted(set(shards))]
    raise InputError(f"{folder}: no model.safetensors; save the model with save_pretrained()")


def _renamed(name: str) -> str:
    for pattern, replacement in RENAMES:
        name = re.sub(pattern, replacement, name)
    return name


def check_language(dimensions: ModelDimensions, language: str | None, folder: Path) -> None:
    """openai-whisper ignores the language of an English-only model, and would write English."""
    if not is_multilingual(dimensions) and language not in (None, "en"):
        raise InputError(f"{folder}: an English-only checkpoint cannot transcribe '{language}'")


def is_multilingual(dimensions: ModelDimensions) -> bool:
    return bool(dimensions.n_vocab >= 51865)


def count_languages(dimensions: ModelDimensions) -> int:
    return 100 if dimensions.n_vocab > 51865 else 99  # large-v3 added Cantonese
