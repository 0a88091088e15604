"""`retrieval_panel`: the speakers and utterances that are drawn for each role, with their audio and labels checked.

Planning draws the panel of a corpus whose files are there, so that later keys rest on its content alone.
"""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from speechrepro.core.audio.reading import Recording, check_recording
from speechrepro.core.downloads import Url, listing_path
from speechrepro.core.errors import InputError, Problems
from speechrepro.core.files import digest, write_json, write_text
from speechrepro.core.inputs import FileCache, Input, Inputs
from speechrepro.core.progress import progress
from speechrepro.core.tables import Table
from speechrepro.core.worker import Work
from speechrepro.retrieval.corpora import READERS, CorpusFiles, in_part, listing_hash, read_own_table
from speechrepro.retrieval.drawing import ROLES, PanelSettings, draw_panel
from speechrepro.retrieval.vocabulary import LONGEST_SECONDS


@dataclass(frozen=True)
class Panel:
    """`rows` are the corpus's, with `role`, `seconds` and `sha256`. `audio` stands for the set of their recordings."""

    rows: pd.DataFrame
    facts: dict[str, Any]
    audio: Input

    @property
    def size(self) -> dict[str, int]:
        """Speakers per role, and utterances per speaker."""
        speakers = self.rows.speaker.nunique()
        return {"speakers": speakers // self.rows.role.nunique(), "utterances": len(self.rows) // speakers}

    def content(self) -> str:
        """As JSON, all that later stages compute with: no path, and no column's name."""
        columns = {name: self.rows[name].tolist() for name in ("role", "pool", "speaker", "utterance", "sha256")}
        return json.dumps(columns | {"labels": self.rows.filter(like="label_").to_numpy().tolist()})

    def details(self) -> dict[str, Any]:
        """What only the tables and `search` are told."""
        return {
            "facts": list(self.facts.items()),
            "path": self.rows.path.tolist(),
            "seconds": self.rows.seconds.tolist(),
        }


@dataclass(frozen=True)
class Rest:
    """The rows that the panel did not draw, which only `search` uses. `left_out` says why any others are not here."""

    rows: pd.DataFrame
    audio: Input
    left_out: list[str]


def write_panel(
    work: Work,
    content: str = "",
    demo: tuple[CorpusFiles, PanelSettings] | None = None,
    downloads: Iterable[Input] = (),
) -> None:
    """Store the `content` of a panel that the plan drew, or draw that of the `demo`, whose audio a job has just made.

    `downloads` are the corpus's, listed so that the workflow fetches them before it plans for the last time.
    """
    if demo:
        metadata = work.input("demo") / "metadata.csv"
        corpus = read_own_table(replace(demo[0], metadata=str(metadata)))
        rows = draw_panel(corpus, demo[1])
        facts = {"usable rows": len(corpus.utterances), "metadata sha256": work.files.file(metadata).identity}
        recordings = _check_audio(rows, corpus.table, "demo", work.files)
        panel = _with_audio(rows.assign(path=[Path(path).name for path in rows.path]), recordings, corpus.facts | facts)
        write_json(panel.details(), work.output / "details.json")
        content = panel.content()
    write_text(content, work.output / "panel.json")


def with_panel_audio(
    downloads: list[Input], files: CorpusFiles, settings: PanelSettings, inputs: Inputs, code: str = ""
) -> list[Input]:
    """A corpus's downloads, with its archives to be unpacked only as far as the panel needs.

    That takes two rounds: an archive is fetched and listed, and then the files drawn from the listings are unpacked.
    """
    utterances = len(ROLES) * settings.speakers * settings.utterances
    archives = [
        inputs.source(in_part(each.source, utterances))
        for each in downloads
        if isinstance(each.source, Url) and each.source.unpack
    ]
    downloads = list({each.source: each for each in downloads + archives}.values())
    if all(each.present for each in downloads) and any(listing_path(each.path) for each in archives):
        paths = sorted(_remembered_draw(files, settings, inputs, code)[0].path)
        for archive in archives:
            start = f"{archive.path}/"
            downloads += inputs.lacking_part(archive, [p.removeprefix(start) for p in paths if p.startswith(start)])
    return downloads


def load_panel(files: CorpusFiles, settings: PanelSettings, cache: FileCache, code: str = "") -> Panel:
    """Raises every problem at once."""
    rows, facts = _remembered_draw(files, settings, cache, code)
    return _with_audio(rows, _check_audio(rows, Table(Path(files.metadata), rows), files.format, cache), facts)


def load_rest(files: CorpusFiles, panel: Panel, cache: FileCache, code: str) -> Rest:
    """No score rests on these rows, so bad audio among them stops no run."""

    def read(_: Path) -> str:
        rows = READERS[files.format](files).utterances.drop(panel.rows.index)[["utterance", "speaker", "pool", "path"]]
        return json.dumps([rows.index.tolist(), rows.to_dict("list")])

    metadata = Path(files.metadata)
    fact = f"rest {digest(asdict(files), panel.rows.index.tolist(), code)}"
    index, columns = json.loads(cache.get(metadata, fact, read))
    table = Table(metadata, pd.DataFrame(columns, index, dtype=str))
    recordings = _readable(table.frame, table, cache)
    rows = table.frame[table.frame.index.isin(list(recordings)) | (table.frame.path == "")]
    return Rest(*_measured(rows, recordings), table.problems)


def _remembered_draw(
    files: CorpusFiles, settings: PanelSettings, cache: FileCache, code: str
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """The panel's rows and the corpus's facts, remembered until a file, a setting or the `code` hash changes."""

    def draw(_: Path) -> str:
        corpus = READERS[files.format](files)
        rows = draw_panel(corpus, settings)
        if corpus.table.problems:  # raised along with those of the audio, unless that has yet to be unpacked
            _check_audio(rows[:0] if any(map(listing_path, files.audio)) else rows, corpus.table, files.format, cache)
        return json.dumps([rows.index.tolist(), rows.to_dict("list"), corpus.facts, len(corpus.utterances)])

    metadata = cache.file(files.metadata)
    fact = f"panel {digest(asdict(files), asdict(settings), listing_hash(files, cache), code)}"
    index, columns, facts, usable = json.loads(cache.get(metadata.path, fact, draw))
    return pd.DataFrame(columns, index), facts | {"usable rows": usable, "metadata sha256": metadata.identity}


def _readable(rows: pd.DataFrame, table: Table, cache: FileCache) -> dict[int, Recording]:
    """By row. The table is told of those that cannot be used. A table without paths has none."""
    recordings = {}
    for row, path in progress(list(rows.path[rows.path != ""].items()), "checking audio"):
        try:
            recordings[row] = check_utterance(path, cache)
        except InputError as error:
            table.complain(row, str(error))
    return recordings


def _check_audio(rows: pd.DataFrame, table: Table, format_: str, cache: FileCache) -> dict[int, Recording]:
    """Each row's recording. Raises the table's problems with its own."""
    recordings, roles, paths = _readable(rows, table, cache), rows.role.to_dict(), rows.path.to_dict()
    first_rows: dict[str, int] = {}
    first_heard: dict[str, int] = {}
    for row, recording in recordings.items():
        if first_rows.setdefault(path := paths[row], row) != row:
            table.complain(row, f"{path} is also the audio of row {first_rows[path]}")
        elif format_ == "table":  # the paper's corpora are taken as they are
            first = first_heard.setdefault(recording.file.identity, row)
            if roles[first] != roles[row]:
                table.complain(row, f"{path} is a copy of the audio of row {first}; the roles must not overlap")
    table.check()
    return recordings


def check_utterance(path: str | Path, cache: FileCache) -> Recording:
    if (recording := check_recording(path, cache)).seconds > LONGEST_SECONDS:
        raise InputError(f"{path}: longer than an utterance's limit of {LONGEST_SECONDS} s")
    return recording


def _measured(rows: pd.DataFrame, recordings: Mapping[int, Recording]) -> tuple[pd.DataFrame, Input]:
    """The rows with their `seconds` and `sha256`, and what stands for the set of their recordings."""
    hashes, seconds = (
        [each.file.identity for each in recordings.values()],
        [each.seconds for each in recordings.values()],
    )
    audio = Input(digest(sorted(set(hashes))), Path(), tuple(each.file.files[0] for each in recordings.values()))
    return rows.assign(seconds=seconds or np.nan, sha256=hashes or ""), audio


def _with_audio(rows: pd.DataFrame, recordings: Mapping[int, Recording], facts: dict[str, Any]) -> Panel:
    rows, audio = _measured(rows, recordings)
    facts["panel utterances"] = len(rows)
    if recordings:
        facts |= {
            "panel distinct recordings": rows.sha256.nunique(),
            "panel hours": round(float(rows.seconds.sum()) / 3600, 3),
            "panel audio sha256": hashlib.sha256("".join(rows.sha256).encode()).hexdigest(),
        }
    return Panel(rows, facts, audio)


def check_states(panel: Panel, thresholds: Mapping[str, float | None], metadata: str) -> None:
    """Calibration needs pairs in every state, so each role must have some. A categorical attribute has None."""
    problems = Problems()
    for role, rows in panel.rows.groupby("role"):
        for number, (name, threshold) in enumerate(thresholds.items()):
            pools = [labels for _, labels in rows.groupby("pool")[f"label_{number}"]]
            if threshold is None:
                found = {
                    f"different in {name}": any(labels.nunique() > 1 for labels in pools),
                    f"the same in {name}": any(labels.duplicated().any() for labels in pools),
                }
            else:
                where = f"in {name} at the threshold {threshold:g}"
                found = {
                    f"higher or lower {where}": any(np.ptp(labels) >= threshold for labels in pools),
                    f"similar {where}": any((np.diff(np.sort(labels)) < threshold).any() for labels in pools),
                }
            problems += [f"{metadata}: no {role} pair is {state}" for state, present in found.items() if not present]
    problems.check()
