"""Load a transformers checkpoint, and run its own forward pass."""

import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
import transformers

from speechrepro.core.errors import InputError
from speechrepro.models.encoders.precision import FLOAT32, Arithmetic, Precision
from speechrepro.models.encoders.trials import GENERAL
from speechrepro.models.folders import has_adapter, merge_adapter
from speechrepro.models.layouts import BUFFERS, encoder_layout, without_heads
from speechrepro.models.model import Model, read_settings
from speechrepro.models.weights import read_weights, weight_files

# Parts that inference never reads, and that published checkpoints often lack.
UNUSED = ("masked_spec_embed", "pooler.", "adapter.", "decoder.")
AUDIO_INPUTS, TEXT_INPUTS = {"input_values", "input_features"}, {"input_ids", "decoder_input_ids"}


def load_pretrained(model: Model) -> Any:
    """The bare network in eval mode, with all of its weights or seeded and untrained. Heads are left behind.

    So is all but the audio encoder of a model of the general kind, which may have a decoder or a language model too.
    """
    folder, random_seed = model.base_folder, model.options["random_seed"]
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    if model.kind == GENERAL and hasattr(config, "text_config"):
        config.text_config.num_hidden_layers = 0  # they would fill the memory
    if model.kind == "whisper" and random_seed is None:
        config.decoder_layers = 0
    with torch.device("meta"):
        outline = transformers.AutoModel.from_config(config, trust_remote_code=False)
    part = _audio_part(outline) if model.kind == GENERAL else ""
    if random_seed is not None:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(random_seed)
            network = transformers.AutoModel.from_config(config, dtype=torch.float32, trust_remote_code=False)
    else:
        # Given the folder, transformers would apply an adapter unchecked, and might fetch its base unpinned.
        layout = encoder_layout(model.kind, read_settings(folder))
        weights = without_heads(read_weights(weight_files(folder)), layout, folder)
        network, report = type(outline).from_pretrained(
            None, config=config, state_dict=weights, dtype=torch.float32, output_loading_info=True
        )
        _check_weights(folder, network, report, part)
        if model.kind == "whisper":
            del network.decoder
        if has_adapter(model.folder):
            if part:
                raise InputError(f"{model.folder}: merge this adapter into its base, and save the whole model")
            merge_adapter(network, model.folder)
    return network.get_submodule(part).eval().requires_grad_(False)


def is_codec(network: Any) -> bool:
    return hasattr(network, "quantizer") and hasattr(network, "encode")


def _audio_part(network: Any) -> str:
    """The name of the outermost model within it that reads audio, and no text."""
    for name, module in network.named_modules():
        if isinstance(module, transformers.PreTrainedModel):
            takes = inspect.signature(module.forward).parameters.keys()
            if is_codec(module) or (takes & AUDIO_INPUTS and not takes & TEXT_INPUTS):
                return str(name)
    raise InputError(f"a {type(network).__name__} has no part that reads audio alone")


def _check_weights(folder: Path, network: Any, report: dict[str, Any], part: str) -> None:
    # transformers only warns, and then fills what is missing with random numbers.
    parts = (f"{part}.",) if part else tuple(f"{name}." for name, _ in network.named_children())
    surplus = (key.removeprefix(f"{network.base_model_prefix}.") for key in report["unexpected_keys"])
    missing = (key for key in report["missing_keys"] if not (key.startswith(UNUSED) or key.endswith(BUFFERS)))
    faults = {
        "lacks": sorted(key for key in missing if not part or key.startswith(parts)),
        "has no place for": sorted(key for key in surplus if key.startswith(parts)),
    }
    problems = [
        f"{folder}: this {type(network).__name__} {fault} {len(keys)} of the encoder's weights, such as {keys[0]}"
        for fault, keys in faults.items()
        if keys
    ]
    if problems:
        raise InputError(*problems)


def hidden_states(
    network: Any, inputs: Mapping[str, torch.Tensor], rows: torch.Tensor, states: torch.Tensor, run: Precision
) -> None:
    """Fill `states` with these `rows` of a padded batch. The network is one part, and is widened whole."""

    def forward(use: Arithmetic) -> torch.Tensor:
        with torch.autocast("cuda" if states.is_cuda else "cpu", use.dtype, enabled=use != FLOAT32):
            hidden = network(**inputs, output_hidden_states=True).hidden_states[: len(states)]
        return torch.stack([layer.flatten(0, 1).index_select(0, rows).float() for layer in hidden])

    states.copy_(run("network", forward))
