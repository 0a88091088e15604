"""The report's aligned lyrics, cut into passages that it can play."""

import bisect
import itertools
from collections.abc import Iterator, Sequence

import pandas as pd

from speechrepro.report.blocks import Alignment, Alignments, Passage, number
from speechrepro.report.failed import is_failed
from speechrepro.report.results import Results
from speechrepro.transcription.playback import read_addresses

MOST_ALIGNMENTS = 2000
SHORTEST_PAUSE = 1.0  # seconds between two segments, in which skipped lyrics may have been sung

Run = tuple[str, str, str]  # operation, reference, hypothesis
Segment = tuple[float, float, int]  # start, end, first word
Times = tuple[float, float | None]


def aligned_lyrics(results: Results, missing: str) -> Alignments:
    """Of the first seed. Earlier releases wrote no seeds and no times."""
    recordings = results["recordings"].query("condition == 'original'")
    recordings = recordings[~is_failed(recordings)]
    caption = "Worst first. Words that the model missed are struck out, and its own are underlined."
    seed = recordings["seed"].iloc[0] if "seed" in recordings else None
    if seed is not None and recordings["seed"].nunique() > 1:
        caption += f" These are with seed {seed:.0f}."
        recordings = recordings[recordings["seed"] == seed]
    if len(recordings) > MOST_ALIGNMENTS:
        caption += f" The first {MOST_ALIGNMENTS:,} are here; transcription_alignments.csv has all."
    shown = recordings.sort_values("wer", ascending=False, kind="stable").head(MOST_ALIGNMENTS)
    runs = _by_transcript(results["transcription_alignments"], seed, ["operation", "reference", "hypothesis"])
    segments, playable = {}, {}
    if is_timed := "transcription_segments" in results:
        segments = _by_transcript(results["transcription_segments"], seed, ["start", "end", "first_word"])
        addresses = read_addresses(results.folder_of("transcription_segments"))
        playable = {name: addresses.get(name, "") for name in shown["file_name"]}
        caption += f" Click a passage to hear it; its times are the model's own.{_whereabouts(playable)}"
    numbers, alignments = {name: place for place, name in enumerate(playable)}, []
    for row in shown.itertuples():
        title = f"{row.file_name}, {row.model}: WER {number(row.wer)}"
        title += " by character" * (getattr(row, "scored_by", "") == "character")
        title += ", loops" * bool(row.loop) + ", invents subtitle credits" * bool(row.credits)
        own = runs.get((row.model, row.file_name), [])
        passages = in_passages(own, segments.get((row.model, row.file_name), [])) if is_timed else [Passage(own)]
        alignments.append(Alignment(title, passages, numbers.get(row.file_name)))
    return Alignments("Aligned lyrics", caption + missing, alignments, playable)


def _by_transcript(table: pd.DataFrame, seed: float | None, columns: list[str]) -> dict[tuple[str, str], list]:
    table = table if seed is None else table[table["seed"] == seed]
    rows = list(zip(*(table[column].tolist() for column in columns), strict=True))
    return {key: [rows[n] for n in places] for key, places in table.groupby(["model", "file_name"]).indices.items()}


def _whereabouts(addresses: dict[str, str]) -> str:
    inside = sum(address.startswith("data:") for address in addresses.values())
    if inside == len(addresses):
        return " The recordings are in this page."
    which = (
        f"{inside} recordings are in this page. The others are"
        if inside
        else "The recordings are not in this page, but"
    )
    return f" {which} played from their own files."


def in_passages(runs: Sequence[Run], segments: Sequence[Segment]) -> list[Passage]:
    """Without segments, the whole recording is one passage."""
    if not segments:
        return [Passage(list(runs), 0)]
    timed = itertools.groupby(_timed_runs(runs, segments), lambda each: each[0])
    return [Passage([run for _, run in own], *times) for times, own in timed]


def _timed_runs(runs: Sequence[Run], segments: Sequence[Segment]) -> Iterator[tuple[Times, Run]]:
    firsts = [int(first) for _, _, first in segments]
    total, place = sum(len(heard.split()) for _, _, heard in runs), 0
    for operation, reference, hypothesis in runs:
        sung, heard = reference.split(), hypothesis.split()
        if not heard:
            yield _times_of_missing(place, total, segments, firsts), (operation, reference, "")
        while heard:
            following = bisect.bisect_right(firsts, place)
            size = min(len(heard), firsts[following] - place if following < len(firsts) else total)
            yield segments[following - 1][:2], (operation, " ".join(sung[:size]), " ".join(heard[:size]))
            sung, heard, place = sung[size:], heard[size:], place + size


def _times_of_missing(place: int, total: int, segments: Sequence[Segment], firsts: Sequence[int]) -> Times:
    """Of lyrics that were missed after `place` words of the transcript: the pause there, or all that is around."""
    if place == total:
        return segments[-1][0], None
    current = bisect.bisect_right(firsts, place) - 1
    start, end, first = segments[current]
    if place != first:
        return start, end
    began, ended, _ = segments[current - 1] if current else (0, 0, 0)
    return (ended, start) if start - ended >= SHORTEST_PAUSE else (began, end)
