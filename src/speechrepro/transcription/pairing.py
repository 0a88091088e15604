"""A transcript's numbers, in the words that its lyrics use for the same numbers.

Turning both texts into digits would merge "un" with "una", and count "nineteen eighty four" as one word. So the lyrics
keep their words, and only where one side has digits is the transcript reworded, to another reading of the same number.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rapidfuzz.distance import Levenshtein

from speechrepro.transcription.numerals import NUMERAL, SIGN_OF_A_NUMERAL, Spoken, readings, spoken_numbers
from speechrepro.transcription.text import UNSPACED_LANGUAGES, clean, is_by_character, split_words

Words = tuple[str, ...]


class Numeral(NamedTuple):
    """The place of its usual reading among a text's words, and its other readings."""

    start: int
    end: int
    others: list[Words]


class Rewording(NamedTuple):
    """Of a transcript's words. With `against`, it holds only opposite one of those places in the lyrics."""

    start: int
    end: int
    words: Words
    against: Sequence[range] = ()


def normalise_pair(lyrics: str, transcript: str, language: str, detected: str | None = None) -> tuple[str, str]:
    """Both as `normalise` gives them, except that digits are no error against any reading of their number.

    The language that a model `detected` adds its readings and its letters, but has no say in the lyrics' word count.
    """
    detected = detected or language
    lyrics, transcript = clean(lyrics, detected), clean(transcript, detected)
    # A Chinese word that Whisper invents in a Spanish song is one error, like any other word.
    by_character = is_by_character(lyrics) or language in UNSPACED_LANGUAGES

    def read(text: str, other: str, *languages: str) -> tuple[list[str], list[Numeral]]:
        if not SIGN_OF_A_NUMERAL.search(text):
            return split_words(text, by_character), []
        words = split_words(other)
        return _read(text, {each: spoken_numbers(words, each) for each in dict.fromkeys(languages)}, by_character)

    sung, in_lyrics = read(lyrics, transcript, language, detected)
    heard, in_transcript = read(transcript, lyrics, detected, language)
    known = set(sung)
    rewordings = [
        Rewording(numeral.start, numeral.end, words)
        for numeral in in_transcript
        for words in numeral.others
        if not words or known.intersection(words)
    ]
    rewordings += _towards_numerals(sung, in_lyrics, heard)
    return " ".join(sung), " ".join(_reworded(sung, heard, rewordings))


def _read(text: str, spoken: dict[str, Spoken], by_character: bool) -> tuple[list[str], list[Numeral]]:
    """`spoken` is by language. The first of them gives the usual readings."""
    words, numerals, position = [], [], 0
    for match in NUMERAL.finditer(text):
        words += split_words(text[position : match.start()], by_character)
        said = dict.fromkeys(clean(each, code) for code in spoken for each in readings(match, code, spoken[code]))
        usual, *others = dict.fromkeys(tuple(split_words(each, by_character)) for each in said)
        numerals.append(Numeral(len(words), len(words) + len(usual), others))
        words += usual
        position = match.end()
    return words + split_words(text[position:], by_character), numerals


def _towards_numerals(sung: list[str], numerals: list[Numeral], heard: list[str]) -> Iterator[Rewording]:
    """Where the transcript has another reading of a numeral in the lyrics, the reading that the lyrics were given."""
    places: dict[str, list[int]] = {}
    for place, word in enumerate(heard):
        places.setdefault(word, []).append(place)
    against: dict[tuple[Words, Words], list[range]] = {}
    for start, end, others in numerals:
        for words in filter(None, others):
            against.setdefault((words, tuple(sung[start:end])), []).append(range(start, end))
    for (words, usual), spans in against.items():
        for place in places.get(words[0], ()):
            if tuple(heard[place : place + len(words)]) == words:
                yield Rewording(place, place + len(words), usual, spans)


def _reworded(sung: Sequence[str], heard: list[str], rewordings: list[Rewording]) -> list[str]:
    """From the last word to the first, apply the rewording that removes the most errors, if any does."""
    by_end: dict[int, list[Rewording]] = {}
    for rewording in rewordings:
        by_end.setdefault(rewording.end, []).append(rewording)
    errors, untouched = Levenshtein.distance(sung, heard), len(heard)
    for end in sorted(by_end, reverse=True):
        before = heard
        for start, _, words, against in by_end[end] if end <= untouched else ():
            tried = [*before[:start], *words, *before[end:]]
            left = Levenshtein.distance(sung, tried, score_cutoff=errors)
            nearest_first = sorted(against, key=lambda span: abs(span.start - start)) if left < errors else []
            is_placed = not against or any(_is_opposite(sung, span, tried, start, left) for span in nearest_first)
            if left < errors and is_placed:
                heard, errors, untouched = tried, left, start
    return heard


def _is_opposite(sung: Sequence[str], against: range, heard: Sequence[str], start: int, errors: int) -> bool:
    """Whether a best alignment puts the transcript's words from `start` opposite the lyrics' words `against`."""
    before = Levenshtein.distance(sung[: against.start], heard[:start], score_cutoff=errors)
    after = Levenshtein.distance(sung[against.stop :], heard[start + len(against) :], score_cutoff=errors)
    return before + after == errors
