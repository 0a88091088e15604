"""The paper's settings for each corpus, which are also the defaults of each format."""

from typing import Any

from speechrepro.core.downloads import Url
from speechrepro.retrieval.vocabulary import LAST_LAYER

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
PAPER: dict[str, dict[str, Any]] = {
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
DEFAULTS: dict[str, dict[str, Any]] = PAPER | {
    "table": PAPER["libritts_p"] | {"pool_by": None, "attributes": {}},
    "demo": PAPER["libritts_p"]
    | {
        "attributes": {
            "pitch": {"column": "log_f0", "threshold": 0.10},
            "rate": {"column": "syllables_per_second", "threshold": 0.50},
        }
    },
}


def with_defaults(given: dict[str, Any]) -> dict[str, Any]:
    """A corpus's settings in full. Its attributes are those given, if any, in the order given."""
    defaults = DEFAULTS[given["format"]]
    settings = defaults | given
    for key in ("panel", "pairs", "speaker_encoder", "attribute_encoder"):
        settings[key] = defaults[key] | given.get(key, {})
    attributes = settings["attributes"].items()
    settings["attributes"] = {name: defaults["attributes"].get(name, {}) | each for name, each in attributes}
    return settings
