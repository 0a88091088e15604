"""The normaliser that both sides of every comparison pass through."""

import re
import unicodedata
from functools import cache, partial

from num2words import CONVERTER_CLASSES, num2words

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
