"""For `speechrepro compare`: the WERs that two runs share, paired where their recordings and lyrics are the same."""

import pandas as pd

from speechrepro.report.comparison import COLUMNS, matched, name_of, unpaired
from speechrepro.report.failed import is_failed
from speechrepro.report.results import Results
from speechrepro.transcription.differences import paired_test


def shared_cells(first: Results, other: Results) -> pd.DataFrame:
    counts, rows = [_counts(first), _counts(other)], []
    for pair in matched(*([model for model, _ in own] for own in counts)):
        for condition in (each for model, each in counts[0] if model == pair[0] and (pair[1], each) in counts[1]):
            one, two = (own[model, condition] for own, model in zip(counts, pair, strict=True))
            cell = f"{name_of(pair)}, {condition} (WER)"
            wers = [100 * each["errors"].sum() / (each["words"].sum() or float("nan")) for each in (one, two)]
            if one["words"].equals(two["words"]):
                extra = (two["errors"] - one["errors"]).to_numpy()[:, None]
                note = "only one recording" if len(one) < 2 else ""
                rows.append(
                    dict(zip(COLUMNS, (cell, *wers, *paired_test(extra, one["words"].to_numpy()), note), strict=True))
                )
            else:
                rows.append(unpaired(cell, wers[0], wers[1], "not paired: the recordings or their lyrics differ"))
    return pd.DataFrame(rows, columns=COLUMNS)


def _counts(results: Results) -> dict[tuple[str, str], pd.DataFrame]:
    """By model and condition, each recording's words and errors. They are means over seeds, and so hold that noise."""
    rows = results["recordings"]
    rows = rows[~is_failed(rows)].eval("errors = substitutions + deletions + insertions")
    groups = rows.groupby(["model", "condition"], sort=False)
    return {key: own.groupby("file_name")[["words", "errors"]].mean() for key, own in groups}
