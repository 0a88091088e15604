"""The hidden states of Whisper's encoder."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import transformers

from speechrepro.core.audio import SAMPLE_RATE
from speechrepro.models.batching import run_batch, spans

WINDOW = 30 * SAMPLE_RATE
HOP = 320
WINDOWS_PER_BATCH = {"cpu": 1, "cuda": 16}


class WhisperStates:
    """Whisper always reads 30 s. Longer speech takes several windows, and frames past its end are left out."""

    def __init__(self, model: Any, device: torch.device, dtype: torch.dtype, last_layer: int, normalize: bool) -> None:
        self.layers: int = last_layer + 1
        self.width: int = model.config.d_model
        self._device, self._dtype, self._normalize = device, dtype, normalize
        self._encoder = model.encoder
        # One layer more is kept, so that the final norm does not fall on the last layer asked for.
        self._encoder.layers = self._encoder.layers[: last_layer + 1]
        self._encoder.to(device)
        self._log_mel = transformers.WhisperFeatureExtractor(model.config.num_mel_bins)

    def encode(self, waves: Sequence[np.ndarray]) -> list[torch.Tensor]:
        windows = [[wave[start : start + WINDOW] for start in range(0, max(len(wave), 1), WINDOW)] for wave in waves]
        flat = [window for own in windows for window in own]
        batches = spans([1] * len(flat), WINDOWS_PER_BATCH[self._device.type])
        states = (state for batch in batches for state in run_batch(self._forward, flat[batch], self._dtype))
        return [torch.cat([next(states) for _ in own], dim=1) for own in windows]

    def _forward(self, windows: Sequence[np.ndarray], dtype: torch.dtype) -> list[torch.Tensor]:
        mel = self._log_mel(list(windows), sampling_rate=SAMPLE_RATE, do_normalize=self._normalize, return_tensors="pt")
        with torch.autocast(self._device.type, dtype, enabled=dtype != torch.float32):
            hidden = self._encoder(mel.input_features.to(self._device), output_hidden_states=True).hidden_states
        frames = [max(1, math.ceil(len(window) / HOP)) for window in windows]
        return [
            torch.stack([layer[index, :count].float() for layer in hidden[: self.layers]])
            for index, count in enumerate(frames)
        ]
