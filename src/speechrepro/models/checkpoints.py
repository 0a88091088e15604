"""Load a transformers model from a folder, with all of its weights or seeded and untrained."""

from pathlib import Path
from typing import Any

import torch
import transformers

from speechrepro.core.errors import InputError

# Parts that inference never reads, and that published checkpoints often lack.
UNUSED = ("masked_spec_embed", "pooler.")


def load_model(folder: Path, random_seed: int | None = None) -> Any:
    """The bare model in eval mode. Heads for pretraining or for a task are left behind."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    if random_seed is not None:
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(random_seed)
            model = transformers.AutoModel.from_config(config, dtype=torch.float32)
    else:
        model, report = transformers.AutoModel.from_pretrained(
            folder, dtype=torch.float32, output_loading_info=True, trust_remote_code=False
        )
        _check_weights(folder, model, report)
    return model.eval().requires_grad_(False)


def _check_weights(folder: Path, model: Any, report: dict[str, Any]) -> None:
    # transformers only warns, and then fills what is missing with random numbers.
    parts = tuple(f"{name}." for name, _ in model.named_children())
    surplus = (key.removeprefix(f"{model.base_model_prefix}.") for key in report["unexpected_keys"])
    faults = {
        "lacks": sorted(key for key in report["missing_keys"] if not key.startswith(UNUSED)),
        "has no place for": sorted(key for key in surplus if key.startswith(parts)),
    }
    problems = [
        f"{folder}: this {type(model).__name__} {fault} {len(keys)} of the encoder's weights, such as {keys[0]}"
        for fault, keys in faults.items()
        if keys
    ]
    if problems:
        raise InputError(*problems)
