"""Which of the settings that a run recorded as unlike the paper's bear on a result."""

from collections.abc import Collection

import pandas as pd

from speechrepro.report.results import Results

STAGES = ("panel", "encoders", "calibration", "composers")
MOST_NAMED = 3


def _in_words(departures: pd.DataFrame) -> str:
    rows = departures.drop_duplicates("setting")
    named = [f"{row.setting}: {row.used} (the paper: {row.paper})" for row in rows.head(MOST_NAMED).itertuples()]
    return "; ".join(named + ([f"and {len(rows) - MOST_NAMED} more"] if len(rows) > MOST_NAMED else []))


def of_speechglue(results: Results, tasks: Collection[str], systems: Collection[str]) -> str:
    """Empty if these tasks and systems ran as in the paper."""
    rows = results["speechglue_departures"]
    return _in_words(rows[rows["task"].isin(["", *tasks]) & rows["system"].isin(["", *systems])])


def of_retrieval(results: Results, corpus: str, last_stage: str) -> str:
    """Empty if the corpus ran as in the paper, as far as `last_stage`."""
    rows = results["retrieval_departures"]
    return _in_words(rows[(rows["corpus"] == corpus) & rows["stage"].isin(STAGES[: STAGES.index(last_stage) + 1])])
