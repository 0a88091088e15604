"""Where the timed segments of a transcript fall among its normalised words."""

import itertools
from collections.abc import Sequence

from rapidfuzz.distance import Levenshtein

from speechrepro.transcription.text import clean, split_words


def first_words(texts: Sequence[str], heard: Sequence[str], language: str, by_character: bool) -> list[int]:
    """For each segment's text, how many words of the normalised transcript, `heard`, come before it."""
    lines = clean("\n".join(text.replace("\n", " ") for text in texts), language).split("\n")
    words = [split_words(line, by_character) for line in lines]
    written = [word for each in words for word in each]
    places = [0] * len(written) + [len(heard)]
    # The two differ where a number has been spelled out. A word starts where the one before it ended.
    ended = 0
    for block in Levenshtein.opcodes(written, heard):
        for offset in range(block.src_end - block.src_start):
            own = min(block.dest_start + offset, block.dest_end)
            places[block.src_start + offset] = own if block.tag == "equal" else ended
            ended = min(own + 1, block.dest_end)
    return [places[start] for start in itertools.accumulate(map(len, words), initial=0)][:-1]
