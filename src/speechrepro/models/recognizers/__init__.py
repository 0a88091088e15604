"""Speech recognisers behind one contract. Finding one checks its folder, and loads no torch."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from speechrepro.core.errors import InputError
from speechrepro.core.inputs import Inputs
from speechrepro.core.registry import Registry
from speechrepro.core.seeds import seed_from
from speechrepro.models.kernels import has_integer_kernels
from speechrepro.models.model import (
    TOKENS_PER_SECOND,
    WHISPER_FRAMES_PER_SECOND,
    WHISPER_SECONDS,
    Model,
    find_folder,
    guess_settings,
    read_settings,
    weight_files,
)

if TYPE_CHECKING:
    import torch

# Each is called with (folder, device, options), and gives a Recognizer.
RECOGNIZERS = Registry(
    "recognizer",
    {
        "openai": "speechrepro.models.recognizers.openai_whisper:OpenAIWhisper",
        "fast": "speechrepro.models.recognizers.fast_whisper:FastWhisper",
    },
)
DEFAULT_ENGINE = "fast"

# Special tokens are found by the vocabulary's size, so any other size would shift them all.
ENGLISH_ONLY, MULTILINGUAL, WITH_CANTONESE = VOCABULARIES = (51864, 51865, 51866)
HEAD_WIDTH = 64

Recordings = Iterable[tuple[str, np.ndarray]]


@dataclass(frozen=True)
class DecodingOptions:
    """How to decode. The defaults are those of openai-whisper's `transcribe()`."""

    language: str | None  # None detects it from each recording's first 30 s
    seed: int = 0
    temperatures: tuple[float, ...] = (0.0, 0.2, 0.4, 0.6, 0.8, 1.0)
    compression_ratio_threshold: float = 2.4
    logprob_threshold: float = -1.0
    no_speech_threshold: float = 0.6
    condition_on_previous_text: bool = True

    def seeds(self, key: str) -> Iterator[int]:
        """One seed for each attempt at a window, so that dropping an attempt early leaves the others as they were."""
        return (seed_from(self.seed, key, attempt) for attempt in itertools.count())


class Recognizer(Protocol):
    languages: dict[str, str]  # by key, the language that each finished transcript was decoded in

    def transcribe(self, recordings: Recordings) -> Iterator[tuple[str, str]]:
        """Yield (key, transcript) for each (key, 16 kHz float32 wave), as each finishes.

        Recordings are read lazily. Sampling is seeded by the key, and a transcript never depends
        on the other recordings.
        """


def load_recognizer(model: Model, device: torch.device, options: DecodingOptions) -> Recognizer:
    if device.type == "cuda":
        import torch

        # cuDNN's attention builds a plan for each new shape, and every token gives the text a new length.
        torch.backends.cuda.enable_cudnn_sdp(False)
    recognizer: Recognizer = RECOGNIZERS.load(model.kind)(model.folder, device, options)
    return recognizer


def arithmetic(model: Model, device: torch.device) -> str:
    """The type of the matrix products that `load_recognizer` would give. Loads no weights."""
    return "int8" if model.kind == "fast" and has_integer_kernels(device) else float_type(device)


def float_type(device: torch.device) -> str:
    return "float16" if device.type == "cuda" else "float32"


def find_recognizer(name: str, inputs: Inputs, engine: str = DEFAULT_ENGINE, language: str | None = None) -> Model:
    """The Whisper in a folder or on the hub, if it can transcribe `language`. `engine` is one of RECOGNIZERS."""
    code, files = RECOGNIZERS.code(engine), find_folder(name, inputs)
    if files.present:
        config = read_whisper_settings(files.path, language)
        weight_files(files.path)
    elif name.partition("@")[0].endswith(".en") and language not in (None, "en"):
        raise InputError(f"{name}: an English-only checkpoint cannot transcribe '{language}'")
    else:
        config = guess_settings(name, is_whisper=True)
    width = config["d_model"]
    encoder = 12 * config["encoder_layers"] * width**2
    decoder = 16 * config["decoder_layers"] * width**2 + config["vocab_size"] * width
    return Model(
        files,
        engine,
        name=name,
        code=(code,),
        layers=config["encoder_layers"] + 1,
        width=width,
        frames_per_second=WHISPER_FRAMES_PER_SECOND,
        window_seconds=WHISPER_SECONDS,
        parameters=encoder + decoder,
        flops_per_second=2 * (WHISPER_FRAMES_PER_SECOND * encoder + TOKENS_PER_SECOND * decoder),
    )


def read_whisper_settings(folder: Path, language: str | None) -> dict[str, Any]:
    """The checkpoint's config.json, if it is a Whisper that can transcribe `language`."""
    config = read_settings(folder) if (folder / "config.json").exists() else {}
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
