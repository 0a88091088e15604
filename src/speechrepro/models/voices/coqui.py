"""Coqui TTS's VITS voices."""

from importlib.metadata import version

import numpy as np
import torch
from TTS.config import load_config
from TTS.tts.models.vits import Vits
from TTS.tts.utils.text.phonemizers import PHONEMIZERS, BasePhonemizer

from speechrepro.core.audio import resample
from speechrepro.core.node import pick_device
from speechrepro.core.seeds import seed_from
from speechrepro.models.model import Model
from speechrepro.models.voices import coqui_files, weights_and_settings
from speechrepro.models.voices.espeak import to_ipa


class InProcessESpeak(BasePhonemizer):
    """Takes the place of Coqui's ESpeak, which starts the espeak-ng program for each clause."""

    def __init__(self, language: str) -> None:
        super().__init__({"en": "en-us", "zh-cn": "cmn"}.get(language, language), keep_puncs=True)

    @staticmethod
    def name() -> str:
        return "espeak_in_process"

    @classmethod
    def is_available(cls) -> bool:
        return True

    def version(self) -> str:
        return version("piper-tts")

    @staticmethod
    def supported_languages() -> list[str]:
        return []

    def is_supported_language(self, language: str) -> bool:
        return True  # `to_ipa` refuses one that espeak-ng lacks

    def _phonemize(self, text: str, separator: str) -> str:
        return to_ipa(text, self.language)


PHONEMIZERS[InProcessESpeak.name()] = InProcessESpeak


class CoquiVoice:
    def __init__(self, model: Model, device_setting: str, threads: int) -> None:
        checkpoint, settings = weights_and_settings(model, coqui_files)
        self._device = pick_device(device_setting)
        config = load_config(settings)
        if config.phonemizer in (None, "", "espeak"):
            config.phonemizer = InProcessESpeak.name()
        self._network = Vits(config)
        self._network.load_checkpoint(config, checkpoint, eval=True)
        self._network.max_inference_len = None  # A config may cut long speech short.
        self._network.to(self._device)
        self._rate = config.audio.sample_rate
        self._last: tuple[str | None, list[int]] = None, []

    def phonemes(self, text: str) -> list[int]:
        characters = self._network.tokenizer.characters
        return [symbol for symbol in self._ids(text) if symbol not in (characters.blank_id, characters.pad_id)]

    def speak(self, text: str) -> np.ndarray:
        ids = torch.tensor([self._ids(text)], device=self._device)
        torch.manual_seed(seed_from("voice", text))
        with torch.inference_mode():
            wave = self._network.inference(ids)["model_outputs"].flatten().cpu().numpy()
        return np.clip(resample(wave, self._rate), -1, 1)

    def _ids(self, text: str) -> list[int]:
        # Callers ask for one text's speech and phonemes.
        if text != self._last[0]:
            self._last = text, self._network.tokenizer.text_to_ids(text)
        return self._last[1]
