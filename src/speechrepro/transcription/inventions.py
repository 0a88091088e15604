"""Two ways in which Whisper invents text: loops, and the credits of the subtitles that it was trained on."""

import math
import re
from collections.abc import Iterator

import numpy as np

CREDITS = re.compile(
    r"\b(amara org|subt[ií]tul(?:os?|ad[oa]s?)|subtitles?|suscr[ií]b[ea](?:te|se|n|nse)|subscribe"
    r"|gracias por ver|thanks? (?:you )?for watching|transcripci[oó]n (?:por|de|realizada)|www)\b"
)
WORDS_AROUND_A_CREDIT = 4
LENGTHS = range(1, 21)  # of a phrase
FEWEST_REPEATS = 4
FEWEST_WORDS = 12
LONGEST_WORD = 60


def credit_words(reference: str, hypothesis: str) -> set[int]:
    """The places in a normalised transcript of stock phrases that the lyrics lack, and of the words around them."""
    sung, places = set(CREDITS.findall(reference)), set[int]()
    for match in CREDITS.finditer(hypothesis):
        if match[0] not in sung:
            first, last = (hypothesis.count(" ", 0, end) for end in match.span())
            places.update(range(first - WORDS_AROUND_A_CREDIT, last + WORDS_AROUND_A_CREDIT + 1))
    return places


def loop_words(reference: str, hypothesis: str) -> set[int]:
    """Where a phrase repeats over twice as often as any of its length in the lyrics, or a syllable runs on."""
    sung, heard = reference.split(), hypothesis.split()
    longest = max(LONGEST_WORD, 2 * max(map(len, sung), default=0))
    places = {place for place, word in enumerate(heard) if len(word) > longest}
    sung_ids, heard_ids = (np.unique(words, return_inverse=True)[1] for words in (sung, heard))
    for length in LENGTHS:
        for run in _repeating(heard_ids, length, _often(length)):
            most_sung = max((len(each) // length for each in _repeating(sung_ids, length, 2)), default=1)
            if len(run) // length > 2 * most_sung:
                places.update(run)
    return places


def refrain_words(reference: str) -> set[int]:
    """Where the lyrics themselves repeat a phrase. A transcript that repeats there has only misheard it."""
    words = np.unique(reference.split(), return_inverse=True)[1]
    return {place for length in LENGTHS for run in _repeating(words, length, _often(length)) for place in run}


def _often(length: int) -> int:
    return max(FEWEST_REPEATS, math.ceil(FEWEST_WORDS / length))


def _repeating(words: np.ndarray, length: int, times: int) -> Iterator[range]:
    """Each run in which a phrase of this length comes at least so many times."""
    echoes = (words[length:] == words[:-length]).tobytes() + b"\0"
    enough, end = b"\1" * length * (times - 1), 0
    while (start := echoes.find(enough, end)) >= 0:
        end = echoes.find(b"\0", start)
        yield range(start, end + length)
