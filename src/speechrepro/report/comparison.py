"""A verdict on every published figure."""

import math
from typing import Any

import pandas as pd

from speechrepro.report import departures
from speechrepro.report.published import KEYS, figure_names
from speechrepro.report.results import Results
from speechrepro.report.tolerances import Row, tolerance

MATCH, DIFFERS, NOT_COMPARABLE, NOT_RUN = VERDICTS = ("match", "differs", "not comparable", "not run")
COLUMNS = ["study", "figure", "published", "regenerated", "verdict", "reason", "tolerance", "stage"]
COLUMNS += ["published_low", "published_high", "table", *dict.fromkeys(key for keys in KEYS.values() for key in keys)]
STAGE_OF_METRIC = {"count": "panel", "prevalence": "panel", "auroc": "encoders", "ece": "calibration"}


def compare(published: pd.DataFrame, results: Results) -> pd.DataFrame:
    regenerated = {
        (table, name): row
        for table in KEYS
        if table in results
        for name, row in zip(figure_names(results[table], table), results[table].to_dict("records"), strict=True)
    }
    rows = []
    for figure in published.to_dict("records"):
        study = "speechglue" if figure["table"] == "speechglue" else "retrieval"
        row = figure | {"study": study, "published": figure["value"]}
        row |= {"published_low": figure["ci_low"], "published_high": figure["ci_high"]}
        row["stage"] = STAGE_OF_METRIC.get(figure["metric"], "composers") if study == "retrieval" else ""
        rows.append(row | _judge(figure, regenerated.get((figure["table"], figure["figure"])), results))
    comparison = pd.DataFrame(rows, columns=COLUMNS)
    differing = comparison[(comparison["verdict"] == DIFFERS) & (comparison["study"] == "retrieval")]
    for _, rows_of_corpus in differing.groupby("corpus"):
        first = min(rows_of_corpus["stage"], key=departures.STAGES.index)
        hint = ", which the paper does not fully specify" if first == "panel" else ""
        comparison.loc[rows_of_corpus.index, "reason"] += f"; the first stage that differs is {first}{hint}"
    return comparison


def _judge(figure: Row, ours: Row | None, results: Results) -> dict[str, Any]:
    if figure["source"].replace(" ", "-") == "second-hand" and (nearest := _nearest(figure, ours, results)):
        value = ours["value"] if ours else math.nan
        return {"regenerated": value, "verdict": NOT_COMPARABLE, "reason": f"a second-hand figure; {nearest}"}
    if ours is None:
        return {"verdict": NOT_RUN, "reason": _what_is_missing(figure, results)}
    if unlike := _departures(figure, results):
        return {"regenerated": ours["value"], "verdict": NOT_COMPARABLE, "reason": unlike}
    if math.isnan(ours["value"]):  # the paper's settings gave no number where the paper has one
        return {"verdict": DIFFERS, "reason": f"undefined here: {ours.get('note') or 'constant predictions or labels'}"}
    gap, allowed = ours["value"] - figure["value"], tolerance(figure, ours)
    close = abs(gap) <= allowed + 1e-9
    reason = f"off by {gap:+.3g}, {'within' if close else 'beyond'} {allowed:.3g}"
    return {
        "regenerated": ours["value"],
        "verdict": MATCH if close else DIFFERS,
        "reason": reason,
        "tolerance": allowed,
    }


def _departures(figure: Row, results: Results) -> str:
    if figure["table"] == "speechglue":
        return departures.of_speechglue(results, [figure["task"]], [figure["system"]])
    # Product learns nothing, so the composers' seeds and grid do not bear on it.
    last = "calibration" if figure["composer"] == "product" else STAGE_OF_METRIC.get(figure["metric"], "composers")
    return departures.of_retrieval(results, figure["corpus"], last)


def _nearest(figure: Row, ours: Row | None, results: Results) -> str:
    """Results to read beside a figure whose source names no one system or metric."""
    if ours:
        return "indicative only"
    if figure["table"] != "speechglue" or "speechglue" not in results:
        return ""
    rows = results["speechglue"]
    metrics = ["pearson", "spearman"] if figure["metric"] == "correlation" else [figure["metric"]]
    rows = rows[(rows["task"] == figure["task"]) & (rows["split"] == figure["split"]) & rows["metric"].isin(metrics)]
    named = rows[rows["system"].str.contains(figure["system"], case=False, regex=False)]
    rows = named if len(named) else rows[rows["kind"] == ("text" if "text" in figure["system"] else "speech")]
    listed = ", ".join(f"{row.system} {row.metric} {row.value:.1f}" for row in rows.dropna(subset="value").itertuples())
    return listed and f"nearest here{', on synthetic data' if results.is_synthetic('speechglue') else ''}: {listed}"


def _what_is_missing(figure: Row, results: Results) -> str:
    if figure["table"] not in results:
        return "the config leaves this study out"
    rows = results[figure["table"]]
    for key in KEYS[figure["table"]]:
        rows = rows[rows[key] == figure[key]]
        if rows.empty:
            break
    hint = "; it is licensed, so set its `root`" if figure[key] == "msp_podcast" else ""
    return f"the run has no {key.replace('_', ' ')} {figure[key] or '(empty)'}{hint}"
