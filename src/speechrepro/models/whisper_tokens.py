"""Whisper's rules for choosing the next token, and guesses at the tokens after it."""

import numpy as np
import torch
from whisper.tokenizer import Tokenizer

LATEST_FIRST_TIMESTAMP = 50  # 1 s
LONGEST_GUESS = 5


class Rules:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self.end, self.first_time = tokenizer.eot, tokenizer.timestamp_begin
        controls = ("transcribe", "translate", "sot", "sot_prev", "sot_lm", "no_speech", "no_timestamps")
        self.banned = np.array([*tokenizer.non_speech_tokens, *(getattr(tokenizer, name) for name in controls)])

    def choose(
        self, logits: torch.Tensor, written: list[int], temperature: float, random: torch.Generator
    ) -> tuple[int, float]:
        """The token to follow `written`, and its log probability."""
        logits = logits.clone()
        scores = logits.numpy()
        self._forbid(scores, written)
        top = scores.max()
        if not np.isfinite(top):
            raise FloatingPointError("Whisper's scores overflowed; decode this checkpoint with `device: cpu`")
        odds = np.exp(scores - top)
        if odds[self.first_time :].sum() > odds[: self.first_time].max():  # timestamps compete together
            scores[: self.first_time], odds[: self.first_time] = -np.inf, 0
        if temperature == 0:
            token = int(scores.argmax())
        else:
            token = int(torch.multinomial((logits / temperature).softmax(0), 1, generator=random))
        return token, float(scores[token] - top - np.log(odds.sum()))

    def _forbid(self, scores: np.ndarray, written: list[int]) -> None:
        """Text stands between a pair of timestamps, and time only moves forward."""
        scores[self.banned] = -np.inf
        times = scores[self.first_time :]
        if not written:
            scores[: self.first_time] = times[LATEST_FIRST_TIMESTAMP + 1 :] = -np.inf
            return
        latest = max(written) - self.first_time
        if written[-1] < self.first_time:
            times[: latest + 1] = -np.inf
        elif len(written) == 1 or written[-2] >= self.first_time:  # a segment has just opened
            times[:] = -np.inf
        else:  # one has just closed: open the next, or end
            scores[: self.end] = times[:latest] = -np.inf


class Guesser:
    """Lyrics and loops repeat, so what followed two tokens last time is worth checking in the same pass."""

    def __init__(self, end: int) -> None:
        self.end = end
        self.follows: dict[tuple[int, ...], int] = {}

    def _context(self, tokens: list[int]) -> tuple[int, ...]:
        return tuple(min(token, self.end) for token in tokens[-2:])  # all timestamps look alike

    def learn(self, written: list[int], token: int) -> None:
        self.follows[self._context(written)] = token

    def guess(self, written: list[int], room: int) -> list[int]:
        guessed: list[int] = []
        while len(guessed) < min(room, LONGEST_GUESS):
            token = self.follows.get(self._context(written[-2:] + guessed), self.end)
            if token >= self.end:
                break
            guessed.append(token)
        return guessed
