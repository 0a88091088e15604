"""Run a frozen model over examples in batches of bounded size, and never lose or spoil one."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch

from speechrepro.models.encoders import sample
from speechrepro.models.encoders.precision import FLOAT32, Arithmetic, Precision, choose_precision
from speechrepro.models.kernels.segments import Segments


class Packed(NamedTuple):
    """Float32 [layers, frames, width] states of examples laid end to end, and each one's frames."""

    states: torch.Tensor
    lengths: list[int]

    @classmethod
    def of(cls, examples: Sequence[torch.Tensor]) -> "Packed":
        return cls(torch.cat(list(examples), dim=1), [example.shape[1] for example in examples])

    def examples(self) -> list[torch.Tensor]:
        return list(self.states.split(self.lengths, dim=1))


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


class CheckedEncoder(ABC):
    """An `Encoder` that computes in 16 bits where a sample shows that to be safe, and redoes what overflows."""

    def __init__(self, layers: int, width: int, device: torch.device) -> None:
        self.layers, self.width, self.device, self.precision = layers, width, device, Precision()

    def prepare(self, examples: Sequence[Any]) -> Sequence[Any]:
        """The host's part, such as tokenising."""
        return examples

    @abstractmethod
    def _run(self, examples: Sequence[Any], precision: Precision) -> Packed:
        """Of prepared examples."""

    def sample(self) -> Sequence[Any]:
        return sample.waves()

    def release(self) -> None:  # noqa: B027
        """Forget the copies of the weights that were made for each arithmetic."""

    @property
    def arithmetic(self) -> str:
        return self.precision.name

    def narrow_to(self, narrow: Arithmetic, strict: bool = True) -> None:
        """Compute in `narrow` wherever it passes the check. On `meta` there are no values to check."""
        if narrow == FLOAT32 or self.device.type == "meta":
            self.precision = Precision(narrow)
            return
        examples = self.prepare(self.sample())
        self.precision = choose_precision(lambda precision: self._run(examples, precision).states, narrow, strict)
        self.release()

    def encode_packed(self, examples: Sequence[Any]) -> Packed:
        return self._run(self.prepare(examples), self.precision)

    def encode(self, examples: Sequence[Any]) -> list[torch.Tensor]:
        prepared = self.prepare(examples)
        states = self._run(prepared, self.precision).examples()
        for index in _not_finite(states):
            if self.precision.narrow != FLOAT32:
                print(f"an example overflows in {self.arithmetic}, and is redone in float32")
                states[index] = self._run([prepared[index]], Precision()).states
            if _not_finite([states[index]]):
                raise FloatingPointError(
                    "the encoder's output is not finite in float32: its weights or its input are damaged"
                )
        return states


class PackedEncoder(CheckedEncoder):
    """Its forward pass writes a whole batch's states in place.

    capacity: the largest sum of examples' sizes in one pass. It is lowered for good if the device runs out of memory.
    """

    def __init__(self, layers: int, width: int, device: torch.device, capacity: int) -> None:
        super().__init__(layers, width, device)
        self.capacity = capacity

    @abstractmethod
    def frames(self, example: Any) -> int:
        """Of a prepared example."""

    def size(self, example: Any) -> int:
        return self.frames(example)

    @abstractmethod
    def forward(self, batch: Sequence[Any], segments: Segments, states: torch.Tensor, run: Precision) -> None:
        """Fill the float32 [layers, frames, width] `states`."""

    def _run(self, examples: Sequence[Any], precision: Precision) -> Packed:
        lengths, sizes = [self.frames(each) for each in examples], [self.size(each) for each in examples]
        states = torch.empty(self.layers, sum(lengths), self.width, device=self.device)
        done = row = 0
        while done < len(examples):
            count = next(spans(sizes[done:], self.capacity)).stop
            segments = Segments(lengths[done : done + count], self.device)
            try:
                with torch.no_grad():
                    self.forward(
                        examples[done : done + count], segments, states[:, row : row + segments.total], precision
                    )
            except torch.OutOfMemoryError:
                if count == 1:
                    raise
                self.capacity = sum(sizes[done : done + count]) // 2
            else:
                done, row = done + count, row + segments.total
        return Packed(states, lengths)


def _not_finite(states: Sequence[torch.Tensor]) -> list[int]:
    if not states or states[0].is_meta:
        return []
    # An overflow in any layer reaches the last one through the residual stream.
    finite = torch.stack([state[-1].sum() for state in states]).isfinite().tolist()
    return [index for index, good in enumerate(finite) if not good]
