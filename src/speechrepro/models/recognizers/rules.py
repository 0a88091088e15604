"""Whisper's rules for choosing the next token, applied to all rows at once on their device."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from speechrepro.core.node import to_device
from speechrepro.models.recognizers.vocabulary import ENGLISH_ONLY, FROM_NO_TIMESTAMPS, TEXT_TOKENS

LATEST_FIRST_TIMESTAMP = 50  # 1 s
# A row's state has a bit for each of its last two tokens, set for a timestamp. The first token opens a segment, as
# one does after a timestamp, so the state before it is odd too.
CLOSED, OPENED, FIRST = 0b01, 0b11, 0b101
CONTROLS = 6  # translate, transcribe, startoflm, startofprev, nospeech and notimestamps
BLOCK = 256


class TokenRules:
    """Text stands between a pair of timestamps, and time only moves forward."""

    def __init__(self, vocabulary: int, suppressed: Sequence[int], device: torch.device) -> None:
        self.vocabulary, self.columns = vocabulary, -(-vocabulary // BLOCK) * BLOCK
        # After the text tokens come <|endoftext|>, <|startoftranscript|>, the languages, the controls and the times.
        end, self.first_time = TEXT_TOKENS + (vocabulary != ENGLISH_ONLY), vocabulary - FROM_NO_TIMESTAMPS + 1
        controls = range(self.first_time - CONTROLS, self.first_time)
        self.languages, self.no_speech = slice(end + 2, controls[0]), controls[-2]
        self.end = end
        masks = np.zeros((FIRST + 1, self.columns), np.float32)
        masks[:, [*suppressed, end + 1, *controls]] = -np.inf
        masks[:, vocabulary:] = masks[OPENED, self.first_time :] = -np.inf
        masks[CLOSED, :end] = -np.inf  # open the next segment, or end
        masks[FIRST, : self.first_time] = masks[FIRST, self.first_time + LATEST_FIRST_TIMESTAMP + 1 :] = -np.inf
        self.masks, self.times = to_device(masks, device), torch.arange(self.first_time, self.columns, device=device)

    def state(self, written: Sequence[int]) -> int:
        return int(reduce(self.follow, written[-2:], FIRST))

    def follow(self, state: Any, token: Any) -> Any:
        """The state after a token, for numbers or for tensors of them."""
        return state % 2 * 2 + (token >= self.first_time)

    def allowed(self, logits: Tensor, states: Tensor, latest: Tensor) -> Tensor:
        """[rows, `columns`], with -inf for each token that may not come next. `latest` is each row's highest so far."""
        scores = self.masks.index_select(0, states)
        scores[:, : self.vocabulary].add_(logits[:, : self.vocabulary])
        text, times = scores[:, : self.first_time], scores[:, self.first_time :]
        times.masked_fill_(self.times < (latest + (states != CLOSED))[:, None], -torch.inf)
        is_time = times.logsumexp(1, keepdim=True) > text.amax(1, keepdim=True)  # timestamps compete together
        text.add_(torch.where(is_time, -torch.inf, 0))
        return scores

    def choose(self, logits: Tensor, states: Tensor, latest: Tensor, noise: Tensor | None) -> tuple[Tensor, Tensor]:
        """Each row's token, and the log probabilities of all: +inf where an added word leads, and NaN after overflow.

        `noise` is the temperature times the log of exponential draws. Taking it from the scores and picking the
        highest is sampling, by the very draws that torch.multinomial would make.
        """
        scores = self.allowed(logits, states, latest)
        tokens = _argmax(scores if noise is None else scores - noise)
        logprobs = functional.log_softmax(scores, 1)
        if logits.shape[1] > self.vocabulary:
            logprobs.masked_fill_(logits.argmax(1, keepdim=True) >= self.vocabulary, torch.inf)
        return tokens.clamp_(max=self.vocabulary - 1), logprobs

    def extend_beams(self, logprobs: Tensor, totals: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """From [beams, lanes, `columns`], which is overwritten, and each text's log probability so far.

        Returns the lane and the token of each beam's likeliest ways to go on, and whether each lane's text would be
        likelier to end than the last of those.
        """
        lanes, ended = totals.shape[1], totals + logprobs[:, :, self.end]
        logprobs[:, :, self.end].fill_(-torch.inf)
        best, choices = _topk(logprobs.add_(totals[:, :, None]).flatten(1), lanes)
        tokens = (choices % self.columns).clamp_(max=self.vocabulary - 1)
        return choices // self.columns, tokens, ended > best[:, -1:]


def _topk(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The highest lie in the blocks whose own highest are highest, so only those are sorted."""
    blocks = scores.view(len(scores), -1, BLOCK)
    best = blocks.amax(2).topk(count).indices
    values, inside = blocks.gather(1, best[:, :, None].expand(-1, -1, BLOCK)).flatten(1).topk(count)
    return values, torch.add(inside % BLOCK, best.gather(1, inside // BLOCK), alpha=BLOCK)


def _argmax(scores: Tensor) -> Tensor:
    """By blocks, since on a CPU torch vectorises amax and not argmax."""
    blocks = scores.view(len(scores), -1, BLOCK)
    best = blocks.amax(2).argmax(1)
    inside = blocks.gather(1, best[:, None, None].expand(-1, 1, BLOCK))[:, 0].argmax(1)
    return inside.add_(best, alpha=BLOCK)
