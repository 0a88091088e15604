"""The study's jobs: speak the demo if asked, decode with each model, and score. The user's files are checked first."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from speechrepro.core.errors import InputError, Problems
from speechrepro.core.files import digest
from speechrepro.core.inputs import Input, Inputs
from speechrepro.core.items import Locations, hashed
from speechrepro.core.jobs import Cost, Job, Stage
from speechrepro.core.study import Context, Plan
from speechrepro.models.voices import find_voice
from speechrepro.transcription.decoding import Source, Take, draws_at_random, item_names
from speechrepro.transcription.degradation import DEGRADATIONS, ORIGINAL, list_conditions
from speechrepro.transcription.demo import LENGTH_SCALE, VOICE, verse_names
from speechrepro.transcription.entries import Decoded, MadeElsewhere, read_entries
from speechrepro.transcription.languages import REMEDY, language_code
from speechrepro.transcription.playback import MOST_SECONDS, links_from
from speechrepro.transcription.sheet import Sheet, read_sheet
from speechrepro.transcription.sheet_files import VOCALS
from speechrepro.transcription.text import SHIPPED_SPELLINGS, read_spellings, read_word_list

DEMO = Stage("transcription_demo", "speechrepro.transcription.demo:make_sheet", version=2)
DECODE = Stage("transcription_decode", "speechrepro.transcription.decoding:decode", version=3)
SCORE = Stage("transcription_score", "speechrepro.transcription.tables:write_tables")

DEMO_SECONDS, LONGEST_VERSE_SECONDS = 8, 30
SMALL_PARAMETERS = 244e6
BASIS = (
    "lengths from the sheet's audio, once per degradation and seed; whisper-small's rate, which is assumed until "
    "`speechrepro doctor` has run, scaled by size for the others"
)
NO_SHEET = (
    "transcription: set `transcription.sheet` to a sheet of annotated songs (docs/annotating.md); the study's own "
    "is docs/files/whisper/prEval/metadata.csv in github.com/JoanCG/joancg.github.io, with its audio beside it"
)


def plan_study(context: Context) -> Plan:
    study, problems = context.config["transcription"], Problems()
    if not (language := language_code(study["language"])):
        raise InputError(f"`transcription.language`: {study['language']!r} {REMEDY}")
    study = {**study, "language": language}
    for name in study["degradations"]:
        with problems.gather():
            DEGRADATIONS.code(name)
    if study["sheet"] is None:
        problems.check()
        return Plan(None, left_out=[NO_SHEET])
    files, contents, sheet = _read_files(study, context.inputs, problems)
    lengths = dict(zip(sheet.songs["file_name"], sheet.songs["seconds"], strict=True)) if sheet else None
    if study["sheet"] == "demo":
        lengths = dict.fromkeys(verse_names(study["demo_recordings"]), LONGEST_VERSE_SECONDS)
    entries = read_entries(
        study, context.inputs, set(sheet.languages(language) if sheet else [language]), lengths, problems
    )
    problems.check()

    demo = {} if sheet else {"demo": _plan_demo(context, study["demo_recordings"])}
    seconds = _sources(sheet, study) if sheet else {Source(name, language): DEMO_SECONDS for name in lengths or ()}
    audio = files.get("audio")
    seeds = study["seed"] if isinstance(study["seed"], list) else [study["seed"]]
    conditions, models = list_conditions(study["degradations"]), [e for e in entries if isinstance(e, Decoded)]
    decoded = [_plan_decoding(context, entry, audio, demo, seconds, conditions, seeds) for entry in models]

    units = [(name, "" if name == ORIGINAL else DEGRADATIONS[name.partition(":")[0]].unit) for name in conditions]
    units[1:1] = [(VOCALS, "")] if sheet and sheet.vocals else []
    imported = {entry.name: entry.transcripts for entry in entries if isinstance(entry, MadeElsewhere)}
    settings = {"hashes": {name: file.identity for name, file in files.items()}, "study": study, "seeds": seeds}
    settings |= {"models": [(entry.name, entry.facts) for entry in entries], "conditions": units}
    settings |= {"links": links_from(context.config["results"], sheet.songs["path"] if sheet else [])}
    transcripts = len(entries) * len(lengths or ()) * len(units) * len(seeds)
    copying = study["embed_audio"] * min(MOST_SECONDS, sum(seconds.values())) / 30
    tables = context.job(
        SCORE,
        settings=settings,
        hints={**contents, "imported": imported, "audio": audio if study["embed_audio"] else None},
        inputs={"transcripts": decoded, **demo},
        cost=Cost(10 + 0.015 * transcripts + copying, megabytes=1000 + 0.1 * transcripts, disk_bytes=1e4 * transcripts),
    )
    return Plan(
        tables,
        speech_hours=sum(length * (len(conditions) if each.is_mix else 1) for each, length in seconds.items()) / 3600,
        download_bytes=4 * sum({e.model.folder: e.model.parameters for e in models if e.model.from_hub}.values()),
        basis=BASIS,
        can_score=partial(_has_transcripts, bool(imported)),
    )


def _has_transcripts(has_imported: bool, inputs: Mapping[str, Any]) -> bool:
    return (has_imported or any(inputs["transcripts"])) and inputs.get("demo", "a sheet of the user's") is not None


def _read_files(
    study: Mapping[str, Any], inputs: Inputs, problems: Problems
) -> tuple[dict[str, Input], dict[str, Any], Sheet | None]:
    """The files that decide the scores, what they hold, and the user's sheet.

    Scoring is handed what they hold now, so the user can go on annotating while the run lasts.
    """
    files, sheet = {}, None
    contents: dict[str, Any] = {}
    with problems.gather():
        files["spellings"] = inputs.file(study["spellings"] or SHIPPED_SPELLINGS)
        spellings = read_spellings(files["spellings"].path, study["language"])
        contents["spellings"] = spellings.words, spellings.endings
    if study["word_list"]:
        with problems.gather():
            files["word_list"] = inputs.file(study["word_list"])
            contents["word_list"] = read_word_list(files["word_list"].path, study["language"])
    if study["sheet"] != "demo":
        with problems.gather():
            table = None if Path(study["sheet"]).expanduser().is_dir() else inputs.file(study["sheet"])
            sheet = read_sheet(study["sheet"], inputs, study["columns"], study["audio_folder"], study["lyrics_folder"])
            files["sheet"] = table or Input(digest(list(sheet.songs["file_name"])), Path(study["sheet"]))
            files |= {"audio": _in_order([*sheet.audio, *sheet.vocals]), "label_tracks": _in_order(sheet.label_tracks)}
            files["lyric_files"] = _in_order(sheet.lyric_files)
            contents["sheet_json"] = sheet.to_json()
    with problems.gather():
        for name in files.keys() - {"audio"}:  # one that was saved between its hashing and its reading
            files[name].check_unchanged()
    return files, contents, sheet


def _sources(sheet: Sheet, study: Mapping[str, Any]) -> dict[Source, float]:
    """What there is to transcribe, with its length."""
    songs, languages = sheet.songs, sheet.languages_to_decode(study["language"], study["detect_language"])
    return {
        Source(sha256, language, column != VOCALS): seconds
        for column in songs.columns.intersection(["sha256", VOCALS])
        for sha256, language, seconds in zip(songs[column], languages, songs["seconds"], strict=True)
    }


def _in_order(files: Sequence[Input]) -> Input:
    """Several files as one input, identified by their content and order, and not by their names."""
    return Input(digest([file.identity for file in files]), Path(), tuple(file.files[0] for file in files))


def _plan_demo(context: Context, count: int) -> Job:
    voice = find_voice("piper", VOICE, context.inputs, length_scale=LENGTH_SCALE)
    return context.job(
        DEMO,
        settings={"voice": voice, "count": count},
        uses=[*voice.code, DEGRADATIONS.code("white_noise")],
        cost=Cost(count, megabytes=1500),
    )


def _plan_decoding(
    context: Context,
    entry: Decoded,
    audio: Input | None,
    demo: Mapping[str, Job],
    seconds: Mapping[Source, float],
    conditions: Sequence[str],
    seeds: Sequence[int],
) -> Job:
    model, options = entry.model, entry.options
    # A degradation in `uses` would be in every transcript's key. It goes into the names of its own items instead.
    degradations = {name: DEGRADATIONS.code(name.partition(":")[0]) for name in conditions if name != ORIGINAL}
    edits = {ORIGINAL: None} | {name: context.source.local_edit(code) for name, code in degradations.items()}
    names = item_names(seconds, edits, seeds, draws_at_random(model, options))
    by_hash = {source.sha256: length for source, length in seconds.items()}
    lengths = [by_hash[take.sha256] for take in names]
    settings: dict[str, Any] = {"model": model, "options": options, "conditions": edits, "seeds": sorted(seeds)}
    settings["audio"] = audio and replace(audio, identity=digest(sorted(by_hash)))  # in any order
    settings["sources"] = sorted(seconds, key=str) if audio else []
    job = context.job(
        DECODE,
        entry.name,
        settings=settings,
        inputs=demo,
        uses=model.code,
        items=(model, replace(options, language=None)),  # the language and the seed are in each item's name
        cost=_decoding_cost(context, entry, lengths),
    )
    watched = {code.target: context.source.fingerprint(code.target) for code in degradations.values()}
    job = replace(job, code={**job.code, **watched})  # so that a job stops if one is edited during the run
    count = min(context.jobs_for(job.cost), len(names))
    if count > 1 and context.jobs_for(_decoding_cost(context, entry, _left(context, job, names, lengths))) == 1:
        return job  # one more song queues one job, however large the sheet
    return job.in_parts(count)


def _left(context: Context, job: Job, names: Mapping[Take, str], lengths: list[float]) -> list[float]:
    """The lengths of the transcripts that the store lacks, in the arithmetic that it has most of."""
    wanted = hashed(names.values())
    lacks = [Locations.find(folder, wanted).shard < 0 for folder in context.stores.items(job).glob("*/")]
    left = ([length for length, absent in zip(lengths, each, strict=True) if absent] for each in lacks)
    return min(left, key=sum, default=lengths)


def _decoding_cost(context: Context, entry: Decoded, seconds: Sequence[float]) -> Cost:
    model, width = entry.model, max(entry.options.beam_size or 1, entry.options.best_of or 1)
    # Texts that are searched side by side share the encoder and each pass over the weights.
    heard = sum(max(each, model.window_seconds) for each in seconds) * math.sqrt(width)
    size = model.parameters / SMALL_PARAMETERS
    return Cost(
        cpu_seconds=heard * size / context.rates["cpu"].song_seconds,
        gpu_seconds=heard * math.sqrt(size) / context.rates["cuda"].song_seconds,
        megabytes=2500 + 12e-6 * model.parameters + 0.8 * max(seconds, default=0),
        # The fast engine's integer kernels use one core, so small models gain more from running side by side.
        threads=4 if model.parameters > 500e6 else 1,
    )
