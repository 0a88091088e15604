"""The entries of `models`: a recogniser with its own way of decoding, or transcripts that were made elsewhere."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from speechrepro.core.errors import InputError, Problems
from speechrepro.core.inputs import Input, Inputs
from speechrepro.models.model import Model
from speechrepro.models.recognizers import WHISPER_ENGINES, DecodingOptions, find_recognizer, options_for
from speechrepro.transcription.imported import Imported, read_imported


@dataclass(frozen=True)
class Decoded:
    """`facts` are for the provenance."""

    name: str
    model: Model
    options: DecodingOptions
    facts: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class MadeElsewhere:
    name: str
    file: Input
    transcripts: Imported
    facts: dict[str, str]


def read_entries(
    study: Mapping[str, Any],
    inputs: Inputs,
    languages: Collection[str],
    seconds: Mapping[str, float] | None,
    problems: Problems,
) -> list[Decoded | MadeElsewhere]:
    """`languages` are those to decode, and `seconds` has each file_name's length, unless the sheet has problems."""
    given = [{"name": each, "model": each} if isinstance(each, str) else each for each in study["models"]]
    for name, count in Counter(each["name"] for each in given).items():
        if count > 1:
            problems.append(f"`transcription.models` has {count} entries named {name}; give each its own `name`")
    entries: list[Decoded | MadeElsewhere] = []
    for entry in given:
        with problems.gather():
            if entry.keys() - {"name", "decoding"} == {"model"}:
                entries.append(_decoded(entry, study, inputs, languages))
            elif entry.keys() - {"name", "columns"} != {"transcripts"}:
                forms = "`model` (and `decoding`), or else `transcripts` (and `columns`)"
                raise InputError(f"`transcription.models`: {entry['name']} needs {forms}")
            elif seconds is not None:
                entries.append(_made_elsewhere(entry, inputs, seconds))
    return entries


def _decoded(entry: Mapping[str, Any], study: Mapping[str, Any], inputs: Inputs, languages: Collection[str]) -> Decoded:
    model, *_ = [find_recognizer(entry["model"], inputs, study["engine"], each) for each in sorted(languages)]
    own = entry.get("decoding", {})
    if own and model.present and model.kind not in WHISPER_ENGINES:
        raise InputError(f"`transcription.models`: {entry['name']} is not a Whisper, so it takes no `decoding`")
    language = None if study["detect_language"] else study["language"]
    options = options_for(model, DecodingOptions(language, **study["decoding"] | own))
    facts = {"model": entry["model"]} if entry["model"] != entry["name"] else {}
    facts |= {"identity": model.files.identity if model.files else ""}
    facts |= {} if model.kind in WHISPER_ENGINES else {"engine": f"{model.kind}, which reads no decoding settings"}
    facts |= {key.replace("_", " "): str(value) for key, value in sorted(own.items())}
    return Decoded(entry["name"], model, options, facts)


def _made_elsewhere(entry: Mapping[str, Any], inputs: Inputs, seconds: Mapping[str, float]) -> MadeElsewhere:
    file = inputs.file(entry["transcripts"])
    transcripts = read_imported(file.path, seconds, entry.get("columns"))
    file.check_unchanged()  # it may have been saved between its hashing and its reading
    return MadeElsewhere(
        entry["name"], file, transcripts, {"transcripts": entry["transcripts"], "identity": file.identity}
    )
