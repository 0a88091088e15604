"""Frozen speech encoders behind one contract."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import numpy as np
import torch

from speechrepro.core.errors import InputError
from speechrepro.models.batching import product_type
from speechrepro.models.checkpoints import load_model
from speechrepro.models.dense import Dense
from speechrepro.models.dense_int16 import Int16Dense
from speechrepro.models.encoder_settings import check_speech_model
from speechrepro.models.integer_kernels import can_compile
from speechrepro.models.wav2vec import Wav2VecEncoder
from speechrepro.models.whisper_states import WhisperStates


class Encoder(Protocol):
    layers: int
    width: int

    def encode(self, waves: Sequence[np.ndarray]) -> list[torch.Tensor]:
        """Float32 [layers, frames, width] on the encoder's device for each 16 kHz waveform, whatever its batch."""


def load_speech_encoder(
    folder: Path,
    device: torch.device,
    *,
    last_layer: int | None = None,
    normalize: bool | None = None,
    random_seed: int | None = None,
    precision: str = "auto",
    integers: bool = False,
) -> Encoder:
    """A wav2vec 2.0, HuBERT, WavLM, data2vec or Whisper checkpoint in the transformers format.

    Layers are those of transformers' `hidden_states`, which `last_layer` indexes. The model's last one is
    `last_hidden_state`: it follows the final norm of a Large model, which some transformers releases leave out.
    `integers` lets `auto` mean 16-bit integer products, on a CPU that has them.
    """
    normalize = check_speech_model(folder, normalize)
    model = load_model(folder, random_seed)
    config = model.config
    count = config.num_hidden_layers + 1
    if last_layer is not None and not -count <= last_layer < count:
        raise InputError(f"{folder}: there is no layer {last_layer}; this model has layers 0 to {count - 1}")
    last_layer = count - 1 if last_layer is None else last_layer % count
    dtype = product_type(device, precision)
    if config.model_type == "whisper":
        return WhisperStates(model, device, dtype, last_layer, normalize)
    in_integers = integers and precision == "auto" and device.type == "cpu" and can_compile()
    return Wav2VecEncoder(model, device, dtype, last_layer, normalize, Int16Dense if in_integers else Dense)
