"""The few sentences that open the study's section. Each says only what the tables show."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from speechrepro.core.failures import a_few
from speechrepro.core.significance import LEVEL
from speechrepro.report.blocks import number
from speechrepro.report.failed import is_failed
from speechrepro.report.results import Results
from speechrepro.transcription.breakdown import PASSAGES
from speechrepro.transcription.degradation import ORIGINAL
from speechrepro.transcription.effects import FEWEST_RECORDINGS, SMALLEST_GROUP
from speechrepro.transcription.kinds import CULTURE, INVENTED, LAMENTS, OTHER, SKIPPED
from speechrepro.transcription.likeness import ACCENTS, DIALECT, SPLIT
from speechrepro.transcription.sheet_files import VOCALS

# Each kind's name, and what to try against it.
KINDS = {
    SKIPPED: (
        "skipped passages",
        "`no_speech_threshold: 1` and `condition_on_previous_text: false`, or a column of separated `vocals`",
    ),
    INVENTED: ("invented passages and loops", "`condition_on_previous_text: false`, or `beam_size: 5`"),
    DIALECT: (
        "dropped endings and other dialect sounds",
        "an `initial_prompt` spelled as the lyrics are, or fine-tuning on singers of the dialect",
    ),
    ACCENTS: ("accents", "checking the accents of the lyrics themselves, or citing the lenient WER"),
    SPLIT: ("split or joined words", "`beam_size: 5`, and checking how the lyrics space those words"),
    LAMENTS: ("laments", "an `initial_prompt` that has laments in it, or citing the lenient WER, which ignores them"),
    CULTURE: ("culture-specific words", "an `initial_prompt` that has those words in it"),
    OTHER: ("other misheard words", "a larger checkpoint, `beam_size: 5`, or fine-tuning"),
}
CEILING = 90  # of MER, which ends at 100. Loops take WER past that while words are still heard
MOST_FEATURES_NAMED = 3
LEAST_SHARE = 0.1  # of a model's WER, for a kind to be worth a cure


def findings(results: Results) -> list[str]:
    """Earlier releases wrote no errors by kind and no pairs, so their folders get fewer sentences."""
    rates = results["transcription"]
    rates = rates[(rates["feature"] == "all") & ~is_failed(rates)]
    wers = rates.query("condition == @ORIGINAL and metric == 'wer'").set_index("model")["value"].dropna()
    if wers.empty:
        return ["The sheet has no lyrics, so there is no error rate."]
    wers = wers.sort_values(kind="stable")
    sentences, effects = [_best_model(results, wers)], results["transcription_effects"]
    if "transcription_errors" in results:
        sentences += _costliest(read_errors(results), wers, _named_with(results, "transcripts", "engine"))
    sentences += _vocals(rates)
    sentences += _sweep(rates, wers.index)
    place = 1 if len(with_evidence(effects)) else len(sentences)  # a finding leads, and its lack ends
    sentences.insert(place, _features(effects, int(rates["recordings"].max())))
    return sentences


def read_errors(results: Results) -> pd.DataFrame:
    return results.read("transcription_errors", ["kind", "examples", "resampled"])


def read_pairs(results: Results) -> pd.DataFrame:
    return results.read("transcription_pairs", ["other", "resampled"])


def seeds_decoded(results: Results) -> int:
    """0 if every model's transcripts were made elsewhere, and only repeat under each seed."""
    rows = results["recordings"]
    rows = rows[~rows["model"].isin(_named_with(results, "transcripts"))]
    return int(rows["seed"].nunique()) if "seed" in rows else 1


def _named_with(results: Results, *facts: str) -> list[str]:
    """The models that have any of these in the provenance."""
    items = (item.rpartition(" ") for item in results.facts("transcription")) if results.ran("transcription") else ()
    return [model for model, _, fact in items if model and fact in facts]


def _best_model(results: Results, wers: pd.Series) -> str:
    best = wers.index[0]
    if len(wers) == 1:
        return f"{best} has a WER of {number(wers[best])}%."
    equal = list(wers.index[wers == wers[best]])
    sentence = f"{a_few(equal)} {'share' if len(equal) > 1 else 'has'} the lowest WER, {number(wers[best])}%."
    if is_failed(results["transcription"]).any():
        return f"Of the models that finished, {sentence}"
    if "transcription_pairs" not in results:
        return sentence
    pairs = read_pairs(results)
    pairs = pairs[(pairs["model"] == best) | (pairs["other"] == best)]
    others, is_clear = pairs["other"].where(pairs["model"] == best, pairs["model"]), pairs["p_adjusted"] <= LEVEL
    if is_clear.any():
        scope = "On these recordings it" if (pairs["resampled"] == PASSAGES).any() else "It"
        scope = scope if len(equal) == 1 else scope[:-2] + best
        sentence += f" {scope} beats {a_few(list(others[is_clear]))} by more than chance."
    if not is_clear.all():
        remedy = "more recordings, or `seed: [0, 1, 2]`," if seeds_decoded(results) == 1 else "more recordings"
        subject = "it" if len(equal) == 1 else best
        sentence += f" This run cannot tell {subject} from {a_few(list(others[~is_clear]))}; {remedy} may."
    return sentence


def _costliest(errors: pd.DataFrame, wers: pd.Series, not_whisper: list[str]) -> Iterator[str]:
    """The unnamed rest is often the largest share, but says least about the cure. So it is named beside the others."""
    errors = errors[errors["points"] > 0]
    errors = errors.assign(wer=errors["model"].map(wers)).sort_values(["wer", "rank"], kind="stable")
    named = errors[errors["kind"] != OTHER]
    most = named.groupby("model")["points"].max()
    rest = errors[(errors["kind"] == OTHER) & (errors["points"] > errors["model"].map(most).fillna(0))]
    named = named[(named["points"] == named["model"].map(most)) & (named["points"] >= LEAST_SHARE * named["wer"])]
    groups = [(kind, rows, "Of the errors with a known cause, ") for kind, rows in named.groupby("kind", sort=False)]
    for kind, rows, lead in [*groups, *[(OTHER, rest, "")] * (len(rest) > 0)]:
        name, cure = KINDS[str(kind)]
        shares = [f"{row.model} ({number(row.points)} of its {number(row.wer)} points)" for row in rows.itertuples()]
        subject = lead + name if lead and rows["model"].isin(rest["model"]).any() else name.capitalize()
        verb = "cost more than any known cause" if kind == OTHER and groups else "cost most"
        yield f"{subject} {verb} for {a_few(shares)}. Try {cure}."
    if others := [model for model in errors["model"].unique() if model in not_whisper]:
        yield f"Decoding settings are for a Whisper that this workflow runs, and so not for {a_few(others)}."


def _vocals(rates: pd.DataFrame) -> Iterator[str]:
    changes = rates.query("condition == @VOCALS and metric == 'wer_change'")
    if len(changes):
        shown = [f"{row.value:+z.1f} points for {row.model}{_doubt(row)}" for row in changes.itertuples()]
        yield f"Separated vocals change WER by {a_few(shown)}."


def _doubt(change: Any) -> str:
    """Under ten recordings an interval is too narrow to tell."""
    if change.note:
        return " (too few recordings to be sure)"
    return "" if change.ci_low > 0 or change.ci_high < 0 else " (within chance)"


def _sweep(rates: pd.DataFrame, best_first: pd.Index) -> Iterator[str]:
    degraded = rates[rates["degradation"] != ""]
    if degraded.empty:
        return
    model = next(each for each in best_first if each in set(degraded["model"]))
    changes = degraded[(degraded["model"] == model) & (degraded["metric"] == "wer_change")]
    worst = next(changes.nlargest(1, "value").itertuples())
    step = f"{worst.degradation.replace('_', ' ')} at {worst.strength:g} {worst.unit}"
    harm = f"the sweep's worst step is {step}, which adds {number(worst.value)} points{_doubt(worst)}"
    yield f"For {model}, {harm if worst.value > 0 else 'no step of the sweep adds errors'}.{ceiling(rates)}"


def ceiling(rates: pd.DataFrame) -> str:
    """Sentences on where the sweep can show no more harm, each after a space. `rates` are of all recordings."""
    swept = rates[rates["model"].isin(rates.loc[rates["degradation"] != "", "model"]) & (rates["condition"] != VOCALS)]
    full = swept[(swept["metric"] == "mer") & (swept["value"] >= CEILING)]
    from_the_start = full.loc[full["condition"] == ORIGINAL, "model"]
    steps = [f"{row.model} at {row.condition}" for row in full[~full["model"].isin(from_the_start)].itertuples()]
    opening, text = " The sweep is at its ceiling, with nine words in ten wrong, for", ""
    if len(from_the_start):
        text += f"{opening} {a_few(list(from_the_start))} before any degradation, so it can show little there."
    if steps:
        text += f"{opening} {a_few(steps)}; milder strengths would tell more."
    return text


def _features(effects: pd.DataFrame, recordings: int) -> str:
    tested = effects[effects["effect"].notna()]
    if is_failed(tested).any():
        return "No feature of the sheet is ranked, since a model failed."
    found = with_evidence(effects).sort_values("effect", key=abs, ascending=False).drop_duplicates("feature")
    if len(found):
        shown = [f"{row.note} ({row.model})" for row in found.head(MOST_FEATURES_NAMED).itertuples()]
        return f"The sheet's features show more than chance would: {'; '.join(shown)}."
    if len(tested):
        return (
            f"No feature of the sheet shows evidence of an effect over {recordings} recordings. A small one may still "
            "be there: more recordings, with features that vary independently, would settle it."
        )
    needed = f"{FEWEST_RECORDINGS} annotated recordings, with at least {SMALLEST_GROUP} in each of two levels"
    lack = (
        f"at least {FEWEST_RECORDINGS - recordings} more recordings"
        if recordings < FEWEST_RECORDINGS
        else "more annotation"
    )
    return f"To tell whether style, audio quality or any other feature matters takes {lack}: a test needs {needed}."


def with_evidence(effects: pd.DataFrame) -> pd.DataFrame:
    return effects[effects["p_adjusted"] <= LEVEL]
