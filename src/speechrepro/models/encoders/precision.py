"""Which parts of an encoder compute in 16 bits: those that keep a fixed sample's features close to float32's."""

import hashlib
import math
from collections.abc import Callable, Collection
from functools import cache
from typing import NamedTuple

import torch

from speechrepro.core.node import sized_as
from speechrepro.models.kernels.dense import Dense

# The most that a layer's features may move, as a share of their size: over the whole sample, and in any one frame.
LAYER_TOLERANCE, FRAME_TOLERANCE = 0.01, 0.05
# A part is widened if it alone takes more than this share of that: the first share that is enough.
SHARES = (1 / 2, 1 / 4, 1 / 8)


class Arithmetic(NamedTuple):
    """Of the matrix products: the type of their inputs and outputs, and the layer that computes them."""

    dtype: torch.dtype
    dense: type[Dense] = Dense

    @property
    def name(self) -> str:
        return self.dense.integers or str(self.dtype).removeprefix("torch.")


FLOAT32 = Arithmetic(torch.float32)
Part = Callable[[Arithmetic], torch.Tensor]


def narrowest(setting: str, device: torch.device, dense: type[Dense] | None = None) -> Arithmetic:
    """What the config's `precision` asks for, before any check."""
    if setting != "auto":
        return Arithmetic(getattr(torch, setting))
    return Arithmetic(torch.float16) if sized_as(device) == "cuda" else Arithmetic(torch.float32, dense or Dense)


class Precision:
    """Runs each named part of a forward pass in `narrow`, or in float32 if it is among `widened`."""

    def __init__(self, narrow: Arithmetic = FLOAT32, widened: Collection[str] = ()) -> None:
        self.narrow, self.widened = narrow, frozenset(widened)

    def __call__(self, name: str, part: Part) -> torch.Tensor:
        return part(FLOAT32 if name in self.widened else self.narrow)

    @property
    def name(self) -> str:
        """Such as float16, or float16-2-in-float32-9f86d0. It is the same only if the same parts are widened."""
        digest = hashlib.sha256("\n".join(sorted(self.widened)).encode()).hexdigest()[:6]
        return self.narrow.name + (f"-{len(self.widened)}-in-float32-{digest}" if self.widened else "")


class _Listing(Precision):
    """Computes in float32, and notes the names of the parts."""

    def __init__(self) -> None:
        super().__init__()
        self.parts: dict[str, None] = {}

    def __call__(self, name: str, part: Part) -> torch.Tensor:
        self.parts[name] = None
        return part(FLOAT32)


def deviation(found: torch.Tensor, exact: torch.Tensor) -> tuple[float, float]:
    """The relative error of [..., frames, width] features: of the worst layer, and of the worst frame.

    Channels above the median are scaled down to it, since a few huge ones would hide the error in all the others.
    """
    sizes = exact.square().mean(-2, keepdim=True).sqrt()
    sizes = sizes.maximum(sizes.quantile(0.5, -1, keepdim=True)).clamp(min=1e-12)
    errors, norms = (((each / sizes).square().sum(-1)) for each in (found - exact, exact))
    usual = norms.mean(-1, keepdim=True).clamp(min=1e-12)
    shares = errors.mean(-1, keepdim=True) / usual, errors / norms.maximum(usual / 100)
    layer, frame = (math.sqrt(share.nan_to_num(math.inf, math.inf).max()) for share in shares)
    return layer, frame


def choose_precision(encode_sample: Callable[[Precision], torch.Tensor], narrow: Arithmetic, strict: bool) -> Precision:
    """`narrow`, with as few parts widened as will do. Unless `strict`, any features that are finite will."""
    exact = encode_sample(listing := _Listing())
    if not exact.isfinite().all():
        raise FloatingPointError("the encoder's output is not finite in float32: its weights are damaged")

    @cache
    def errors(narrowed: tuple[str, ...]) -> tuple[float, float]:
        return deviation(encode_sample(Precision(narrow, listing.parts.keys() - narrowed)), exact)

    def within(narrowed: tuple[str, ...], share: float) -> bool:
        layer, frame = errors(narrowed)
        return layer <= share * LAYER_TOLERANCE and frame <= share * FRAME_TOLERANCE if strict else math.isfinite(frame)

    def harmless(parts: tuple[str, ...], share: float) -> tuple[str, ...]:
        """By halves. A part is judged on the features, since a later one may magnify an error that looks small."""
        if within(parts, share):
            return parts
        half = len(parts) // 2
        return harmless(parts[:half], share) + harmless(parts[half:], share) if half else ()

    for share in (None, *SHARES):
        narrowed = tuple(listing.parts) if share is None else harmless(tuple(listing.parts), share)
        if not narrowed:
            break
        precision = Precision(narrow, widened := [name for name in listing.parts if name not in narrowed])
        print(
            "{} moves a sample's features by {:.2%} in the worst layer, {:.2%} in a frame".format(
                precision.name, *errors(narrowed)
            )
        )
        if within(narrowed, 1):
            if widened:
                print(f"in float32: {', '.join(widened)}")
            return precision
    print("this encoder computes in float32")
    return Precision()
