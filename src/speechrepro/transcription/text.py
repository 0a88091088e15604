"""The normaliser that lyrics and transcripts both pass through, and the two word files that users edit."""

import re
import unicodedata
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

from num2words import CONVERTER_CLASSES, num2words

from speechrepro.core.errors import InputError
from speechrepro.core.files import PathLike
from speechrepro.core.tables import read_table
from speechrepro.core.tables.text import read_text

SHIPPED_SPELLINGS = Path(__file__).with_name("spellings.csv")
# An apostrophe marks a dropped sound inside a word (canta'o), so it must not split the word.
JOINERS = "'’‘ʼ´`\u00ad\u200c\u200d\u2060\ufeff"
NUMBER = re.compile(
    r"(?<!\d[.,])(?:(?P<grouped>[1-9]\d{0,2}(?P<mark>[.,\u00a0\u202f])\d{3}(?:(?P=mark)\d{3})*)"
    r"|(?P<decimal>\d{1,12}[.,]\d{1,6}))(?![.,]?\d)"
    r"|(?P<whole>\d+)(?P<ordinal>\.?[ºª])?"
)
MOST_DIGITS = 15
BROKEN_LANGUAGES = ("am",)  # num2words fails on 1999 in Amharic, and never returns on larger numbers


def normalise(text: str, language: str) -> str:
    """Lower-case words with their accents, one space apart, with numbers spelled out and no punctuation."""
    text = unicodedata.normalize("NFC", text).translate(dict.fromkeys(map(ord, JOINERS)))
    if spells_numbers(language):
        text = NUMBER.sub(partial(_spelled, language=language), text)
    letters = "".join(map(_letter_or_space, text.lower()))
    return " ".join(unicodedata.normalize("NFC", letters).split())


def spells_numbers(language: str) -> bool:
    return language in CONVERTER_CLASSES and language not in BROKEN_LANGUAGES


@cache
def _letter_or_space(character: str) -> str:
    is_emoji_style = "\ufe00" <= character <= "\ufe0f"
    return character if unicodedata.category(character)[0] in "LMN" and not is_emoji_style else " "


def _spelled(number: re.Match[str], language: str) -> str:
    digits = re.sub(r"\D", "", number[0])
    try:
        words = _as_one_number(number, digits, language)
    except Exception:  # each of num2words' languages fails in its own way on a number that it cannot say
        words = ""
    words = words or " ".join(num2words(int(digit), lang=language) for digit in digits)
    return f" {words} ".translate(dict.fromkeys(map(ord, JOINERS)))


def _as_one_number(number: re.Match[str], digits: str, language: str) -> str:
    """Empty for digits that are read one by one."""
    if number["decimal"]:
        words: str = num2words(float(number[0].replace(",", ".")), lang=language)
        return words.replace("punto", "coma") if language == "es" and "," in number[0] else words
    if len(digits) > MOST_DIGITS or int(digits[0]) == 0:
        return ""
    is_ordinal = number["ordinal"] and language == "es" and len(digits) <= 3
    words = num2words(int(digits), lang=language, to="ordinal" if is_ordinal else "cardinal")
    return re.sub(r"o\b", "a", words) if is_ordinal and "ª" in number[0] else words


@cache
def without_accents(word: str) -> str:
    """Keeps ñ, which is a letter of its own."""
    return unicodedata.normalize("NFC", re.sub("[\u0300-\u0302\u0308]", "", unicodedata.normalize("NFD", word)))


def _unstretched(word: str) -> str:
    return re.sub(r"(.)\1+", r"\1", word)


@dataclass
class Spellings:
    """Whole words and endings with their standard forms. A word whose standard form is empty is ignored."""

    words: dict[str, str]
    endings: dict[str, str]
    _known: dict[str, str] = field(default_factory=dict, compare=False, repr=False)

    def __post_init__(self) -> None:
        ignored = sorted({_unstretched(word) for word, standard in self.words.items() if not standard}, reverse=True)
        self._lament = re.compile(f"(?:{'|'.join(map(re.escape, ignored))})++")

    def lenient(self, normalised: str) -> str:
        words = normalised.split()
        self._known.update({word: self._standard(without_accents(word)) for word in set(words) - self._known.keys()})
        return " ".join(filter(None, map(self._known.get, words)))

    def _standard(self, word: str) -> str:
        if word not in self.words and self._lament.fullmatch(_unstretched(word)):  # ayyy, ayayay
            return ""
        return " ".join(map(self._with_standard_ending, self.words.get(word, word).split()))

    def _with_standard_ending(self, word: str) -> str:
        cut = next((n for n in range(1, len(word)) if word[n:] in self.endings), None)
        return word if cut is None else word[:cut] + self.endings[word[cut:]]


def read_spellings(path: PathLike, language: str) -> Spellings:
    table = read_table(path, ["written", "standard"])
    words: dict[str, str] = {}
    endings: dict[str, str] = {}
    for row, written, standard in table.frame[["written", "standard"]].itertuples():
        source, target = (without_accents(normalise(cell, language)) for cell in (written, standard))
        is_ending = written.startswith("*")
        if len(source.split()) != 1:
            table.complain(row, f"`written` must be one word, not {written!r}")
        elif is_ending != standard.startswith("*") or "*" in written[1:] + standard[1:]:
            table.complain(row, "an ending starts with * in both columns, as in *ao and *ado")
        elif (endings if is_ending else words).setdefault(source, target) != target:
            table.complain(row, f"{written!r} has another standard form in an earlier row")
    table.check()
    return Spellings(words, endings)


def read_word_list(path: PathLike, language: str) -> frozenset[str]:
    """Words without accents. One to a line, since a second may be its meaning; # starts a comment."""
    words, problems = set(), []
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        parts = without_accents(normalise(line.partition("#")[0], language)).split()
        if len(parts) > 1:
            problems.append(f"{path}, line {number}: {line.strip()!r} is several words; write one on each line")
        words.update(parts)
    if problems or not words:
        raise InputError(*problems or [f"{path}: holds no words"])
    return frozenset(words)


def culture_share(normalised: str, listed: frozenset[str]) -> float:
    """CSl: culture-specific words over unique words."""
    unique = set(normalised.split())
    return sum(without_accents(word) in listed for word in unique) / len(unique) if unique else float("nan")
