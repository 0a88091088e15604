"""Transformer layers over the frames of several examples laid end to end, for speech and for text."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.nn import functional

from speechrepro.models.encoders.precision import Arithmetic, Precision
from speechrepro.models.kernels.attention import ALIGNMENT, Attention

# Some models' residual streams pass float16's 65,504. So what is read from one or added to it is held this many
# times smaller while it is in 16 bits, which rounds nothing, and costs no operation.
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

    def norm(self, norm: Any) -> Callable[[torch.Tensor, Arithmetic], torch.Tensor]:
        """A layer norm that gives the arithmetic's type. In 16 bits it moves half the bytes, and sums in float32."""
        affine = self.lazy(
            lambda use: [None if each is None else each.to(use.dtype) for each in (norm.weight, norm.bias)]
        )

        def normalise(rows: torch.Tensor, use: Arithmetic) -> torch.Tensor:
            eps = norm.eps
            if rows.dtype == torch.float32 != use.dtype:
                rows, eps = (
                    torch.mul(rows, 1 / HEADROOM, out=torch.empty_like(rows, dtype=use.dtype)),
                    eps / HEADROOM**2,
                )
            weight, bias = affine(use)
            return functional.layer_norm(rows.to(use.dtype), rows.shape[-1:], weight, bias, eps)

        return normalise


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
        self.name, self._norm_first, self._width = name, norm_first, modules.out.in_features
        self._qkv = kernels.linear(lambda: _attention_inputs(modules, gating))
        self._up = kernels.linear(lambda: (modules.up.weight, modules.up.bias))
        self._out, self._down = kernels.branch_end(modules.out), kernels.branch_end(modules.down)
        self._norms = modules.first_norm, modules.second_norm
        self._before = [kernels.norm(norm) if norm_first else lambda rows, _: rows for norm in self._norms]
        self._gate_terms = None if gating is None else kernels.lazy(lambda use: _gate_terms(gating, use.dtype))

    def __call__(self, frames: torch.Tensor, attention: Attention, run: Precision, out: torch.Tensor) -> None:
        mixed = run(f"{self.name} attention", lambda use: self._attend(self._before[0](frames, use), attention, use))
        middle = torch.add(frames, run(f"{self.name} output", lambda use: self._out(mixed, use)), alpha=HEADROOM)
        middle = middle if self._norm_first else self._norms[0](middle)
        inner = run(f"{self.name} up", lambda use: self._up(self._before[1](middle, use), use, gelu=True))
        torch.add(middle, run(f"{self.name} down", lambda use: self._down(inner, use)), alpha=HEADROOM, out=out)
        if not self._norm_first:
            out.copy_(self._norms[1](out))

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
