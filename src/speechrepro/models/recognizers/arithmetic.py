"""The kernels that the fast Whisper computes with: linear layers and attention, in floating point or in 8 bits."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from speechrepro.core.node import to_device
from speechrepro.models.kernels import has_integer_kernels
from speechrepro.models.kernels.dense import Dense, Norm
from speechrepro.models.recognizers import HEAD_WIDTH, float_type

Layer = Callable[[Tensor], Tensor]


class Slots:
    """Some of a batch's places, in rising order. Where they have no gap, `index` gives a view and not a copy."""

    def __init__(self, numbers: Sequence[int], device: torch.device) -> None:
        self.numbers, span = numbers, slice(numbers[0], numbers[-1] + 1)
        self.index = span if span.stop - span.start == len(numbers) else to_device(np.array(numbers), device)

    def __len__(self) -> int:
        return len(self.numbers)


class KeyValues(Protocol):
    """The keys and values of a window in each slot. Rows come slot after slot, and as many for each."""

    def store(self, slots: Slots, rows: Tensor) -> None:
        """The rows end with the keys and then the values."""

    def attend(self, slots: Slots, rows: Tensor) -> Tensor:
        """The rows begin with the queries. Any number of them may share a slot's keys and values."""


@dataclass(frozen=True)
class Arithmetic:
    """`linear(weight, bias, norm, gelu)` applies the norm or the GELU to its input; `key_values(slots, heads)`."""

    name: str
    dtype: torch.dtype
    linear: Callable[..., Layer]
    key_values: Callable[[int, int], KeyValues]


class FloatLinear:
    def __init__(self, weight: Tensor, bias: Tensor, norm: Norm | None = None, gelu: bool = False) -> None:
        self.dense, self.norm, self.gelu = Dense(weight, bias), norm, gelu

    def __call__(self, rows: Tensor) -> Tensor:
        if self.norm:
            rows = functional.layer_norm(rows, rows.shape[1:], *self.norm)
        return self.dense(functional.gelu(rows) if self.gelu else rows)


class FloatKeyValues:
    def __init__(self, slots: int, heads: int) -> None:
        self.slots, self.heads = slots, heads
        self.held: Tensor | None = None

    def store(self, slots: Slots, rows: Tensor) -> None:
        new = by_head(rows, len(slots))[:, -2 * self.heads :]
        if self.held is None:
            self.held = new.new_empty(self.slots, *new.shape[1:])
        self.held[slots.index] = new

    def attend(self, slots: Slots, rows: Tensor) -> Tensor:
        assert self.held is not None
        return attention(rows, self.held[slots.index])


class IntegerKeyValues:
    """The integer kernel takes one window at a time."""

    def __init__(self, slots: int, heads: int) -> None:
        from speechrepro.models.kernels.integer import Int8KeyValues

        self.pack, self.heads = Int8KeyValues, heads
        self.held: list[Any] = [None] * slots

    def store(self, slots: Slots, rows: Tensor) -> None:
        (slot,) = slots.numbers
        self.held[slot] = self.pack(rows, self.heads)

    def attend(self, slots: Slots, rows: Tensor) -> Tensor:
        (slot,) = slots.numbers
        mixed: Tensor = self.held[slot].attend(rows)
        return mixed


def by_head(rows: Tensor, batch: int) -> Tensor:
    return rows.view(batch, -1, rows.shape[1] // HEAD_WIDTH, HEAD_WIDTH).transpose(1, 2)


def attention(rows: Tensor, key_values: Tensor, mask: Tensor | None = None) -> Tensor:
    """The rows begin with the queries. `key_values` is [batch, the keys' heads and then the values', length, 64]."""
    keys, values = key_values.chunk(2, dim=1)
    queries = by_head(rows, len(keys))[:, : keys.shape[1]]
    mixed = functional.scaled_dot_product_attention(queries, keys, values, mask)
    return mixed.transpose(1, 2).reshape(len(rows), -1)


FLOAT32 = Arithmetic("float32", torch.float32, FloatLinear, FloatKeyValues)
FLOAT16 = Arithmetic("float16", torch.float16, FloatLinear, FloatKeyValues)


def fastest_arithmetic(device: torch.device) -> Arithmetic:
    if float_type(device) == "float16":
        return FLOAT16
    if not has_integer_kernels(device):
        return FLOAT32
    from speechrepro.models.kernels.integer import Int8Linear

    return Arithmetic("int8", torch.float32, Int8Linear, IntegerKeyValues)
