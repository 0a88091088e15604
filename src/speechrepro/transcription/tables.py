"""The scoring job: gather every model's transcripts, and write the study's tables."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from speechrepro.core.inputs import Input
from speechrepro.core.items import Items
from speechrepro.core.outputs import write_table
from speechrepro.core.worker import Work
from speechrepro.report.failed import FAILED
from speechrepro.transcription.analysis import analyse
from speechrepro.transcription.decoding import read_transcripts
from speechrepro.transcription.degradation import ORIGINAL
from speechrepro.transcription.demo import SHEET
from speechrepro.transcription.imported import Imported
from speechrepro.transcription.losses import with_failed_models
from speechrepro.transcription.playback import write_playback
from speechrepro.transcription.provenance import run_facts
from speechrepro.transcription.sheet import Sheet, read_sheet
from speechrepro.transcription.sheet_files import VOCALS
from speechrepro.transcription.text import Spellings

COLUMNS = ["model", "condition", "seed", "file_name", "hypothesis", "language", "segments"]


def write_tables(
    work: Work,
    hashes: Mapping[str, str],
    models: Sequence[tuple[str, Mapping[str, str]]],
    conditions: Sequence[tuple[str, str]],
    seeds: Sequence[int],
    study: Mapping[str, Any],
    links: Sequence[str],
    imported: Mapping[str, Imported],
    spellings: tuple[dict[str, str], dict[str, str]],
    word_list: frozenset[str] = frozenset(),
    sheet_json: str = "",
    audio: Input | None = None,
) -> None:
    """Score each model's transcripts, and write the study's tables and what the report plays.

    hashes: of the files that the plan read. `imported` and the next three are what those held.
    models: the name of each, and its facts. `transcripts` has those not `imported`, with None for one that failed.
    conditions: the name of each, and the unit of its strength.
    study: the config's section, for the settings that score and those that the provenance shows.
    links: from the report to each recording.
    audio: the recordings, if they are to be copied. It is only given so that the job stops if one has changed.
    """
    if sheet_json:
        sheet = Sheet.from_json(sheet_json)
    else:
        file = work.files.file(work.input("demo") / SHEET)
        sheet, hashes = read_sheet(file.path, work.files), {**hashes, "sheet": file.identity}
    names = [name for name, _ in models]
    folders = dict(zip((name for name in names if name not in imported), work.input("transcripts"), strict=True))
    decoded = {name: Items(folder) for name, folder in folders.items() if folder}
    rows: list[tuple] = []
    for name in names:
        if name in decoded:
            rows += [(name, *row) for row in _decoded_rows(decoded[name], sheet, dict(conditions), seeds, study)]
        for file_name, (text, segments) in imported.get(name, {}).items():
            rows += [(name, ORIGINAL, seed, file_name, text, None, segments) for seed in seeds]
    transcripts, scoring = pd.DataFrame(rows, columns=COLUMNS), (Spellings(*spellings), word_list, study["bootstrap"])
    tables = analyse(sheet, transcripts, dict(conditions), study["language"], *scoring, made_once=list(imported))
    worst_first = tables["recordings"].query("condition == @ORIGINAL").groupby("file_name")["wer"].mean()
    to_copy = worst_first.sort_values(ascending=False, kind="stable").index if study["embed_audio"] else []
    write_playback(sheet.songs, links, to_copy, work.output)

    facts = run_facts(study, sheet, hashes, tables["recordings"])
    for name, own in models:
        facts |= {f"{name} {item}": value for item, value in own.items()}
        if name in folders:
            facts[f"{name} arithmetic"] = decoded[name].arithmetic if name in decoded else FAILED
    if failed := [name for name in folders if name not in decoded]:
        tables = with_failed_models(tables, names, failed)
    tables["transcription_provenance"] = pd.DataFrame({"item": list(facts), "value": list(facts.values())})
    for name, table in tables.items():
        write_table(table, work.output / "tables" / f"{name}.csv")


def _decoded_rows(
    items: Items, sheet: Sheet, conditions: Iterable[str], seeds: Sequence[int], study: Mapping[str, Any]
) -> Iterator[tuple]:
    """The transcripts are named by their audio's content. These rows name them by the sheet's."""
    takes = {(row.seed, row.given, row.sha256, row.condition): row for row in read_transcripts(items).itertuples()}
    given = sheet.languages_to_decode(study["language"], study["detect_language"])
    for condition in conditions:
        column, applied = (VOCALS, ORIGINAL) if condition == VOCALS else ("sha256", condition)
        for seed in seeds:
            for file_name, sha256, language in zip(sheet.songs["file_name"], sheet.songs[column], given, strict=True):
                take = takes.get((seed, language, sha256, applied)) or takes[None, language, sha256, applied]
                yield condition, seed, file_name, take.hypothesis, take.language, take.segments
