"""Whisper in the report: error rates, what goes with them, the sweep, and the aligned lyrics."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from speechrepro.report.blocks import (
    FAILED_CELL,
    Alignment,
    Alignments,
    Block,
    Cell,
    Plot,
    Section,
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
from speechrepro.transcription.paper import PAPER

INTRODUCTION = (
    "After the protocol at joancg.github.io: where do Whisper's checkpoints fail, and what should be fixed first?"
)
METRICS = {"wer": "WER", "wer_mean": "mean WER", "wer_lenient": "lenient WER", "cer": "CER", "mer": "MER", "wil": "WIL"}
METRICS |= {"culture_recall": "culture-specific recall"}
MOST_LEVELS, MOST_PANELS, MOST_CONFUSIONS, MOST_ALIGNMENTS = 15, 24, 10, 2000


def section(results: Results) -> Section:
    return study_section(PAPER, results, INTRODUCTION, _blocks(results))


def _blocks(results: Results) -> Iterator[Block]:
    rates = results["transcription"]
    rates = rates.assign(cell=with_intervals(rates))
    missing = lacking(rates, "model")
    original = rates[rates["condition"] == "original"]
    overall = original[(original["feature"] == "all") & original["metric"].isin(METRICS)].replace({"metric": METRICS})
    caption = f"Percent, over {overall['recordings'].max()} recordings, with 95% intervals over recordings."
    caption += "".join(f" Note: {note}." for note in overall["note"].unique()[:1] if note)
    if "scored_by" in rates and rates["scored_by"].str.contains("character").any():  # older results lack the column
        caption += " Lyrics in a script without spaces are scored by character: each one counts as a word."
    yield crosstab("Error rates", overall, ["model"], "metric", caption, "transcription")
    if len(effects := results["transcription_effects"]):
        yield _effects(effects)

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
    sweep = rates[(rates["feature"] == "all") & (rates["metric"] == "wer")]
    if (sweep["degradation"] != "").any():
        caption = "The same recordings, degraded at set strengths. Pooled WER with 95% intervals."
        yield Plot("Degradation sweep", _sweep(sweep[~is_failed(sweep)]), caption + missing, "transcription_sweep")
        yield crosstab("The sweep, in numbers", sweep, ["condition"], "model", caption, "transcription_sweep", True)
    confusions = results["transcription_confusions"].dropna(subset="count").groupby("model").head(MOST_CONFUSIONS)
    if len(confusions):
        shown = confusions[["model", "reference", "hypothesis"]].assign(count=confusions["count"].map("{:.0f}".format))
        yield listing("Commonest confusions", shown, missing.strip(), labels=3, folded=True)
    yield _lyrics(results, missing)


def _effects(effects: pd.DataFrame) -> Tabular:
    rows: list[list[Cell | str]] = []
    for row, failed in zip(effects.itertuples(), is_failed(effects), strict=True):
        absent: Cell | str = FAILED_CELL if failed else ""
        effect = Cell(number(row.effect, 2), interval(row.ci_low, row.ci_high, 2))
        rows.append([row.model, "" if pd.isna(row.rank) else f"{row.rank:.0f}", row.feature, row.note])
        rows[-1].append(absent if pd.isna(row.effect) else effect)
        rows[-1].append(absent if pd.isna(row.p_adjusted) else f"{row.p_adjusted:.2g}")
    caption = (
        "Each feature's association with a recording's WER: Spearman's rho for numbers, and Kruskal-Wallis epsilon for "
        "groups. P-values are corrected for the number of tests; one over 0.05 shows no effect."
    )
    header = ["model", "rank", "feature", "finding", "effect", "p"]
    return Tabular("What to fix first", header, rows, caption, "transcription_effects", labels=4)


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


def _lyrics(results: Results, missing: str) -> Alignments:
    recordings = results["recordings"].query("condition == 'original'")
    recordings = recordings[~is_failed(recordings)].sort_values("wer", ascending=False, kind="stable")
    table = results["transcription_alignments"]
    places = table.groupby(["model", "file_name"]).indices
    chunks = list(table[["operation", "reference", "hypothesis"]].itertuples(index=False, name=None))
    alignments = [
        Alignment(
            f"{row.file_name}, {row.model}: WER {number(row.wer)}"
            + (" by character" if getattr(row, "scored_by", "") == "character" else "")
            + (", loops" if row.loop else "")
            + (", invents subtitle credits" if row.credits else ""),
            [chunks[place] for place in places.get((row.model, row.file_name), [])],
        )
        for row in recordings.head(MOST_ALIGNMENTS).itertuples()
    ]
    rest = f" The first {MOST_ALIGNMENTS:,} are here; transcription_alignments.csv has all." * (
        len(recordings) > MOST_ALIGNMENTS
    )
    return Alignments(
        "Aligned lyrics",
        f"Worst first. Words that Whisper missed are struck out, and its own are underlined.{rest}{missing}",
        alignments,
    )
