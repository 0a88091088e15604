"""Frozen encoders behind one contract. Finding one checks its folder, and loads no torch."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from speechrepro.core.audio import SAMPLE_RATE
from speechrepro.core.errors import InputError
from speechrepro.core.inputs import Input, Inputs
from speechrepro.core.registry import Registry
from speechrepro.models.encoders.checks import (
    check_exhubert,
    check_general_model,
    check_speech_model,
    check_text_model,
    has_quick_path,
)
from speechrepro.models.encoders.ecapa import ECAPA_FILES, describe_ecapa, is_ecapa
from speechrepro.models.encoders.trials import GENERAL, OWN, WRAPPED, with_trial
from speechrepro.models.folders import check_folders, find_folders, hub_name
from speechrepro.models.layouts import CONVOLUTIONS, EXHUBERT_BLOCKS, encoder_layout
from speechrepro.models.model import (
    TOKENS_PER_SECOND,
    WHISPER_FRAMES_PER_SECOND,
    WHISPER_SECONDS,
    Model,
    guess_settings,
    needing_settings,
    read_settings,
)

if TYPE_CHECKING:
    import torch

    from speechrepro.models.encoders.batching import Packed
    from speechrepro.models.kernels.dense import Dense

# Each is called with (model, device, last_layer), and gives an Encoder.
ENCODERS = Registry(
    "encoder",
    {
        "wav2vec": "speechrepro.models.encoders.wav2vec:load_wav2vec",
        "whisper": "speechrepro.models.encoders.whisper:WhisperEncoder",
        "text": "speechrepro.models.encoders.text:load_text",
        "exhubert": "speechrepro.models.encoders.exhubert:ExHubertEncoder",
        "ecapa": "speechrepro.models.encoders.ecapa:load_ecapa",
        GENERAL: "speechrepro.models.encoders.general:GeneralEncoder",
        OWN: "speechrepro.models.encoders.own:OwnEncoder",
        "fbank": "speechrepro.models.encoders.fbank:Fbank",
    },
)
OWN_MODULE = re.compile(r"(?P<file>.+\.py)(:(?P<name>.*))?")
FOR_RETRIEVAL = ("ecapa", "exhubert")
FBANK = Model(None, "fbank", name="fbank", code=(ENCODERS.code("fbank"),), layers=1, width=240, frames_per_second=100)


class Encoder(Protocol):
    layers: int
    width: int

    @property
    def arithmetic(self) -> str:
        """The type of its matrix products, such as float16, and which of them were widened to float32, if any."""

    def encode_packed(self, examples: Sequence[Any]) -> Packed:
        """The examples end to end. Values that are not finite are passed on, for the caller to find later.

        They spoil only their own example, which `encode` would redo in float32.
        """

    def encode(self, examples: Sequence[Any]) -> list[torch.Tensor]:
        """Float32 [layers, frames, width] on the encoder's device for each example, whatever its batch.

        An example is a 16 kHz waveform, or for a text model a list of one or two sentences.
        """


def load_encoder(
    model: Model, device: torch.device, *, last_layer: int | None = None, dense: type[Dense] | None = None
) -> Encoder:
    """Layers are those of transformers' `hidden_states`, except that the model's last is `last_hidden_state`.

    That one follows the final norm of a Large model, which some releases of transformers leave out. Products in 16 bits
    are checked against float32 on a sample, and those that fail are widened.

    last_layer: the deepest that is wanted, counted from the end if negative. By default all are.
    dense: the class of the linear layers of the wav2vec 2.0 family, from `kernels.fastest_dense`.
    """
    from speechrepro.models.encoders.batching import CheckedEncoder
    from speechrepro.models.encoders.precision import narrowest

    last_layer = -1 if last_layer is None else last_layer
    check_layer(model, last_layer)
    encoder: Encoder = ENCODERS.load(model.kind)(model, device, last_layer)
    if isinstance(encoder, CheckedEncoder):
        setting = model.options.get("precision", "float32")
        encoder.narrow_to(narrowest(setting, device, dense if model.kind == "wav2vec" else None), setting == "auto")
    return encoder


def check_layer(model: Model, layer: int) -> None:
    """Refuse a layer that the model lacks. A guess at its depth refuses nothing."""
    if -model.layers <= layer < model.layers:
        return
    if model.kind == "ecapa":
        raise InputError(f"{model.name}: ECAPA-TDNN gives one embedding, so it takes no `layer`")
    if model.present and (model.tried or model.kind not in WRAPPED):
        raise InputError(f"{model.name}: there is no layer {layer}; this model has layers 0 to {model.layers - 1}")


def find_encoder(
    name: str,
    inputs: Inputs,
    *,
    reads: str = "speech",
    normalize: bool | None = None,
    random_seed: int | None = None,
    precision: str = "auto",
    base_folder: Path | None = None,
    for_retrieval: bool = True,
    options: Mapping[str, Any] | None = None,
) -> Model:
    """The encoder in a folder, on the hub, or in the user's `file.py:Class`, checked if its files are there.

    reads: `speech` or `text`.
    normalize: whether each waveform gets zero mean and unit variance. By default its preprocessor decides.
    random_seed: leave the weights untrained, and draw them from this seed.
    precision: the type of the matrix products. `auto` is the fastest that the device has.
    base_folder: where an adapter's base lies, if not where the adapter says.
    for_retrieval: whether ECAPA-TDNN and ExHuBERT will do.
    options: the arguments of the user's class.
    """
    if own := OWN_MODULE.fullmatch(name):
        if reads == "text" or (normalize, random_seed) != (None, None):
            raise InputError(f"{name}: a module of your own has the kind speech, and takes no `normalize`")
        return with_trial(_own_module(name, own["file"], own["name"], options or {}, inputs), inputs)
    if options:
        raise InputError(f"{name}: only a module of your own, named as file.py:Class, takes `options`")
    files, base = find_folders(name, inputs, ECAPA_FILES if name.startswith("speechbrain/") else (), base_folder)
    kind, config = _kind_and_settings(files, base, reads)
    if kind in FOR_RETRIEVAL and not for_retrieval:
        raise InputError(f"{name} is an encoder for retrieval only")
    if kind == "ecapa":
        model = describe_ecapa(files)
    else:
        settings: dict[str, Any] = {"precision": precision, "random_seed": random_seed}
        settings |= {} if normalize is None else {"normalize": normalize}
        if base.present and kind == "text":
            check_text_model(files.path, base.path, config)
        elif base.present and kind == "exhubert":
            check_exhubert(base.path, config)
        elif base.present and kind == GENERAL:
            check_general_model(files.path, base.path, config, normalize)
        elif base.present:
            settings["normalize"] = check_speech_model(files.path, base.path, config, normalize)
        if base.present and random_seed is None:
            with needing_settings(base.path):
                check_folders(files.path, base.path, config, encoder_layout(kind, config))
        model = replace(describe(files, kind, config), options=settings, base=None if base.path == files.path else base)
    if kind in FOR_RETRIEVAL and (normalize, random_seed) != (None, None):
        raise InputError(f"{name}: this model runs only as it was trained, so not untrained or with `normalize` set")
    return with_trial(replace(model, name=name, code=(ENCODERS.code(model.kind),)), inputs)


def _own_module(name: str, file: str, class_name: str | None, arguments: Mapping[str, Any], inputs: Inputs) -> Model:
    if not (class_name or "").isidentifier():
        raise InputError(f"model `{name}`: name the class as well, as in {file}:Encoder")
    options = {"class": class_name, "arguments": dict(arguments), "precision": "float32"}
    return replace(describe(inputs.file(file), OWN, {}), options=options, name=name, code=(ENCODERS.code(OWN),))


def _kind_and_settings(files: Input, base: Input, reads: str) -> tuple[str, dict[str, Any]]:
    if reads == "speech" and is_ecapa(base):
        return "ecapa", {}
    if reads == "speech" and base.present and not (base.path / "config.json").exists():
        raise InputError(f"{base.path}: not a model's folder; it has neither config.json nor hyperparams.yaml")
    config = read_settings(base.path) if base.present else guess_settings(hub_name(base))
    if reads == "text":
        return "text", config
    if "exhubert" in str([config.get(key) for key in ("model_type", "architectures", "auto_map")]).lower():
        return "exhubert", config
    if base.present and not has_quick_path(files.path, base.path, config):
        return GENERAL, config
    return "whisper" if config.get("model_type") == "whisper" else "wav2vec", config


def describe(files: Input | None, kind: str, config: Mapping[str, Any]) -> Model:
    """Its sizes as its settings give them. For a `WRAPPED` kind they are a guess, which its trial replaces."""

    def setting(*names: str, default: int) -> int:
        return next((config[name] for name in names if isinstance(config.get(name), int)), default)

    blocks = setting("encoder_layers", "num_hidden_layers", "n_layers", "n_layer", "num_layers", default=12)
    width = setting("hidden_size", "d_model", "dim", "n_embd", default=768)
    inner = setting("intermediate_size", "encoder_ffn_dim", "hidden_dim", default=4 * width)
    per_block = 4 * width**2 + 2 * width * inner
    if kind == "exhubert":
        blocks, per_block = EXHUBERT_BLOCKS, per_block + width**2
    rate, parameters, flops = float(TOKENS_PER_SECOND if kind == "text" else WHISPER_FRAMES_PER_SECOND), 0, 0.0
    if kind in ("wav2vec", "exhubert"):
        rate, parameters, flops = _convolutions(config)
    return Model(
        files,
        kind,
        layers=blocks + 1,
        width=width,
        frames_per_second=rate,
        window_seconds=WHISPER_SECONDS if kind == "whisper" else 0,
        parameters=parameters + blocks * per_block,
        flops_per_second=flops + 2 * rate * blocks * per_block,
    )


def _convolutions(config: Mapping[str, Any]) -> tuple[float, int, float]:
    """The frames a second that a wav2vec front end gives, its parameters, and its operations a second."""
    rate, channels, parameters, flops = float(SAMPLE_RATE), 1, 0, 0.0
    for width, kernel, stride in zip(*(config.get(key, usual) for key, usual in CONVOLUTIONS.items()), strict=False):
        rate /= stride
        parameters += channels * kernel * width
        flops += 2 * rate * channels * kernel * width
        channels = width
    return rate, parameters, flops
