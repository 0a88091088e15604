"""What an encoder's settings, preprocessor and tokenizer must be. All of it is checked before any job."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

from speechrepro.core.audio import SAMPLE_RATE
from speechrepro.core.errors import InputError
from speechrepro.models.layouts import Config
from speechrepro.models.model import WHISPER_FRAMES_PER_SECOND, WHISPER_SECONDS, read_settings
from speechrepro.models.weights import refuse_pointer

SPEECH_TYPES = ("wav2vec2", "hubert", "wavlm", "data2vec-audio", "whisper")
TOKENIZER_FILES = ("tokenizer.json", "vocab.*", "*.model")
TEXT_LENGTHS = ("max_position_embeddings", "n_positions", "max_seq_len", "context_length")


def has_quick_path(folder: Path, base: Path, config: Config) -> bool:
    """Whether it is like the published models of a family that has code of its own here."""
    preprocessor = _preprocessor(folder) or _preprocessor(base)
    return (
        config.get("model_type") in SPEECH_TYPES
        and all(config.get(key, "gelu") == "gelu" for key in ("hidden_act", "feat_extract_activation"))
        and config.get("max_source_positions") in (None, WHISPER_SECONDS * WHISPER_FRAMES_PER_SECOND)
        and preprocessor.get("sampling_rate", SAMPLE_RATE) == SAMPLE_RATE
    )


def check_general_model(folder: Path, base: Path, config: Config, normalize: bool | None) -> None:
    preprocessor, model_type = _preprocessor(folder) or _preprocessor(base), config.get("model_type")
    _refuse_own_code(base, config)
    if not preprocessor:
        raise InputError(
            f"{folder}: a {model_type} model needs its audio preprocessor; save its preprocessor_config.json there. "
            "A model that reads text has the kind text"
        )
    if normalize is not None and "do_normalize" not in preprocessor:
        raise InputError(f"{folder}: the preprocessor of a {model_type} model has no `normalize` to set")


def _refuse_own_code(base: Path, config: Config) -> None:
    if "auto_map" in config and not _is_in_transformers(str(model_type := config.get("model_type"))):
        raise InputError(
            f"{base}: a {model_type} model needs code from its own folder, which is never run. "
            "If you trust that code, load the model in a module of your own"
        )


def preprocessor_folder(folder: Path, base: Path) -> Path:
    return folder if _preprocessor(folder) else base


def check_speech_model(folder: Path, base: Path, config: Config, normalize: bool | None) -> bool:
    """Whether its waveform is normalised: as `normalize` says, or else as its preprocessor does."""
    preprocessor, model_type = _preprocessor(folder) or _preprocessor(base), config.get("model_type")
    if normalize is not None:
        return normalize
    if not preprocessor:
        raise InputError(
            f"{folder} has no preprocessor_config.json: add it, or set `normalize` to true or false for this model"
        )
    return bool(preprocessor.get("do_normalize", model_type != "whisper"))


def _preprocessor(folder: Path) -> dict[str, Any]:
    if (folder / "preprocessor_config.json").exists():
        return read_settings(folder, "preprocessor_config.json")
    if (folder / "processor_config.json").exists():
        settings = read_settings(folder, "processor_config.json")
        return dict(settings.get("feature_extractor") or settings.get("audio_processor") or {})
    return {}


def check_exhubert(base: Path, config: Config) -> None:
    activations = {config.get(key, "gelu") for key in ("hidden_act", "feat_extract_activation")}
    if config.get("feat_extract_norm") != "layer" or activations != {"gelu"}:
        raise InputError(f"{base}: ExHuBERT is expected to have HuBERT Large's layer norms and GELU")


def check_text_model(folder: Path, base: Path, config: Config) -> None:
    if (model_type := config.get("model_type")) in SPEECH_TYPES:
        raise InputError(f"{base}: a {model_type} model reads speech, and not text")
    tokenizer = tokenizer_folder(folder, base)
    if config.get("is_encoder_decoder") or not any(key in config for key in TEXT_LENGTHS):
        raise InputError(f"{base}: a {model_type} model is not a BERT-like text encoder")
    _refuse_own_code(base, config)
    refuse_pointer(next(file for pattern in TOKENIZER_FILES for file in sorted(tokenizer.glob(pattern))))
    if (tokenizer / "tokenizer.json").exists():
        read_settings(tokenizer, "tokenizer.json")


def _is_in_transformers(model_type: str) -> bool:
    """Importing transformers would load torch."""
    package = find_spec("transformers")
    return bool(
        package and Path(str(package.origin)).with_name("models").joinpath(model_type.replace("-", "_")).is_dir()
    )


def tokenizer_folder(folder: Path, base: Path) -> Path:
    for each in (folder, base):
        if any(any(each.glob(pattern)) for pattern in TOKENIZER_FILES):
            return each
    raise InputError(f"{folder} has no tokenizer files; save the tokenizer beside the model")
