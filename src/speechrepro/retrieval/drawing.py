"""Draw the speakers and utterances of each role, by hash."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from speechrepro.core.errors import InputError
from speechrepro.retrieval.corpora import Corpus

ROLES = ("atomic_train", "calibration", "evaluation")
MSP_ROLES = ("atomic_train", "development")
FEWEST_SPEAKERS, FEWEST_PER_POOL, FEWEST_UTTERANCES = 4, 2, 2


@dataclass(frozen=True)
class PanelSettings:
    speakers: int  # per role
    utterances: int  # per speaker
    seed: int
    largest: bool = False  # the largest that fits, with no more speakers than these, nor more utterances in all
    shuffled: bool = False  # whether a speaker's utterances, of which the first are references, are in order of hash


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
        settings = _largest_panel(frame, settings) if settings.largest and len(frame) else settings
        panel = _draw_from_splits(frame, settings) if "role" in frame else _draw_from_pools(frame, settings)
    except InputError as error:
        raise InputError(
            *corpus.table.problems, *(f"{corpus.table.path}: {cause}" for cause in error.problems)
        ) from None
    roles = panel.groupby("speaker").role.unique()
    for speaker, shared in roles[roles.map(len) > 1].items():
        cause = f"speaker {speaker} is in both {' and '.join(shared)}; the roles must not overlap"
        corpus.table.complain(panel.index[panel.speaker == speaker][0], cause)
    order = rank(panel.utterance, settings.seed, "order") if settings.shuffled else sorted(panel.utterance)
    places = panel.utterance.map({utterance: place for place, utterance in enumerate(order)})
    return panel.assign(place=places).sort_values(["role", "pool", "speaker", "place"]).drop(columns="place")


def _largest_panel(frame: pd.DataFrame, most: PanelSettings) -> PanelSettings:
    """The one with the most utterances. Of equals, the one with the most speakers."""
    counts = {pool: np.sort(rows.speaker.value_counts())[::-1] for pool, rows in frame.groupby("pool")}
    fewest = max(FEWEST_PER_POOL, -(-FEWEST_SPEAKERS // len(counts)))
    sizes = []
    for each in range(fewest, min(most.speakers // len(counts), min(map(len, counts.values())) // len(ROLES)) + 1):
        speakers, shortest = each * len(counts), min(int(own[len(ROLES) * each - 1]) for own in counts.values())
        if (utterances := min(shortest, most.speakers * most.utterances // speakers)) >= FEWEST_UTTERANCES:
            sizes.append((speakers * utterances, speakers, utterances))
    if not sizes:
        smallest = replace(most, speakers=fewest * len(counts), utterances=FEWEST_UTTERANCES)
        return smallest  # whose draw says what the corpus lacks
    _, speakers, utterances = max(sizes)
    return replace(most, speakers=speakers, utterances=utterances)


def _eligible(frame: pd.DataFrame, settings: PanelSettings, needed: int, where: str) -> set[str]:
    counts = frame.speaker.value_counts()
    speakers = set(counts.index[counts >= settings.utterances])
    if len(speakers) < needed:
        remedy = "no panel is smaller" if settings.largest else "lower `panel.speakers` or `panel.utterances`"
        raise InputError(
            f"too few speakers{where}: {len(speakers)} of {len(counts)} have {settings.utterances} usable utterances, "
            f"and the panel needs {needed}; {remedy}"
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
    if left_over or each < FEWEST_PER_POOL:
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
