"""Write the verdicts, and sum them up."""

from collections.abc import Sequence

import pandas as pd

from speechrepro.core.files import PathLike
from speechrepro.core.outputs import write_table
from speechrepro.report import claims, comparison
from speechrepro.report.departures import STAGES
from speechrepro.report.published import read_published
from speechrepro.report.results import Results

TITLES = {"speechglue": "SpeechGLUE", "retrieval": "Speech retrieval", "transcription": "Whisper on flamenco"}


def write_verdicts(
    tables: Sequence[PathLike], published: Sequence[PathLike], comparison_file: PathLike, claims_file: PathLike
) -> None:
    results = Results(tables)
    write_table(claims.judge_claims(results), claims_file)
    write_table(comparison.compare(read_published(published), results), comparison_file)


def tally(rows: pd.DataFrame, verdicts: Sequence[str]) -> dict[str, int]:
    return {verdict: count for verdict in verdicts if (count := int((rows["verdict"] == verdict).sum()))}


def faults(results: Results) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The comparable figures that differ, and the comparable claims that fail."""
    figures, judged = results["comparison"], results["claims"]
    failing = judged[(judged["verdict"] == claims.FAILS) & judged["comparable"].astype(bool)]
    return figures[figures["verdict"] == comparison.DIFFERS], failing


def answer(results: Results, study: str) -> str:
    """Whether the study reproduced, in a line."""
    figures = results["comparison"][results["comparison"]["study"] == study]
    differing, failing = (rows[rows["study"] == study] for rows in faults(results))
    matching = tally(figures, [comparison.MATCH]).get(comparison.MATCH, 0)
    if study == "transcription":
        return "The study publishes no figures to compare with"
    if len(differing):
        stage = min(differing["stage"], key=("", *STAGES).index)
        where = stage and f", first at the {stage} stage"
        return f"Does not reproduce: {len(differing)} of {len(differing) + matching} comparable figures differ{where}"
    if len(failing):
        return "Does not reproduce: a claim fails under the paper's settings"
    if matching == len(figures):
        return f"Reproduces: all {matching} figures match"
    if matching:
        return f"{matching} of {len(figures)} figures could be compared, and those match"
    ran = (results["claims"]["study"] == study).any()
    return "No figure is comparable with the paper's" if ran else "Not run"
