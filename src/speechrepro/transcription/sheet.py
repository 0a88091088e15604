"""The sheet of recordings and its Audacity label tracks: read, checked as a whole, and with the totals derived."""

import json
import os
import re
from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from speechrepro.core.audio.reading import Recording, check_recording
from speechrepro.core.errors import InputError
from speechrepro.core.files import PathLike
from speechrepro.core.inputs import FileCache, Input
from speechrepro.core.progress import progress
from speechrepro.core.tables import UNKNOWN, Table, read_table
from speechrepro.core.tables.text import fold, read_text

PARTS = {"AQ": ("AQ_w", "AQ_i", "AQ_b", "AQ_o"), "IB": ("IB_guitar", "IB_percussion", "IB_jaleos", "IB_others")}
LABELS = "quejios_labels"
REQUIRED = ("file_name", "transcription")
OPTIONAL = ("description", "AQ", *PARTS["AQ"], "CSl", "IB", *PARTS["IB"], "palo", "quejios", LABELS, "region", "sex")
SEXES = {
    "male": ("male", "man", "hombre", "masculino", "h"),
    "female": ("female", "woman", "mujer", "femenino", "f"),
    "mix": ("mix", "mixed", "mixto"),
}
LYRIC_FILE = r"(?i)[^\n]*\S\.(txt|text|lrc|srt|vtt|ass|ssa|sbv|lab|md)"
NOT_LYRICS = r"(?i)[^\n]*\S\.(docx?|odt|rtf|pdf|pages|html?|json|xml|ttml|csv|tsv|textgrid|eaf)|https?://\S+|#n/[ad]"
PLACEHOLDER = (
    r"(?i)[\s?¿!.…_*/–—-]+|[\[(<]?(n/?[ad]|nan|null|none|unknown|desconocid[oa]|inconnue?s?|to ?do|tb[acd]|x{2,}|\?+"
    r"|pending|pendiente|missing|no lyrics|sin letra|not available|no disponible|inaudible|[ui]nintell?igible)[\])>]?"
)
ROUNDING = 0.01
MAX_RECORDINGS = 50_000

LAMENT = ("quejio", "quejios", "quejido", "lament", "ay")
VOICE = ("voice", "voz", "cante", "vocal", "vocals")
LABEL_LINE = re.compile(r'"?(\d+(?:[.,]\d+)?)"?[\s;]+"?(\d+(?:[.,]\d+)?)"?[\s;]*"?(.*?)"?[\s;]*')
SLACK_SECONDS = 1.0

Span = tuple[float, float]


@dataclass(frozen=True)
class Sheet:
    """Both frames are indexed by row number.

    `songs` has file_name, path, transcription, seconds and sha256. `features` has a float column for each numeric
    feature and a text column for each other one, with NaN where a song is not annotated. `audio`, `label_tracks` and
    `lyric_files` are the files that the rows name, in their order.
    """

    songs: pd.DataFrame
    features: pd.DataFrame
    audio: list[Input] = field(default_factory=list)
    label_tracks: list[Input] = field(default_factory=list)
    lyric_files: list[Input] = field(default_factory=list)

    def to_json(self) -> str:
        """The two frames, in a form that a job's own release of pandas reads to the last digit."""
        frames = (self.songs, self.features)
        return json.dumps([(each.to_dict("split"), each.dtypes.astype(str).to_dict()) for each in frames])

    @classmethod
    def from_json(cls, text: str) -> "Sheet":
        songs, features = (pd.DataFrame(**split).astype(types) for split, types in json.loads(text))
        return cls(songs, features)


def read_sheet(path: PathLike, files: FileCache) -> Sheet:
    """Raises one InputError with every problem in the sheet, its audio and its label tracks."""
    table = read_table(path, REQUIRED, OPTIONAL, prose=("transcription", "description"), unused=("description",))
    if len(table.frame) > MAX_RECORDINGS:
        raise InputError(f"{path}: more than the limit of {MAX_RECORDINGS:,} recordings")
    further = [name for name in table.frame if name not in (*REQUIRED, *OPTIONAL)]
    table.frame = table.frame.assign(**{name: "" for name in OPTIONAL if name not in table.frame})
    lyric_files = _read_lyric_files(table, files)
    recordings = _recordings(table, files)
    seconds = pd.Series({row: recording.seconds for row, recording in recordings.items()}, table.frame.index, float)
    labelled = replace(table, frame=table.frame[table.frame[LABELS] != ""]).paths(LABELS)
    features = {
        **_total_and_parts(table, "AQ", highest_part=2),
        "CSl": table.numbers("CSl", 0, 1),
        **_total_and_parts(table, "IB", highest_part=5),
        "palo": _levels(table.frame["palo"]),
        "quejios": _quejios(table, labelled, seconds.fillna(np.inf)),
        "region": _levels(table.frame["region"]),
        "sex": _sex(table),
        **{name: table.numbers(name) if table.looks_numeric(name) else _levels(table.frame[name]) for name in further},
    }
    if "all" in further:
        table.problems.append(f"{path}: rename the column `all`, which the tables use for all recordings together")
    table.check()
    audio = [recording.file for recording in recordings.values()]
    songs = table.frame[list(REQUIRED)].assign(
        path=[str(file.path) for file in audio], seconds=seconds, sha256=[file.identity for file in audio]
    )
    return Sheet(songs, pd.DataFrame(features), audio, [files.file(track) for track in labelled], lyric_files)


def _read_lyric_files(table: Table, files: FileCache) -> list[Input]:
    """Where `transcription` names a file, put that file's text in its place."""
    cells, read = table.frame["transcription"], []
    for row, cell in cells[cells.str.fullmatch(NOT_LYRICS)].items():
        table.complain(row, f"`transcription` is {cell!r}; write the lyrics, or the path of a plain text file of them")
    for row, path in replace(table, frame=table.frame[cells.str.fullmatch(LYRIC_FILE)]).paths("transcription").items():
        try:
            read.append(files.file(path))
            table.frame.loc[row, "transcription"] = read_text(path).strip()
        except InputError as error:
            table.complain(row, str(error))
    for row, cell in table.frame["transcription"].items():
        if re.fullmatch(PLACEHOLDER, cell):
            remedy = "write the lyrics, leave it empty for an instrumental, or put ! after it if it is all that is sung"
            table.complain(row, f"`transcription` is the placeholder {cell!r}; {remedy}")
    return read


def _recordings(table: Table, files: FileCache) -> dict[int, Recording]:
    """By row. A row whose audio is unusable gets a complaint in its place."""
    paths = table.paths("file_name")
    table.unique("file_name", paths.map(os.path.normpath))
    recordings = {}
    for row, path in progress(list(paths[table.frame["file_name"] != ""].items()), "checking audio"):
        try:
            recordings[row] = check_recording(path, files)
        except InputError as error:
            table.complain(row, str(error))
    return recordings


def _whole_numbers(table: Table, column: str, highest: int) -> pd.Series:
    values = table.numbers(column, 0, highest)
    broken = values % 1 > 0
    table.complain(values.index[broken], f"`{column}` must be a whole number")
    return values.mask(broken)


def _total_and_parts(table: Table, name: str, highest_part: int) -> dict[str, pd.Series]:
    """An empty part may hold anything, so a total is derived only if the other parts settle it."""
    typed = _whole_numbers(table, name, 5)
    parts = pd.DataFrame({part: _whole_numbers(table, part, highest_part) for part in PARTS[name]})
    low, high = (parts.fillna(fill).sum(axis="columns").clip(upper=5) for fill in (0, highest_part))
    if name == "AQ":
        low, high = 5 - high, 5 - low
    for row in typed.index[(typed < low) | (typed > high)]:
        derived = f"{low[row]:g}" if low[row] == high[row] else f"{low[row]:g} to {high[row]:g}"
        table.complain(row, f"`{name}` is {typed[row]:g}, but {', '.join(PARTS[name])} give {derived}")
    return {name: typed.fillna(low.where(low == high)), **dict(parts.items())}


def _quejios(table: Table, label_tracks: pd.Series, seconds: pd.Series) -> pd.Series:
    typed = table.numbers("quejios", 0, 5)
    if (typed > 1).any():
        on_scale = typed.index[typed > 1][0]
        for row, value in typed[(typed % 1 > 0) | (typed == 0)].items():
            cause = f"row {on_scale} passes 1 and so is on the 1-5 scale" if value < 1 else "a proportion ends at 1"
            table.complain(row, f"`quejios` {value:g} is not a whole number from 1 to 5, and {cause}")
        table.complain(label_tracks.index, f"a label track gives a proportion, but row {on_scale} is on the 1-5 scale")
        return typed
    for row, track in label_tracks.items():
        try:
            share = lament_share(track, seconds[row])
        except InputError as error:
            for problem in error.problems:
                table.complain(row, problem)
            continue
        if abs(typed[row] - share) > ROUNDING:
            table.complain(row, f"`quejios` is {typed[row]:g}, but {track} gives {share:.2f}")
        typed[row] = share
    return typed


def _levels(cells: pd.Series) -> pd.Series:
    """Spellings that differ only in case, accents or spaces take the commonest of them."""
    cells = cells.str.split().str.join(" ").astype("str")
    spelling: dict[str, str] = {}
    counted = Counter(cells[~cells.str.lower().isin(UNKNOWN)]).most_common()
    shown = {cell: spelling.setdefault(fold(cell).replace("_", ""), cell) for cell, _ in counted}
    return cells.map(shown).astype("str")


def _sex(table: Table) -> pd.Series:
    cells = table.frame["sex"]
    folded, meanings = cells.map(fold), {alias: sex for sex, aliases in SEXES.items() for alias in aliases}
    if len(letters := {"f", "h"} & set(folded)) == 1:  # M is male beside F, and mujer beside H
        meanings["m"] = "male" if "f" in letters else "female"
    sexes = folded.map(meanings)
    for row, cell in cells[sexes.isna() & ~cells.str.lower().isin(UNKNOWN)].items():
        doubt = ", which may be male or mujer" if folded[row] == "m" else ""
        table.complain(row, f"`sex` is {cell!r}{doubt}; write male, female or mix")
    return sexes.astype("str")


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
