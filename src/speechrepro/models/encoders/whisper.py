"""Whisper's encoder, through transformers' own forward pass."""

from collections.abc import Sequence

import numpy as np
import torch
import transformers

from speechrepro.core.audio import SAMPLE_RATE
from speechrepro.core.node import sized_as, to_device
from speechrepro.models.encoders.batching import PackedEncoder
from speechrepro.models.encoders.precision import Precision
from speechrepro.models.encoders.pretrained import hidden_states, load_pretrained
from speechrepro.models.kernels.segments import Segments
from speechrepro.models.model import WHISPER_FRAMES_PER_SECOND, WHISPER_SECONDS, Model

WINDOW, HOP = WHISPER_SECONDS * SAMPLE_RATE, SAMPLE_RATE // WHISPER_FRAMES_PER_SECOND
WINDOWS_PER_BATCH = {"cpu": 1, "cuda": 16}


class WhisperEncoder(PackedEncoder):
    """Whisper always reads 30 s. Longer speech takes several windows, and frames past its end are left out."""

    def __init__(self, model: Model, device: torch.device, last_layer: int) -> None:
        network = load_pretrained(model)
        last_layer %= network.config.num_hidden_layers + 1
        super().__init__(last_layer + 1, network.config.d_model, device, WINDOWS_PER_BATCH[sized_as(device)])
        self._normalize, self._encoder = model.options["normalize"], network.encoder
        # One layer more is kept, so that the final norm does not fall on the last layer asked for.
        self._encoder.layers = self._encoder.layers[: last_layer + 1]
        self._encoder.to(device)
        self._log_mel = transformers.WhisperFeatureExtractor(network.config.num_mel_bins)

    def frames(self, example: np.ndarray) -> int:
        return max(1, -(-len(example) // HOP))

    def size(self, example: np.ndarray) -> int:
        return max(1, -(-len(example) // WINDOW))

    def forward(self, batch: Sequence[np.ndarray], segments: Segments, states: torch.Tensor, run: Precision) -> None:
        windows = [wave[start : start + WINDOW] for wave in batch for start in range(0, max(len(wave), 1), WINDOW)]
        step, row = WINDOWS_PER_BATCH[sized_as(self.device)], 0
        for start in range(0, len(windows), step):  # more than one only for a long example
            some = windows[start : start + step]
            mel = self._log_mel(some, sampling_rate=SAMPLE_RATE, do_normalize=self._normalize, return_tensors="np")
            heard = Segments([self.frames(window) for window in some], self.device)
            inputs = {"input_features": to_device(mel.input_features, self.device)}
            rows = heard.rows_from(np.arange(len(some)) * (WINDOW // HOP))
            hidden_states(self._encoder, inputs, rows, states[:, row : row + heard.total], run)
            row += heard.total
