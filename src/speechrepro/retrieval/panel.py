"""`retrieval_panel`: draw the speakers and utterances of each role, by hash, and check their audio.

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
from speechrepro.retrieval.corpora import READERS, Corpus, CorpusFiles, in_part, listing_hash, read_own_table
from speechrepro.retrieval.vocabulary import LONGEST_SECONDS

ROLES = ("atomic_train", "calibration", "evaluation")
MSP_ROLES = ("atomic_train", "development")


@dataclass(frozen=True)
class PanelSettings:
    speakers: int  # per role
    utterances: int  # per speaker
    seed: int


@dataclass(frozen=True)
class Panel:
    """`rows` are the corpus's, with `role`, `seconds` and `sha256`. `audio` stands for the set of their recordings."""

    rows: pd.DataFrame
    facts: dict[str, Any]
    audio: Input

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


def rank(items: Iterable[str], *prefix: object) -> list[str]:
    start = "".join(f"{part}\0" for part in prefix)
    return sorted(items, key=lambda item: hashlib.sha256((start + item).encode()).digest())


def draw_panel(corpus: Corpus, settings: PanelSettings) -> pd.DataFrame:
    """The panel's rows, with their roles, in the order that everything later relies on."""
    frame = corpus.utterances
    first_pool = frame.groupby("speaker").pool.transform("first")
    for row in frame.index[frame.pool != first_pool]:
        cause = f"speaker {frame.speaker[row]} is in the pool {frame.pool[row]} here, and {first_pool[row]} above"
        corpus.table.complain(row, cause)
    try:
        panel = _draw_from_splits(frame, settings) if "role" in frame else _draw_from_pools(frame, settings)
    except InputError as error:
        raise InputError(
            *corpus.table.problems, *(f"{corpus.table.path}: {cause}" for cause in error.problems)
        ) from None
    roles = panel.groupby("speaker").role.unique()
    for speaker, shared in roles[roles.map(len) > 1].items():
        cause = f"speaker {speaker} is in both {' and '.join(shared)}; the roles must not overlap"
        corpus.table.complain(panel.index[panel.speaker == speaker][0], cause)
    return panel.sort_values(["role", "pool", "speaker", "utterance"])


def _eligible(frame: pd.DataFrame, settings: PanelSettings, needed: int, where: str) -> set[str]:
    counts = frame.speaker.value_counts()
    speakers = set(counts.index[counts >= settings.utterances])
    if len(speakers) < needed:
        raise InputError(
            f"too few speakers{where}: {len(speakers)} of {len(counts)} have {settings.utterances} usable utterances, "
            f"and the panel needs {needed}; lower `panel.speakers` or `panel.utterances`"
        )
    return speakers


def _take(
    frame: pd.DataFrame, speakers: list[str], role: str, settings: PanelSettings, salt: str | None
) -> pd.DataFrame:
    rows = frame[frame.speaker.isin(speakers)]
    chosen = [
        utterance
        for speaker, own in rows.groupby("speaker").utterance
        for utterance in rank(own, settings.seed, role, salt or speaker)[: settings.utterances]
    ]
    return rows[rows.utterance.isin(chosen)].assign(role=role)


def _draw_from_splits(frame: pd.DataFrame, settings: PanelSettings) -> pd.DataFrame:
    parts = []
    for role, split in zip(MSP_ROLES, ("Train", "Development"), strict=True):
        rows = frame[frame.role == role]
        speakers = rank(
            _eligible(rows, settings, settings.speakers, f" in the {split} split"), settings.seed, role, "speaker"
        )
        parts.append(_take(rows, speakers[: settings.speakers], role, settings, "uid"))
    return pd.concat(parts)


def _draw_from_pools(frame: pd.DataFrame, settings: PanelSettings) -> pd.DataFrame:
    pools = sorted(frame.pool.unique())
    if not pools:
        raise InputError("no usable utterances")
    each, left_over = divmod(settings.speakers, len(pools))
    if left_over or each < 2:
        raise InputError(
            f"`panel.speakers` ({settings.speakers}) must share evenly, two or more each, "
            f"among the {len(pools)} pools ({', '.join(map(repr, pools[:8]))})"
        )
    parts = []
    for pool in pools:
        rows = frame[frame.pool == pool]
        unused = _eligible(rows, settings, len(ROLES) * each, f" in the pool {pool}" if pool else "")
        for role in ROLES:
            speakers = rank(unused, settings.seed, role, pool)[:each]
            unused -= set(speakers)
            parts.append(_take(rows, speakers, role, settings, None))
    return pd.concat(parts)


def _check_audio(rows: pd.DataFrame, table: Table, format_: str, cache: FileCache) -> list[Recording]:
    """Each row's recording. Raises the table's problems with its own."""
    recordings, roles = [], rows.role.to_dict()
    first_rows: dict[str, int] = {}
    first_heard: dict[str, int] = {}
    for row, path in progress(list(rows.path.items()), "checking audio"):
        try:
            recordings.append(recording := check_utterance(path, cache))
        except InputError as error:
            table.complain(row, str(error))
            continue
        if first_rows.setdefault(path, row) != row:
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


def _with_audio(rows: pd.DataFrame, recordings: list[Recording], facts: dict[str, Any]) -> Panel:
    hashes = [each.file.identity for each in recordings]
    rows = rows.assign(seconds=[each.seconds for each in recordings], sha256=hashes)
    facts |= {
        "panel utterances": len(rows),
        "panel distinct recordings": len(set(hashes)),
        "panel hours": round(float(rows.seconds.sum()) / 3600, 3),
        "panel audio sha256": hashlib.sha256("".join(hashes).encode()).hexdigest(),
    }
    return Panel(
        rows, facts, Input(digest(sorted(set(hashes))), Path(), tuple(each.file.files[0] for each in recordings))
    )


def check_thresholds(panel: Panel, thresholds: Mapping[str, float], metadata: str) -> None:
    """Calibration needs pairs in every state, so each role must have some."""
    problems = Problems()
    for role, rows in panel.rows.groupby("role"):
        for number, (name, threshold) in enumerate(thresholds.items()):
            pools = [np.sort(labels) for _, labels in rows.groupby("pool")[f"label_{number}"]]
            found = {
                "higher or lower": any(np.ptp(labels) >= threshold for labels in pools),
                "similar": any((np.diff(labels) < threshold).any() for labels in pools),
            }
            problems += [
                f"{metadata}: no {role} pair is {state} in {name} at the threshold {threshold:g}"
                for state, present in found.items()
                if not present
            ]
    problems.check()
