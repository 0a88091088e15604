"""The table of scores that ends a run."""

from collections.abc import Iterator

import pandas as pd

from speechrepro.report.headlines import aligned, scores_in_words
from speechrepro.report.results import Results

KINDS_IN_ORDER = ["chance", "fbank", "phonemes", "random", "speech", "text"]
SPLIT_ENDINGS = {"dev": "", "dev_matched": "-m", "dev_mismatched": "-mm"}


def by_kind(scores: pd.DataFrame) -> pd.DataFrame:
    return scores.sort_values("kind", key=lambda kinds: kinds.map(KINDS_IN_ORDER.index), kind="stable")


def headlines(results: Results) -> Iterator[str]:
    scores = results["speechglue"].query("headline")
    scores = scores.assign(cell=scores_in_words(scores), column=scores["task"] + scores["split"].replace(SPLIT_ENDINGS))
    metrics = scores.groupby("column", sort=False)["metric"].first().replace("accuracy", "acc")
    cells = scores.pivot_table("cell", "system", "column", "first").loc[
        by_kind(scores)["system"].unique(), metrics.index
    ]
    yield from aligned([["dev score (%)", *metrics.index], ["", *metrics], *cells.fillna("").itertuples()])
