"""The paper: its settings for each corpus, where a run departs from them, its claims, and when a figure matches."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

from speechrepro.core.downloads import Url
from speechrepro.core.files import digest
from speechrepro.report.failed import NEEDS_FAILED_JOB, is_failed
from speechrepro.report.paper import (
    FRACTION,
    PERCENT,
    POINTS,
    Claim,
    Departure,
    Finding,
    Paper,
    Row,
    both_intervals,
    describe_departures,
    half_width,
)
from speechrepro.report.results import Results
from speechrepro.retrieval.corpora import LIBRITTS_SUBSETS
from speechrepro.retrieval.headlines import headlines
from speechrepro.retrieval.vocabulary import EPOCHS, LAST_LAYER, RATES, USES, WIDTHS

ECAPA = "speechbrain/spkrec-ecapa-voxceleb"
LIBRITTS_P_SHA256 = "ff118bdb8cdac08cdb103409920626afff0315b9449d89a644a1282889dbe064"
_LIBRITTS_P = "https://github.com/line/LibriTTS-P/raw/main/data"
LIBRITTS_METADATA = Url(
    "libritts-p-metadata", f"{_LIBRITTS_P}/metadata_w_style_prompt_tags_v230922.csv", f"sha256:{LIBRITTS_P_SHA256}"
)
LIBRITTS_EXCLUDED = Url("libritts-p-excluded", f"{_LIBRITTS_P}/excluded_spk_list.txt")
LIBRITTS_AUDIO = tuple(
    Url(f"libritts-r-{subset}", f"https://www.openslr.org/resources/141/{subset}.tar.gz", f"md5:{md5}", unpack=True)
    for subset, md5 in (
        ("train_clean_100", "6df668d8f5f33e70876bfa33862ad02b"),
        ("train_clean_360", "382eb3e64394b3da6a559f864339b22c"),
        ("dev_clean", "2c1f5312914890634cc2d15783032ff3"),
        ("test_clean", "4d373d453eb96c0691e598061bbafab7"),
    )
)

_SPEAKER_ENCODER = {"model": ECAPA, "layer": LAST_LAYER, "standardize": False}
CORPORA: dict[str, dict[str, Any]] = {
    "msp_podcast": {
        "format": "msp_podcast",
        "pool_by": None,
        "panel": {"speakers": 256, "utterances": 16, "references": 1, "seed": 2026090305},
        "resplits": [2026090902, 2026090903, 2026090904],
        "speaker_encoder": _SPEAKER_ENCODER,
        "attribute_encoder": {
            "model": "amiriparian/ExHuBERT@49891e2a17d926eae8ce54219589ccf71f342750",
            "layer": LAST_LAYER,
        },
        "attributes": {
            "arousal": {"column": "EmoAct", "threshold": 0.075},
            "valence": {"column": "EmoVal", "threshold": 0.075},
            "dominance": {"column": "EmoDom", "threshold": 0.075},
        },
        "pairs": {"most": 2_000_000, "seed": 2026090581, "speaker_seed": None},
        "seeds": [2026090411, 2026090412, 2026090413],
    },
    "libritts_p": {
        "format": "libritts_p",
        "pool_by": "gender",
        "panel": {"speakers": 256, "utterances": 16, "references": 2, "seed": 2026090404},
        "resplits": [],
        "speaker_encoder": _SPEAKER_ENCODER,
        "attribute_encoder": {"model": "microsoft/wavlm-base-plus", "layer": LAST_LAYER},
        "attributes": {
            "pitch": {"column": "raw_lf0_mean", "threshold": 0.10},
            "rate": {"column": "raw_speaking_rate", "threshold": 0.50},
        },
        "pairs": {"most": 2_000_000, "seed": 2026090602, "speaker_seed": 2026090410},
        "seeds": [2026090404, 2026090405, 2026090406],
    },
}
# Of each format.
DEFAULTS: dict[str, dict[str, Any]] = CORPORA | {
    "table": CORPORA["libritts_p"] | {"pool_by": None, "attributes": {}, "search": "corpus"},
    "demo": CORPORA["libritts_p"]
    | {
        "attributes": {
            "pitch": {"column": "log_f0", "threshold": 0.10},
            "rate": {"column": "syllables_per_second", "threshold": 0.50},
        }
    },
}

# The corpus is licensed and the paper names no release, so its labels have no known checksum.
FEWEST_MSP_ROWS = 20_000
LIBRITTS_SPEAKERS = 247 + 904 + 40 + 39  # in the four subsets
EXCLUDED_SPEAKERS_DIGEST = "021192ca0af01613"
PAPER_GRID = {"widths": WIDTHS, "rates": RATES, "epochs": EPOCHS}
MSP_DEVIATION = (
    "The paper names no release of MSP-Podcast, nor how it spelled ids, so that panel may not be the authors'."
)
# These hold for every run, and leave it comparable.
DEVIATIONS = (
    "The pairs behind prevalence and AUROC, the order of training queries and the bootstrap are drawn afresh.",
    "Calibration is fitted by Newton's method on finely binned pairs, so its probabilities differ slightly.",
)

STAGES = ("panel", "encoders", "calibration", "composers")
STAGE_OF_METRIC = {"count": "panel", "prevalence": "panel", "auroc": "encoders", "ece": "calibration"}
UNITS = {"nap": PERCENT, "gain": POINTS, "recovered": POINTS} | dict.fromkeys(("prevalence", "auroc", "ece"), FRACTION)
CHANCE = {"nap": 0, "auroc": 0.5}
# Rounding in print, and arithmetic that differs between machines.
LEAST_TOLERANCE = {
    "count": 0,
    "prevalence": 1e-6,
    "auroc": 0.002,
    "ece": 0.003,
    "nap": 0.1,
    "gain": 0.05,
    "recovered": 1,
}
# Two independent draws of pairs, at 99.9% since two dozen such figures are checked at once.
PAIR_SAMPLING = math.sqrt(2) * 3.29 / 1.96
NO_REAL_GAIN = 0.5  # points of nAP; the paper's own intervals for this gain reach 0.2
# By the contrast that measures each.
CLAIMS = {
    "affine_auroc_change": Claim(
        "Affine calibration leaves single rankings alone", "AUROC change", 1e-6, below=True, digits=3
    ),
    "calibration_gain": Claim("Calibration improves Product", "nAP gain"),
    "ece_drop": Claim("Calibration lowers ECE", "fall in ECE", digits=3),
    "intercept_share": Claim("Intercepts recover most of the gain", "% recovered", 50),
    "intercept_over_slope": Claim("Intercepts beat slopes", "nAP lead"),
    "deepsets_before": Claim("DeepSets beats Product before calibration", "nAP lead"),
    "deepsets_after": Claim("DeepSets does not beat Product after it", "nAP lead", NO_REAL_GAIN, below=True),
    "calibrated_product_over_deepsets": Claim("Calibrated Product beats uncalibrated DeepSets", "nAP lead"),
}


def with_defaults(given: dict[str, Any]) -> dict[str, Any]:
    """A corpus's settings in full. Its attributes are those given, if any, in the order given."""
    defaults = DEFAULTS[given["format"]]
    settings = defaults | given
    for key in ("panel", "pairs", "speaker_encoder", "attribute_encoder"):
        settings[key] = defaults[key] | given.get(key, {})
        if "embeddings" in settings[key]:
            del settings[key]["model"]
    attributes = settings["attributes"].items()
    settings["attributes"] = {name: defaults["attributes"].get(name, {}) | each for name, each in attributes}
    return settings


def unnamed_corpora(corpora: Mapping[str, Mapping[str, Any]]) -> list[str]:
    """Those of the paper that a config's `corpora` have neither as a name nor as a format."""
    return sorted(CORPORA.keys() - corpora.keys() - {given["format"] for given in corpora.values()})


def find_departures(
    name: str, settings: dict[str, Any], grid: dict[str, Any], facts: dict[str, Any]
) -> list[Departure]:
    """From the corpus's settings and what its panel found in its data, with the earliest stage first."""
    if settings["format"] not in CORPORA or (name in CORPORA and name != settings["format"]):
        used = "generated speech" if settings["format"] == "demo" else f"a corpus of the format {settings['format']}"
        return [Departure("corpus", used, "MSP-Podcast and LibriTTS-P", {"corpus": name, "stage": "panel"})]
    papers = {setting: value for _, setting, value in _describe(CORPORA[settings["format"]], PAPER_GRID)}
    changed = [
        (stage, setting, _words(value), _words(papers.get(setting)))
        for stage, setting, value in _describe(settings, grid)
        if _words(value) != _words(papers.get(setting))
    ]
    rows = [("panel", *row) for row in _data_departures(settings, facts)] + changed
    return [Departure(setting, used, paper, {"corpus": name, "stage": stage}) for stage, setting, used, paper in rows]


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


def _describe(settings: dict[str, Any], grid: dict[str, Any]) -> Iterator[tuple[str, str, Any]]:
    """The stage, name and value of each setting."""
    panel, attributes = settings["panel"], settings["attributes"]
    yield "panel", "speakers per role", panel["speakers"]
    yield "panel", "utterances per speaker", panel["utterances"]
    yield "panel", "references per speaker", panel["references"]
    yield "panel", "panel seed", panel["seed"]
    yield "panel", "candidates pooled by", settings["pool_by"]
    yield "panel", "attributes", list(attributes)
    for name, attribute in attributes.items():
        yield "panel", f"{name} column", attribute["column"]
        yield "panel", f"{name} threshold", attribute.get("threshold") and float(attribute["threshold"])
    yield "panel", "pairs sampled", settings["pairs"]["most"]
    yield "encoders", "re-split seeds", settings["resplits"]
    for use in USES:
        encoder = settings[f"{use}_encoder"]
        yield "encoders", f"{use} encoder", encoder["model"]
        yield "encoders", f"{use} encoder's layer", "last" if encoder["layer"] == LAST_LAYER else encoder["layer"]
        scaling = {None: "as its preprocessor says", True: "normalised", False: "as it is"}
        yield "encoders", f"{use} encoder's waveform", scaling[encoder.get("normalize")]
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


def _departures_up_to(stage: str, corpus: str, results: Results) -> str:
    return describe_departures(results, "retrieval", corpus=[corpus], stage=STAGES[: STAGES.index(stage) + 1])


def _stage(figure: Row) -> str:
    return STAGE_OF_METRIC.get(figure["metric"], "composers")


def _departures(figure: Row, results: Results) -> str:
    # Product learns nothing, so the composers' seeds and grid do not bear on it.
    stage = "calibration" if figure.get("composer") == "product" else _stage(figure)
    return _departures_up_to(stage, figure["corpus"], results)


def _tolerance(figure: Row, ours: Row) -> float:
    pair_sampling = PAIR_SAMPLING * half_width(ours) if figure["table"] == "relations" else 0
    return max(LEAST_TOLERANCE[ours["metric"]], both_intervals(figure, ours), pair_sampling)


def _findings(results: Results) -> Iterator[Finding]:
    for corpus, contrasts in results["retrieval_contrasts"].groupby("corpus", sort=False):
        for name, claim in CLAIMS.items():
            rows = contrasts[contrasts["contrast"] == name]
            departures = _departures_up_to("composers" if "deepsets" in name else "calibration", corpus, results)
            if rows.empty:
                yield Finding(claim, corpus, departures="the `composers` experiment did not run")
            for row in rows.assign(failed=is_failed(rows)).itertuples():
                scope = f"{corpus}, {row.attributes} attributes" if row.attributes else corpus
                note = NEEDS_FAILED_JOB if row.failed else row.note
                yield Finding(claim, scope, row.value, row.ci_low, row.ci_high, departures, note, row.failed)


PAPER = Paper(
    "retrieval",
    "Speech retrieval",
    keys={
        "relations": ("corpus", "attribute", "state", "metric"),
        "retrieval": ("corpus", "experiment", "input", "composer", "attributes", "budget", "positive_weight", "metric"),
    },
    numeric_keys=("attributes", "budget", "positive_weight"),
    cased_keys=("corpus", "attribute"),
    unit=lambda figure: UNITS.get(figure["metric"], ""),
    checks_data=lambda figure: _stage(figure) == "panel",
    departures=_departures,
    tolerance=_tolerance,
    chance=lambda figure, results: CHANCE.get(figure["metric"], math.nan),
    stages=STAGES,
    stage=_stage,
    remarks={"panel": ", which the paper does not fully specify", "msp_podcast": "; it is licensed, so set its `root`"},
    claims=list(CLAIMS.values()),
    findings=_findings,
    headlines=headlines,
)
