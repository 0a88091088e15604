"""The files that a sheet's rows name: audio, separated vocals and lyrics. A folder of audio is a sheet too."""

import os
import posixpath
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import pandas as pd

from speechrepro.core.audio.reading import Recording, check_recording
from speechrepro.core.errors import InputError
from speechrepro.core.inputs import FileCache, Input
from speechrepro.core.progress import progress
from speechrepro.core.tables import Table
from speechrepro.core.tables.grids import AUDIO_NAME
from speechrepro.core.tables.text import read_text

VOCALS = "vocals"
LYRIC_FILE = r"(?i)[^\n]*\S\.(txt|text|lrc|srt|vtt|ass|ssa|sbv|lab|md)"
NOT_LYRICS = r"(?i)[^\n]*\S\.(docx?|odt|rtf|pdf|pages|html?|json|xml|ttml|csv|tsv|textgrid|eaf)|https?://\S+|#n/[ad]"
PLACEHOLDER = (
    r"(?i)[\s?¿!.…_*/–—-]+|[\[(<]?(n/?[ad]|nan|null|none|unknown|desconocid[oa]|inconnue?s?|to ?do|tb[acd]|x{2,}|\?+"
    r"|pending|pendiente|missing|no lyrics|sin letra|not available|no disponible|inaudible|[ui]nintell?igible)[\])>]?"
)
PICTURE = r"(?i).*\.(jpe?g|png|webp)"
SLACK_SECONDS, SLACK_SHARE = 2, 0.05  # between the lengths of a mix and its vocals


class FolderTable(Table):
    """Its rows are the audio files in a folder, so a problem names the file."""

    def complain(self, rows: int | Iterable[int], cause: str) -> None:
        names = self.frame.loc[list(rows) if isinstance(rows, Iterable) else [rows], "file_name"]
        self.problems += [f"{self.path.parent / name}: {cause}" for name in names]


def list_folder(folder: Path) -> Table:
    """Every audio file in or below it, apart from hidden ones. Audio under another ending shows by its lyrics."""
    found = (file.relative_to(folder) for file in folder.rglob("*") if file.is_file())
    names = sorted(file.as_posix() for file in found if not any(part.startswith(".") for part in file.parts))
    with_lyrics = {stem_of(name) for name in names if re.fullmatch(LYRIC_FILE, name)}
    others = (name for name in names if not any(re.fullmatch(each, name) for each in (LYRIC_FILE, NOT_LYRICS, PICTURE)))
    audio = [name for name in others if AUDIO_NAME.search(name) or stem_of(name) in with_lyrics]
    if not audio:
        raise InputError(f"{folder}: holds no audio files")
    return FolderTable(folder / "sheet", pd.DataFrame({"file_name": audio}, dtype="str"))


def paths_from(folder: Path | None, table: Table, cells: pd.Series) -> pd.Series:
    """Names of files as paths from `folder`, or else from the table's own."""
    start = folder / table.path.name if folder else table.path
    return replace(table, path=start, frame=table.frame.loc[cells.index]).paths(str(cells.name))


def read_lyric_files(table: Table, files: FileCache, folder: Path | None) -> list[Input]:
    """Where `transcription` names a file, or is empty and there is a `folder` of lyrics, put that file's text in it."""
    cells, read = table.frame["transcription"], []
    for row, cell in cells[cells.str.fullmatch(NOT_LYRICS)].items():
        table.complain(row, f"`transcription` is {cell!r}; write the lyrics, or the path of a plain text file of them")
    paths = paths_from(None, table, cells[cells.str.fullmatch(LYRIC_FILE)]).to_dict()
    if folder:
        paths |= _named_after_audio(
            table, table.frame["file_name"][(cells == "") & (table.frame["file_name"] != "")], folder
        )
    for row, path in sorted(paths.items()):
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


def _named_after_audio(table: Table, names: pd.Series, folder: Path) -> dict[int, str]:
    """For a/song.mp3, a/song.txt in the folder or else song.txt, with any ending that lyrics have."""
    by_stem: dict[str, list[str]] = {}
    for file in sorted(folder.rglob("*")):
        if re.fullmatch(LYRIC_FILE, file.name):
            by_stem.setdefault(stem_of(file.relative_to(folder).as_posix()), []).append(str(file))
    paths: dict[int, str] = {}
    taken: dict[str, str] = {}
    for row, stem in names.map(stem_of).items():
        found = by_stem.get(stem) or by_stem.get(stem.rpartition("/")[2], [])
        if not found:
            remedy = "an empty file stands for an instrumental"
            table.complain(row, f"no lyrics: {folder / Path(stem).name}.txt is missing; {remedy}")
        elif len(found) > 1:
            table.complain(row, f"its lyrics may be {' or '.join(found)}; keep one")
        elif taken.setdefault(found[0], stem) != stem:
            table.complain(row, f"{found[0]} may be its lyrics or those of {taken[found[0]]}; give each its own folder")
        else:
            paths[row] = found[0]
    return paths


def plain_name(name: str) -> str:
    """One spelling for a path, however it was typed or stored."""
    return posixpath.normpath(unicodedata.normalize("NFC", name).replace("\\", "/"))


def stem_of(name: str) -> str:
    return posixpath.splitext(plain_name(name))[0]


def read_recordings(table: Table, column: str, files: FileCache, folder: Path | None = None) -> dict[int, Recording]:
    """By row. A row whose audio is unusable gets a complaint in its place."""
    names = table.filled(column)
    paths = paths_from(folder, table, names[names != ""])
    table.unique(column, paths.map(os.path.normpath).reindex(names.index))
    recordings = {}
    for row, path in progress(list(paths.items()), "checking audio"):
        try:
            recordings[row] = check_recording(path, files)
        except InputError as error:
            table.complain(row, str(error))
    return recordings


def names_vocals(table: Table) -> bool:
    """A column `vocals` that names no audio is a feature like any other."""
    return VOCALS in table.frame and any(map(AUDIO_NAME.search, table.frame[VOCALS]))


def read_vocals(table: Table, files: FileCache, mixes: dict[int, Recording]) -> dict[int, Recording]:
    """Separation keeps a song's length, so another length shows a file in the wrong row."""
    vocals = read_recordings(table, VOCALS, files)
    for row in sorted(vocals.keys() & mixes.keys()):
        own, whole = vocals[row].seconds, mixes[row].seconds
        if abs(own - whole) > max(SLACK_SECONDS, SLACK_SHARE * whole):
            table.complain(row, f"`{VOCALS}` lasts {own:.0f} s and its mix {whole:.0f} s; is it the same song?")
    return vocals
