"""Says where the Triton kernels run, and makes them operations of torch, so that `meta` can count them."""

import os
import shutil
import sysconfig
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

SCHEMAS = {
    "normalise": "(Tensor rows, Tensor? branch, Tensor? gain, Tensor? bias, Tensor(a!)? total, Tensor(b!)? wide,"
    " Tensor(c!) out, float scale, float eps, bool gelu) -> ()",
    "attend": "(Tensor qkv, Tensor offsets, Tensor? table, Tensor? gates, Tensor(a!) out,"
    " int heads, int longest, int[] tile) -> ()",
}


@cache
def has_fused(device: torch.device) -> bool:
    """Triton needs an Ampere card or a later one, and a C compiler and Python's headers for its launcher."""
    if device.type != "cuda":
        return device.type == "meta"
    can_build = shutil.which(os.environ.get("CC", "gcc")) and Path(sysconfig.get_path("include"), "Python.h").exists()
    return bool(can_build and find_spec("triton")) and torch.cuda.get_device_capability(device)[0] >= 8


@cache
def fused(name: str, device: torch.device) -> Any:
    if device.type != "meta":
        os.environ.setdefault("TRITON_DEFAULT_FP_FUSION", "1")  # today's default, which Triton is about to change
        from speechrepro.models.kernels import tiled

        return getattr(tiled, name)
    torch.library.define(f"speechrepro::{name}", SCHEMAS[name])
    torch.library.impl(f"speechrepro::{name}", "Meta", lambda *_: None)
    return getattr(torch.ops.speechrepro, name)
