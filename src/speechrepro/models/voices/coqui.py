"""Coqui TTS's VITS voices."""

import numpy as np
import torch
from TTS.config import load_config
from TTS.tts.models.vits import Vits

from speechrepro.core.audio import resample
from speechrepro.core.node import pick_device
from speechrepro.core.seeds import seed_from
from speechrepro.models.model import Model
from speechrepro.models.voices import coqui_files, weights_and_settings


class CoquiVoice:
    def __init__(self, model: Model, device_setting: str, threads: int) -> None:
        checkpoint, settings = weights_and_settings(model, coqui_files)
        self._device = pick_device(device_setting)
        config = load_config(settings)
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
        # Phonemizing starts an espeak-ng process for each clause, and callers ask for one text's speech and phonemes.
        if text != self._last[0]:
            self._last = text, self._network.tokenizer.text_to_ids(text)
        return self._last[1]
