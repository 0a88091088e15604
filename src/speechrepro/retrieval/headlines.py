"""The comparison that ends a run: Product and DeepSets, before and after calibration."""

from collections.abc import Iterator

import pandas as pd

from speechrepro.report.headlines import aligned, scores_in_words
from speechrepro.report.results import Results

COMPARED = {"product": "Product", "deepsets": "DeepSets"}
INPUTS = {"sigmoid": "uncalibrated", "full_state": "calibrated"}


def headlines(results: Results) -> Iterator[str]:
    naps = results.read("retrieval_headlines", ["queries"]).query("metric != 'gain'")
    columns = {
        (COMPARED[composer], INPUTS[input_]): naps[(naps["composer"] == composer) & (naps["input"] == input_)]
        for composer in COMPARED
        for input_ in INPUTS
    }
    columns["Product's gain", "by calibration"] = results["retrieval_contrasts"].query("contrast == 'calibration_gain'")
    cells = pd.DataFrame({name: _by_query_size(rows) for name, rows in columns.items() if len(rows)})
    composers, inputs = zip(*cells.columns, strict=True)
    yield from aligned([["nAP (%)", *composers], ["", *inputs], *cells.itertuples()])


def _by_query_size(rows: pd.DataFrame) -> pd.Series:
    return scores_in_words(rows, 2).set_axis(rows["corpus"] + ", " + rows["attributes"] + " attributes")
