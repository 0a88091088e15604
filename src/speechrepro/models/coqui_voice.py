"""Coqui TTS's VITS voices."""

from pathlib import Path

import numpy as np
import torch
from TTS.config import load_config
from TTS.tts.models.vits import Vits

from speechrepro.core.audio import resample
from speechrepro.core.seeds import seed_from


class CoquiVoice:
    def __init__(self, checkpoint: Path, settings: Path, device: torch.device) -> None:
        config = load_config(settings)
        self._model = Vits(config)
        self._model.load_checkpoint(config, checkpoint, eval=True)
        self._model.max_inference_len = None  # A config may cut long speech short.
        self._model.to(device)
        self._rate = config.audio.sample_rate
        self._last: tuple[str | None, list[int]] = None, []
        self.device = device.type

    def phonemes(self, text: str) -> list[int]:
        characters = self._model.tokenizer.characters
        return [symbol for symbol in self._ids(text) if symbol not in (characters.blank_id, characters.pad_id)]

    def speak(self, text: str) -> np.ndarray:
        ids = torch.tensor([self._ids(text)], device=self.device)
        torch.manual_seed(seed_from("voice", text))
        with torch.inference_mode():
            wave = self._model.inference(ids)["model_outputs"].flatten().cpu().numpy()
        return np.clip(resample(wave, self._rate), -1, 1)

    def _ids(self, text: str) -> list[int]:
        # Phonemizing starts an espeak-ng process for each clause, and callers ask for one text's speech and phonemes.
        if text != self._last[0]:
            self._last = text, self._model.tokenizer.text_to_ids(text)
        return self._last[1]
