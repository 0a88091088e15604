"""Draw the speakers and utterances of each role, by hash, and check their audio."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import pandas as pd

from speechrepro.core.audio import inspect_recordings
from speechrepro.core.errors import InputError
from speechrepro.core.files import PathLike, file_sha256, write_json
from speechrepro.core.outputs import write_table
from speechrepro.retrieval.corpora import READERS, Corpus, Layout
from speechrepro.retrieval.vocabulary import LONGEST_SECONDS

ROLES = ("atomic_train", "calibration", "evaluation")
MSP_ROLES = ("atomic_train", "development")


@dataclass(frozen=True)
class Draw:
    speakers: int  # per role
    utterances: int  # per speaker
    seed: int


def rank(items: Iterable[str], *prefix: object) -> list[str]:
    start = "".join(f"{part}\0" for part in prefix)
    return sorted(items, key=lambda item: hashlib.sha256((start + item).encode()).digest())


def draw_panel(corpus: Corpus, draw: Draw) -> pd.DataFrame:
    """The panel's rows, with their roles, in the order that everything later relies on."""
    frame = corpus.utterances
    first_pool = frame.groupby("speaker").pool.transform("first")
    for row in frame.index[frame.pool != first_pool]:
        cause = f"speaker {frame.speaker[row]} is in the pool {frame.pool[row]} here, and {first_pool[row]} above"
        corpus.table.complain(row, cause)
    try:
        panel = _draw_from_splits(frame, draw) if "role" in frame else _draw_from_pools(frame, draw)
    except InputError as error:
        raise InputError(
            *corpus.table.problems, *(f"{corpus.table.path}: {cause}" for cause in error.problems)
        ) from None
    roles = panel.groupby("speaker").role.unique()
    for speaker, shared in roles[roles.map(len) > 1].items():
        cause = f"speaker {speaker} is in both {' and '.join(shared)}; the roles must not overlap"
        corpus.table.complain(panel.index[panel.speaker == speaker][0], cause)
    return panel.sort_values(["role", "pool", "speaker", "utterance"])


def _eligible(frame: pd.DataFrame, draw: Draw, needed: int, where: str) -> set[str]:
    counts = frame.speaker.value_counts()
    speakers = set(counts.index[counts >= draw.utterances])
    if len(speakers) < needed:
        raise InputError(
            f"too few speakers{where}: {len(speakers)} of {len(counts)} have {draw.utterances} usable utterances, "
            f"and the panel needs {needed}; lower `panel.speakers` or `panel.utterances`"
        )
    return speakers


def _take(frame: pd.DataFrame, speakers: list[str], role: str, draw: Draw, salt: str | None) -> pd.DataFrame:
    rows = frame[frame.speaker.isin(speakers)]
    chosen = [
        utterance
        for speaker, own in rows.groupby("speaker").utterance
        for utterance in rank(own, draw.seed, role, salt or speaker)[: draw.utterances]
    ]
    return rows[rows.utterance.isin(chosen)].assign(role=role)


def _draw_from_splits(frame: pd.DataFrame, draw: Draw) -> pd.DataFrame:
    parts = []
    for role, split in zip(MSP_ROLES, ("Train", "Development"), strict=True):
        rows = frame[frame.role == role]
        speakers = rank(_eligible(rows, draw, draw.speakers, f" in the {split} split"), draw.seed, role, "speaker")
        parts.append(_take(rows, speakers[: draw.speakers], role, draw, "uid"))
    return pd.concat(parts)


def _draw_from_pools(frame: pd.DataFrame, draw: Draw) -> pd.DataFrame:
    pools = sorted(frame.pool.unique())
    if not pools:
        raise InputError("no usable utterances")
    each, left_over = divmod(draw.speakers, len(pools))
    if left_over or each < 2:
        raise InputError(
            f"`panel.speakers` ({draw.speakers}) must share evenly, two or more each, "
            f"among the {len(pools)} pools ({', '.join(map(repr, pools[:8]))})"
        )
    parts = []
    for pool in pools:
        rows = frame[frame.pool == pool]
        unused = _eligible(rows, draw, len(ROLES) * each, f" in the pool {pool}" if pool else "")
        for role in ROLES:
            speakers = rank(unused, draw.seed, role, pool)[:each]
            unused -= set(speakers)
            parts.append(_take(rows, speakers, role, draw, None))
    return pd.concat(parts)


def checked_panel(layout: Layout, draw: Draw, audio_cache: PathLike) -> tuple[pd.DataFrame, dict[str, Any]]:
    """The panel with each recording's length and hash, and facts about the corpus. Raises every problem at once."""
    corpus = READERS[layout.format](layout)
    panel, table = draw_panel(corpus, draw), corpus.table
    recordings = inspect_recordings(panel.path, audio_cache)
    first_rows: dict[str, int] = {}
    first_heard: dict[str, int] = {}
    for row, path, recording in zip(panel.index, panel.path, recordings, strict=True):
        if recording.problem:
            table.complain(row, recording.problem)
        elif recording.seconds > LONGEST_SECONDS:
            table.complain(row, f"{path}: longer than an utterance's limit of {LONGEST_SECONDS} s")
        elif first_rows.setdefault(path, row) != row:
            table.complain(row, f"{path} is also the audio of row {first_rows[path]}")
        elif layout.format == "table":  # the paper's corpora are taken as they are
            first = first_heard.setdefault(recording.sha256, row)
            if panel.role[first] != panel.role[row]:
                table.complain(row, f"{path} is a copy of the audio of row {first}; the roles must not overlap")
    table.check()
    panel = panel.assign(seconds=[each.seconds for each in recordings], sha256=[each.sha256 for each in recordings])
    facts = corpus.facts | {
        "usable rows": len(corpus.utterances),
        "metadata sha256": file_sha256(layout.metadata),
        "panel utterances": len(panel),
        "panel distinct recordings": panel.sha256.nunique(),
        "panel hours": round(panel.seconds.sum() / 3600, 3),
        "panel audio sha256": hashlib.sha256("".join(panel.sha256).encode()).hexdigest(),
    }
    return panel, facts


def write_panel(settings: dict[str, Any], table: PathLike, record: PathLike) -> None:
    panel, facts = checked_panel(Layout(**settings["layout"]), Draw(**settings["draw"]), settings["audio_cache"])
    # Labels keep every digit, since a pair may lie exactly on a threshold.
    labels = {column: panel[column].map(repr) for column in panel if column.startswith("label_")}
    first = ["role", "pool", "speaker", "utterance", "path", "seconds", "sha256"]
    write_table(panel[first].assign(**labels), table)
    write_json(facts, record)
