"""Speech recognisers behind one contract.

A plan calls `find_recognizer`, which checks the model's folder and loads no torch. The model's config.json says which
kind it is, and `engine` only chooses how a Whisper is run. `options_for` then leaves the options that decide that
model's transcripts, which are those to key its work by. A job calls `load_recognizer`:

    model = find_recognizer(name, inputs, engine, language)
    options = options_for(model, DecodingOptions(language, seed, beam_size=5))
    for key, transcript in load_recognizer(model, device, options).transcribe(recordings): ...
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from speechrepro.core.audio import SAMPLE_RATE
from speechrepro.core.errors import InputError
from speechrepro.core.inputs import Input, Inputs
from speechrepro.core.node import sized_as
from speechrepro.core.registry import Registry
from speechrepro.core.seeds import seed_from
from speechrepro.models.folders import check_folders, find_folders, hub_name
from speechrepro.models.layouts import whisper_layout
from speechrepro.models.model import (
    TOKENS_PER_SECOND,
    WHISPER_FRAMES_PER_SECOND,
    WHISPER_SECONDS,
    Model,
    guess_settings,
    needing_settings,
    read_settings,
)
from speechrepro.models.recognizers.families import GENERATING, check_recognizer, kind_of
from speechrepro.models.recognizers.vocabulary import ENGLISH_ONLY, WITH_CANTONESE, own_vocabulary

if TYPE_CHECKING:
    import torch

# Each is called with (folder, device, options, base=the folder of the weights), and gives a Recognizer.
RECOGNIZERS = Registry(
    "recognizer",
    {
        "openai": "speechrepro.models.recognizers.openai_whisper:OpenAIWhisper",
        "fast": "speechrepro.models.recognizers.fast_whisper:load",
        "ctc": "speechrepro.models.recognizers.ctc:CTCRecognizer",
        "seq2seq": "speechrepro.models.recognizers.seq2seq:Seq2SeqRecognizer",
    },
)
WHISPER_ENGINES, DEFAULT_ENGINE = ("openai", "fast"), "fast"

MOST_TEXTS = 50  # a beam's first token is one of 51 timestamps
HEAD_WIDTH = 64
PARTS = ("encoder", "decoder")
# Settings that the engines take for granted.
FIXED = {"activation_function": "gelu", "max_source_positions": WHISPER_SECONDS * WHISPER_FRAMES_PER_SECOND}

Recordings = Iterable[tuple[str, np.ndarray]]
Languages = Mapping[str, str | None]
NO_LANGUAGES: Languages = {}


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
    beam_size: int | None = None  # texts searched side by side at temperature 0; None is greedy
    best_of: int | None = None  # texts sampled at each higher temperature, of which the likeliest is kept
    initial_prompt: str | None = None  # read as if it had been said just before the recording

    def width(self, temperature: float) -> int:
        """How many texts an attempt at this temperature holds."""
        return (self.best_of if temperature else self.beam_size) or 1

    def seeds(self, key: str) -> Iterator[int]:
        """One seed for each attempt at a window, so that dropping an attempt early leaves the others as they were."""
        return (seed_from(self.seed, key, attempt) for attempt in itertools.count())


class Segment(NamedTuple):
    """A stretch of a transcript, in seconds from the start of its recording."""

    start: float
    end: float
    text: str


@dataclass(frozen=True)
class Transcript:
    text: str
    language: str | None  # as given or detected; None if none was given and the recogniser detects none
    segments: list[Segment]  # in order. Their texts, one after another, are `text` but for spaces


def segments_within(samples: int, spans: Iterable[tuple[float, float, str]]) -> list[Segment]:
    """Those that hold text, to a hundredth of a second. Whisper's times may pass the end of a recording."""
    length = samples / SAMPLE_RATE
    return [
        Segment(round(min(start, length), 2), round(min(end, length), 2), text.strip())
        for start, end, text in spans
        if text.strip()
    ]


class Recognizer(Protocol):
    arithmetic: str  # the type of its matrix products

    def transcribe(
        self, recordings: Recordings, languages: Languages = NO_LANGUAGES
    ) -> Iterator[tuple[str, Transcript]]:
        """Yield (key, transcript) for each (key, 16 kHz float32 wave), as each finishes.

        `languages` gives some keys a language in place of that of the options, or None to detect it.
        Recordings are read lazily. Sampling is seeded by the key, so the other recordings can change
        a transcript by rounding alone.
        """


def options_for(model: Model, options: DecodingOptions) -> DecodingOptions:
    """With the defaults in place of whatever the model does not read. Only Whisper samples, searches or is prompted."""
    if model.kind not in WHISPER_ENGINES:
        return DecodingOptions(options.language)
    for name, count in (("beam_size", options.beam_size), ("best_of", options.best_of)):
        if count is not None and not 1 <= count <= MOST_TEXTS:
            raise InputError(f"{model.name}: `{name}` is {count}, and must be from 1 to {MOST_TEXTS}")
    if special := re.search(r"<\|[\w.]+\|>", options.initial_prompt or ""):
        raise InputError(f"{model.name}: `initial_prompt` takes plain text, and not a token such as {special[0]}")
    return options


def load_recognizer(model: Model, device: torch.device, options: DecodingOptions) -> Recognizer:
    if device.type == "cuda":
        import torch

        # cuDNN's attention builds a plan for each new shape, and every token gives the text a new length.
        torch.backends.cuda.enable_cudnn_sdp(False)
    recognizer: Recognizer = RECOGNIZERS.load(model.kind)(model.folder, device, options, base=model.base_folder)
    return recognizer


def float_type(device: torch.device) -> str:
    return "float16" if sized_as(device) == "cuda" else "float32"


def find_recognizer(name: str, inputs: Inputs, engine: str = DEFAULT_ENGINE, language: str | None = None) -> Model:
    """The model in a folder or on the hub, if it can transcribe `language`. `engine` is one of WHISPER_ENGINES."""
    files, base = find_folders(name, inputs)
    config = read_settings(base.path) if base.present and (base.path / "config.json").exists() else {}
    if not config or config.get("model_type") == "whisper":
        return _find_whisper(name, files, base, engine, language)
    if (kind := kind_of(config)) is None:
        raise InputError(
            f"{base.path}: this {config.get('model_type')} model is not a recogniser that can be run here. Those are "
            f"Whisper, models saved with a CTC head, and {', '.join(GENERATING)}"
        )
    with needing_settings(base.path):
        parameters = check_recognizer(files.path, base.path, config, language)
    rate = WHISPER_FRAMES_PER_SECOND  # as wav2vec 2.0's, and no family has many more
    return Model(
        files,
        kind,
        name=name,
        code=(RECOGNIZERS.code(kind),),
        parameters=parameters,
        flops_per_second=2 * rate * parameters,
    )


def _find_whisper(name: str, files: Input, base: Input, engine: str, language: str | None) -> Model:
    """A hub model that is not downloaded is taken for one, until its config.json is there."""
    code, options = RECOGNIZERS.code(engine), {}
    if base.present:
        with needing_settings(base.path):
            config, vocabulary = read_whisper_settings(files.path, base.path, language)
            check_folders(files.path, base.path, config, whisper_layout(config, PARTS))
        if engine == "openai" and any(config[f"{part}_ffn_dim"] != 4 * config["d_model"] for part in PARTS):
            raise InputError(f"{base.path}: openai-whisper cannot load feed-forward layers of its width; use `fast`")
        if vocabulary != config["vocab_size"]:
            options["vocabulary"] = vocabulary
    elif hub_name(base).endswith(".en") and language not in (None, "en"):
        raise InputError(f"{name}: an English-only checkpoint cannot transcribe '{language}'")
    else:
        config = guess_settings(hub_name(base), is_whisper=True)
    width = config["d_model"]
    encoder = 12 * config["encoder_layers"] * width**2
    decoder = 16 * config["decoder_layers"] * width**2 + config["vocab_size"] * width
    return Model(
        files,
        engine,
        options,
        base=None if base.path == files.path else base,
        name=name,
        code=(code,),
        layers=config["encoder_layers"] + 1,
        width=width,
        frames_per_second=WHISPER_FRAMES_PER_SECOND,
        window_seconds=WHISPER_SECONDS,
        parameters=encoder + decoder,
        flops_per_second=2 * (WHISPER_FRAMES_PER_SECOND * encoder + TOKENS_PER_SECOND * decoder),
    )


def read_whisper_settings(folder: Path, base: Path, language: str | None) -> tuple[dict[str, Any], int]:
    """The config.json of a Whisper that can transcribe `language`, and how many of its tokens are Whisper's own."""
    config = read_settings(base) if (base / "config.json").exists() else {}
    if config.get("model_type") != "whisper":
        raise InputError(f"{base}: needs a recogniser's config.json, as save_pretrained() writes")
    for key, value in FIXED.items():
        if config.get(key, value) != value:
            raise InputError(f"{base}: {key} is {config[key]}, and only {value} is supported")
    vocabulary = own_vocabulary([folder, base], config)
    if any(config["d_model"] != HEAD_WIDTH * config[f"{part}_attention_heads"] for part in PARTS):
        raise InputError(f"{folder}: its attention heads are not {HEAD_WIDTH} wide, as Whisper's are")
    # openai-whisper ignores the language of an English-only model, and would write English.
    if vocabulary == ENGLISH_ONLY and language not in (None, "en"):
        raise InputError(f"{folder}: an English-only checkpoint cannot transcribe '{language}'")
    if language == "yue" and vocabulary != WITH_CANTONESE:
        raise InputError(f"{folder}: only large-v3 and its descendants can transcribe 'yue'")
    return config, vocabulary
