"""The papers' claims, each judged by an interval. They can hold on any corpus."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from speechrepro.report import departures
from speechrepro.report.results import Results

HOLDS, FAILS, UNDECIDED = VERDICTS = ("holds", "fails", "undecided")
COLUMNS = ["study", "claim", "scope", "measure", "value", "ci_low", "ci_high", "verdict", "comparable", "reason"]
FEWEST_EXAMPLES = 20  # a bootstrap over fewer says little
NO_REAL_GAIN = 0.5  # points of nAP; the paper's own intervals for this gain reach 0.2


@dataclass(frozen=True)
class Claim:
    """It holds if the measure's interval lies above `bound` (or below), and fails if it lies on the other side."""

    text: str
    measure: str
    bound: float = 0
    below: bool = False
    last_stage: str = "calibration"

    def judge(self, value: float, low: float, high: float) -> dict[str, Any]:
        above, under = low > self.bound, high < self.bound
        verdict = UNDECIDED if not (above or under) else HOLDS if under == self.below else FAILS
        measure = f"{self.measure} {'<' if self.below else '>'} {self.bound:g}"
        return dict(claim=self.text, measure=measure, value=value, ci_low=low, ci_high=high, verdict=verdict)  # noqa: C408


RETRIEVAL = {
    "affine_auroc_change": Claim("Affine calibration leaves single rankings alone", "AUROC change", 1e-6, below=True),
    "calibration_gain": Claim("Calibration improves Product", "nAP gain"),
    "ece_drop": Claim("Calibration lowers ECE", "fall in ECE"),
    "intercept_share": Claim("Intercepts recover most of the gain", "% recovered", 50),
    "intercept_over_slope": Claim("Intercepts beat slopes", "nAP lead"),
    "deepsets_before": Claim("DeepSets beats Product before calibration", "nAP lead", last_stage="composers"),
    "deepsets_after": Claim("DeepSets does not beat Product after it", "nAP lead", NO_REAL_GAIN, True, "composers"),
    "calibrated_product_over_deepsets": Claim(
        "Calibrated Product beats uncalibrated DeepSets", "nAP lead", last_stage="composers"
    ),
}
SPEECHGLUE = {
    ("chance",): Claim("Pretrained speech models beat chance", "lead"),
    ("fbank", "phonemes", "random"): Claim("Pretrained speech models beat the baselines", "lead"),
    ("text",): Claim("Pretrained speech models trail text", "lead", below=True),
}
GLUE_TASKS = 9


def judge_claims(results: Results) -> pd.DataFrame:
    rows = [
        {"study": study} | row
        for study, judge in (("speechglue", _speechglue), ("retrieval", _retrieval))
        if study in results
        for row in judge(results)
    ]
    return pd.DataFrame(rows, columns=COLUMNS)


def _undecided(claim: Claim, scope: str, reason: str) -> dict[str, Any]:
    return claim.judge(math.nan, math.nan, math.nan) | {"scope": scope, "comparable": False, "reason": reason}


def _retrieval(results: Results) -> Iterator[dict[str, Any]]:
    for corpus, contrasts in results["retrieval_contrasts"].groupby("corpus", sort=False):
        for name, claim in RETRIEVAL.items():
            rows = contrasts[contrasts["contrast"] == name]
            unlike = departures.of_retrieval(results, corpus, claim.last_stage)
            if rows.empty:
                yield _undecided(claim, corpus, "the `composers` experiment did not run")
            for row in rows.itertuples():
                scope = f"{corpus}, {row.attributes} attributes" if row.attributes else corpus
                context = {"scope": scope, "comparable": not unlike, "reason": row.note or unlike}
                yield claim.judge(row.value, row.ci_low, row.ci_high) | context


def _speechglue(results: Results) -> Iterator[dict[str, Any]]:
    """The speech models' mean headline score against the best rival's, averaged over dev sets."""
    rows = results["speechglue"]
    rows = rows[rows["headline"] & (rows["examples"] >= FEWEST_EXAMPLES)]
    over_seeds = (1.96 * rows["sd"] / np.sqrt(rows["seeds"])).fillna(0)
    rows = rows.assign(margin=np.hypot((rows["ci_high"] - rows["ci_low"]) / 2, over_seeds))
    rows = rows.fillna({"value": 0, "margin": 0})  # a constant prediction correlates with nothing
    systems = rows.groupby(["kind", "system"], as_index=False).agg(
        value=("value", "mean"), margin=("margin", lambda margins: math.hypot(*margins) / len(margins))
    )
    speech, tasks = systems[systems["kind"] == "speech"], list(rows["task"].unique())
    for kinds, claim in SPEECHGLUE.items():
        rivals = systems[systems["kind"].isin(kinds)]
        if rows.empty:
            yield _undecided(claim, "", f"no dev set has {FEWEST_EXAMPLES} examples")
        elif speech.empty or rivals.empty:
            yield _undecided(claim, "", f"needs a system of the kind speech, and one of {' or '.join(kinds)}")
        else:
            best = rivals.loc[rivals["value"].idxmax()]
            lead, margin = speech["value"].mean() - best["value"], math.hypot(speech["margin"].mean(), best["margin"])
            unlike = departures.of_speechglue(results, tasks, [*speech["system"], *rivals["system"]])
            unlike = unlike or ("" if len(tasks) == GLUE_TASKS else f"{len(tasks)} of the paper's {GLUE_TASKS} tasks")
            scope = f"{', '.join(tasks) if len(tasks) < 4 else f'{len(tasks)} tasks'}, against {best['system']}"
            context = {"scope": scope, "comparable": not unlike, "reason": unlike}
            yield claim.judge(lead, lead - margin, lead + margin) | context
