"""Read a Whisper checkpoint in the hub's layout under openai-whisper's names."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from speechrepro.models.folders import has_adapter, merge_adapter
from speechrepro.models.layouts import WHISPER_OUTPUT, whisper_layout, without_heads
from speechrepro.models.recognizers import PARTS, read_whisper_settings
from speechrepro.models.recognizers.vocabulary import added_words
from speechrepro.models.weights import read_weights, weight_files

RENAMES = (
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
EMBEDDING = "decoder.token_embedding.weight"


@dataclass(frozen=True)
class Dimensions:
    """A Whisper's sizes, as openai-whisper's model reads them. With our own class, the network needs torch alone."""

    n_mels: int
    n_audio_ctx: int
    n_audio_state: int
    n_audio_head: int
    n_audio_layer: int
    n_vocab: int
    n_text_ctx: int
    n_text_state: int
    n_text_head: int
    n_text_layer: int


def read_dimensions(folder: Path, language: str | None, base: Path | None = None) -> Dimensions:
    return dimensions_of(*read_whisper_settings(folder, base or folder, language))


def dimensions_of(config: dict[str, Any], vocabulary: int) -> Dimensions:
    return Dimensions(
        n_mels=config["num_mel_bins"],
        n_audio_ctx=config["max_source_positions"],
        n_audio_state=config["d_model"],
        n_audio_head=config["encoder_attention_heads"],
        n_audio_layer=config["encoder_layers"],
        n_vocab=vocabulary,
        n_text_ctx=config["max_target_positions"],
        n_text_state=config["d_model"],
        n_text_head=config["decoder_attention_heads"],
        n_text_layer=config["decoder_layers"],
    )


def read_whisper_weights(folder: Path, base: Path | None = None) -> dict[str, torch.Tensor]:
    """With any adapter merged, and an embedding of Whisper's own tokens alone.

    WHISPER_OUTPUT is there only if it differs from that embedding. It ends with the rows of any `added_words`.
    """
    base = base or folder
    config, vocabulary = read_whisper_settings(folder, base, None)
    layout = whisper_layout(config, PARTS)
    weights = without_heads(read_weights(weight_files(base)), layout, base)
    if has_adapter(folder):
        weights = without_heads(_adapted(weights, config, folder), layout, base)
    output = weights.pop(WHISPER_OUTPUT, None)
    weights = {renamed(name): tensor for name, tensor in weights.items()}
    output = weights[EMBEDDING] if output is None else output
    words = added_words([folder, base], vocabulary, len(output))
    weights[EMBEDDING] = weights[EMBEDDING][:vocabulary]
    if words or not output[:vocabulary].equal(weights[EMBEDDING]):
        weights[WHISPER_OUTPUT] = output[[*range(vocabulary), *words]]
    return weights


def _adapted(weights: dict[str, torch.Tensor], config: dict[str, Any], folder: Path) -> dict[str, torch.Tensor]:
    import transformers

    transformers.logging.disable_progress_bar()
    network = transformers.WhisperForConditionalGeneration.from_pretrained(
        None,
        config=transformers.WhisperConfig.from_dict(config),
        state_dict={name if name == WHISPER_OUTPUT else f"model.{name}": tensor for name, tensor in weights.items()},
        dtype=torch.float32,
    )
    merge_adapter(network, folder)
    return dict(network.state_dict())


def renamed(name: str) -> str:
    for pattern, replacement in RENAMES:
        name = re.sub(pattern, replacement, name)
    return name
