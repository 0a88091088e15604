"""The texts that one attempt at a window holds side by side: one if greedy, or else a beam or several samples."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from speechrepro.core.errors import InputError
from speechrepro.models.recognizers.vocabulary import WRITES_ADDED_WORDS


class Pick(NamedTuple):
    """The text in lane `source` goes on with `token`, in `lane`. Its last token was read at `place` in the cache."""

    source: int
    lane: int
    token: int
    logprob: float
    place: int


class Text(NamedTuple):
    """`places` are where the cache has the opening's last token and each of `tokens` but the last, which is unread."""

    tokens: list[int]
    places: list[int]
    logprob: float

    @property
    def mean_logprob(self) -> float:
        return self.logprob / (len(self.tokens) + 1)


class Texts:
    """`width` texts begin, and the attempt is over once as many have ended."""

    def __init__(self, width: int, is_beam: bool, end: int) -> None:
        self.width, self.end, self.length = width, end, 0
        # A beam grows from one text, or all of its lanes would make the same choices.
        self.live = {lane: Text([], [], -math.inf if is_beam and lane else 0.0) for lane in range(width)}
        self.ended: list[Text] = []

    @property
    def is_over(self) -> bool:
        return len(self.ended) == self.width

    def advance(self, picks: Iterable[Pick]) -> None:
        """By one token. A GPU picks on after a text's end, and those picks are passed over."""
        before, self.live, ended = self.live, {}, []
        for pick in picks:
            if text := before.get(pick.source):
                logprob = text.logprob + _checked(pick.logprob)
                if pick.token == self.end:
                    ended.append(Text(text.tokens, text.places, logprob))
                else:
                    self.live[pick.lane] = Text([*text.tokens, pick.token], [*text.places, pick.place], logprob)
        self.ended += self._likeliest(ended)
        self.length += 1

    def best(self) -> Text:
        """By log probability for each token. Texts that were cut short stand in for those that have not ended."""
        texts = self.ended + self._likeliest(self.live.values())
        return max(texts, key=lambda text: text.logprob / max(len(text.tokens), 1))

    def _likeliest(self, texts: Iterable[Text]) -> list[Text]:
        return sorted(texts, key=lambda text: -text.logprob)[: self.width - len(self.ended)]


def _checked(logprob: float) -> float:
    if logprob == math.inf:
        raise InputError(WRITES_ADDED_WORDS)
    if not math.isfinite(logprob):
        raise FloatingPointError("Whisper's scores overflowed; decode this checkpoint with `device: cpu`")
    return logprob
