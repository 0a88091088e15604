"""A recogniser that transformers runs, in float32, on a recording's overlapping chunks, one at a time."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from speechrepro.core.audio import SAMPLE_RATE
from speechrepro.core.errors import InputError
from speechrepro.models.layouts import BUFFERS
from speechrepro.models.recognizers import (
    NO_LANGUAGES,
    DecodingOptions,
    Languages,
    Recordings,
    Transcript,
    segments_within,
)
from speechrepro.models.weights import read_weights, weight_files

Spans = list[tuple[float, float, str]]

# In samples. Every family's frames divide GRAIN, so chunks that start on it have their frames in step.
GRAIN = 2560
CHUNK, SHORTEST = 125 * GRAIN, 2 * GRAIN  # 20 s; and enough for any front end to give a few frames
FOR_TRAINING = ("masked_spec_embed", *BUFFERS)


def chunks(wave: np.ndarray, overlap: int) -> Iterator[tuple[int, np.ndarray]]:
    """Each one's first sample, and its audio. The last is shorter, but reaches beyond its overlap."""
    for start in range(0, max(len(wave) - overlap, 1), CHUNK - overlap):
        yield start, wave[start : start + CHUNK]


class PretrainedRecognizer(ABC):
    arithmetic = "float32"

    def __init__(self, folder: Path, device: torch.device, options: DecodingOptions, base: Path | None = None) -> None:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self.device, self.language = device, options.language
        try:
            config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
            self.extractor = transformers.AutoFeatureExtractor.from_pretrained(folder, trust_remote_code=False)
            self.tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
            family = self.family(config)
        except (ImportError, KeyError, OSError, ValueError) as error:
            raise InputError(f"{folder}: transformers cannot load it as a recogniser: {error}") from error
        self.network = _load_network(family, config, folder).to(device)

    @abstractmethod
    def family(self, config: Any) -> Any:
        """The class of the network."""

    @abstractmethod
    def hear(self, wave: np.ndarray) -> tuple[str, Spans]:
        """A whole recording's text, and its stretches with their times."""

    def features(self, chunk: np.ndarray) -> Any:
        padded = np.pad(chunk, (0, max(SHORTEST - len(chunk), 0)))
        return self.extractor(padded, sampling_rate=SAMPLE_RATE, return_tensors="pt").to(self.device)

    def text(self, tokens: list[int]) -> str:
        """Without marks such as <unk>, which would be scored as words. Some tokenizers merge repeats unless told."""
        return str(self.tokenizer.decode(tokens, skip_special_tokens=True, group_tokens=False))

    @torch.inference_mode()
    def transcribe(
        self, recordings: Recordings, languages: Languages = NO_LANGUAGES
    ) -> Iterator[tuple[str, Transcript]]:
        """The model is not told the language, which is only passed on."""
        for key, wave in recordings:
            text, spans = self.hear(wave)
            yield key, Transcript(text.strip(), languages.get(key, self.language), segments_within(len(wave), spans))


def finite(scores: torch.Tensor) -> torch.Tensor:
    if not scores.amax(-1).isfinite().all():
        raise FloatingPointError("the recogniser's scores are not finite; its weights may be damaged")
    return scores


def _load_network(family: Any, config: Any, folder: Path) -> Any:
    """Given no folder, transformers can find no code or adapter in it."""
    config._attn_implementation = None  # a config.json may name a kernel to fetch from the hub
    network, report = family.from_pretrained(
        None,
        config=config,
        state_dict=read_weights(weight_files(folder)),
        dtype=torch.float32,
        output_loading_info=True,
        ignore_mismatched_sizes=True,
    )
    # transformers only warns of these, and fills what it lacks with random numbers.
    faults = {
        "lacks": report["missing_keys"],
        "has no place for": report["unexpected_keys"],
        "has another shape for": [name for name, *_ in report["mismatched_keys"]],
    }
    problems = [
        f"{folder}: this {family.__name__} {fault} {len(names)} of the recogniser's weights, such as {min(names)}"
        for fault, found in faults.items()
        if (names := [name for name in found if not name.endswith(FOR_TRAINING)])
    ]
    if problems:
        raise InputError(*problems)
    return network.eval()
