"""Where a run differs from the paper, from its settings and from what it found in its data."""

import re
from collections.abc import Iterator
from typing import Any

from speechrepro.core.files import digest
from speechrepro.retrieval.corpora import LIBRITTS_SUBSETS
from speechrepro.retrieval.papers import LIBRITTS_P_SHA256, PAPER
from speechrepro.retrieval.vocabulary import EPOCHS, LAST_LAYER, RATES, WIDTHS

Setting = tuple[str, str, Any]  # stage, name, value

# The corpus is licensed and the paper names no release, so its labels have no known checksum.
FEWEST_MSP_ROWS = 20_000
LIBRITTS_SPEAKERS = 247 + 904 + 40 + 39  # in the four subsets
EXCLUDED_SPEAKERS_DIGEST = "021192ca0af01613"
PAPER_GRID = {"widths": WIDTHS, "rates": RATES, "epochs": EPOCHS}
# These hold for every run, and leave it comparable.
DEVIATIONS = (
    "The paper names no release of MSP-Podcast, nor how it spelled ids, so that panel may not be the authors'.",
    "The pairs behind prevalence and AUROC, the order of training queries and the bootstrap are drawn afresh.",
    "Calibration is fitted by Newton's method on finely binned pairs, so its probabilities differ slightly.",
)


def find_departures(
    name: str, settings: dict[str, Any], grid: dict[str, Any], facts: dict[str, Any]
) -> list[tuple[str, str, str, str]]:
    """Stage, setting, used and paper, with the earliest stage first."""
    if settings["format"] not in PAPER or (name in PAPER and name != settings["format"]):
        used = "generated speech" if settings["format"] == "demo" else f"a corpus of the format {settings['format']}"
        return [("panel", "corpus", used, "MSP-Podcast and LibriTTS-P")]
    papers = {setting: value for _, setting, value in _describe(PAPER[settings["format"]], PAPER_GRID)}
    changed = [
        (stage, setting, _words(value), _words(papers.get(setting)))
        for stage, setting, value in _describe(settings, grid)
        if _words(value) != _words(papers.get(setting))
    ]
    return [("panel", *row) for row in _data_departures(settings, facts)] + changed


def _data_departures(settings: dict[str, Any], facts: dict[str, Any]) -> Iterator[tuple[str, str, str]]:
    if settings["format"] == "libritts_p":
        if facts["metadata sha256"] != LIBRITTS_P_SHA256:
            yield "metadata SHA-256", facts["metadata sha256"], LIBRITTS_P_SHA256
        if facts["subsets"] != _words(LIBRITTS_SUBSETS):
            yield "LibriTTS-R subsets", facts["subsets"], _words(LIBRITTS_SUBSETS)
        if digest(facts["excluded speakers"]) != EXCLUDED_SPEAKERS_DIGEST:
            yield "excluded speakers", facts["excluded speakers"] or "none", "LibriTTS-P's list"
        if settings.get("root"):  # downloads are held to their checksums
            yield from _own_copy_departures(facts)
    elif facts["rows"] < FEWEST_MSP_ROWS:
        yield "labelled utterances", f"{facts['rows']:,}", f"a whole release, of over {FEWEST_MSP_ROWS:,}"
    distinct, total = facts["panel distinct recordings"], facts["panel utterances"]
    if distinct < 0.99 * total:  # a real corpus may repeat the odd clip
        yield "distinct recordings in the panel", f"{distinct:,} of {total:,}", "one for each utterance"


def _own_copy_departures(facts: dict[str, Any]) -> Iterator[tuple[str, str, str]]:
    """A part of LibriTTS-R gives another panel. LibriTTS has the same layout and file names, and other audio."""
    if facts["speakers with audio"] < LIBRITTS_SPEAKERS:
        yield "speakers with audio", f"{facts['speakers with audio']:,}", f"{LIBRITTS_SPEAKERS:,}"
    if facts["usable rows without audio"]:
        yield "usable rows without audio", f"{facts['usable rows without audio']:,}", "none"
    if not re.search("libri.?tts.?r(?![a-z])", facts["audio folder"], re.IGNORECASE):
        yield "audio folder", facts["audio folder"], "LibriTTS_R"


def _describe(settings: dict[str, Any], grid: dict[str, Any]) -> Iterator[Setting]:
    panel, attributes = settings["panel"], settings["attributes"]
    yield "panel", "speakers per role", panel["speakers"]
    yield "panel", "utterances per speaker", panel["utterances"]
    yield "panel", "references per speaker", panel["references"]
    yield "panel", "panel seed", panel["seed"]
    yield "panel", "candidates pooled by", settings["pool_by"]
    yield "panel", "attributes", list(attributes)
    for name, attribute in attributes.items():
        yield "panel", f"{name} column", attribute["column"]
        yield "panel", f"{name} threshold", float(attribute["threshold"])  # it decides counts and prevalences
    yield "panel", "pairs sampled", settings["pairs"]["most"]
    yield "encoders", "re-split seeds", settings["resplits"]
    for use in ("speaker", "attribute"):
        encoder = settings[f"{use}_encoder"]
        yield "encoders", f"{use} encoder", encoder["model"]
        yield "encoders", f"{use} encoder's layer", "last" if encoder["layer"] == LAST_LAYER else encoder["layer"]
    yield "encoders", "speaker embeddings standardised", "yes" if settings["speaker_encoder"]["standardize"] else "no"
    yield "calibration", "pair seed", settings["pairs"]["seed"]
    yield "calibration", "seed of the speaker's own pairs", settings["pairs"]["speaker_seed"]
    yield "composers", "composer seeds", settings["seeds"]
    yield "composers", "widths tried", grid["widths"]
    yield "composers", "learning rates tried", grid["rates"]
    yield "composers", "epochs tried", sorted(grid["epochs"])


def _words(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(map(str, value)) or "none"
    return "none" if value is None else str(value)
