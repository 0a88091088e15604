"""Frozen speech encoders behind one contract."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import numpy as np
import torch

from speechrepro.core.audio import SAMPLE_RATE
from speechrepro.core.errors import InputError
from speechrepro.core.files import read_json
from speechrepro.models.batching import product_type
from speechrepro.models.checkpoints import load_model
from speechrepro.models.wav2vec import MODEL_TYPES, Wav2VecEncoder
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
) -> Encoder:
    """A wav2vec 2.0, HuBERT, WavLM, data2vec or Whisper checkpoint in the transformers format.

    Layers are those of transformers' `hidden_states`, which `last_layer` indexes. The model's last one is
    `last_hidden_state`: it follows the final norm of a Large model, which some transformers releases leave out.
    """
    model = load_model(folder, random_seed)
    config = model.config
    if config.model_type not in (*MODEL_TYPES, "whisper"):
        raise InputError(f"{folder}: a {config.model_type} model is not one of {', '.join(MODEL_TYPES)} or whisper")
    for key in ("hidden_act", "feat_extract_activation"):
        if getattr(config, key, "gelu") != "gelu":
            raise InputError(f"{folder}: {key} is {getattr(config, key)}, and only gelu is supported")
    count = config.num_hidden_layers + 1
    if last_layer is not None and not -count <= last_layer < count:
        raise InputError(f"{folder}: there is no layer {last_layer}; this model has layers 0 to {count - 1}")
    is_whisper = config.model_type == "whisper"
    if normalize is None:
        normalize = _preprocessor_normalizes(folder, default=not is_whisper)
    encoder_class = WhisperStates if is_whisper else Wav2VecEncoder
    last_layer = count - 1 if last_layer is None else last_layer % count
    return encoder_class(model, device, product_type(device, precision), last_layer, normalize)


def _preprocessor_normalizes(folder: Path, default: bool) -> bool:
    alone, combined = folder / "preprocessor_config.json", folder / "processor_config.json"
    if alone.exists():
        settings = read_json(alone)
    elif combined.exists():
        settings = read_json(combined).get("feature_extractor", {})
    else:
        raise InputError(f"{folder} has no {alone.name}: add it, or set `normalize` to true or false for this model")
    if settings.get("sampling_rate", SAMPLE_RATE) != SAMPLE_RATE:
        raise InputError(f"{folder}: the model reads {settings['sampling_rate']} Hz, and only 16 kHz is supported")
    return bool(settings.get("do_normalize", default))
