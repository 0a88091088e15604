"""Audacity label tracks, which give the share of a song that is lament."""

import re

from speechrepro.core.errors import InputError
from speechrepro.core.files import PathLike
from speechrepro.core.tables.text import fold, read_text

LAMENT = ("quejio", "quejios", "quejido", "lament", "ay")
VOICE = ("voice", "voz", "cante", "vocal", "vocals")
LABEL_LINE = re.compile(r'"?(\d+(?:[.,]\d+)?)"?[\s;]+"?(\d+(?:[.,]\d+)?)"?[\s;]*"?(.*?)"?[\s;]*')
SLACK_SECONDS = 1.0

Span = tuple[float, float]


def lament_share(path: PathLike, seconds: float = float("inf")) -> float:
    """The share of sung time that is lament, from the label track of a song that lasts `seconds`.

    Laments count as sung time, whether or not they lie inside a voice label.
    """
    spans: dict[tuple[str, ...], list[Span]] = {LAMENT: [], VOICE: []}
    problems = []
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        match = LABEL_LINE.fullmatch(line.strip()[:500])
        if not line.strip() or line.startswith("\\") or (match and match[3].startswith("#")):
            continue  # Audacity writes a label's frequency range on a line that starts with a backslash
        if not match:
            problems.append(f"{path}, line {number}: not a start, an end and a label with tabs between them")
            continue
        start, end = (float(time.replace(",", ".")) for time in match.group(1, 2))
        kind = next((names for names in spans if fold(match[3]).rstrip("_0123456789") in names), None)
        if kind is None:
            problems.append(f"{path}, line {number}: label {match[3]!r} is not `voice`, `quejio` or a # comment")
        elif end <= start:
            problems.append(f"{path}, line {number}: the label must end after it starts")
        elif end > seconds + SLACK_SECONDS:
            problems.append(f"{path}, line {number}: the label ends at {end:g} s, and the recording at {seconds:.1f} s")
        else:
            spans[kind].append((start, end))
    if problems or not spans[VOICE]:
        raise InputError(*problems or [f"{path}: no `voice` label, so the sung time is unknown"])
    return _covered(spans[LAMENT]) / _covered(spans[LAMENT] + spans[VOICE])


def _covered(spans: list[Span]) -> float:
    total = reached = 0.0
    for start, end in sorted(spans):
        total += max(0, end - max(start, reached))
        reached = max(reached, end)
    return total
