"""From a sheet and its transcripts to the study's tables."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import pandas as pd

from speechrepro.core.progress import progress
from speechrepro.transcription.breakdown import error_table
from speechrepro.transcription.degradation import ORIGINAL
from speechrepro.transcription.differences import pair_table
from speechrepro.transcription.effects import effect_table
from speechrepro.transcription.groups import metric_table
from speechrepro.transcription.inventions import credit_words, loop_words
from speechrepro.transcription.kinds import Error, explain
from speechrepro.transcription.likeness import Lexicon
from speechrepro.transcription.lyrics import what_is_sung
from speechrepro.transcription.pairing import normalise_pair
from speechrepro.transcription.scoring import Chunk, compare, rates
from speechrepro.transcription.segments import first_words
from speechrepro.transcription.sheet import Sheet
from speechrepro.transcription.text import Spellings, culture_share, is_by_character, normalise

CONFUSIONS_PER_MODEL = 100
ALIGNMENT_COLUMNS = ["model", "file_name", "position", "operation", "reference", "hypothesis", "seed"]
SEGMENT_COLUMNS = ["model", "file_name", "seed", "start", "end", "hypothesis", "first_word"]


@dataclass(frozen=True)
class Explained:
    """One transcript of an original recording. `segments` are (start, end, text, first word)."""

    file_name: str
    seed: int
    chunks: list[Chunk]
    errors: list[Error]
    segments: list[tuple[float, float, str, int]]


def analyse(
    sheet: Sheet,
    transcripts: pd.DataFrame,
    conditions: Mapping[str, str],
    language: str,
    spellings: Spellings,
    listed: frozenset[str],
    draws: int,
    made_once: Collection[str] = (),
) -> dict[str, pd.DataFrame]:
    """`transcripts` has a hypothesis for each model, condition, seed and file_name, though a model may lack some
    conditions. It may have `segments`, and the `language` that each was decoded in.

    Numbers may also be read in the language that a recording's original was decoded in.
    `conditions` gives the unit of each one's strength. `language` is for the songs that have none in the sheet.
    The models `made_once` repeat one run under every seed, which must not pass for runs that agree.
    """
    songs, features = sheet.songs, sheet.features.copy()
    lyrics, languages = [what_is_sung(text) for text in songs["transcription"]], sheet.languages(language)
    if listed:
        shares = [culture_share(normalise(text, code), listed) for text, code in zip(lyrics, languages, strict=True)]
        features["CSl"] = features["CSl"].fillna(pd.Series(shares, songs.index))
    transcripts = transcripts.assign(**{name: None for name in ("language", "segments") if name not in transcripts})
    transcripts = transcripts.assign(seed=transcripts.get("seed", 0))
    heard = {(row.model, row.condition, row.seed, row.file_name): row for row in transcripts.itertuples()}
    seeds, lexicon = list(transcripts["seed"].unique()), cache(lambda code: Lexicon(spellings, code))
    explained: dict[str, list[Explained]] = {model: [] for model in transcripts["model"].unique()}

    def score(model: str, condition: str, seed: int, name: str, sung: str, code: str) -> tuple[dict, dict[str, Any]]:
        own, original = heard[model, condition, seed, name], heard[model, ORIGINAL, seed, name]
        detected = original.language if pd.notna(original.language) else code
        pair = normalise_pair(sung, own.hypothesis, code, detected)
        (counted, chunks), loops, credits = compare(*pair, spellings, listed), loop_words(*pair), credit_words(*pair)
        if condition == ORIGINAL:
            errors = explain(chunks, lexicon(code), listed, loops, credits)
            explained[model].append(Explained(name, seed, chunks, errors, _placed(own.segments, pair, detected)))
        row = {"hypothesis": own.hypothesis, **counted, "loop": bool(loops), "credits": bool(credits)}
        row |= {"language": own.language if pd.notna(own.language) else code, "scored_by": _unit(pair[0])}
        return counted, row | {"seed": seed}

    counts, recordings, done = {}, [], {key[:2] for key in heard}
    for model, condition in progress([(m, c) for m in explained for c in conditions if (m, c) in done], "scoring"):
        each_song = list(zip(songs["file_name"], lyrics, languages, strict=True))
        counted, rows = zip(
            *(score(model, condition, seed, *song) for seed in seeds for song in each_song), strict=True
        )
        counts[model, condition] = pd.DataFrame(counted)
        keys = {"model": model, "condition": condition, "file_name": list(songs["file_name"]) * len(seeds)}
        recordings.append(pd.DataFrame(keys | rates(counts[model, condition])).join(pd.DataFrame(rows)))

    originals = {
        model: counts[model, ORIGINAL].groupby(list(songs.index) * len(seeds), sort=False) for model in explained
    }
    wers = {model: pd.Series(rates(by_song.sum())["wer"], songs.index) for model, by_song in originals.items()}
    words = {model: list(by_song["words"].max()) for model, by_song in originals.items()}
    errors = {m: [[each.errors for each in own if each.seed == seed] for seed in seeds] for m, own in explained.items()}
    errors |= {model: errors[model][:1] for model in made_once}
    units = " and ".join(sorted({_unit(text) for text in lyrics if text.strip()} or {"word"}))
    return {
        "transcription": metric_table(counts, features, draws, conditions).assign(scored_by=units),
        "recordings": pd.concat(recordings),
        "transcription_errors": error_table(words, errors, draws, bool(listed)),
        "transcription_pairs": pair_table(words, errors),
        "transcription_effects": effect_table(wers, features),
        "transcription_confusions": _confusions(explained),
        "transcription_alignments": pd.DataFrame(_alignments(explained), columns=ALIGNMENT_COLUMNS),
        "transcription_segments": pd.DataFrame(_segments(explained), columns=SEGMENT_COLUMNS),
        "transcription_features": songs[["file_name"]].join(features),
    }


def _unit(lyrics: str) -> str:
    return "character" if is_by_character(lyrics) else "word"


def _placed(
    segments: Sequence[Any] | None, pair: tuple[str, str], language: str
) -> list[tuple[float, float, str, int]]:
    if not segments:
        return []
    firsts = first_words([text for *_, text in segments], pair[1].split(), language, is_by_character(pair[0]))
    return [(start, end, text, first) for (start, end, text), first in zip(segments, firsts, strict=True)]


def _confusions(explained: Mapping[str, Sequence[Explained]]) -> pd.DataFrame:
    rows = []
    for model, own in explained.items():
        swaps = (chunk for each in own for chunk in each.chunks if chunk.operation == "substitution")
        counted = Counter(pair for chunk in swaps for pair in zip(chunk.reference, chunk.hypothesis, strict=True))
        rows += [(model, *pair, count) for pair, count in counted.most_common(CONFUSIONS_PER_MODEL)]
    return pd.DataFrame(rows, columns=["model", "reference", "hypothesis", "count"])


def _alignments(explained: Mapping[str, Sequence[Explained]]) -> Iterator[tuple]:
    for model, own in explained.items():
        for each in own:
            for position, chunk in enumerate(each.chunks):
                texts = " ".join(chunk.reference), " ".join(chunk.hypothesis)
                yield model, each.file_name, position, chunk.operation, *texts, each.seed


def _segments(explained: Mapping[str, Sequence[Explained]]) -> Iterator[tuple]:
    for model, own in explained.items():
        yield from ((model, each.file_name, each.seed, *segment) for each in own for segment in each.segments)
