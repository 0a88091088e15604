"""Which parts of an encoder compute in 16 bits: those that keep a fixed sample's features close to float32's."""

import hashlib
import math
from collections.abc import Callable, Collection
from typing import NamedTuple

import torch

from speechrepro.core.node import sized_as
from speechrepro.models.kernels.dense import Dense

# The most that a layer's features may move, as a share of their size: over the whole sample, and in any one frame.
LAYER_TOLERANCE, FRAME_TOLERANCE = 0.01, 0.05
# A part is widened if it alone moves a frame of its output by more than the first of these that is enough.
THRESHOLDS = [math.inf, *(2.0**-power for power in range(3, 13)), 0.0]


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


class _Comparing(Precision):
    """Computes in float32, and notes how far `narrow` would move each part's output, given the same input."""

    def __init__(self, narrow: Arithmetic) -> None:
        super().__init__(narrow)
        self.errors: dict[str, float] = {}

    def __call__(self, name: str, part: Part) -> torch.Tensor:
        exact = part(FLOAT32)
        _, error = deviation(part(self.narrow).flatten(0, -2), exact.flatten(0, -2))
        self.errors[name] = max(error, self.errors.get(name, 0))
        return exact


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
    exact = encode_sample(Precision())
    if not exact.isfinite().all():
        raise FloatingPointError("the encoder's output is not finite in float32: its weights are damaged")

    def passes(precision: Precision) -> bool:
        layer, frame = deviation(encode_sample(precision), exact)
        print(f"{precision.name} moves a sample's features by {layer:.2%} in the worst layer, {frame:.2%} in a frame")
        return layer <= LAYER_TOLERANCE and frame <= FRAME_TOLERANCE if strict else math.isfinite(frame)

    if passes(precision := Precision(narrow)):
        return precision
    encode_sample(comparing := _Comparing(narrow))
    for threshold in THRESHOLDS:
        widened = [name for name, error in comparing.errors.items() if error >= threshold]
        if len(precision.widened) < len(widened) < len(comparing.errors):  # noqa: SIM102
            if passes(precision := Precision(narrow, widened)):
                print(f"in float32: {', '.join(widened)}")
                return precision
    print("so all of this encoder computes in float32")
    return Precision()
