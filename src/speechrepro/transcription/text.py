"""The normaliser that lyrics and transcripts both pass through, and the two word files that users edit."""

import re
import unicodedata
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import regex
from opencc import OpenCC

from speechrepro.core.errors import InputError
from speechrepro.core.files import PathLike
from speechrepro.core.tables import read_table
from speechrepro.core.tables.text import read_text
from speechrepro.transcription.numerals import NUMERAL, readings

SHIPPED_SPELLINGS = Path(__file__).with_name("spellings.csv")
SPECIAL_TOKEN = regex.compile(r"<\|[^|<>\s]*\|>")
INVISIBLE = regex.compile(r"[\p{Default_Ignorable_Code_Point}\x00-\x08\x0e-\x1b\x7f]")
# An apostrophe marks a dropped sound inside a word (canta'o), so it must not split the word.
APOSTROPHE = regex.compile("['’‘ʼ´`＇]")
# Arabic's and Hebrew's vowel marks, and Arabic's stretching stroke, which a writer may add or leave out.
OPTIONAL_MARK = regex.compile(r"[\u0640\u064b-\u0652\u0670]|(?=\p{Mn})[\u0591-\u05c7]")
# Ligatures, and wide, narrow or styled letters. The ordinal signs would become plain letters.
VARIANTS = regex.compile(r"(?:(?![ºª])[\p{L}\p{Nd}\uff00-\uffef])+")
NOT_A_WORD = regex.compile(r"[^\p{L}\p{M}\p{N}]+|\p{Me}")
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]"
UNSPACED = regex.compile(rf"{_UNSPACED}\p{{M}}*")
ADDED_SPACE = regex.compile(rf"(?<={_UNSPACED}\p{{M}}*) | (?={_UNSPACED})")
UNSPACED_LANGUAGES = ("bo", "ja", "km", "lo", "my", "th", "yue", "zh")
CHINESE_LANGUAGES = ("yue", "zh")
DOTLESS_LANGUAGES = ("az", "tr")


def normalise(text: str, language: str) -> str:
    """Lower-case words with their accents, one space apart, with numbers spelled out and no punctuation.

    In a script without spaces, each character is a word.
    """
    spelled = NUMERAL.sub(lambda numeral: f" {readings(numeral, language, {})[0]} ", clean(text, language))
    return " ".join(split_words(clean(spelled, language)))


def clean(text: str, language: str) -> str:
    """In lower case, and with one form for each letter. Digits and punctuation are left."""
    text = unicodedata.normalize("NFC", INVISIBLE.sub("", SPECIAL_TOKEN.sub("", text)))
    # `regex` may know characters that this Python does not, and whose case or value it then cannot tell.
    text = text.translate({ord(each): " " for each in set(text) if unicodedata.category(each) == "Cn"})
    text = VARIANTS.sub(lambda letters: unicodedata.normalize("NFKC", letters[0]), text)
    text = OPTIONAL_MARK.sub("", APOSTROPHE.sub("", text))
    if language in CHINESE_LANGUAGES:  # Whisper writes either script, whichever the lyrics are in
        text = _to_simplified().convert(text)
    if language in DOTLESS_LANGUAGES:
        text = text.replace("I", "ı")
    return unicodedata.normalize("NFC", text.lower().replace("i\u0307", "i"))  # lower() leaves İ a second dot


@cache
def _to_simplified() -> OpenCC:
    return OpenCC("t2s")


def split_words(cleaned: str, by_character: bool = True) -> list[str]:
    spaced = NOT_A_WORD.sub(" ", cleaned)
    return (UNSPACED.sub(r" \g<0> ", spaced) if by_character else spaced).split()


def is_by_character(text: str) -> bool:
    return bool(UNSPACED.search(text))


def as_written(normalised: str) -> str:
    """Without the spaces that only part the characters of a script that has none."""
    return ADDED_SPACE.sub("", normalised)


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
        self._phrases = sorted((word for word in self.words if " " in word), key=len, reverse=True)  # of characters

    def lenient(self, normalised: str) -> str:
        for written in self._phrases:
            normalised = normalised.replace(written, self.words[written])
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
        if len(as_written(source).split()) != 1:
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
        word = without_accents(normalise(line.partition("#")[0], language))
        if " " in as_written(word):
            problems.append(f"{path}, line {number}: {line.strip()!r} is several words; write one on each line")
        words.update([word] if word else [])
    if problems or not words:
        raise InputError(*problems or [f"{path}: holds no words"])
    return frozenset(words)


def listed_spans(words: list[str], listed: frozenset[str]) -> list[range]:
    """Where the listed words are. In a script without spaces, one spans several of `words`."""
    plain, lengths = list(map(without_accents, words)), _lengths(listed)
    spans = (range(start, start + length) for length in lengths for start in range(len(words) - length + 1))
    return [span for span in spans if " ".join(plain[span.start : span.stop]) in listed]


@cache
def _lengths(listed: frozenset[str]) -> set[int]:
    return {word.count(" ") + 1 for word in listed}


def culture_share(normalised: str, listed: frozenset[str]) -> float:
    """CSl: culture-specific words over unique words."""
    words = normalised.split()
    specific = {words[place] for span in listed_spans(words, listed) for place in span}
    return len(specific) / len(set(words)) if words else float("nan")
