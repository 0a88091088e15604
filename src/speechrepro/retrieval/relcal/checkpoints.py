"""model.pt, in the release's layout: weights, AdamW's state and the query sampler's."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np
import torch

from speechrepro.core.errors import InputError
from speechrepro.core.files import atomic
from speechrepro.retrieval.composers import Composer
from speechrepro.retrieval.composers.training import BETAS, EPSILON, Trainer

# The release stores its query order as a NumPy array. These are all that unpickling may call.
_REBUILD_ARRAY = np.empty(0).__reduce__()[0]
ALLOWED: list[Any] = [
    _REBUILD_ARRAY,
    (_REBUILD_ARRAY, "numpy.core.multiarray._reconstruct"),  # its name before NumPy 2
    np.ndarray,
    np.dtype,
    np.dtypes.Int64DType,
    np.dtypes.Int32DType,
]
MOMENTS = ("exp_avg", "exp_avg_sq")


def read_checkpoint(path: Path) -> dict[str, Any]:
    try:
        with torch.serialization.safe_globals(ALLOWED):
            saved = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, KeyError, IndexError) as error:
        raise InputError(f"{path}: damaged, or holds objects other than tensors and arrays") from error
    if not isinstance(saved, dict) or "model" not in saved:
        raise InputError(f"{path}: not a composer's checkpoint")
    return saved


def load_weights(composer: Composer, saved: dict[str, Any], path: Path) -> None:
    shapes = {name: tuple(tensor.shape) for name, tensor in saved["model"].items()}
    if shapes != {name: array.shape for name, array in composer.weights.items()}:
        raise InputError(f"{path}: its weights do not fit the model, width and number of factors asked for")
    for name, array in composer.weights.items():
        array[:] = saved["model"][name].numpy()
    if not np.isfinite(composer.parameters).all():
        raise InputError(f"{path}: its weights hold NaN or infinity")


def resume(trainer: Trainer, saved: dict[str, Any], path: Path) -> None:
    load_weights(trainer.composer, saved, path)
    if states := [state for _, state in sorted(saved["optimizer"]["state"].items())]:
        moments = np.array([np.concatenate([state[name].numpy().ravel() for state in states]) for name in MOMENTS])
        trainer.restore(trainer.composer.parameters, moments, list(saved["losses"]))


def write_checkpoint(trainer: Trainer, identity: dict[str, Any], path: Path) -> None:
    weights = {name: torch.tensor(array) for name, array in trainer.composer.weights.items()}
    group = {"lr": trainer.settings.lr, "betas": BETAS, "eps": EPSILON, "weight_decay": trainer.settings.weight_decay}
    moments = torch.tensor(trainer.moments).split([tensor.numel() for tensor in weights.values()], dim=1)
    states = {
        number: {"step": torch.tensor(float(len(trainer.losses)))}
        | {name: moment.reshape(tensor.shape).clone() for name, moment in zip(MOMENTS, pair, strict=True)}
        for number, (tensor, pair) in enumerate(zip(weights.values(), moments, strict=True))
    }
    saved = {
        "model": weights,
        "optimizer": {"state": states, "param_groups": [group | {"params": list(states)}]},
        "generator_state": trainer.generator.bit_generator.state,
        "order": torch.tensor(trainer.order),
        "cursor": trainer.cursor,
        "completed_updates": len(trainer.losses),
        "losses": trainer.losses,
        "identity": identity,
    }
    with atomic(path) as temporary:
        torch.save(saved, temporary)
