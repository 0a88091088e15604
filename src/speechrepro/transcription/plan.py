"""The study's jobs: speak the demo if asked, decode with each model, and score. The user's files are checked first."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from speechrepro.core.errors import Problems
from speechrepro.core.files import digest
from speechrepro.core.inputs import Input, Inputs
from speechrepro.core.items import Locations, hashed
from speechrepro.core.jobs import Cost, Job, Stage
from speechrepro.core.study import Context, Plan
from speechrepro.models.model import Model
from speechrepro.models.recognizers import DecodingOptions, find_recognizer
from speechrepro.models.voices import find_voice
from speechrepro.transcription.decoding import Conditions, item_names
from speechrepro.transcription.degradation import DEGRADATIONS, ORIGINAL, list_conditions
from speechrepro.transcription.demo import LENGTH_SCALE, VOICE
from speechrepro.transcription.lyrics import sung_lyrics
from speechrepro.transcription.sheet import read_sheet
from speechrepro.transcription.text import SHIPPED_SPELLINGS, read_spellings, read_word_list

DEMO = Stage("transcription_demo", "speechrepro.transcription.demo:make_sheet", version=1)
DECODE = Stage("transcription_decode", "speechrepro.transcription.decoding:decode", version=3)
SCORE = Stage("transcription_score", "speechrepro.transcription.tables:write_tables")

DEMO_SECONDS = 8
SMALL_PARAMETERS = 244e6
BASIS = (
    "lengths from the sheet's audio, once per degradation; whisper-small's rate, which is assumed until "
    "`speechrepro doctor` has run, scaled by size for the others"
)
NO_SHEET = (
    "transcription: set `transcription.sheet` to a sheet of annotated songs (docs/annotating.md); the study's own "
    "is docs/files/whisper/prEval/metadata.csv in github.com/JoanCG/joancg.github.io, with its audio beside it"
)


def plan_study(context: Context) -> Plan:
    study, problems = context.config["transcription"], Problems()
    for name in study["degradations"]:
        with problems.gather():
            DEGRADATIONS.code(name)
    if study["sheet"] is None:
        problems.check()
        return Plan(None, left_out=[NO_SHEET])
    models = []
    for name in study["models"]:
        with problems.gather():
            models.append(find_recognizer(name, context.inputs, study["engine"], study["language"]))
    files, contents, seconds = _read_files(study, context.inputs, problems)
    problems.check()

    demo = {}
    if study["sheet"] == "demo":
        demo["demo"] = _plan_demo(context, study["demo_recordings"])
        seconds = {str(number): DEMO_SECONDS for number in range(study["demo_recordings"])}
    conditions = list_conditions(study["degradations"])
    decoded = [_plan_decoding(context, model, files.get("audio"), demo, seconds, conditions) for model in models]
    transcripts = len(models) * len(seconds) * len(conditions)
    units = [(name, "" if name == ORIGINAL else DEGRADATIONS[name.partition(":")[0]].unit) for name in conditions]
    identities = [(model.name, model.files and model.files.identity) for model in models]
    hashes = {name: file.identity for name, file in files.items()}
    tables = context.job(
        SCORE,
        settings={"hashes": hashes, "models": identities, "conditions": units, "study": study},
        hints=contents,
        inputs={"transcripts": decoded, **demo},
        cost=Cost(10 + 0.015 * transcripts, megabytes=1000 + 0.1 * transcripts, disk_bytes=1e4 * transcripts),
    )
    return Plan(
        tables,
        speech_hours=sum(seconds.values()) * len(conditions) / 3600,
        download_bytes=4 * sum(model.parameters for model in models if model.from_hub),
        basis=BASIS,
        can_score=_has_transcripts,
    )


def _has_transcripts(inputs: Mapping[str, Any]) -> bool:
    return any(inputs["transcripts"]) and inputs.get("demo", "a sheet of the user's") is not None


def _read_files(
    study: Mapping[str, Any], inputs: Inputs, problems: Problems
) -> tuple[dict[str, Input], dict[str, Any], dict[str, float]]:
    """The files that decide the scores, what they hold, and the length of each recording by its hash.

    Scoring is handed what they hold now, so the user can go on annotating while the run lasts.
    """
    files, seconds = {}, {}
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
            files["sheet"] = inputs.file(study["sheet"])
            sheet = read_sheet(files["sheet"].path, inputs)
            files |= {"audio": _in_order(sheet.audio), "label_tracks": _in_order(sheet.label_tracks)}
            files["lyric_files"] = _in_order(sheet.lyric_files)
            sung_lyrics(sheet.songs["transcription"], files["sheet"].path)
            contents["sheet_json"] = sheet.to_json()
            seconds = dict(zip(sheet.songs["sha256"], sheet.songs["seconds"], strict=True))
    with problems.gather():
        for name in files.keys() - {"audio"}:  # one that was saved between its hashing and its reading
            files[name].check_unchanged()
    return files, contents, seconds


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
    model: Model,
    audio: Input | None,
    demo: Mapping[str, Job],
    seconds: Mapping[str, float],
    conditions: Sequence[str],
) -> Job:
    study = context.config["transcription"]
    options = DecodingOptions(
        None if study["detect_language"] else study["language"], study["seed"], **study["decoding"]
    )
    # A degradation in `uses` would be in every transcript's key. It goes into the names of its own items instead.
    degradations = {name: DEGRADATIONS.code(name.partition(":")[0]) for name in conditions if name != ORIGINAL}
    edits = {ORIGINAL: None} | {name: context.source.local_edit(code) for name, code in degradations.items()}
    in_any_order = audio and replace(audio, identity=digest(sorted(seconds)))
    job = context.job(
        DECODE,
        model.name,
        settings={"model": model, "options": options, "audio": in_any_order, "conditions": edits},
        inputs=demo,
        uses=model.code,
        items=(model, options),
        cost=_decoding_cost(context, model, [*seconds.values()] * len(conditions)),
    )
    watched = {code.target: context.source.fingerprint(code.target) for code in degradations.values()}
    job = replace(job, code={**job.code, **watched})  # so that a job stops if one is edited during the run
    count = min(context.jobs_for(job.cost), len(seconds) * len(conditions))
    if (
        count > 1
        and context.jobs_for(_decoding_cost(context, model, _left_to_decode(context, job, seconds, edits))) == 1
    ):
        return job  # one more song queues one job, however large the sheet
    return job.in_parts(count)


def _left_to_decode(context: Context, job: Job, seconds: Mapping[str, float], conditions: Conditions) -> list[float]:
    """The lengths of the transcripts that the store lacks, in the arithmetic that it has most of."""
    names = item_names(seconds, conditions)
    wanted, lengths = hashed(names.values()), [seconds[sha256] for sha256, _ in names]
    lacks = [Locations.find(folder, wanted).shard < 0 for folder in context.stores.items(job).glob("*/")]
    left = ([length for length, absent in zip(lengths, each, strict=True) if absent] for each in lacks)
    return min(left, key=sum, default=lengths)


def _decoding_cost(context: Context, model: Model, seconds: Sequence[float]) -> Cost:
    heard, size = sum(max(each, model.window_seconds) for each in seconds), model.parameters / SMALL_PARAMETERS
    return Cost(
        cpu_seconds=heard * size / context.rates["cpu"].song_seconds,
        gpu_seconds=heard * math.sqrt(size) / context.rates["cuda"].song_seconds,
        megabytes=2500 + 12e-6 * model.parameters + 0.8 * max(seconds, default=0),
        # The fast engine's integer kernels use one core, so small models gain more from running side by side.
        threads=4 if model.parameters > 500e6 else 1,
    )
