"""Chords among lyrics, in letters (Am, G7) or in syllables (Lam, Sol7). Without a suffix, both may be sung."""

import regex

from speechrepro.core.errors import InputError

_SYLLABLE = "Do|Re|Ré|Mi|Fa|Sol|La|Si|DO|RE|MI|FA|SOL|LA|SI"
_ROOT = rf"(?:{_SYLLABLE}|[A-G])"
_SUFFIX = rf"[#b♯♭]?(?:maj|min|m|dim|aug|sus|add)?(?:\d+(?:M|(?:sus|add|[#b])\d+)?)?(?:/{_ROOT}[#b]?)?"
CHORD = regex.compile(_ROOT + _SUFFIX)
# A syllable in brackets is a chord if it touches a word or has a suffix.
INLINE = regex.compile(rf"\[(?!(?:{_SYLLABLE})\](?!\w)){CHORD.pattern}\]")
LINE = regex.compile(
    rf"(?P<label>\[[^\[\]]+\]|\w[\w ]*:)?[ \t|(]*(?:(?P<chord>{CHORD.pattern})(?:[ \t|()–-]+|$))+(?:[x×]\d\)?)?"
)
INTRO = regex.compile(r"\W?(?:intro|outro|interlud|instrumental|chords|acordes|key|tono)", regex.IGNORECASE)
PLAYING = regex.compile(
    r"^(?:[(\[]?(?i:capo|cejilla|capotraste)(?i:[ :]+(?:on|en|el|fret|traste))*[ :]+(?:\d\d?\w{0,2}|[IVX]+)"
    r"(?i: fret| traste)?[)\]]?|[A-Ga-g]?\|(?=.*--)[\d|/\\hpbrx~-]*)$",
    regex.MULTILINE,
)


def without_chords(text: str) -> str:
    """Raises for a line that could as well be sung."""
    lines = INLINE.sub("", PLAYING.sub("", text)).split("\n")
    found = {number: match for number, line in enumerate(lines) if (match := LINE.fullmatch(line))}
    sure = {number for number, match in found.items() if _is_sure(match)}
    notations, dropped = {_is_in_syllables(found[number]) for number in sure}, set(sure)
    for number in sorted(found.keys() - sure):
        line = found[number]
        chords, in_syllables = line.captures("chord"), _is_in_syllables(line)
        is_spread = bool(regex.search(r"\w(?:\s\s|\t| *\|)", line[0])) and len(set(chords)) > 1
        is_spelling = len(chords) > 2 and " ".join(chords) in "A B C D E F G"
        reads_as_words = not is_spread and (in_syllables or is_spelling or set(chords) <= {"A", "E"})
        is_among_chords, is_intro = in_syllables in notations, INTRO.match(line["label"] or "")
        # Words stand under their chords, so a line under chords may be words.
        may_be_words = line["label"] or (reads_as_words and (len(chords) > 1 or number - 1 in sure))
        if (is_among_chords and not may_be_words) or (not in_syllables and (is_spread or is_intro)):
            dropped.add(number)
        elif is_among_chords or not reads_as_words or (is_intro and len(set(chords)) > 1):
            raise InputError(
                f"{line[0]!r} may be chords or be sung; delete it, or write it in lower case if it is sung"
            )
    return "\n".join(line for number, line in enumerate(lines) if number not in dropped)


def _is_in_syllables(line: regex.Match[str]) -> bool:
    return all(regex.match(_SYLLABLE, chord) for chord in line.captures("chord"))


def _is_sure(line: regex.Match[str]) -> bool:
    """Am, Dim and Sim are also words, so one of them alone proves nothing."""
    chords = set(line.captures("chord"))
    has_suffix = not all(regex.fullmatch(_ROOT, chord) for chord in chords)
    return (has_suffix and len(chords) > 1) or any(regex.search(r"[\d#♯♭/]|^[BCDFG]m$", chord) for chord in chords)
