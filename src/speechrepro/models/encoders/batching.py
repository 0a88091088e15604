"""Run a frozen model over examples in batches of bounded size, and never lose or spoil one."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import torch

from speechrepro.core.node import sized_as
from speechrepro.models.model import Model

Example = TypeVar("Example")
Forward = Callable[[Sequence[Example], torch.dtype], list[torch.Tensor]]


class Packed(NamedTuple):
    """Float32 [layers, frames, width] states of examples laid end to end, and each one's frames."""

    states: torch.Tensor
    lengths: list[int]

    @classmethod
    def of(cls, examples: Sequence[torch.Tensor]) -> "Packed":
        return cls(torch.cat(list(examples), dim=1), [example.shape[1] for example in examples])

    def examples(self) -> list[torch.Tensor]:
        return list(self.states.split(self.lengths, dim=1))


def product_type(model: Model, device: torch.device) -> torch.dtype:
    """The type of a frozen model's matrix products. Sums and norms stay in float32."""
    precision = model.options.get("precision", "float32")
    if precision == "auto":
        precision = "float16" if sized_as(device) == "cuda" else "float32"
    return {"float32": torch.float32, "float16": torch.float16, "bfloat16": torch.bfloat16}[precision]


def spans(sizes: Sequence[int], capacity: float) -> Iterator[slice]:
    """Consecutive runs whose sizes sum to at most `capacity`. An item that is larger goes alone."""
    start, load = 0, 0
    for index, size in enumerate(sizes):
        if load + size > capacity and index > start:
            yield slice(start, index)
            start, load = index, 0
        load += size
    if sizes:
        yield slice(start, len(sizes))


def run_batch(forward: Forward[Example], batch: Sequence[Example], dtype: torch.dtype) -> list[torch.Tensor]:
    """Halve a batch that runs out of memory, and redo in float32 an example that overflows."""
    try:
        with torch.no_grad():
            states = forward(batch, dtype)
    except torch.OutOfMemoryError:
        if len(batch) == 1:
            raise
        states = []
    if not states:  # Retried out here, where the exception no longer holds the failed attempt's tensors.
        half = len(batch) // 2
        return run_batch(forward, batch[:half], dtype) + run_batch(forward, batch[half:], dtype)
    if states[0].is_meta:
        return states
    # An overflow in any layer reaches the last one through the residual stream.
    finite = torch.stack([state[-1].sum() for state in states]).isfinite().tolist()
    if dtype == torch.float32 and not all(finite):
        raise FloatingPointError("the encoder's output is not finite in float32: its weights or its input are damaged")
    return [
        state if good else run_batch(forward, [example], torch.float32)[0]
        for example, state, good in zip(batch, states, finite, strict=True)
    ]
