"""What a Whisper checkpoint's folder holds. Imports no torch, so that it can be checked before any job."""

from pathlib import Path
from typing import Any

from speechrepro.core.errors import InputError
from speechrepro.core.files import read_json

# Special tokens are found by the vocabulary's size, so any other size would shift them all.
ENGLISH_ONLY, MULTILINGUAL, WITH_CANTONESE = VOCABULARIES = (51864, 51865, 51866)
HEAD_WIDTH = 64
WEIGHTS_IN_ORDER_OF_CHOICE = ("model.safetensors", "pytorch_model.bin")


def read_config(folder: Path, language: str | None) -> dict[str, Any]:
    """The checkpoint's config.json, if it is a Whisper that can transcribe `language`."""
    try:
        config = dict(read_json(folder / "config.json"))
    except (OSError, ValueError, TypeError):
        config = {}
    if config.get("model_type") != "whisper":
        raise InputError(f"{folder}: needs a Whisper config.json, as save_pretrained() writes")
    vocabulary = config["vocab_size"]
    if vocabulary not in VOCABULARIES:
        raise InputError(f"{folder}: its {vocabulary:,} tokens are not one of Whisper's own vocabularies")
    if any(config["d_model"] != HEAD_WIDTH * config[f"{part}_attention_heads"] for part in ("encoder", "decoder")):
        raise InputError(f"{folder}: its attention heads are not {HEAD_WIDTH} wide, as Whisper's are")
    # openai-whisper ignores the language of an English-only model, and would write English.
    if vocabulary == ENGLISH_ONLY and language not in (None, "en"):
        raise InputError(f"{folder}: an English-only checkpoint cannot transcribe '{language}'")
    if language == "yue" and vocabulary != WITH_CANTONESE:
        raise InputError(f"{folder}: only large-v3 and its descendants can transcribe 'yue'")
    return config


def weight_files(folder: Path) -> list[Path]:
    for name in WEIGHTS_IN_ORDER_OF_CHOICE:
        if (folder / name).exists():
            return [folder / name]
        if (index := folder / f"{name}.index.json").exists():
            shards = [folder / shard for shard in sorted(set(read_json(index)["weight_map"].values()))]
            if absent := [f"{shard}: no such file" for shard in shards if not shard.exists()]:
                raise InputError(*absent)
            return shards
    raise InputError(f"{folder}: no {' or '.join(WEIGHTS_IN_ORDER_OF_CHOICE)}; save the model with save_pretrained()")


def count_parameters(config: dict[str, Any]) -> int:
    """The matrices alone, which are nearly all."""
    width = config["d_model"]
    return int(width * (width * (12 * config["encoder_layers"] + 16 * config["decoder_layers"]) + config["vocab_size"]))
