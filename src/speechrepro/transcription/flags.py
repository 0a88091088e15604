"""Two ways in which Whisper invents text, found in normalised transcripts."""

import re

import numpy as np

CREDITS = re.compile(
    r"\b(amara org|subt[ií]tul(?:os?|ad[oa]s?)|subtitles?|suscr[ií]b[ea](?:te|se|n|nse)|subscribe"
    r"|gracias por ver|thanks? (?:you )?for watching|transcripci[oó]n (?:por|de|realizada)|www)\b"
)
LONGEST_PHRASE = 20
FEWEST_REPEATS = 4
FEWEST_WORDS = 12
LONGEST_WORD = 60


def has_credits(reference: str, hypothesis: str) -> bool:
    return bool(set(CREDITS.findall(hypothesis)) - set(CREDITS.findall(reference)))


def has_loop(reference: str, hypothesis: str) -> bool:
    """A phrase repeats over twice as often as any of its length in the lyrics, or a syllable runs on as one word."""
    sung, heard = reference.split(), hypothesis.split()
    if max(map(len, heard), default=0) > max(LONGEST_WORD, 2 * max(map(len, sung), default=0)):
        return True
    sung_ids, heard_ids = (np.unique(words, return_inverse=True)[1] for words in (sung, heard))
    for length in range(1, LONGEST_PHRASE + 1):
        repeats = _most_repeats(heard_ids, length)
        if repeats >= max(FEWEST_REPEATS, FEWEST_WORDS / length) and repeats > 2 * _most_repeats(sung_ids, length):
            return True
    return False


def _most_repeats(words: np.ndarray, length: int) -> int:
    echoes = (words[length:] == words[:-length]).tobytes()
    return 1 + max(map(len, echoes.split(b"\0"))) // length
