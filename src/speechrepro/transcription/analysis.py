"""From a sheet and its transcripts to the study's tables."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from speechrepro.core.files import PathLike, digest, file_sha256
from speechrepro.core.outputs import read_output, write_table
from speechrepro.core.progress import progress
from speechrepro.transcription.degradation import ORIGINAL
from speechrepro.transcription.effects import effect_table
from speechrepro.transcription.flags import has_credits, has_loop
from speechrepro.transcription.groups import metric_table
from speechrepro.transcription.scoring import Run, compare, rates
from speechrepro.transcription.sheet import Sheet, read_sheet
from speechrepro.transcription.text import normalise, spells_numbers
from speechrepro.transcription.vocabulary import (
    SHIPPED_SPELLINGS,
    Spellings,
    culture_share,
    read_spellings,
    read_word_list,
)

CONFUSIONS_PER_MODEL = 100
ALIGNMENT_COLUMNS = ["model", "file_name", "position", "operation", "reference", "hypothesis"]
Alignments = dict[tuple[str, str], list[Run]]


def write_analysis(settings: Mapping[str, Any], outputs: Mapping[str, PathLike]) -> None:
    language = settings["language"]
    sheet = read_sheet(settings["sheet"], settings["audio_cache"])
    spellings = read_spellings(settings["spellings"] or SHIPPED_SPELLINGS, language)
    listed = read_word_list(settings["word_list"], language) if settings["word_list"] else frozenset()
    transcripts = pd.concat(
        read_output(file, text=["path", "sha256", "hypothesis", "weights"]).assign(model=model["name"])
        for model in settings["models"]
        for file in model["files"]
    )
    tables = analyse(sheet, transcripts, settings["conditions"], language, spellings, listed, settings["bootstrap"])
    tables["transcription_provenance"] = _provenance(settings, sheet, transcripts)
    for name, table in tables.items():
        write_table(table, outputs[name])


def analyse(
    sheet: Sheet,
    transcripts: pd.DataFrame,
    conditions: Sequence[str],
    language: str,
    spellings: Spellings,
    listed: frozenset[str],
    draws: int,
) -> dict[str, pd.DataFrame]:
    """`transcripts` has a hypothesis for each model, condition and sha256."""
    songs, features = sheet.songs, sheet.features.copy()
    references = [normalise(text, language) for text in songs["transcription"]]
    if listed:
        features["CSl"] = features["CSl"].fillna(pd.Series([culture_share(r, listed) for r in references], songs.index))
    heard = transcripts.set_index(["model", "condition", "sha256"])["hypothesis"].to_dict()
    models = list(transcripts["model"].unique())
    counts, recordings = {}, []
    alignments: Alignments = {}
    for model, condition in progress([(m, c) for m in models for c in conditions], "scoring"):
        written = [heard[model, condition, sha256] for sha256 in songs["sha256"]]
        pairs = list(zip(references, (normalise(text, language) for text in written), strict=True))
        counted, runs = zip(*(compare(*pair, spellings, listed) for pair in pairs), strict=True)
        counts[model, condition] = pd.DataFrame(counted, songs.index)
        if condition == ORIGINAL:
            alignments |= {(model, name): run for name, run in zip(songs["file_name"], runs, strict=True)}
        columns = {"model": model, "condition": condition, "file_name": songs["file_name"]}
        columns |= {**rates(counts[model, condition]), "hypothesis": written, **counts[model, condition]}
        columns |= {"loop": [has_loop(*pair) for pair in pairs], "credits": [has_credits(*pair) for pair in pairs]}
        recordings.append(pd.DataFrame(columns))
    wers = {model: pd.Series(rates(counts[model, ORIGINAL])["wer"], songs.index) for model in models}
    return {
        "transcription": metric_table(counts, features, draws),
        "recordings": pd.concat(recordings),
        "transcription_effects": effect_table(wers, features),
        "transcription_confusions": _confusions(alignments),
        "transcription_alignments": _alignments(alignments),
        "transcription_features": songs[["file_name"]].join(features),
    }


def _confusions(alignments: Alignments) -> pd.DataFrame:
    counted: dict[str, Counter] = {model: Counter() for model, _ in alignments}
    for (model, _), runs in alignments.items():
        for run in runs:
            if run.operation == "substitution":
                counted[model].update(zip(run.reference, run.hypothesis, strict=True))
    rows = [(model, *pair, n) for model in counted for pair, n in counted[model].most_common(CONFUSIONS_PER_MODEL)]
    return pd.DataFrame(rows, columns=["model", "reference", "hypothesis", "count"])


def _alignments(alignments: Alignments) -> pd.DataFrame:
    rows = [
        (model, name, position, run.operation, " ".join(run.reference), " ".join(run.hypothesis))
        for (model, name), runs in alignments.items()
        for position, run in enumerate(runs)
    ]
    return pd.DataFrame(rows, columns=ALIGNMENT_COLUMNS)


def _provenance(settings: Mapping[str, Any], sheet: Sheet, transcripts: pd.DataFrame) -> pd.DataFrame:
    language, decoding = settings["language"], dict(settings["decoding"])
    items = {
        "synthetic": str(settings["synthetic"]).lower(),
        "sheet": settings["sheet"],
        "sheet sha256": file_sha256(settings["sheet"]),
        "recordings": len(sheet.songs),
        "audio seconds": round(sheet.songs["seconds"].sum()),
        "audio digest": digest(sorted(sheet.songs["sha256"])),
        "engine": settings["engine"],
        "language": decoding.pop("language") or "detected for each recording",
        **{name.replace("_", " "): str(value) for name, value in decoding.items()},
        "voice activity detection": "off",
        "numbers": f"spelled out in {language}" if spells_numbers(language) else f"left as digits: no {language} rules",
        "spelling table": settings["spellings"] or "the shipped one",
        "spelling table sha256": file_sha256(settings["spellings"] or SHIPPED_SPELLINGS),
        "word list": settings["word_list"] or "none",
        "bootstrap draws": settings["bootstrap"],
    }
    for model, rows in transcripts.groupby("model", sort=False):
        items[f"{model} weights digest"] = ", ".join(sorted(set(rows["weights"])))
        items[f"{model} device"] = ", ".join(sorted(set(rows["device"])))
    return pd.DataFrame({"item": list(items), "value": list(items.values())})
