"""The study's tables when some models have failed."""

import itertools
from collections.abc import Mapping, Sequence

import pandas as pd

from speechrepro.report.failed import FAILED, FAILED_ROW, STATUS

# The columns that a failed model's rows have. Without any, it has one row.
SAME_FOR_EVERY_MODEL = {
    "transcription": ["condition", "feature", "level", "metric", "recordings", "degradation", "strength", "unit"],
    "recordings": ["condition", "file_name", "seed"],
    "transcription_errors": ["kind"],
    "transcription_effects": ["feature"],
    "transcription_confusions": [],
    "transcription_alignments": [],
    "transcription_segments": [],
}
NEEDS_EVERY_MODEL = "no p-value or rank: the correction covers every model, and one failed"


def with_failed_models(
    tables: Mapping[str, pd.DataFrame], names: Sequence[str], failed: Sequence[str]
) -> dict[str, pd.DataFrame]:
    """Holm's correction covers every model, so the others keep their effects but lose what rests on a p-value."""
    marked = {**tables, "transcription_effects": _effects(tables["transcription_effects"])}
    marked["transcription_pairs"] = _pairs(tables["transcription_pairs"], names)
    fullest = tables["recordings"]["model"].value_counts().idxmax()  # transcripts made elsewhere have one condition
    for name, columns in SAME_FOR_EVERY_MODEL.items():
        table = marked[name]
        keys = table.loc[table["model"] == fullest, columns] if columns else pd.DataFrame(index=[0])
        marked[name] = pd.concat([table, *(keys.assign(model=model, **FAILED_ROW) for model in failed)])
    return marked


def _effects(effects: pd.DataFrame) -> pd.DataFrame:
    effects = effects.astype({"significant": "boolean"}).reset_index(drop=True)
    tested = effects["effect"].notna()
    effects.loc[tested, ["rank", "p_adjusted", "significant"]] = None
    effects.loc[tested, "note"] = NEEDS_EVERY_MODEL
    effects[STATUS] = tested.map({True: FAILED, False: ""})
    by_model = effects.groupby("model", sort=False)
    return pd.concat(rows.sort_values("effect", key=abs, ascending=False, kind="stable") for _, rows in by_model)


def _pairs(pairs: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    every = pd.DataFrame(itertools.combinations(names, 2), columns=["model", "other"])
    return every.merge(pairs.astype({"model": "str", "other": "str"}), how="left").assign(p_adjusted=None, **FAILED_ROW)
