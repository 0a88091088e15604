"""The table of scores that ends a run."""

from collections.abc import Iterator

import pandas as pd

from speechrepro.report.headlines import aligned, scores_in_words
from speechrepro.report.results import Results
from speechrepro.speechglue.ranking import OVERALL, who_wins

KINDS_IN_ORDER = ["chance", "fbank", "phonemes", "random", "speech", "text"]
SPLIT_ENDINGS = {"dev": "", "dev_matched": "-m", "dev_mismatched": "-mm"}


def by_kind(scores: pd.DataFrame) -> pd.DataFrame:
    return scores.sort_values("kind", key=lambda kinds: kinds.map(KINDS_IN_ORDER.index), kind="stable")


def overall_scores(results: Results) -> pd.DataFrame:
    """As rows of speechglue.csv, for the systems that ran every task. A run of one dev set needs none."""
    scores = results["speechglue"]
    if "speechglue_overall" not in results or scores.groupby(["task", "split"]).ngroups == 1:
        return scores[:0]
    rows = results["speechglue_overall"].query("tasks == tasks.max()")
    kinds = rows["system"].map(scores.groupby("system")["kind"].first())
    return rows.assign(task=OVERALL, split="dev", metric="mean", kind=kinds, headline=True)


def headlines(results: Results) -> Iterator[str]:
    scores = pd.concat([results["speechglue"].query("headline"), overall_scores(results)], ignore_index=True)
    scores = scores.assign(cell=scores_in_words(scores), column=scores["task"] + scores["split"].replace(SPLIT_ENDINGS))
    metrics = scores.groupby("column", sort=False)["metric"].first().replace("accuracy", "acc")
    cells = scores.pivot_table("cell", "system", "column", "first").loc[
        by_kind(scores)["system"].unique(), metrics.index
    ]
    yield from aligned([["dev score (%)", *metrics.index], ["", *metrics], *cells.fillna("").itertuples()])
    yield from who_wins(results)
