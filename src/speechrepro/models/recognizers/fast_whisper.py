"""The fast engine: the reference's search, with less work for each token and several recordings in each pass."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from whisper.audio import SAMPLE_RATE

from speechrepro.models.recognizers import NO_LANGUAGES, DecodingOptions, Languages, Recordings, Transcript
from speechrepro.models.recognizers.batch import Batch, Listen, Sizes, Write
from speechrepro.models.recognizers.checkpoint import read_dimensions, read_whisper_weights
from speechrepro.models.recognizers.network import Network
from speechrepro.models.recognizers.precision import safe_network
from speechrepro.models.recognizers.search import Requests, Search
from speechrepro.models.recognizers.spectrogram import log_mel
from speechrepro.models.recognizers.tokenizer import load_tokenizer


def load(folder: Path, device: torch.device, options: DecodingOptions, base: Path | None = None) -> "FastWhisper":
    dimensions = read_dimensions(folder, options.language, base)
    return FastWhisper(safe_network(dimensions, read_whisper_weights(folder, base), device), options)


@dataclass
class _Recording:
    key: str
    hours: float
    search: Requests[Transcript]
    request: Listen | Write | None = None


class FastWhisper:
    def __init__(self, network: Network, options: DecodingOptions, sizes: Sizes | None = None) -> None:
        self.network, self.options, self.widths = network, options, (options.width(0), options.width(1))
        self.sizes = sizes or Sizes.for_network(network, max(self.widths))
        self.arithmetic = network.arithmetic.name

    def _search(self, key: str, wave: np.ndarray, language: str | None) -> Requests[Transcript]:
        dimensions = self.network.dimensions
        search = Search(dimensions, replace(self.options, language=language), key, self.sizes.draft)
        return search.transcribe(log_mel(wave, dimensions.n_mels, self.network.device), len(wave))

    @torch.inference_mode()
    def transcribe(
        self, recordings: Recordings, languages: Languages = NO_LANGUAGES
    ) -> Iterator[tuple[str, Transcript]]:
        """A recording that ends gives its slot to the next."""
        suppressed = load_tokenizer(self.network.dimensions.n_vocab).non_speech_tokens
        batch, sizes, waiting = Batch(self.network, self.sizes, suppressed, *self.widths), self.sizes, iter(recordings)
        active: dict[int, _Recording] = {}

        def resume(answers: Mapping[int, Any]) -> Iterator[tuple[str, Transcript]]:
            for slot, answer in answers.items():
                try:
                    active[slot].request = active[slot].search.send(answer)
                except StopIteration as finished:
                    yield active.pop(slot).key, finished.value

        def has_room() -> bool:
            return len(active) < sizes.recordings and sum(each.hours for each in active.values()) < sizes.hours

        def asking(kind: type) -> dict[int, Any]:
            return {slot: each.request for slot, each in active.items() if isinstance(each.request, kind)}

        while True:
            while has_room() and (recording := next(waiting, None)):
                (key, wave), slot = recording, min(set(range(sizes.recordings)) - active.keys())
                search = self._search(key, wave, languages.get(key, self.options.language))
                active[slot] = _Recording(key, len(wave) / SAMPLE_RATE / 3600, search)
                yield from resume({slot: None})
            if not active:
                return
            if requests := asking(Listen):
                yield from resume(batch.listen(requests))
            else:
                yield from resume(batch.write(asking(Write)))
