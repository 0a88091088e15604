"""The paper's settings, and how a run departs from them."""

from collections.abc import Iterator, Mapping
from typing import Any

from speechrepro.speechglue.sizes import OFFICIAL

LARGE_TASKS = ("sst2", "qqp", "mnli", "qnli")
BATCH_SIZE, LEARNING_RATE = 32, 1e-4
ROW_TOLERANCE = 0.001  # releases differ by a few broken lines, and the authors drop rows too
# Kind and model, and `normalize` where the checkpoint's preprocessor is overridden.
SYSTEMS: dict[str, dict[str, Any]] = {
    "wav2vec2-base": {"kind": "speech", "model": "facebook/wav2vec2-base", "normalize": False},
    "wav2vec2-large": {"kind": "speech", "model": "facebook/wav2vec2-large-lv60"},
    "xlsr-53": {"kind": "speech", "model": "facebook/wav2vec2-large-xlsr-53"},
    "hubert-base": {"kind": "speech", "model": "facebook/hubert-base-ls960", "normalize": False},
    "hubert-large": {"kind": "speech", "model": "facebook/hubert-large-ll60k"},
    "wavlm-base": {"kind": "speech", "model": "microsoft/wavlm-base"},
    "wavlm-large": {"kind": "speech", "model": "microsoft/wavlm-large"},
    "data2vec-base": {"kind": "speech", "model": "facebook/data2vec-audio-base"},
    "data2vec-large": {"kind": "speech", "model": "facebook/data2vec-audio-large"},
    "random-base": {"kind": "random", "model": "facebook/wav2vec2-base", "normalize": False},
    "random-large": {"kind": "random", "model": "facebook/wav2vec2-large-lv60"},
    "fbank": {"kind": "fbank"},
    "phonemes": {"kind": "phonemes"},
    "bert-base": {"kind": "text", "model": "google-bert/bert-base-uncased"},
    "bert-large": {"kind": "text", "model": "google-bert/bert-large-uncased"},
    "data2vec-text-base": {"kind": "text", "model": "facebook/data2vec-text-base"},
}
# True of every run. They leave it comparable with the paper.
DEVIATIONS = (
    "The authors spoke with ESPnet's LJSpeech VITS and took phonemes from g2p_en; here the voice gives both.",
    "The authors encoded speech in padded batches of four; here no example is padded.",
    "The authors gave text models no attention mask; here padding is masked.",
    "The authors checked the speech with a trained CTC probe; here Whisper does.",
)


def schedule(task: str, probe: Mapping[str, Any]) -> dict[str, Any]:
    """The probe's settings for one task, with the paper's steps where the config gives none."""
    steps, every = (150_000, 12_500) if task in LARGE_TASKS else (50_000, 1_000)
    return {**probe, "steps": probe.get("steps") or steps, "evaluate_every": probe.get("evaluate_every") or every}


def departures(settings: Mapping[str, Any], counts: Mapping[str, Any]) -> Iterator[tuple[str, str, str, str, str]]:
    """(task, system, setting, used, paper). An empty task or system means all; chance goes by the dev labels alone."""
    systems = settings["systems"]
    if settings["glue"] == "demo":
        yield "", "", "data", "made-up sentences", "GLUE"
    for task in settings["tasks"]:
        for split, official in OFFICIAL[task][0].items():
            used = counts[task][split]["used"]
            if abs(used - official) > ROW_TOLERANCE * official:
                for name in systems if split == "train" else [""]:
                    yield task, name, f"{split.replace('_', ' ')} rows", f"{used:,}", f"{official:,}"
        run = schedule(task, settings["probe"])
        for key, value in schedule(task, {"batch_size": BATCH_SIZE, "learning_rate": LEARNING_RATE}).items():
            for name in systems if run[key] != value else []:
                yield task, name, f"probe {key.replace('_', ' ')}", f"{run[key]:,}", f"{value:,}"
    voice = settings["voice"]["model"]
    for name, system in systems.items():
        if system["kind"] != "text" and "ljspeech" not in voice.lower():
            yield "", name, "voice", voice, "VITS trained on LJSpeech"
        if "model" in system and settings["precision"] == "bfloat16":
            yield "", name, "encoder precision", "bfloat16", "float32"
        if name in SYSTEMS and _describe(system) != _describe(SYSTEMS[name]):
            yield "", name, "model", _describe(system), _describe(SYSTEMS[name])
        elif _describe(system) not in map(_describe, SYSTEMS.values()):
            yield "", name, "model", _describe(system), "not one of the paper's systems"


def _describe(system: Mapping[str, Any]) -> str:
    """Neither a pinned revision nor an untrained model's seed makes it another system."""
    words = [system["kind"], system.get("model", "").partition("@")[0]]
    if "normalize" in system:
        words.append("with the waveform normalised" if system["normalize"] else "with the waveform as it is")
    return " ".join(filter(None, words))
