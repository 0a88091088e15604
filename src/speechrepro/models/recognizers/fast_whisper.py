"""The fast engine: the reference's search, with less work for each token and several recordings in each pass."""

from collections.abc import Iterator
from pathlib import Path

import torch

from speechrepro.models.kernels import has_integer_kernels
from speechrepro.models.recognizers import DecodingOptions, Recordings, float_type
from speechrepro.models.recognizers.checkpoint import read_dimensions, read_whisper_weights
from speechrepro.models.recognizers.network import Arithmetic, FloatKeyValues, FloatLinear, Network, Step
from speechrepro.models.recognizers.search import Search, Steps, log_mel


def float_arithmetic(device: torch.device) -> Arithmetic:
    """One recording at a time, since a floating-point product changes with the size of its batch."""
    name = float_type(device)
    return Arithmetic(name, getattr(torch, name), FloatLinear, FloatKeyValues, recordings_at_once=1)


def fastest_arithmetic(device: torch.device) -> Arithmetic:
    if not has_integer_kernels(device):
        return float_arithmetic(device)
    from speechrepro.models.kernels.integer import Int8KeyValues, Int8Linear

    return Arithmetic("int8", torch.float32, Int8Linear, Int8KeyValues, recordings_at_once=6)


class FastWhisper:
    def __init__(
        self,
        folder: Path,
        device: torch.device,
        options: DecodingOptions,
        arithmetic: Arithmetic | None = None,
        base: Path | None = None,
    ) -> None:
        dimensions = read_dimensions(folder, options.language, base)
        self.network = Network(
            dimensions, read_whisper_weights(folder, base), device, arithmetic or fastest_arithmetic(device)
        )
        self.options = options
        self.languages: dict[str, str] = {}

    def _search(self, key: str, mel: torch.Tensor) -> Steps[str]:
        search = Search(self.network, self.options, key)
        text = yield from search.transcribe(mel)
        self.languages[key] = search.tokenizer.language or "en"  # an English-only tokenizer names none
        return text

    @torch.inference_mode()
    def transcribe(self, recordings: Recordings) -> Iterator[tuple[str, str]]:
        waiting: list[tuple[str, Steps[str], Step]] = []

        def resume(key: str, search: Steps[str], logits: torch.Tensor | None) -> Iterator[tuple[str, str]]:
            try:
                waiting.append((key, search, next(search) if logits is None else search.send(logits)))
            except StopIteration as finished:
                yield key, finished.value

        def decode_until(remaining: int) -> Iterator[tuple[str, str]]:
            while len(waiting) > remaining:
                keys, searches, steps = zip(*waiting, strict=True)
                waiting.clear()
                for key, search, logits in zip(keys, searches, self.network.decode(steps), strict=True):
                    yield from resume(key, search, logits)

        for key, wave in recordings:
            mel = log_mel(wave, self.network.dimensions.n_mels)
            yield from resume(key, self._search(key, mel), None)
            yield from decode_until(self.network.arithmetic.recordings_at_once - 1)
        yield from decode_until(0)
