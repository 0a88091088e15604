"""Read and check a transformers checkpoint's settings. Imports no torch, so a plan can refuse a folder at once."""

from pathlib import Path
from typing import Any

from speechrepro.core.audio import SAMPLE_RATE
from speechrepro.core.errors import InputError
from speechrepro.core.files import read_json

SPEECH_TYPES = ("wav2vec2", "hubert", "wavlm", "data2vec-audio", "whisper")


def read_settings(folder: Path, name: str = "config.json") -> dict[str, Any]:
    try:
        return dict(read_json(folder / name))
    except FileNotFoundError:
        raise InputError(f"{folder / name}: no such file; save the model with transformers' save_pretrained") from None
    except (ValueError, TypeError) as error:
        raise InputError(f"{folder / name}: not a JSON object ({error})") from None


def check_speech_model(folder: Path, normalize: bool | None) -> bool:
    """Whether its waveform is normalised: as `normalize` says, or else as its preprocessor does."""
    config, preprocessor = read_settings(folder), _preprocessor(folder)
    if (model_type := config.get("model_type")) not in SPEECH_TYPES:
        raise InputError(f"{folder}: a {model_type} model is not one of {', '.join(SPEECH_TYPES)}")
    for key in ("hidden_act", "feat_extract_activation"):
        if config.get(key, "gelu") != "gelu":
            raise InputError(f"{folder}: {key} is {config[key]}, and only gelu is supported")
    if (rate := preprocessor.get("sampling_rate", SAMPLE_RATE)) != SAMPLE_RATE:
        raise InputError(f"{folder}: the model reads {rate} Hz, and only 16 kHz is supported")
    if normalize is not None:
        return normalize
    if not preprocessor:
        raise InputError(
            f"{folder} has no preprocessor_config.json: add it, or set `normalize` to true or false for this model"
        )
    return bool(preprocessor.get("do_normalize", model_type != "whisper"))


def check_text_model(folder: Path) -> None:
    if (model_type := read_settings(folder).get("model_type")) in SPEECH_TYPES:
        raise InputError(f"{folder}: a {model_type} model reads speech, and not text")
    if not any(any(folder.glob(pattern)) for pattern in ("tokenizer.json", "vocab.*", "*.model")):
        raise InputError(f"{folder} has no tokenizer files; save the tokenizer beside the model")


def _preprocessor(folder: Path) -> dict[str, Any]:
    if (folder / "preprocessor_config.json").exists():
        return read_settings(folder, "preprocessor_config.json")
    if (folder / "processor_config.json").exists():
        return dict(read_settings(folder, "processor_config.json").get("feature_extractor", {}))
    return {}
