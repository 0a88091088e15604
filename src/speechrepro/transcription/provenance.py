"""The data and settings behind the study's tables."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from speechrepro.core.files import digest
from speechrepro.transcription.degradation import ORIGINAL
from speechrepro.transcription.numerals import spells_numbers
from speechrepro.transcription.sheet import LANGUAGE, Sheet


def _number_rules(languages: list[str]) -> str:
    return "; ".join(
        f"spelled out in {each}" if spells_numbers(each) else f"left as digits: no {each} rules" for each in languages
    )


def run_facts(
    study: Mapping[str, Any], sheet: Sheet, hashes: Mapping[str, str], recordings: pd.DataFrame
) -> dict[str, object]:
    language, decoding = study["language"], {**study["decoding"], "seed": study["seed"]}
    if LANGUAGE in sheet.songs:
        language = f"the sheet's, or else {language}"
    used = {
        *sheet.languages(study["language"]),
        *recordings.loc[recordings["condition"] == ORIGINAL, "language"].dropna(),
    }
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
        "numbers": _number_rules(sorted(used)),
        "scored by": " and ".join(sorted(set(recordings.loc[recordings["words"] > 0, "scored_by"]))) or "word",
        "spelling table": study["spellings"] or "the shipped one",
        "spelling table sha256": hashes["spellings"],
        "word list": study["word_list"] or "none",
        **({"word list sha256": hashes["word_list"]} if "word_list" in hashes else {}),
        "bootstrap draws": study["bootstrap"],
    }
