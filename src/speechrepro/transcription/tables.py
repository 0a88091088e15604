"""From a sheet and its transcripts to the study's tables."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from speechrepro.core.files import digest
from speechrepro.core.items import Items
from speechrepro.core.outputs import write_table
from speechrepro.core.progress import progress
from speechrepro.core.worker import Work
from speechrepro.report.failed import FAILED, FAILED_ROW, STATUS
from speechrepro.transcription.decoding import read_transcripts
from speechrepro.transcription.degradation import ORIGINAL
from speechrepro.transcription.demo import SHEET
from speechrepro.transcription.effects import effect_table
from speechrepro.transcription.groups import metric_table
from speechrepro.transcription.lyrics import what_is_sung
from speechrepro.transcription.numerals import spells_numbers
from speechrepro.transcription.pairing import normalise_pair
from speechrepro.transcription.scoring import Chunk, compare, has_credits, has_loop, rates
from speechrepro.transcription.sheet import Sheet, read_sheet
from speechrepro.transcription.text import (
    Spellings,
    culture_share,
    is_by_character,
    normalise,
)

CONFUSIONS_PER_MODEL = 100
ALIGNMENT_COLUMNS = ["model", "file_name", "position", "operation", "reference", "hypothesis"]
# The columns that a failed model's rows have. Without any, it has one row.
SAME_FOR_EVERY_MODEL = {
    "transcription": ["condition", "feature", "level", "metric", "recordings", "degradation", "strength", "unit"],
    "recordings": ["condition", "file_name"],
    "transcription_effects": ["feature"],
    "transcription_confusions": [],
    "transcription_alignments": [],
}
NEEDS_EVERY_MODEL = "no p-value or rank: the correction covers every model, and one failed"
Alignments = dict[tuple[str, str], list[Chunk]]


def write_tables(
    work: Work,
    hashes: Mapping[str, str],
    models: Sequence[tuple[str, str]],
    conditions: Sequence[tuple[str, str]],
    study: Mapping[str, Any],
    spellings: tuple[dict[str, str], dict[str, str]],
    word_list: frozenset[str] = frozenset(),
    sheet_json: str = "",
) -> None:
    """Score each model's `transcripts`, and write the study's tables.

    hashes: of the files that the plan read. The last three arguments are what those held. The demo has no `sheet` yet.
    models: the name and identity of each, in the order of `transcripts`, where one that failed is None.
    conditions: the name of each, and the unit of its strength.
    study: the config's section, for the settings that score and those that the provenance shows.
    """
    if sheet_json:
        sheet = Sheet.from_json(sheet_json)
    else:
        file = work.files.file(work.input("demo") / SHEET)
        sheet, hashes = read_sheet(file.path, work.files), {**hashes, "sheet": file.identity}
    folders = {name: folder for (name, _), folder in zip(models, work.input("transcripts"), strict=True)}
    decoded = {name: Items(folder) for name, folder in folders.items() if folder}
    failed = [name for name in folders if name not in decoded]
    transcripts = pd.concat(read_transcripts(items).assign(model=name) for name, items in decoded.items())
    language, draws = study["language"], study["bootstrap"]
    tables = analyse(sheet, transcripts, dict(conditions), language, Spellings(*spellings), word_list, draws, failed)
    facts = _provenance(study, sheet, hashes, tables["recordings"])
    for name, identity in models:
        facts |= {
            f"{name} identity": identity,
            f"{name} arithmetic": FAILED if name in failed else decoded[name].arithmetic,
        }
    tables["transcription_provenance"] = pd.DataFrame({"item": list(facts), "value": list(facts.values())})
    for name, table in tables.items():
        write_table(table, work.output / "tables" / f"{name}.csv")


def analyse(
    sheet: Sheet,
    transcripts: pd.DataFrame,
    conditions: Mapping[str, str],
    language: str,
    spellings: Spellings,
    listed: frozenset[str],
    draws: int,
    failed: Sequence[str] = (),
) -> dict[str, pd.DataFrame]:
    """`transcripts` has a hypothesis for each model, condition and sha256. `conditions` gives each one's unit.

    Numbers may also be read in the `language` that a recording's original was decoded in, where `transcripts` has that.
    The models that `failed` have no transcripts, and get rows that say so.
    """
    songs, features = sheet.songs, sheet.features.copy()
    lyrics = [what_is_sung(text) for text in songs["transcription"]]
    models = list(transcripts["model"].unique())
    languages = _languages(transcripts, songs["sha256"], language)
    if listed:
        references = (normalise(text, language) for text in lyrics)
        features["CSl"] = features["CSl"].fillna(pd.Series([culture_share(r, listed) for r in references], songs.index))
    heard = transcripts.set_index(["model", "condition", "sha256"])["hypothesis"].to_dict()
    counts, recordings = {}, []
    alignments: Alignments = {}
    for model, condition in progress([(m, c) for m in models for c in conditions], "scoring"):
        written = [heard[model, condition, sha256] for sha256 in songs["sha256"]]
        pairs = list(map(normalise_pair, lyrics, written, [language] * len(lyrics), languages[model]))
        counted, chunks = zip(*(compare(*pair, spellings, listed) for pair in pairs), strict=True)
        counts[model, condition] = pd.DataFrame(counted, songs.index)
        if condition == ORIGINAL:
            alignments |= {(model, name): aligned for name, aligned in zip(songs["file_name"], chunks, strict=True)}
        columns = {"model": model, "condition": condition, "file_name": songs["file_name"]}
        columns |= {**rates(counts[model, condition]), "hypothesis": written, **counts[model, condition]}
        columns |= {"loop": [has_loop(*pair) for pair in pairs], "credits": [has_credits(*pair) for pair in pairs]}
        columns |= {"language": languages[model], "scored_by": [_unit(reference) for reference, _ in pairs]}
        recordings.append(pd.DataFrame(columns))
    wers = {model: pd.Series(rates(counts[model, ORIGINAL])["wer"], songs.index) for model in models}
    units = {_unit(text) for text in lyrics if text.strip()} or {"word"}
    tables = {
        "transcription": metric_table(counts, features, draws, conditions).assign(
            scored_by=" and ".join(sorted(units))
        ),
        "recordings": pd.concat(recordings),
        "transcription_effects": effect_table(wers, features),
        "transcription_confusions": _confusions(alignments),
        "transcription_alignments": _alignments(alignments),
        "transcription_features": songs[["file_name"]].join(features),
    }
    return _with_failed_models(tables, failed) if failed else tables


def _with_failed_models(tables: Mapping[str, pd.DataFrame], failed: Sequence[str]) -> dict[str, pd.DataFrame]:
    """Holm's correction covers every model, so the others keep their effects but lose what rests on a p-value."""
    effects = tables["transcription_effects"].astype({"significant": "boolean"}).reset_index(drop=True)
    tested = effects["effect"].notna()
    effects.loc[tested, ["rank", "p_adjusted", "significant"]] = None
    effects.loc[tested, "note"] = NEEDS_EVERY_MODEL
    effects[STATUS] = tested.map({True: FAILED, False: ""})
    by_model = effects.groupby("model", sort=False)
    effects = pd.concat(rows.sort_values("effect", key=abs, ascending=False, kind="stable") for _, rows in by_model)
    marked = {**tables, "transcription_effects": effects}
    for name, columns in SAME_FOR_EVERY_MODEL.items():
        table = marked[name]
        first = table.loc[table["model"] == effects["model"].iloc[0], columns] if columns else pd.DataFrame(index=[0])
        marked[name] = pd.concat([table, *(first.assign(model=model, **FAILED_ROW) for model in failed)])
    return marked


def _languages(transcripts: pd.DataFrame, hashes: pd.Series, default: str) -> dict[str, list[str]]:
    """For each model, the language of each recording."""
    originals = transcripts[transcripts["condition"] == ORIGINAL].reindex(columns=["model", "sha256", "language"])
    decoded_in = originals.dropna().set_index(["model", "sha256"])["language"].to_dict()
    return {model: [decoded_in.get((model, each), default) for each in hashes] for model in originals["model"].unique()}


def _unit(lyrics: str) -> str:
    return "character" if is_by_character(lyrics) else "word"


def _confusions(alignments: Alignments) -> pd.DataFrame:
    counted: dict[str, Counter] = {model: Counter() for model, _ in alignments}
    for (model, _), chunks in alignments.items():
        for chunk in chunks:
            if chunk.operation == "substitution":
                counted[model].update(zip(chunk.reference, chunk.hypothesis, strict=True))
    rows = [(model, *pair, n) for model in counted for pair, n in counted[model].most_common(CONFUSIONS_PER_MODEL)]
    return pd.DataFrame(rows, columns=["model", "reference", "hypothesis", "count"])


def _alignments(alignments: Alignments) -> pd.DataFrame:
    rows = [
        (model, name, position, chunk.operation, " ".join(chunk.reference), " ".join(chunk.hypothesis))
        for (model, name), chunks in alignments.items()
        for position, chunk in enumerate(chunks)
    ]
    return pd.DataFrame(rows, columns=ALIGNMENT_COLUMNS)


def _number_rules(languages: list[str]) -> str:
    return "; ".join(
        f"spelled out in {each}" if spells_numbers(each) else f"left as digits: no {each} rules" for each in languages
    )


def _provenance(
    study: Mapping[str, Any], sheet: Sheet, hashes: Mapping[str, str], recordings: pd.DataFrame
) -> dict[str, object]:
    language, decoding = study["language"], {**study["decoding"], "seed": study["seed"]}
    return {
        "synthetic": str(study["sheet"] == "demo").lower(),
        "sheet": study["sheet"],
        "sheet sha256": hashes["sheet"],
        "recordings": len(sheet.songs),
        "audio seconds": round(sheet.songs["seconds"].sum()),
        "audio digest": digest(sorted(sheet.songs["sha256"])),
        "engine": study["engine"],
        "language": "detected for each recording" if study["detect_language"] else language,
        **{name.replace("_", " "): str(decoding[name]) for name in sorted(decoding)},
        "voice activity detection": "off",
        "numbers": _number_rules(sorted({language, *recordings["language"].dropna()})),
        "scored by": " and ".join(sorted(set(recordings.loc[recordings["words"] > 0, "scored_by"]))) or "word",
        "spelling table": study["spellings"] or "the shipped one",
        "spelling table sha256": hashes["spellings"],
        "word list": study["word_list"] or "none",
        **({"word list sha256": hashes["word_list"]} if "word_list" in hashes else {}),
        "bootstrap draws": study["bootstrap"],
    }
