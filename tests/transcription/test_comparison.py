import numpy as np
import pandas as pd
import pytest
from scipy import stats

from speechrepro.core.outputs import write_table
from speechrepro.report.results import Results
from speechrepro.transcription.comparison import shared_cells


def run(folder, model, errors, words=100):
    """`errors` are by seed and recording."""
    rows = [
        {"model": model, "condition": "original", "file_name": f"{song}.mp3", "seed": seed, "words": words}
        | {"substitutions": count - 1, "deletions": 1, "insertions": 0}
        for seed, own in enumerate(errors)
        for song, count in enumerate(own)
    ]
    write_table(pd.DataFrame(rows).sample(frac=1, random_state=0), folder / "recordings.csv")
    return Results([folder / "recordings.csv"])


def test_two_runs_on_the_same_songs_get_a_paired_t_test(tmp_path):
    random = np.random.default_rng(0)
    before, after = random.integers(20, 60, (1, 12)), random.integers(10, 50, (3, 12))
    first = run(tmp_path / "a", "base", before)
    (row,) = shared_cells(first, run(tmp_path / "b", "tuned", after)).to_dict("records")
    expected = stats.ttest_rel(after.mean(0), before[0])
    assert row["cell"] == "base -> tuned, original (WER)"
    assert [row[key] for key in ("first", "other", "p")] == pytest.approx(
        [before.mean(), after.mean(), expected.pvalue]
    )
    assert [row["ci_low"], row["ci_high"]] == pytest.approx(list(expected.confidence_interval()))
    for other in (run(tmp_path / "c", "base", after[:, :5]), run(tmp_path / "d", "base", after, words=90)):
        (row,) = shared_cells(first, other).to_dict("records")
        assert np.isnan(row["p"]) and row["note"].startswith("not paired")
