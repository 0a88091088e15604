"""What is sung, from lyrics as people paste them: with times, subtitle markup, section headers and repeat marks."""

import html
import itertools
import unicodedata

import regex

from speechrepro.core.errors import InputError
from speechrepro.transcription.marks import (
    BRACKETS,
    CREDIT,
    EVERYDAY_LABEL,
    LABEL,
    LABELS,
    MAYBE_SOUND,
    NOISE,
    REFRAIN,
    REPEAT,
    SOUND,
    SPEAKER,
    VAGUE_REPEAT,
    without_chords,
    without_page,
)
from speechrepro.transcription.text import INVISIBLE, split_words, without_accents

TIME = r"(?:\d+:)?\d{1,3}:[0-5]\d(?:[.,:]\d{1,3})?"
# Lines and blocks that hold no lyrics: WebVTT's header and notes, a cue's name and times, LRC's tags, and MicroDVD's
# and Audacity's times.
UNSUNG = regex.compile(
    rf"""\AWEBVTT\b.*(?:\n(?!.*-->).+)*|(?<=\AWEBVTT(?s:.*)\n\n)(?:NOTE|STYLE|REGION)\b.*(?:\n.+)*
    |(?:(?<=\A|\n\n).+\n|^\d+\n)?^{TIME}\ *-->\ *{TIME}.*|(?:\b\d+\ )?{TIME}\ *-->\ *{TIME}|^{TIME}(?:,{TIME})?$
    |\[(?i:ar|al|ti|au|by|re|ve|la|id|lr|offset|length|tool|encoding|language|\#):[^\]\n]*\]
    |^\{{\d+\}}\{{\d+\}}|^\d+[.,]\d+\t\d+[.,]\d+\t""",
    regex.VERBOSE | regex.MULTILINE,
)
DIALOGUE = regex.compile(r"^Dialogue:(?:[^,\n]*,){9}(.*)", regex.MULTILINE)  # of SubStation Alpha
UNSUNG_ELEMENT = regex.compile(r"<(head|rt|rp)\b.*?</\1>|<!--.*?-->|<\?xml.*?\?>", regex.DOTALL | regex.IGNORECASE)
LINE_BREAK = regex.compile(r"<(?:br|/?p|/?div|/?sync)\b[^<>]*>|\\[Nn]", regex.IGNORECASE)
TAG = regex.compile(
    rf"</?(?i:[ibusc]|em|strong|font|span|ruby|tt|body|html|sami)(?:\.[\w.-]+|\s+[\w:-]+=[^<>]*)?>|</?(?:v|lang)\b[^<>]*>"
    rf"|<{TIME}>|\{{(?:\\|[yYcC]:)[^{{}}]*\}}"
)
ENTITY = regex.compile(r"&#?\w+;")
STAMP = regex.compile(rf"\[({TIME})(?: *[-–] *{TIME})?\]|\(({TIME})\)")
LEADING_TIME = regex.compile(rf"^{TIME}(?: *[-–] *{TIME})?\s", regex.MULTILINE)
# YouTube's automatic captions time each word of a line, and then show that line again in the next two cues.
ROLLING = regex.compile(rf"^([^<\n]+)<{TIME}><c>.*\n+.*-->.*\n\1", regex.MULTILINE)

LONGEST_LINE = 12  # words; a longer one is probably several, pasted without their breaks


def what_is_sung(lyrics: str) -> str:
    text = "\n".join(_in_time_order(_without_markup(lyrics).split("\n")))
    lines = [line.strip() for line in without_chords(without_page(text)).split("\n")]
    _refuse_speakers(lines)
    kinds = [_header(line, lines[number - 1] if number else "") for number, line in enumerate(lines)]
    sung = []
    for number, (line, header) in enumerate(zip(lines, kinds, strict=True)):
        if vague := VAGUE_REPEAT.search(REPEAT.sub("", line)):
            raise _unsure_repeat(vague[0])
        if header is None:
            is_inside = [0 <= n < len(lines) and bool(lines[n]) and kinds[n] is None for n in (number - 1, number + 1)]
            above = itertools.takewhile(lambda n: lines[n] and kinds[n] is None, range(number - 1, -1, -1))
            is_unsure = is_inside == [True, False] and not all(REPEAT.search(lines[n]) for n in above)
            sung.append(_repeated(_without_labels(line), may_mean_the_stanza=is_unsure))
        elif REPEAT.search(line):
            raise _unsure_repeat(line)
        elif REFRAIN.fullmatch(header) and _stands_for_words(number, lines, kinds):
            raise InputError(f"{line!r} has no words under it; write out what is sung there")
    return "\n".join(sung)


def _without_markup(text: str) -> str:
    text = unicodedata.normalize("NFC", INVISIBLE.sub("", text))
    text = "\n".join(line.strip() for line in text.strip().splitlines())
    if ROLLING.search(text):
        raise InputError("these rolling captions show each line several times; write each as often as it is sung")
    text = "\n\n".join(DIALOGUE.findall(text)) or text
    text = TAG.sub("", LINE_BREAK.sub("\n", UNSUNG_ELEMENT.sub("", UNSUNG.sub("", text))))
    if len(LEADING_TIME.findall(text)) > max(1, len(list(filter(None, text.split("\n")))) / 2):  # one alone may be sung
        text = LEADING_TIME.sub("", text)
    return ENTITY.sub(lambda entity: html.unescape(entity[0]), text)


def _in_time_order(lines: list[str]) -> list[str]:
    """LRC writes a line that comes back once, after all of its times."""
    timed, seconds, comes_back = [], [0.0], False
    for line in map(str.strip, lines):
        leading = regex.match(rf"(?:\[({TIME})\] *)*", line)
        seconds = [_seconds(time) for time in leading.captures(1)] if leading and leading[0] else seconds[:1]
        comes_back |= len(seconds) > 1
        timed += [(each, STAMP.sub(" ", line).strip()) for each in seconds]
    return [line for _, line in (sorted(timed, key=lambda pair: pair[0]) if comes_back else timed)]


def _seconds(time: str) -> float:
    return sum(float(part) * 60**power for power, part in enumerate(time.replace(",", ".").split(":")[::-1]))


def _plain(text: str) -> str:
    return without_accents(" ".join(split_words(text.lower(), by_character=False)))


def _name(label: str) -> str:
    """Without the singer or the count, as in [Verse 1: Camarón]."""
    return _plain(regex.split(r"[:：]| [-–] ", REPEAT.sub("", label))[0])


def _refuse_speakers(lines: list[str]) -> None:
    """A name before a colon is in capitals, or takes turns with another. So may be words that are sung."""
    led = [match for line in lines if (match := SPEAKER.match(line)) and _header(line, "") is None]
    led = [match for match in led if not (LABEL.fullmatch(_plain(match[1])) or REFRAIN.fullmatch(_plain(match[1])))]
    take_turns = len({match[1] for match in led if not match[1].isupper()}) > 1
    for match in led:
        stands_out = match[1].isupper() and (" " not in match[1] or not "".join(lines).isupper())
        if stands_out or take_turns or match[1] in ("Lyrics", "Paroles") or EVERYDAY_LABEL.fullmatch(_plain(match[1])):
            raise InputError(f"{match[0]!r} may be a label or be sung; delete it, or remove the colon if it is sung")


def _header(line: str, previous: str) -> str | None:
    """The name of the part that a line announces, or None if it is sung."""
    is_repeated, line = bool(REPEAT.search(line)), REPEAT.sub("", line).strip()
    bracketed = bool(BRACKETS.fullmatch(line.rstrip(":.")))
    name = _name(line) if bracketed else _plain(line)
    if LABEL.fullmatch(name) or (is_repeated and REFRAIN.fullmatch(name)):
        return name
    is_square = bracketed and line[0] in "[【"
    previous = BRACKETS.sub(lambda each: "" if SOUND.fullmatch(_name(each[0])) else each[0], previous)
    is_echo = f" {name} " in f" {_plain(previous)} "
    if EVERYDAY_LABEL.fullmatch(name) or (bracketed and SOUND.fullmatch(name)):
        is_marked = is_square or line.endswith(":") or name[-1].isdigit() or line.startswith("#")
        return name if is_marked or (bracketed and not is_echo) else None
    if bracketed and MAYBE_SOUND.fullmatch(name) and (is_square or not is_echo):
        if is_square:
            return name
        raise InputError(f"{line!r} may describe a sound or be sung; delete it, or remove the brackets if it is sung")
    if is_square and name and not VAGUE_REPEAT.search(line):
        if CREDIT.fullmatch(name) or regex.match(rf"(?:{LABELS})\b", name):
            return name
        raise InputError(f"{line!r} may be a header or be sung; delete it, or put it in round brackets if it is sung")
    return None


def _stands_for_words(number: int, lines: list[str], headers: list[str | None]) -> bool:
    """Whether a header has no words under it, or is followed by a gap that the same header first came without."""
    following = next((n for n in range(number + 1, len(lines)) if lines[n]), None)
    if following is None or headers[following] is not None:
        return True
    return following > number + 1 and bool(lines[headers.index(headers[number]) + 1])


def _without_labels(line: str) -> str:
    """Brackets inside a line hold sung words, unless they hold a label."""

    def kept(brackets: regex.Match[str]) -> str:
        name = _name(brackets[0])
        is_label = LABEL.fullmatch(name) or (brackets[0][0] in "[【" and EVERYDAY_LABEL.fullmatch(name))
        if not is_label and brackets[0] != line and _plain(line).count(name) == 1:  # an echo is sung
            is_label = (SOUND if " " in name else NOISE).fullmatch(name)
        is_last = not _plain(line[brackets.end() :])
        if is_label and (REPEAT.search(brackets[0]) or (REFRAIN.fullmatch(name) and is_last)):
            raise _unsure_repeat(brackets[0])
        return " " if is_label else brackets[0]

    name, colon, words = line.partition(":")
    is_led = colon and (LABEL.fullmatch(_plain(name)) or REFRAIN.fullmatch(_plain(name)))  # Coro: ay qué pena
    return BRACKETS.sub(kept, words if is_led else line)


def _repeated(line: str, may_mean_the_stanza: bool) -> str:
    """A mark repeats the line that it ends. It may mean the stanza if it ends that too, and other lines have none."""
    if not (mark := REPEAT.search(line)):
        return line
    words = line[: mark.start()]
    is_one_line = 0 < len(words.split()) <= LONGEST_LINE and not regex.search(r"[/|.;)] +\w|\) *$", words)
    is_echo = _plain(mark[0]) in _plain(words).split()  # ter is a word in Portuguese
    if may_mean_the_stanza or is_echo or not is_one_line or _plain(line[mark.end() :]):
        raise _unsure_repeat(mark[0])
    return "\n".join([words] * int(mark["count"] or (3 if mark["ter"] else 2)))


def _unsure_repeat(mark: str) -> InputError:
    return InputError(f"it is not clear which words {mark!r} repeats; write them out as often as they are sung")
