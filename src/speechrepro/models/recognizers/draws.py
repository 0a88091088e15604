"""The random draws behind sampled tokens, made on the device ahead of their use."""

import torch
from torch import Tensor

from speechrepro.models.recognizers.rules import TokenRules


class Draws:
    """Each slot's draws for the next few tokens of its `lanes`. They follow from a seed, whatever its company.

    They are made for `block` tokens at once, and held for `length`.
    """

    def __init__(self, slots: int, lanes: int, block: int, length: int, rules: TokenRules) -> None:
        self.lanes, self.block, self.length, self.vocabulary = lanes, block, length, rules.vocabulary
        self.ring = rules.masks.new_zeros(slots, length, lanes, rules.columns)
        self.drawn: dict[int, tuple[torch.Generator | None, int]] = {}

    def restart(self, slot: int, seed: int) -> None:
        meta = self.ring.is_meta  # which has no generator
        self.drawn[slot] = None if meta else torch.Generator(self.ring.device).manual_seed(seed), 0

    def prepare(self, slot: int, first: int) -> None:
        """Have the draws for a block of tokens from number `first`. A lane that has ended still has its turn."""
        generator, count = self.drawn[slot]
        while count < first + self.block:
            block = self.ring[slot, count % self.length :][: self.block, :, : self.vocabulary]
            block.exponential_(generator=generator).log_()
            count += self.block
        self.drawn[slot] = generator, count

    def take(self, slots: Tensor, counts: Tensor, lanes: Tensor) -> Tensor:
        return self.ring[slots, counts % self.length, lanes]
