"""Words that a transcript has nearly right: but for an accent, a sound of the dialect, or a space."""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from rapidfuzz.distance import LCSseq

from speechrepro.transcription.text import Spellings, without_accents

DIALECT, ACCENTS, SPLIT = "dialect_sounds", "accents", "split_or_joined"
CONSONANTS = "bcdfgjklmnpqrstvxz"
# Each rule writes two spellings alike if a singer of the dialect would not tell them apart.
SOUNDS = {
    "es": (
        (re.compile(r"z|c(?=[ei])"), "s"),  # seseo and ceceo
        (re.compile(r"ll"), "y"),  # yeísmo
        (re.compile(rf"(?<=[aeiou])s(?=[{CONSONANTS}])"), ""),  # mismo, mimo
        (re.compile(rf"l(?=[{CONSONANTS}])"), "r"),  # alma, arma
        (re.compile(r"(?<=[aeiou])d(?=[aeiou])"), ""),  # cantado, cantao
        (re.compile(r"([aeiou])\1"), r"\1"),  # nada, na
    )
}
MOST_PIECES = 4


class Word(NamedTuple):
    """`sounds` are of it and of its standard spelling, and `stems` are those without their last consonants."""

    text: str
    plain: str
    standard: str
    sounds: tuple[str, ...]
    stems: tuple[str, ...]


class Match(NamedTuple):
    kind: str
    sung: range
    heard: range


class Lexicon:
    """Describes each word of a language once."""

    def __init__(self, spellings: Spellings, language: str) -> None:
        self._spellings, self._rules = spellings, SOUNDS.get(language, ())
        self.word = cache(self._word)

    def _word(self, text: str) -> Word:
        plain, standard = without_accents(text), self._spellings.lenient(text)
        sounds = tuple(self._sound(each) for each in dict.fromkeys((plain, standard)) if each)
        return Word(text, plain, standard, sounds, tuple(each.rstrip(CONSONANTS) or each for each in sounds))

    def _sound(self, word: str) -> str:
        for pattern, replacement in self._rules:
            word = pattern.sub(replacement, word)
        return word


def near_matches(sung: Sequence[Word], heard: Sequence[Word]) -> Iterator[Match]:
    """Between two runs of words, in the order of both."""
    if not sung or not heard:
        return
    ours, theirs = _pieces(sung, heard), _pieces(heard, sung)
    for block in LCSseq.opcodes([key for key, _ in ours], [key for key, _ in theirs]):
        if block.tag == "equal":
            pairs = zip(ours[block.src_start : block.src_end], theirs[block.dest_start : block.dest_end], strict=True)
            for (_, one), (_, other) in pairs:
                if kind := _likeness(sung[one.start : one.stop], heard[other.start : other.stop]):
                    yield Match(kind, one, other)


def _pieces(words: Sequence[Word], others: Sequence[Word]) -> list[tuple[str, range]]:
    """A key and a place for each word, or run of words, that may be one of the `others`."""
    stems = {stem for other in others for stem in other.stems}
    wholes = {other.standard.replace(" ", ""): other.stems[-1] for other in others if " " in other.standard}
    wholes |= {other.plain: other.stems[-1] for other in others}
    pieces, start = [], 0
    while start < len(words):
        key, end, joined = words[start].stems[0], start + 1, words[start].plain
        key = key if key in stems else words[start].stems[-1]
        for place in range(start + 1, min(start + MOST_PIECES, len(words))):
            joined += words[place].plain
            if joined in wholes:
                key, end = wholes[joined], place + 1
        pieces.append((key, range(start, end)))
        start = end
    return pieces


def _likeness(sung: Sequence[Word], heard: Sequence[Word]) -> str | None:
    if len(sung) > 1 or len(heard) > 1:
        if "".join(word.plain for word in sung) == "".join(word.plain for word in heard):
            return SPLIT
        is_standard = " ".join(word.standard for word in sung) == " ".join(word.standard for word in heard)
        return DIALECT if is_standard else None  # pal, para el
    (one,), (other,) = sung, heard
    if one.plain == other.plain:
        return ACCENTS if one.text != other.text else None
    return DIALECT if any(_but_for_an_ending(a, b) for a in one.sounds for b in other.sounds) else None


def _but_for_an_ending(one: str, other: str) -> bool:
    """Either side may lack the last consonant, since lyrics are also written as they are sung."""
    shorter, longer = sorted((one, other), key=len)
    return longer == shorter or (longer[:-1] == shorter and longer[-1] in CONSONANTS)
