"""Whisper in the report: what to fix first, error rates and kinds, what goes with them, and the sweep."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from speechrepro.core.failures import a_few
from speechrepro.report.blocks import (
    FAILED_CELL,
    Block,
    Cell,
    Plot,
    Section,
    Sentences,
    Tabular,
    add_legend,
    crosstab,
    error_bars,
    interval,
    listing,
    number,
    panels,
    study_section,
    with_intervals,
)
from speechrepro.report.failed import is_failed, lacking
from speechrepro.report.results import Results
from speechrepro.transcription.aligned import aligned_lyrics
from speechrepro.transcription.findings import (
    KINDS,
    ceiling,
    findings,
    read_errors,
    read_pairs,
    seeds_decoded,
    with_evidence,
)
from speechrepro.transcription.kinds import NOTHING, OTHER
from speechrepro.transcription.paper import PAPER
from speechrepro.transcription.sheet_files import VOCALS

INTRODUCTION = (
    "After the protocol at joancg.github.io: where do Whisper's checkpoints fail, and what should be fixed first?"
)
METRICS = {"wer": "WER", "wer_mean": "mean WER", "wer_lenient": "lenient WER", "cer": "CER", "mer": "MER", "wil": "WIL"}
METRICS |= {"culture_recall": "culture-specific recall"}
MOST_LEVELS, MOST_PANELS, MOST_CONFUSIONS = 15, 24, 10


def section(results: Results) -> Section:
    return study_section(PAPER, results, INTRODUCTION, _blocks(results))


def _blocks(results: Results) -> Iterator[Block]:
    yield Sentences("What to fix first", findings(results))
    rates = results["transcription"]
    rates = rates.assign(cell=with_intervals(rates))
    missing = lacking(rates, "model")
    original = rates[rates["condition"] == "original"]
    overall = original[(original["feature"] == "all") & original["metric"].isin(METRICS)].replace({"metric": METRICS})
    seeds, count = seeds_decoded(results), int(overall["recordings"].max())
    and_seeds = f" and {seeds} seeds" * (seeds > 1)
    caption = f"Percent, over {count} recording{'s' * (count != 1)}, with 95% intervals over recordings{and_seeds}."
    caption += _notes(overall[overall["metric"] == "WER"])
    if "scored_by" in rates and rates["scored_by"].str.contains("character").any():  # older results lack the column
        caption += " Lyrics in a script without spaces are scored by character: each one counts as a word."
    yield crosstab("Error rates", overall, ["model"], "metric", caption, "transcription")
    if "transcription_errors" in results:  # older results lack these two tables
        yield from _kinds(read_errors(results), and_seeds)
        if len(pairs := read_pairs(results)):
            yield _pairs(pairs)
    if len(vocals := rates.query("condition == @VOCALS and feature == 'all' and metric in ['wer', 'wer_change']")):
        vocals = vocals.replace({"metric": {"wer": "WER", "wer_change": "change from the mix"}})
        caption = f"With 95% intervals over recordings{and_seeds}. The change is paired.{_notes(vocals)}"
        yield crosstab("Separated vocals", vocals, ["model"], "metric", caption, "transcription_vocals")
    effects = results["transcription_effects"]
    if len(found := with_evidence(effects)):
        yield _effects("Features that go with errors", found)
    if len(effects):
        yield _effects("Every feature, with or without evidence", effects, "transcription_effects")

    levels = original[(original["feature"] != "all") & (original["metric"] == "wer")]
    levels = levels[levels.groupby("feature")["level"].transform("nunique") > 1]
    if len(levels):
        caption = f"Pooled WER with 95% intervals, for up to {MOST_LEVELS} levels. Brackets count the recordings."
        yield Plot(
            "Errors by feature", _by_feature(levels[~is_failed(levels)]), caption + missing, "transcription_features"
        )
        keys = ["feature", "level", "recordings"]
        yield crosstab(
            "Errors by feature, in numbers", levels, keys, "model", "WER in percent.", "transcription_features", True
        )
    swept = rates[(rates["feature"] == "all") & (rates["condition"] != VOCALS)]
    swept = swept[swept["model"].isin(swept.loc[swept["degradation"] != "", "model"])]
    if len(sweep := swept[swept["metric"] == "wer"]):
        caption = f"The same recordings, degraded at set strengths. Pooled WER with 95% intervals.{ceiling(swept)}"
        yield Plot("Degradation sweep", _sweep(sweep[~is_failed(sweep)]), caption + missing, "transcription_sweep")
        yield crosstab("The sweep, in numbers", sweep, ["condition"], "model", caption, "transcription_sweep", True)
    confusions = results["transcription_confusions"].dropna(subset="count").groupby("model").head(MOST_CONFUSIONS)
    if len(confusions):
        shown = confusions[["model", "reference", "hypothesis"]].assign(count=confusions["count"].map("{:.0f}".format))
        caption = f"Counted over {seeds} seeds." * (seeds > 1) + missing
        yield listing("Commonest confusions", shown, caption.strip(), labels=3, folded=True)
    yield aligned_lyrics(results, missing)


def _notes(rows: pd.DataFrame, by: str = "model") -> str:
    """Each note once. One that holds for only some of the rows names them."""
    rows = rows[~is_failed(rows)]
    noted = rows.assign(note=rows["note"].str.split("; ")).explode("note").query("note != ''")
    scopes = {
        note: "" if len(own) == len(rows) else f" for {a_few(list(own[by].unique()))}"
        for note, own in noted.groupby("note", sort=False)
    }
    return "".join(f" Note{scope}: {note}." for note, scope in scopes.items())


def _kinds(errors: pd.DataFrame, and_seeds: str) -> Iterator[Block]:
    errors = errors.assign(cell=with_intervals(errors.rename(columns={"points": "value"})))
    errors = errors.assign(kind=errors["kind"].map({kind: name for kind, (name, _) in KINDS.items()}))
    by_cost = errors.groupby("kind", sort=False)["points"].transform("sum")
    places = pd.Series(pd.factorize(errors["model"])[0], errors.index)
    in_order = errors.assign(cost=-by_cost, place=places).sort_values(["cost", "kind", "place"])
    unit = errors["resampled"].iloc[0]
    caption = f"Points of WER, which sum to it, with 95% intervals over {unit}{and_seeds}."
    caption += _notes(errors[errors["kind"] == KINDS[OTHER][0]])
    if errors["note"].str.contains("word_list").any():
        caption += " Culture-specific words need a word_list."
    yield crosstab("Errors by kind", in_order, ["kind"], "model", caption, "transcription_errors")
    examples = errors.loc[errors["examples"] != "", ["model", "kind", "examples"]]
    if len(examples):
        caption = f"What was sung, and then what was written. {NOTHING} stands for no word."
        yield listing("Examples of each kind", examples, caption, folded=True)


def _pairs(pairs: pd.DataFrame) -> Tabular:
    rows: list[list[Cell | str]] = []
    for row, failed in zip(pairs.itertuples(), is_failed(pairs), strict=True):
        rows.append([row.model, row.other, row.resampled, *_tested(row.difference, row, failed, digits=1)])
    caption = "The first model's WER less the other's, on the same lyrics, with 95% intervals. "
    caption += f"P-values are corrected for the number of pairs; the intervals are not.{_notes(pairs, 'resampled')}"
    header = ["model", "other", "interval over", "difference", "p"]
    return Tabular("Differences between models", header, rows, caption, "transcription_pairs", 3, len(rows) > 10)


def _tested(value: float, row: Any, failed: bool, digits: int) -> list[Cell | str]:
    """A figure with its interval, and its p-value."""
    absent: Cell | str = FAILED_CELL if failed else ""
    figure = Cell(number(value, digits), interval(row.ci_low, row.ci_high, digits))
    return [absent if pd.isna(value) else figure, absent if pd.isna(row.p_adjusted) else f"{row.p_adjusted:.2g}"]


def _effects(title: str, effects: pd.DataFrame, name: str = "") -> Tabular:
    """Earlier releases also ranked features that showed no evidence."""
    ranks = with_evidence(effects)["rank"].dropna().map("{:.0f}".format)
    rows: list[list[Cell | str]] = [
        [row.model, ranks.get(row.Index, ""), row.feature, row.note, *_tested(row.effect, row, failed, digits=2)]
        for row, failed in zip(effects.itertuples(), is_failed(effects), strict=True)
    ]
    caption = (
        "Each feature's association with a recording's WER: Spearman's rho for numbers, and Kruskal-Wallis epsilon for "
        "groups. P-values are corrected for the number of tests; one over 0.05 shows no effect."
    )
    header = ["model", "rank", "feature", "finding", "effect", "p"]
    return Tabular(title, header, rows, caption, name, labels=4, folded=bool(name))


def _by_feature(levels: pd.DataFrame) -> Figure:
    features = list(levels.groupby("feature", sort=False))[:MOST_PANELS]
    figure, axes = panels(len(features))
    for panel, (feature, rows) in zip(axes, features, strict=True):
        shown = rows.drop_duplicates("level").nlargest(MOST_LEVELS, "recordings").sort_index()
        rows, models = rows[rows["level"].isin(shown["level"])], rows["model"].nunique()
        for place, (model, line) in enumerate(rows.groupby("model", sort=False)):
            y = line["level"].map(list(shown["level"]).index) + 0.6 * (place - (models - 1) / 2) / models
            panel.errorbar(line["value"], y, xerr=error_bars(line), marker="o", linestyle="none", label=model)
        panel.set_yticks(np.arange(len(shown)), [f"{row.level[:20]} [{row.recordings}]" for row in shown.itertuples()])
        panel.set(title=feature[:40], xlabel="WER (%)", xlim=(0, None), ylim=(len(shown) - 0.5, -0.5))
    return add_legend(figure)


def _sweep(rows: pd.DataFrame) -> Figure:
    original, degraded = rows[rows["degradation"] == ""], rows[rows["degradation"] != ""]
    figure, axes = panels(degraded["degradation"].nunique(), 4, share_y=True)
    for panel, (name, steps) in zip(axes, degraded.groupby("degradation", sort=False), strict=True):
        unit = steps["unit"].iloc[0]
        steps = steps.sort_values("strength", ascending="SNR" not in unit)  # worse to the right
        for model, line in pd.concat([original, steps]).groupby("model", sort=False):
            x = ["none" if pd.isna(strength) else f"{strength:g}" for strength in line["strength"]]
            panel.errorbar(x, line["value"], error_bars(line), marker="o", capsize=2, label=model)
        panel.set(title=name.replace("_", " "), xlabel=unit)
    axes[0].set(ylabel="WER (%)", ylim=(0, None))
    return add_legend(figure)
