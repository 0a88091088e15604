"""Dropout masks from each seed's PCG64 stream, which are the same to the bit on every device.

torch's own generators differ between devices, and give other numbers when a batch is cut in two.
"""

from collections.abc import Sequence
from functools import cache
from itertools import accumulate

import numpy as np
import torch

from speechrepro.core.node import sized_as, to_device

DROPOUT = 0.1
MULTIPLIER, MODULUS = 0x2360ED051FC65DA44385DF649FCCF645, 2**128  # a draw takes the state to state * MULTIPLIER + inc
BLOCK = 2**15  # words that the device derives from each state that the host works out


def kept_units(streams: Sequence[np.random.PCG64], frames: int, units: int, device: torch.device) -> torch.Tensor:
    """A [seeds, frames, units] mask. Each unit takes 16 bits, so masks do not depend on how a batch is grouped."""
    draws = random_words(streams, frames * units // 4, device).view(torch.int16)
    draws = draws.bitwise_xor_(-(2**15))  # ordered as if unsigned
    return (draws >= round(DROPOUT * 2**16) - 2**15).unflatten(1, (frames, units))


def random_words(streams: Sequence[np.random.PCG64], count: int, device: torch.device) -> torch.Tensor:
    """The next [streams, count] words of `random_raw`, as int64. A CPU draws them in turn, and a GPU all at once."""
    if sized_as(device) == "cpu":
        return torch.from_numpy(np.stack([stream.random_raw(count) for stream in streams]).view(np.int64))
    high, low = _states(streams, count, device)
    # The word is the halves' exclusive or, rotated right by the state's top six bits.
    word, turn = low.bitwise_xor_(high), high.bitwise_right_shift_(58).add_(32)
    wrapped = (word + (word < 0)).bitwise_left_shift_(64 - turn)  # the 1 cancels the sign that `>>` extends
    return word.bitwise_right_shift_(turn).add_(wrapped).flatten(1)[:, :count]


def _states(streams: Sequence[np.random.PCG64], count: int, device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
    """The halves of each draw's state, each less 2**63 since torch's integers are signed. Advances the streams.

    After n draws a state is `start + series[n] * stride`, where `stride` is what the first draw adds.
    """
    integers, fractions = [], []
    for stream in streams:
        for done in range(0, count, BLOCK):
            state = stream.state["state"]
            start, stride = state["state"], (state["state"] * (MULTIPLIER - 1) + state["inc"]) % MODULUS
            integers.append([*_halves(start ^ (2**127 + 2**63)), *_halves(stride), stride % 2**64 >> 32])
            fractions.append([stride % 2**32 / 2**32, stride % 2**64 / 2**64, start % 2**64 / 2**64])
            stream.advance(min(BLOCK, count - done))

    def columns(rows: np.ndarray) -> torch.Tensor:
        return to_device(rows, device).T.unflatten(1, (len(streams), -1, 1))

    start_high, start_low, stride_high, stride_low, stride_top = columns(np.array(integers, np.uint64).view(np.int64))
    for_top, for_bottom, offset = columns(np.array(fractions))
    series_high, series_low, series_top, top, bottom = (row[:count] for row in _series(device))
    low = torch.addcmul(start_low, series_low, stride_low)
    # The low halves' product carries into the high half. Besides the product of their top 32 bits, that is a whole
    # number below 2**34, which float64 finds exactly once the known remainder is taken off.
    carry = torch.addcmul(offset, top, for_top).addcmul_(bottom, for_bottom).sub_(low, alpha=2.0**-64)
    high = carry.long().add_(start_high).addcmul_(series_top, stride_top)
    return high.addcmul_(series_high, stride_low).addcmul_(series_low, stride_high), low


@cache
def _series(device: torch.device) -> tuple[torch.Tensor, ...]:
    """Of 1, 1 + MULTIPLIER, and so on: the halves, the low half's top 32 bits, and its top and bottom as floats."""
    sums = accumulate(range(BLOCK - 1), lambda total, _: (total * MULTIPLIER + 1) % MODULUS, initial=1)
    high, low = np.array([_halves(each) for each in sums], np.uint64).T
    whole, floats = np.stack([high, low, low >> 32]), np.stack([low >> 32, low % 2**32])
    return *to_device(whole.view(np.int64), device), *to_device(floats.astype(np.float64), device)


def _halves(number: int) -> tuple[int, int]:
    return divmod(number, 2**64)
