"""The paper: its settings, how a run departs from them, how close a score must come, and its claims."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from speechrepro.report.failed import failed_names, is_failed
from speechrepro.report.headlines import scores_in_words
from speechrepro.report.paper import PERCENT, Claim, Departure, Finding, Paper, Row, both_intervals, describe_departures
from speechrepro.report.results import Results
from speechrepro.speechglue.glue import OFFICIAL, schedule_of
from speechrepro.speechglue.headlines import headlines
from speechrepro.speechglue.ranking import OVERALL, pairs_of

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
# The backends' own names for their VITS voices trained on LJSpeech.
VOICES = re.compile(r"coqui tts_models/en/ljspeech/vits|piper en_US-ljspeech-\w+")
# True of every run. They leave it comparable with the paper.
DEVIATIONS = (
    "The authors spoke with ESPnet's LJSpeech VITS and took phonemes from g2p_en; here the voice gives both.",
    "The authors encoded speech in padded batches of four; here no example is padded.",
    "The authors gave text models no attention mask; here padding is masked.",
    "The authors checked the speech with a trained CTC probe; here Whisper does.",
)
SPELLINGS = {name: name for name in (*OFFICIAL, "chance")} | {"acc": "accuracy", "matthews": "mcc"}
SPELLINGS |= {"validation": "dev", "val": "dev", "matched": "dev_matched", "mismatched": "dev_mismatched"}
SPELLINGS |= {"validationmatched": "dev_matched", "validationmismatched": "dev_mismatched"}
# In points. docs/verdicts.md gives the reasons.
CHANCE_ROUNDING, LEAST_TOLERANCE = 0.05, 1.0
FEWEST_EXAMPLES = 20  # a bootstrap over fewer says little
# By the kinds of system that the speech models are measured against.
CLAIMS = {
    ("chance",): Claim("Pretrained speech models beat chance", "lead"),
    ("fbank", "phonemes", "random"): Claim("Pretrained speech models beat the baselines", "lead"),
    ("text",): Claim("Pretrained speech models trail text", "lead", below=True),
}


def schedule(task: str, probe: Mapping[str, Any]) -> dict[str, Any]:
    """The probe's settings for one task, with the paper's steps where the config gives none."""
    steps, every = schedule_of(task)
    return {**probe, "steps": probe.get("steps") or steps, "evaluate_every": probe.get("evaluate_every") or every}


def departures(settings: Mapping[str, Any], counts: Mapping[str, Any]) -> Iterator[Departure]:
    """`counts` has the rows `used` in each split of each task that was read. Chance goes by the dev labels alone."""
    systems = settings["systems"]
    if settings["glue"] == "demo" and OFFICIAL.keys() & settings["tasks"]:
        yield Departure("data", "made-up sentences", "GLUE")
    for task in settings["tasks"]:
        if task not in OFFICIAL:
            yield Departure("task", f"your own {task}", "GLUE's nine", {"task": task})
            continue
        probes = [{"task": task, "system": name} for name in systems]
        for split, official in OFFICIAL[task][0].items() if task in counts else ():
            used = counts[task][split]["used"]
            if abs(used - official) > ROW_TOLERANCE * official:
                for scope in probes if split == "train" else [{"task": task}]:
                    yield Departure(f"{split.replace('_', ' ')} rows", f"{used:,}", f"{official:,}", scope)
        run = schedule(task, settings["probe"])
        for key, value in schedule(task, {"batch_size": BATCH_SIZE, "learning_rate": LEARNING_RATE}).items():
            for scope in probes if run[key] != value else []:
                yield Departure(f"probe {key.replace('_', ' ')}", f"{run[key]:,}", f"{value:,}", scope)
    # Whatever its name, a file or folder of the user's may hold any weights.
    voice = settings["voice"]["model"]
    is_ljspeech = settings["voice_is_downloaded"] and VOICES.fullmatch(f"{settings['voice']['backend']} {voice}")
    for name, system in systems.items():
        scope = {"system": name}
        if name in settings["folders"]:
            system = {**system, "model": f"the {'module' if '.py:' in system['model'] else 'folder'} {system['model']}"}
        if system["kind"] != "text" and settings["speaks"] and not is_ljspeech:
            yield Departure(
                "voice",
                voice if settings["voice_is_downloaded"] else f"your own {voice}",
                "VITS trained on LJSpeech",
                scope,
            )
        if "model" in system and settings["precision"] == "bfloat16":
            yield Departure("encoder precision", "bfloat16", "float32", scope)
        if name in SYSTEMS and _describe(system) != _describe(SYSTEMS[name]):
            yield Departure("model", _describe(system), _describe(SYSTEMS[name]), scope)
        elif _describe(system) not in map(_describe, SYSTEMS.values()):
            yield Departure("model", _describe(system), "not one of the paper's systems", scope)


def _describe(system: Mapping[str, Any]) -> str:
    """Neither a pinned revision nor an untrained model's seed makes it another system."""
    words = [system["kind"], system.get("model", "").partition("@")[0]]
    if "normalize" in system:
        words.append("with the waveform normalised" if system["normalize"] else "with the waveform as it is")
    return " ".join(filter(None, words))


def tolerance(figure: Row, ours: Row) -> float:
    if ours["kind"] == "chance":
        return CHANCE_ROUNDING
    over_seeds = 0.0 if math.isnan(ours["sd"]) else 1.96 * ours["sd"] * math.sqrt(1 + 1 / ours["seeds"])
    return max(LEAST_TOLERANCE, math.hypot(both_intervals(figure, ours), over_seeds))


def chance(figure: Row, results: Results) -> float:
    """The score of always giving the commonest answer. Its correlation is undefined, and counts as 0."""
    rows = results["speechglue"].query("system == 'chance'")
    same = (rows[["task", "split", "metric"]] == [figure["task"], figure["split"], figure["metric"]]).all(axis=1)
    return float(rows.loc[same, "value"].fillna(0).max())


def nearest(figure: Row, results: Results) -> str:
    """Results to read next to a figure whose source names no one system or metric."""
    rows = results["speechglue"]
    metrics = ["pearson", "spearman"] if figure["metric"] == "correlation" else [figure["metric"]]
    rows = rows[(rows["task"] == figure["task"]) & (rows["split"] == figure["split"]) & rows["metric"].isin(metrics)]
    named = rows[rows["system"].str.contains(figure["system"], case=False, regex=False)]
    rows = named if len(named) else rows[rows["kind"] == ("text" if "text" in figure["system"] else "speech")]
    rows = rows[rows["value"].notna() | is_failed(rows)]
    listed = ", ".join(rows["system"] + " " + rows["metric"] + " " + scores_in_words(rows))
    return listed and f"nearest here{', on synthetic data' if results.is_synthetic('speechglue') else ''}: {listed}"


def findings(results: Results) -> Iterator[Finding]:
    """The speech models' mean headline score against the best rival's, averaged over dev sets, and then each one's."""
    every = results["speechglue"].query("headline")
    every = every[
        ~(every.groupby(["task", "split"])["examples"].transform("max") < FEWEST_EXAMPLES)
    ]  # or of unknown size
    over_seeds = (1.96 * every["sd"] / np.sqrt(every["seeds"])).fillna(0)
    every = every.assign(margin=np.hypot((every["ci_high"] - every["ci_low"]) / 2, over_seeds))
    every = every.fillna({"value": 0, "margin": 0})  # a constant prediction correlates with nothing
    for kinds, claim in CLAIMS.items():
        rows = every[every["kind"].isin(["speech", *kinds])]
        # A system that reads text has no score on a recorded task.
        rows = rows[rows.groupby("task")["system"].transform("nunique") == rows["system"].nunique()]
        systems = rows.groupby(["kind", "system"], as_index=False, sort=False).agg(
            value=("value", "mean"), margin=("margin", lambda margins: math.hypot(*margins) / len(margins))
        )
        speech, rivals = systems[systems["kind"] == "speech"], systems[systems["kind"] != "speech"]
        if every.empty:
            yield Finding(claim, departures=f"no dev set has {FEWEST_EXAMPLES} examples")
        elif speech.empty or rivals.empty:
            yield Finding(claim, departures=f"needs a system of the kind speech, and one of {' or '.join(kinds)}")
        elif lost := failed_names(rows, "task", "system"):
            yield Finding(claim, departures=f"lacks {lost}", failed=True)
        else:
            yield from _leads(results, claim, list(rows["task"].unique()), speech, rivals)


def _leads(
    results: Results, claim: Claim, tasks: list[str], speech: pd.DataFrame, rivals: pd.DataFrame
) -> Iterator[Finding]:
    best = rivals.loc[rivals["value"].idxmax()]
    scope = f"{', '.join(tasks) if len(tasks) < 4 else f'{len(tasks)} tasks'}, against {best['system']}"

    def lead(some: pd.DataFrame) -> tuple[float, float, float]:
        value, margin = some["value"].mean() - best["value"], math.hypot(some["margin"].mean(), best["margin"])
        return value, value - margin, value + margin

    unlike = describe_departures(results, "speechglue", task=tasks, system=[*speech["system"], *rivals["system"]])
    if not unlike and len(tasks) != len(OFFICIAL):
        unlike = f"{len(tasks)} of the paper's {len(OFFICIAL)} tasks"
    yield Finding(claim, scope, *lead(speech), unlike)
    pairs = pairs_of(results)
    pairs = pairs[pairs["other"] == best["system"]]
    is_paired = set(pairs["task"]) == {OVERALL, *tasks}
    pairs = pairs[pairs["task"] == OVERALL].set_index("system")[["difference", "ci_low", "ci_high"]]
    for system, own in speech.groupby("system", sort=False) if len(speech) > 1 else ():
        value, low, high = pairs.loc[system] if is_paired else lead(own)
        yield Finding(
            claim, f"{system} alone, on {scope}", value, low, high, "the paper's claim is not about one system"
        )


PAPER = Paper(
    "speechglue",
    "SpeechGLUE",
    keys={"speechglue": ["task", "split", "system", "metric"]},
    cased_keys=["system"],
    spellings=SPELLINGS,
    unit=lambda figure: PERCENT,
    checks_data=lambda figure: figure["system"].lower() == "chance",
    tolerance=tolerance,
    chance=chance,
    nearest=nearest,
    claims=list(CLAIMS.values()),
    findings=findings,
    headlines=headlines,
)
