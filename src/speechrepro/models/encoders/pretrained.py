"""Load a transformers checkpoint, and run its own forward pass."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
import transformers

from speechrepro.core.errors import InputError
from speechrepro.models.encoders.precision import FLOAT32, Arithmetic, Precision
from speechrepro.models.folders import has_adapter, merge_adapter
from speechrepro.models.layouts import BUFFERS, encoder_layout, without_heads
from speechrepro.models.model import Model, read_settings
from speechrepro.models.weights import read_weights, weight_files

# Parts that inference never reads, and that published checkpoints often lack.
UNUSED = ("masked_spec_embed", "pooler.", "adapter.", "decoder.")


def load_pretrained(model: Model) -> Any:
    """The bare network in eval mode, with all of its weights or seeded and untrained. Heads are left behind."""
    folder, random_seed = model.base_folder, model.options["random_seed"]
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    if random_seed is not None:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(random_seed)
            network = transformers.AutoModel.from_config(config, dtype=torch.float32)
    else:
        # Given the folder, transformers would apply an adapter unchecked, and might fetch its base unpinned.
        layout = encoder_layout(model.kind, read_settings(folder))
        weights = without_heads(read_weights(weight_files(folder)), layout, folder)
        if model.kind == "whisper":
            config.decoder_layers = 0
        with torch.device("meta"):
            family = type(transformers.AutoModel.from_config(config, trust_remote_code=False))
        network, report = family.from_pretrained(
            None, config=config, state_dict=weights, dtype=torch.float32, output_loading_info=True
        )
        _check_weights(folder, network, report)
        if model.kind == "whisper":
            del network.decoder
        if has_adapter(model.folder):
            merge_adapter(network, model.folder)
    return network.eval().requires_grad_(False)


def _check_weights(folder: Path, network: Any, report: dict[str, Any]) -> None:
    # transformers only warns, and then fills what is missing with random numbers.
    parts = tuple(f"{name}." for name, _ in network.named_children())
    surplus = (key.removeprefix(f"{network.base_model_prefix}.") for key in report["unexpected_keys"])
    faults = {
        "lacks": sorted(key for key in report["missing_keys"] if not (key.startswith(UNUSED) or key.endswith(BUFFERS))),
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
