"""Which device a job computes on."""

import os
from typing import TYPE_CHECKING

from speechrepro.core.errors import InputError

if TYPE_CHECKING:
    import torch


def was_given_gpu() -> bool:
    allocated = any(os.environ.get(name) for name in ("SLURM_JOB_GPUS", "SLURM_STEP_GPUS"))
    return allocated or os.environ.get("CUDA_VISIBLE_DEVICES", "") not in ("", "-1", "NoDevFiles")


def pick_device(setting: str) -> "torch.device":
    """The device for a config's `device`. A job never holds a GPU and quietly runs on the CPU."""
    import torch

    if setting == "cpu":
        return torch.device("cpu")
    if torch.cuda.is_available():
        return torch.device("cuda")
    if setting == "auto" and not was_given_gpu():
        return torch.device("cpu")
    asked = "The config says `device: cuda`" if setting == "cuda" else "This job was given a GPU"
    cause = (
        f"torch {torch.__version__} (CUDA {torch.version.cuda}) finds no usable GPU; check the node's driver"
        if torch.version.cuda
        else f"torch {torch.__version__} is a CPU-only build; install a CUDA build"
    )
    raise InputError(f"{asked}, but {cause}, or set `device: cpu` to run without one.")
