"""The reference engine: openai-whisper's own `transcribe()`, on hub weights."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from whisper.model import Whisper

from speechrepro.models.recognizers import DecodingOptions, Recordings, float_type
from speechrepro.models.recognizers.checkpoint import read_dimensions, read_whisper_weights


def load_model(folder: Path, language: str | None = None) -> Whisper:
    model = Whisper(read_dimensions(folder, language))
    weights = {name: tensor.float() for name, tensor in read_whisper_weights(folder).items()}
    model.load_state_dict(weights, assign=True)
    return model.eval()


class OpenAIWhisper:
    def __init__(self, folder: Path, device: torch.device, options: DecodingOptions) -> None:
        self.model = load_model(folder, options.language).to(device)
        self.options, self.fp16 = options, float_type(device) == "float16"
        self.languages: dict[str, str] = {}

    def transcribe(self, recordings: Recordings) -> Iterator[tuple[str, str]]:
        options = self.options
        for key, wave in recordings:
            self.model.decode = partial(self._attempt, options.seeds(key))
            result = self.model.transcribe(
                wave,
                language=options.language,
                temperature=options.temperatures,
                compression_ratio_threshold=options.compression_ratio_threshold,
                logprob_threshold=options.logprob_threshold,
                no_speech_threshold=options.no_speech_threshold,
                condition_on_previous_text=options.condition_on_previous_text,
                fp16=self.fp16,
            )
            self.languages[key] = result["language"]
            yield key, result["text"].strip()

    def _attempt(self, seeds: Iterator[int], *arguments: Any) -> Any:
        torch.manual_seed(next(seeds))
        return Whisper.decode(self.model, *arguments)
