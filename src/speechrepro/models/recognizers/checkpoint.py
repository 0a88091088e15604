"""Read a Whisper checkpoint in the hub's layout under openai-whisper's names."""

import re
from pathlib import Path

import torch
from whisper.model import ModelDimensions

from speechrepro.core.errors import InputError
from speechrepro.models.model import read_weights
from speechrepro.models.recognizers import ENGLISH_ONLY, WITH_CANTONESE, read_whisper_settings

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


def read_dimensions(folder: Path, language: str | None) -> ModelDimensions:
    config = read_whisper_settings(folder, language)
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


def read_whisper_weights(folder: Path) -> dict[str, torch.Tensor]:
    weights = read_weights(folder)
    output = weights.pop(TIED_OUTPUT, None)
    weights = {_renamed(name): tensor for name, tensor in weights.items()}
    if output is not None:
        embedding = weights.setdefault("decoder.token_embedding.weight", output)
        if not torch.equal(output, embedding):
            raise InputError(f"{folder}: the output layer is not tied to the token embedding")
    return weights


def _renamed(name: str) -> str:
    for pattern, replacement in RENAMES:
        name = re.sub(pattern, replacement, name)
    return name


def is_multilingual(dimensions: ModelDimensions) -> bool:
    return bool(dimensions.n_vocab != ENGLISH_ONLY)


def count_languages(dimensions: ModelDimensions) -> int:
    return 100 if dimensions.n_vocab == WITH_CANTONESE else 99
