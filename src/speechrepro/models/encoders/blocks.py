"""Transformer layers over the frames of several examples laid end to end, for speech and for text."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import torch
from torch.nn import functional

from speechrepro.models.encoders.precision import FLOAT32, Arithmetic, Precision
from speechrepro.models.kernels.attention import ALIGNMENT, Attention
from speechrepro.models.kernels.norm import Sum, normalise

# Some models' residual streams pass float16's 65,504. So what is added to one is held this many times smaller
# while it is in 16 bits, which rounds nothing, and costs no operation.
HEADROOM = 32
Weights = tuple[torch.Tensor, torch.Tensor | None]


class Kernels:
    """An encoder's weights as each arithmetic needs them. Each copy is made when it is first used."""

    def __init__(self) -> None:
        self._made: dict[tuple[object, Arithmetic], Any] = {}

    def lazy(self, make: Callable[[Arithmetic], Any]) -> Callable[[Arithmetic], Any]:
        made = self._made  # and not self, so that an encoder's memory is freed without the garbage collector

        def kernel(use: Arithmetic) -> Any:
            if (key, use) not in made:
                made[key, use] = make(use)
            return made[key, use]

        key = object()
        return kernel

    def clear(self) -> None:
        self._made.clear()

    def linear(self, weights: Callable[[], Weights]) -> Callable[..., torch.Tensor]:
        """A function of (rows, use, gelu=False)."""

        def make(use: Arithmetic) -> Any:
            weight, bias = weights()
            return use.dense(weight.to(use.dtype), None if bias is None else bias.to(use.dtype))

        dense = self.lazy(make)
        return lambda rows, use, gelu=False: dense(use)(rows.to(use.dtype), gelu)

    def branch_end(self, linear: Any) -> Callable[..., torch.Tensor]:
        """A linear layer whose output is `HEADROOM` times too small."""
        return self.linear(lambda: (linear.weight / HEADROOM, linear.bias / HEADROOM))


class Residual(NamedTuple):
    """The float32 stream between two parts of a layer. It is summed into `out` only in the pass that reads it.

    norm: follows the sum, in a model whose norms come last.
    """

    terms: Sum
    out: torch.Tensor
    norm: Any = None

    @classmethod
    def of(cls, frames: torch.Tensor) -> Self:
        return cls(Sum(frames), frames)

    def read(self, norm: Any, use: Arithmetic) -> torch.Tensor:
        """The next part's input, after its own `norm` in a model whose norms come first."""
        if self.norm is not None:
            return normalise(self.terms, self.norm, use.dtype, wide=self.out)
        if norm is None:
            return self.terms.taken(self.out)
        return normalise(self.terms, norm, use.dtype, total=None if self.terms.branch is None else self.out)

    def settled(self) -> torch.Tensor:
        self.read(None, FLOAT32)
        return self.out


class Modules(NamedTuple):
    """Those of one of transformers' layers, which each family names in its own way."""

    query: Any
    key: Any
    value: Any
    out: Any
    first_norm: Any
    up: Any
    down: Any
    second_norm: Any


class Block:
    """The residual stream stays in float32.

    gating: WavLM's attention module, which says how strongly each frame applies the relative position bias.
    """

    def __init__(self, name: str, modules: Modules, norm_first: bool, kernels: Kernels, gating: Any = None) -> None:
        self.name, self._width = name, modules.out.in_features
        self._qkv = kernels.linear(lambda: _attention_inputs(modules, gating))
        self._up = kernels.linear(lambda: (modules.up.weight, modules.up.bias))
        self._out, self._down = kernels.branch_end(modules.out), kernels.branch_end(modules.down)
        norms = modules.first_norm, modules.second_norm
        self._before = norms if norm_first else (None, None)
        self._after = (None, None) if norm_first else norms
        self._gate_terms = None if gating is None else kernels.lazy(lambda use: _gate_terms(gating, use.dtype))

    def __call__(self, stream: Residual, attention: Attention, run: Precision, out: torch.Tensor) -> Residual:
        name, before, after = self.name, self._before, self._after
        mixed = run(f"{name} attention", lambda use: self._attend(stream.read(before[0], use), attention, use))
        branch = run(f"{name} output", lambda use: self._out(mixed, use))
        middle = Residual(Sum(stream.out, branch, HEADROOM), torch.empty_like(out), after[0])
        inner = run(f"{name} up", lambda use: self._up(middle.read(before[1], use), use, gelu=True))
        branch = run(f"{name} down", lambda use: self._down(inner, use))
        return Residual(Sum(middle.out, branch, HEADROOM), out, after[1])

    def _attend(self, rows: torch.Tensor, attention: Attention, use: Arithmetic) -> torch.Tensor:
        projected = self._qkv(rows, use)
        if self._gate_terms is None:
            return attention(projected)
        strength, minus_one, two = self._gate_terms(use)
        qkv, logits = projected.tensor_split([3 * self._width], dim=1)
        update, reset = logits[:, : 2 * len(strength)].sigmoid().chunk(2, dim=1)
        return attention(qkv, torch.addcmul(two, update, torch.addcmul(minus_one, reset, strength)))


def _attention_inputs(modules: Modules, gating: Any) -> Weights:
    """One product gives the queries, keys, values, and then any gates' logits.

    The keys' bias is left out. It adds the same to all of a query's logits, which the softmax ignores, and it can be
    so large that 16 bits round away what differs between the keys.
    """
    weights = [modules.query.weight, modules.key.weight, modules.value.weight]
    biases = [modules.query.bias, torch.zeros_like(modules.query.bias), modules.value.bias]
    if gating is not None:
        linear, heads = gating.gru_rel_pos_linear, gating.num_heads
        weight, bias = (each.unflatten(0, (2, 4)).sum(1) for each in (linear.weight, linear.bias))
        each_head, spare = torch.eye(heads, device=weight.device), -2 * heads % ALIGNMENT
        weights.append(
            functional.pad((weight[:, None, None] * each_head[..., None]).view(2 * heads, -1), (0, 0, 0, spare))
        )
        biases.append(functional.pad(bias[:, None].expand(2, heads).flatten(), (0, spare)))
    return torch.cat(weights), torch.cat(biases)


def _gate_terms(gating: Any, dtype: torch.dtype) -> tuple[torch.Tensor, ...]:
    strength = gating.gru_rel_pos_const.flatten().to(dtype)
    return strength, torch.full_like(strength, -1), torch.full_like(strength, 2)
