"""What is sung, from lyrics as people paste them: with times, subtitle markup, section headers and repeat marks."""

import html
import unicodedata

import pandas as pd
import regex

from speechrepro.core.errors import InputError, Problems
from speechrepro.core.files import PathLike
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
STANZA_NUMBER = regex.compile(r"^(\d\d?)[.)] +(?=[\p{L}¡¿])", regex.MULTILINE)
_CHORD = r"[A-G][#b]?(?:m|maj|min|dim|aug|sus|add)?\d*(?:/[A-G][#b]?)?"
CHORD = regex.compile(rf"\[{_CHORD}\]|^(?![AE ]+$)(?:{_CHORD}(?: +|$))+$", regex.MULTILINE)  # A and E alone may be sung
# YouTube's automatic captions time each word of a line, and then show that line again in the next two cues.
ROLLING = regex.compile(rf"^([^<\n]+)<{TIME}><c>.*\n+.*-->.*\n\1", regex.MULTILINE)

# All without accents. The names of parts that come back, whose header may stand for their words.
REFRAINS = "chorus|refrain|estribillo|refrao|ritornello|refrein|tornada|припев|nakarat|副歌|サビ|후렴"
# Words that nobody sings alone in brackets, and words that somebody might.
LABELS = (
    f"{REFRAINS}|verse|intro|outro|interlude|instrumental|estrofa|estrofe|strofa|strophe|couplet|interludio|falseta"
    "|introduccion|inaudible|unintelligible|ininteligible|applause|aplausos|куплет|主歌|间奏|間奏|前奏"
    "|(?:guitar|piano|drum|sax|bass) solo|solo de (?:guitarra|piano)"
)
EVERYDAY_LABELS = (
    "coro|coros|hook|bridge|puente|ponte|pont|verso|solo|break|drop|coda|final|end|ending|fin|part|parte|spoken|hablado"
    "|music|musica|musique|musik|guitar|guitarra|palmas|jaleo|jaleos|risas|laughter|laughs|silence|silencio|pausa"
    "|letra|copla|tercio|salida|remate|cierre|rap|skit|vocalizing|humming|fade out"
)
_LABEL = (
    r"(?:\d+\w{{0,2}} )?(?:(?:pre|post|pos|final|last|first|second|third) ?)?"
    r"(?:{})(?: ?\d+| [ivx]+| [a-c]| one| two| three| four| final| break)?"
)
LABEL, EVERYDAY_LABEL, REFRAIN = (
    regex.compile(_LABEL.format(each)) for each in (LABELS, EVERYDAY_LABELS, f"{REFRAINS}|coro|hook")
)
CREDIT = regex.compile(r"(?:letra de|lyrics|paroles de|songtext zu|testo di|produced by) .+")
BRACKETS = regex.compile(
    r"\[[^\[\]\n]*\]|\([^()\n]*\)|\{[^{}\n]*\}|【[^【】\n]*】|（[^（）\n]*）|<[^<>\n]*>|\*[^*\n]+\*"
)

_COUNT = r"(?:[x×] ?(?P<count>[1-9]\d?)|(?P<count>[1-9]\d?) ?[x×])"
_TIMES = r"(?:veces|times|vezes|fois|volte|mal)"
REPEAT = regex.compile(
    rf"[(\[{{（] ?(?:{_COUNT}|(?P<count>[1-9]\d?) {_TIMES}|bis)\.? ?[)\]}}）]|(?<!\w|\d ){_COUNT}(?!\w| \d)",
    regex.IGNORECASE,
)
VAGUE_REPEAT = regex.compile(
    rf"(?:[(\[{{] ?|^(?=.* ))(?:repeat|repetir|(?:se )?repite)"
    rf"(?: (?:el|la|the|all|todo|last|line|to|until|fade|twice|{_TIMES}|[x×]?\d+x?|{LABELS}|{EVERYDAY_LABELS}))*"
    rf"\.? ?(?:[)\]}}]|:?$)|[(\[](?:twice|(?:dos|tres|two|three) {_TIMES}|bis \w+)[)\]]"
    r"|^bis\W*$|\([2-9]\)$|\|:|:\||[𝄆𝄇]|(?<!\S)//\w.*//",
    regex.IGNORECASE,
)
LONGEST_LINE = 12  # words; a longer one is probably several, pasted without their breaks


def sung_lyrics(cells: pd.Series, path: PathLike) -> list[str]:
    """Of a sheet's `transcription`, which is indexed by row. Raises one InputError for all whose meaning is unsure."""
    sung, problems = [], Problems()
    for row, cell in cells.items():
        try:
            sung.append(what_is_sung(cell))
        except InputError as error:
            problems.append(f"{path}, row {row}: in `transcription`, {error}")
    problems.check()
    return sung


def what_is_sung(lyrics: str) -> str:
    lines = _in_time_order(_without_markup(lyrics).split("\n"))
    kinds = [_header(line, lines[number - 1] if number else "") for number, line in enumerate(lines)]
    sung = []
    for number, (line, header) in enumerate(zip(lines, kinds, strict=True)):
        if vague := VAGUE_REPEAT.search(REPEAT.sub("", line)):
            raise _unsure_repeat(vague[0])
        if header is None:
            is_inside = [0 <= n < len(lines) and bool(lines[n]) and kinds[n] is None for n in (number - 1, number + 1)]
            sung.append(_repeated(_without_labels(line), ends_a_stanza=is_inside == [True, False]))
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
    if STANZA_NUMBER.findall(text)[:2] == ["1", "2"]:
        text = STANZA_NUMBER.sub("", text)
    return ENTITY.sub(lambda entity: html.unescape(entity[0]), CHORD.sub("", text))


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


def _header(line: str, previous: str) -> str | None:
    """The name of the part that a line announces, or None if it is sung."""
    is_repeated, line = bool(REPEAT.search(line)), REPEAT.sub("", line).strip()
    bracketed = bool(BRACKETS.fullmatch(line.rstrip(":.")))
    name = _name(line) if bracketed else _plain(line)
    if LABEL.fullmatch(name) or (is_repeated and REFRAIN.fullmatch(name)):
        return name
    is_square = bracketed and line[0] in "[【"
    if EVERYDAY_LABEL.fullmatch(name):
        is_echo = f" {name} " in f" {_plain(previous)} "
        is_marked = is_square or line.endswith(":") or name[-1].isdigit() or line.startswith("#")
        return name if is_marked or (bracketed and not is_echo) else None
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
        is_last = not _plain(line[brackets.end() :])
        if is_label and (REPEAT.search(brackets[0]) or (REFRAIN.fullmatch(name) and is_last)):
            raise _unsure_repeat(brackets[0])
        return " " if is_label else brackets[0]

    name, colon, words = line.partition(":")
    is_led = colon and (LABEL.fullmatch(_plain(name)) or REFRAIN.fullmatch(_plain(name)))  # Coro: ay qué pena
    return BRACKETS.sub(kept, words if is_led else line)


def _repeated(line: str, ends_a_stanza: bool) -> str:
    """A mark repeats the line that it ends. After a stanza's last line it could as well repeat the stanza."""
    if not (mark := REPEAT.search(line)):
        return line
    words = line[: mark.start()]
    is_one_line = 0 < len(words.split()) <= LONGEST_LINE and not regex.search(r"[/|.;)] +\w|\) *$", words)
    if ends_a_stanza or not is_one_line or _plain(line[mark.end() :]):
        raise _unsure_repeat(mark[0])
    return "\n".join([words] * int(mark["count"] or 2))


def _unsure_repeat(mark: str) -> InputError:
    return InputError(f"it is not clear which words {mark!r} repeats; write them out as often as they are sung")
