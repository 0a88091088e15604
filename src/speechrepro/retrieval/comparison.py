"""The headline cells that two runs share, for `speechrepro compare`. It reads only their published tables."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from speechrepro.core.significance import LEVEL
from speechrepro.report.comparison import COLUMNS
from speechrepro.report.failed import NEEDS_FAILED_JOB, is_failed
from speechrepro.report.results import Results
from speechrepro.retrieval.breakdown import KEY
from speechrepro.retrieval.headlines import COMPARED, INPUTS

EARLIER_RELEASE = "an earlier release published no scores by speaker; run its config again to pair them"
OTHER_QUERIES = "the queries differ: the evaluation panels, their labels or the thresholds are not the same"
ONE_SPEAKER = "only one speaker has such queries"


def shared_cells(first: Results, other: Results) -> pd.DataFrame:
    """In points of nAP. `difference` is other minus first, and `note` says why a cell has no interval."""
    rows = []
    if first.ran("retrieval") and other.ran("retrieval"):
        means = _means(first), _means(other)
        for ours, theirs in _matched(_headlines(first), _headlines(other)):
            row = {"cell": _name(ours, theirs), "first": ours["value"], "other": theirs["value"]}
            row |= {"difference": theirs["value"] - ours["value"], "note": _why_unpaired(ours, theirs)}
            if not row["note"]:
                row |= _paired(
                    *(each[tuple(cell[key] for key in KEY)] for each, cell in zip(means, (ours, theirs), strict=True))
                )
            rows.append(row)
    return pd.DataFrame(rows, columns=COLUMNS).astype(dict.fromkeys(COLUMNS[1:-1], float))


def _headlines(results: Results) -> pd.DataFrame:
    """An earlier release has the same scores in other tables, and no digest of their `queries`."""
    if "retrieval_headlines" in results:
        rows = results.read("retrieval_headlines", ["queries"])
    else:
        naps = results["retrieval"].query("experiment == 'composers'")
        gains = results["retrieval_contrasts"].query("contrast == 'calibration_gain'")
        gains = gains.assign(input="full_state", composer="product", metric="gain")
        rows = pd.concat([naps[naps["composer"].isin(COMPARED)], gains], ignore_index=True).assign(queries="")
    return rows.assign(note=rows["note"].mask(is_failed(rows), NEEDS_FAILED_JOB))


def _means(results: Results) -> dict[Any, pd.DataFrame]:
    if "retrieval_breakdown" not in results:
        return {}
    return dict(iter(results["retrieval_breakdown"].groupby(list(KEY))))


def _matched(first: pd.DataFrame, other: pd.DataFrame) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    """Corpora go together by name. Those that lack a namesake go with any such that asks the same queries."""
    namesakes, others = set(first["corpus"]) & set(other["corpus"]), other.to_dict("records")
    queries = [rows.groupby("corpus")["queries"].max().to_dict() for rows in (first, other)]
    for ours in first.to_dict("records"):
        for theirs in (each for each in others if all(each[key] == ours[key] for key in KEY[1:])):
            one, two = ours["corpus"], theirs["corpus"]
            if one == two or (queries[0][one] == queries[1][two] != "" and not namesakes & {one, two}):
                yield ours, theirs


def _name(ours: dict[str, Any], theirs: dict[str, Any]) -> str:
    corpus, composer = " and ".join(dict.fromkeys([ours["corpus"], theirs["corpus"]])), COMPARED[ours["composer"]]
    score = (
        f"{composer}'s gain by calibration" if ours["metric"] == "gain" else f"{INPUTS[ours['input']]} {composer} nAP"
    )
    return f"{corpus}, {ours['attributes']} attributes: {score}"


def _why_unpaired(ours: dict[str, Any], theirs: dict[str, Any]) -> str:
    if undefined := [cell["note"] or "undefined" for cell in (ours, theirs) if math.isnan(cell["value"])]:
        return "; ".join(dict.fromkeys(undefined))
    if not (ours["queries"] and theirs["queries"]):
        return EARLIER_RELEASE
    return "" if ours["queries"] == theirs["queries"] else OTHER_QUERIES


def _paired(first: pd.DataFrame, other: pd.DataFrame) -> dict[str, Any]:
    """From one cell's rows of each breakdown. Seeds and splits are not paired, so each run's add their error."""
    ours, theirs = (
        {by: rows.set_index("level")["value"] for by, rows in each.groupby("by")} for each in (first, other)
    )
    differences = theirs.pop("speaker") - ours.pop("speaker")
    if len(differences) < 2:
        return {"note": ONE_SPEAKER}
    refits = [each.to_numpy() for each in (*ours.values(), *theirs.values())]
    return dict(zip(("ci_low", "ci_high", "p"), t_test(differences.to_numpy(), refits), strict=True))


def t_test(differences: np.ndarray, refits: Sequence[np.ndarray] = ()) -> tuple[float, float, float]:
    """The interval and p of a paired t test, widened by the error of each of the `refits`' means, as Welch's test is.

    A percentile bootstrap would be too narrow, since a panel may have only a few speakers.
    """
    mean, samples = float(differences.mean()), [differences, *refits]
    variances = np.array([each.var(ddof=1) / len(each) for each in samples])
    if not (error := math.sqrt(variances.sum())):
        return mean, mean, float(mean == 0)
    freedom = error**4 / np.sum(variances**2 / [len(each) - 1 for each in samples])
    margin = error * stats.t.isf(LEVEL / 2, freedom)
    return mean - margin, mean + margin, 2 * stats.t.sf(abs(mean) / error, freedom)
