"""Chooses among the matrix products. The integer ones need numba, which is imported only where they may run."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch

    from speechrepro.models.kernels.dense import Dense


def has_integer_kernels(device: torch.device) -> bool:
    if device.type != "cpu":
        return False
    from speechrepro.models.kernels.vnni import can_compile

    return can_compile()


def fastest_dense(device: torch.device, precision: str = "auto") -> type[Dense] | None:
    """For `load_encoder`: the 16-bit integer layer if `precision` is auto and this CPU has it, and otherwise None."""
    if precision != "auto" or not has_integer_kernels(device):
        return None
    from speechrepro.models.kernels.integer import Int16Dense

    return Int16Dense
