"""The reference engine: openai-whisper's own `transcribe()`, on hub weights."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from whisper.model import Whisper

from speechrepro.models.layouts import WHISPER_OUTPUT
from speechrepro.models.recognizers import (
    NO_LANGUAGES,
    DecodingOptions,
    Languages,
    Recordings,
    Transcript,
    float_type,
    segments_within,
)
from speechrepro.models.recognizers.checkpoint import read_dimensions, read_whisper_weights
from speechrepro.models.recognizers.precision import Response, errors_between, is_safe, sample
from speechrepro.models.recognizers.vocabulary import own_scores


class UntiedEmbedding(torch.nn.Module):
    """openai-whisper calls its embedding to read tokens, and takes that module's `weight` for the output layer."""

    def __init__(self, embedding: torch.nn.Module, output: torch.Tensor) -> None:
        super().__init__()
        self.embedding, self.weight = embedding, torch.nn.Parameter(output)

    def forward(self, tokens: torch.Tensor) -> Any:
        return self.embedding(tokens)


def load_model(folder: Path, language: str | None = None, base: Path | None = None) -> Whisper:
    model = Whisper(read_dimensions(folder, language, base))
    weights = {name: tensor.float() for name, tensor in read_whisper_weights(folder, base).items()}
    output = weights.pop(WHISPER_OUTPUT, None)
    model.load_state_dict(weights, assign=True)
    if output is not None:
        model.decoder.token_embedding = UntiedEmbedding(model.decoder.token_embedding, output)
        model.decoder.register_forward_hook(lambda _, tokens, logits: own_scores(logits, model.dims.n_vocab))
    return model.eval()


class OpenAIWhisper:
    def __init__(self, folder: Path, device: torch.device, options: DecodingOptions, base: Path | None = None) -> None:
        self.model = load_model(folder, options.language, base).to(device)
        self.options, self.arithmetic = options, float_type(device)
        if self.arithmetic == "float16":
            errors = errors_between(self._respond(torch.float16), self._respond(torch.float32))
            self.arithmetic = "float16" if is_safe("float16", errors) else "float32"

    @torch.inference_mode()
    def _respond(self, dtype: torch.dtype) -> Response:
        mel, text = sample(self.model.dims, self.model.device)
        frames = self.model.encoder(mel.to(dtype))
        # `forward` passes over the hook, since an added word may lead after a text that the model did not write.
        return frames[0], self.model.decoder.forward(torch.tensor([text], device=mel.device), frames)[0]

    def transcribe(
        self, recordings: Recordings, languages: Languages = NO_LANGUAGES
    ) -> Iterator[tuple[str, Transcript]]:
        options = self.options
        for key, wave in recordings:
            self.model.decode = partial(self._attempt, options.seeds(key))
            result = self.model.transcribe(
                wave,
                language=languages.get(key, options.language),
                temperature=options.temperatures,
                compression_ratio_threshold=options.compression_ratio_threshold,
                logprob_threshold=options.logprob_threshold,
                no_speech_threshold=options.no_speech_threshold,
                condition_on_previous_text=options.condition_on_previous_text,
                beam_size=options.beam_size,
                best_of=options.best_of,
                initial_prompt=options.initial_prompt,
                fp16=self.arithmetic == "float16",
            )
            spans = [(each["start"], each["end"], each["text"]) for each in result["segments"]]
            yield key, Transcript(result["text"].strip(), result["language"], segments_within(len(wave), spans))

    def _attempt(self, seeds: Iterator[int], *arguments: Any) -> Any:
        torch.manual_seed(next(seeds))
        return Whisper.decode(self.model, *arguments)
