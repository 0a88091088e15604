"""The two word files that users edit: the spelling table of the lenient WER, and the culture-specific words."""

import re
import unicodedata
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from speechrepro.core.errors import InputError
from speechrepro.core.files import PathLike
from speechrepro.core.tables import read_table
from speechrepro.core.tables.text import read_text
from speechrepro.transcription.text import normalise

SHIPPED_SPELLINGS = Path(__file__).with_name("spellings.csv")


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
