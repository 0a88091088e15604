"""A VITS voice that reads and hands over texts on the host while its device speaks others."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
import torch

from speechrepro.core.audio import resample
from speechrepro.core.errors import InputError
from speechrepro.core.node import sized_as
from speechrepro.core.seeds import seed_from
from speechrepro.models.voices import Spoken
from speechrepro.models.voices.vits import SIZES, BatchedVits, Sentence, Sizes

# Fixed, so that every job on one kind of GPU comes to the same arithmetic.
SAMPLE = ("no.", "is this the shortest way to the station?", "a thick fog rose, and both judges chose to wait!")


class VitsVoice:
    """`network` is a `TTS.tts.models.vits.Vits`, whose layers it takes over. `sizes` are the device's unless given."""

    def __init__(self, network: Any, device: torch.device, sizes: Sizes | None = None) -> None:
        self._sizes = sizes or SIZES[sized_as(device)]
        self._tokenizer, self._rate = network.tokenizer, network.config.audio.sample_rate
        self._network = BatchedVits(network, device, self._sizes)
        if self._sizes.float16:
            self._network.try_float16([self.read(text) for text in SAMPLE if self._tokenizer.text_to_ids(text)])
        self.arithmetic = self._network.arithmetic

    def read(self, text: str) -> Sentence:
        if not (ids := self._tokenizer.text_to_ids(text)):
            raise InputError(f"the voice finds nothing to say in {text!r}")
        return Sentence(ids, seed_from("voice", text))

    def phonemes(self, text: str) -> list[int]:
        return self._without_blanks(self._tokenizer.text_to_ids(text))

    def speak(self, text: str) -> np.ndarray:
        [spoken] = self.speak_all([text])
        return spoken.wave

    def speak_all(self, texts: Sequence[str]) -> Iterator[Spoken]:
        unread, start = map(self.read, texts), 0
        window = list(islice(unread, self._sizes.window))
        while window:
            following: list[Sentence] = []
            for place, wave in self._network.speak(window):
                wave = self._finite(wave, window[place], texts[start + place])
                phonemes = self._without_blanks(window[place].ids)
                yield Spoken(start + place, np.clip(resample(wave, self._rate), -1, 1), phonemes)
                following += islice(unread, 1)  # here, because the device is busy with the next batch
            window, start = following, start + len(window)

    def _finite(self, wave: np.ndarray, sentence: Sentence, text: str) -> np.ndarray:
        if self.arithmetic == "float16" and not np.isfinite(wave).all():
            print(f"float16 overflows on {text!r}, so that is spoken again in float32")
            [(_, wave)] = self._network.speak([sentence], "float32")
        if not np.isfinite(wave).all():
            raise InputError(f"the voice gives samples that are not finite for {text!r}; its weights may be damaged")
        return wave

    def _without_blanks(self, ids: Sequence[int]) -> list[int]:
        blanks = self._tokenizer.characters.blank_id, self._tokenizer.characters.pad_id
        return [symbol for symbol in ids if symbol not in blanks]
