"""The recognisers of transformers besides Whisper: which are taken, and the checks of their folders, without torch."""

import math
from pathlib import Path

from speechrepro.core.audio import SAMPLE_RATE
from speechrepro.core.errors import InputError
from speechrepro.models.encoders.checks import tokenizer_folder
from speechrepro.models.folders import has_adapter
from speechrepro.models.layouts import Config, check_weights, wav2vec_layout
from speechrepro.models.model import read_settings
from speechrepro.models.weights import read_shapes, weight_files

WITH_LAYOUT = ("wav2vec2", "hubert", "wavlm", "data2vec-audio")
# These need nothing but audio. Others that write token by token need a prompt or a language, each in its own way, and
# without it they translate or chat.
GENERATING = ("moonshine", "speech-encoder-decoder", "parakeet_tdt", "parakeet_rnnt")


def kind_of(config: Config) -> str | None:
    """Its name among the recognisers, if it is one of these."""
    if config.get("model_type") in GENERATING:
        return "seq2seq"
    return "ctc" if any(name.endswith("ForCTC") for name in config.get("architectures") or ()) else None


def check_recognizer(folder: Path, base: Path, config: Config, language: str | None) -> int:
    """Returns its count of parameters. Weights of a layout that is not known here are checked as they load."""
    if has_adapter(folder):
        raise InputError(f"{folder}: only a Whisper's adapter is applied; merge this one, and save the whole model")
    if "auto_map" in config:
        raise InputError(f"{base}: its config.json asks for code from its own folder, which is never run")
    check_weights(base, config, wav2vec_layout(config) if config["model_type"] in WITH_LAYOUT else {})
    shapes = read_shapes(weight_files(base))
    if kind_of(config) == "ctc" and not any("head." in name for name in shapes):
        raise InputError(f"{base}: its weights lack the CTC head, so it cannot write")
    if (rate := _preprocessor(base).get("sampling_rate", SAMPLE_RATE)) != SAMPLE_RATE:
        raise InputError(f"{base}: the model reads {rate} Hz, and only 16 kHz is supported")
    _check_language(tokenizer_folder(base, base), config, language)
    return sum(map(math.prod, shapes.values()))


def _preprocessor(folder: Path) -> Config:
    if (folder / "processor_config.json").exists():
        settings = read_settings(folder, "processor_config.json")
        if nested := settings.get("feature_extractor") or settings.get("audio_processor"):
            return dict(nested)
    if not (folder / "preprocessor_config.json").exists():
        raise InputError(f"{folder} has no preprocessor_config.json; save the processor beside the model")
    return read_settings(folder, "preprocessor_config.json")


def _check_language(folder: Path, config: Config, language: str | None) -> None:
    """MMS has a vocabulary for each language, and is published with the head for English in place."""
    from babel.core import get_global

    vocabularies = read_settings(folder, "vocab.json") if (folder / "vocab.json").exists() else {}
    if sum(isinstance(each, dict) for each in vocabularies.values()) < 2:
        return
    target = str(read_settings(folder, "tokenizer_config.json").get("target_lang"))
    code = target.partition("-")[0]
    cure = "load the model and its processor with the `target_lang` that you want, and save both in a folder"
    if language not in (None, code, get_global("language_aliases").get(code)):
        raise InputError(f"{folder}: it is set to write '{target}', and not '{language}'; {cure}")
    if len(vocabularies.get(target, ())) != config.get("vocab_size"):
        raise InputError(f"{folder}: its head does not fit its vocabulary for '{target}'; {cure}")
