"""From the published tables: the best system in each column, and those that cannot be told from it."""

from typing import NamedTuple

import pandas as pd

from speechrepro.core.failures import a_few
from speechrepro.core.significance import LEVEL
from speechrepro.report.failed import is_failed
from speechrepro.report.results import Results

OVERALL = "overall"


class Standing(NamedTuple):
    best: str
    tied: list[str]


def pairs_of(results: Results) -> pd.DataFrame:
    """Each pair both ways round. Empty for results of the first format."""
    if "speechglue_pairs" not in results:
        return pd.DataFrame(columns=["task", "system", "other", "difference", "ci_low", "ci_high", "p_adjusted"])
    rows = results.read("speechglue_pairs", ["other"])
    swapped = rows.assign(system=rows["other"], other=rows["system"], difference=-rows["difference"])
    return pd.concat([rows, swapped.assign(ci_low=-rows["ci_high"], ci_high=-rows["ci_low"])], ignore_index=True)


def standings(results: Results, among: list[str] | None = None) -> dict[str, Standing]:
    """By task, and overall among the systems that ran every task. A column whose pairs lack a p-value has none."""
    pairs, found = pairs_of(results), {}
    if pairs.empty or is_failed(pairs).any():
        return {}
    overall = results["speechglue_overall"]
    whole = overall.loc[overall["tasks"] == overall["tasks"].max(), "system"].tolist()
    for task, rows in pairs.groupby("task", sort=False):
        names = [name for name in (whole if task == OVERALL else rows["system"]) if among is None or name in among]
        rows = rows[rows["system"].isin(names) & rows["other"].isin(names)]
        if len(rows) and rows["p_adjusted"].notna().all():
            best = rows.groupby("system", sort=False)["difference"].min().idxmax()
            tied = rows[(rows["system"] == best) & (rows["p_adjusted"] >= LEVEL)].sort_values(
                "difference", kind="stable"
            )
            found[str(task)] = Standing(best, tied["other"].tolist())
    return found


def who_wins(results: Results) -> list[str]:
    """Models that read the text are a ceiling and no rivals, so the best of the rest is named too."""
    scores = results["speechglue"]
    scores = scores[scores.groupby("system")["task"].transform("nunique") == scores["task"].nunique()]
    kinds = scores.groupby("system", sort=False)["kind"].first()
    listeners = kinds.index[kinds.isin(["speech", "random", "fbank"])].tolist()
    sentences = []
    for among, opening in ((None, "Overall"), (listeners, "Among the systems that hear the speech")):
        if not (standing := standings(results, among).get(OVERALL)):
            break
        others = [name for name in among or kinds.index[kinds != "chance"] if name != standing.best]
        rest = f"but cannot be told from {a_few(standing.tied)}" if standing.tied else f"and beats {a_few(others)}"
        sentences.append(f"{opening}, {standing.best} scores highest, {rest}.")
        overall = results["speechglue_overall"].set_index("system")
        if overall.at[standing.best, "ci_low"] <= overall.at["chance", "value"]:
            sentences.append("Its interval reaches down to chance.")
        if standing.best in listeners:
            break
    return sentences
