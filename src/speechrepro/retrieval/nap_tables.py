"""A corpus's rows of nAP, gains and contrasts, with their intervals."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from speechrepro.retrieval.bootstrap import Bootstrap, Resampled, interval
from speechrepro.retrieval.schedule import BUDGETED_COMPOSERS, COMPARED_INPUTS, MATCHED, run_name
from speechrepro.retrieval.vocabulary import AFFINE_INPUTS, LEARNED_COMPOSERS, number_key, product_key

Row = dict[str, Any]

TOO_SMALL = "too small to select on"
NO_QUERIES = "no evaluation query has this many attributes"
NO_GAIN = "the full-affine gain may be zero, so a share of it has no interval"


class Naps:
    """Each run's mean nAP, in percent, on the queries of one size."""

    def __init__(self, sums: dict[str, np.ndarray], counts: np.ndarray, size: int) -> None:
        """`sums` are [split, partition, seed, size - 2, speaker] by run; `counts` lacks split and seed."""
        self.size, self.asked = size, bool(counts[:, size - 2].any())
        if self.asked:
            splits, _, seeds, *_ = max(each.shape for each in sums.values())
            bootstrap = Bootstrap(counts[:, size - 2], splits, seeds)
            self.means = {name: bootstrap.mean(100 * each[..., size - 2, :]) for name, each in sums.items()}
        else:
            self.means = dict.fromkeys(sums, Resampled(np.nan, np.full(1, np.nan), np.full(1, np.nan)))

    def product(self, input_: str, weight: float = 1.0) -> Resampled:
        return self.means[product_key(input_, weight)]

    def gain(self, input_: str, weight: float = 1.0) -> Resampled:
        return self.product(input_, weight) - self.product("sigmoid")

    def figure(self, figure: Resampled) -> Row:
        if np.isnan(figure.value):
            return {"note": TOO_SMALL if self.asked else NO_QUERIES}
        ends = (*interval(figure.main), *interval(figure.sensitivity))
        names = ("ci_low", "ci_high", "sensitivity_low", "sensitivity_high")
        return {"value": figure.value} | dict(zip(names, ends, strict=True))

    def recovered(self, weight: float = 1.0) -> Row:
        whole = self.gain("full_affine", weight)
        share = self.gain("intercept_only", weight).percent_of(whole)
        if self.asked and not interval(whole.main)[0] > 0:
            return {"value": share.value if whole.value > 0 else np.nan, "note": NO_GAIN}
        return self.figure(share)


def experiment_rows(
    naps: Naps, experiments: Sequence[str], budgets: Sequence[float], weights: Sequence[float]
) -> Iterator[Row]:
    def row(experiment: str, input_: str, composer: str, metric: str, figure: Row, **keys: str) -> Row:
        names = {"experiment": experiment, "input": input_, "composer": composer, "metric": metric}
        return names | {"attributes": str(naps.size)} | keys | figure

    def over_product(name: str) -> Row:
        return naps.figure(naps.means[name] - naps.product("full_state"))

    if "composers" in experiments:
        for input_ in COMPARED_INPUTS:
            yield row("composers", input_, "product", "nap", naps.figure(naps.product(input_)))
            for model in LEARNED_COMPOSERS:
                yield row("composers", input_, model, "nap", naps.figure(naps.means[run_name(input_, model)]))
    if "scales" in experiments:
        for input_ in AFFINE_INPUTS:
            yield row("scales", input_, "product", "gain", naps.figure(naps.gain(input_)))
    if "priors" in experiments:
        for weight in weights:
            key = number_key(weight)
            yield row("priors", "intercept_only", "product", "recovered", naps.recovered(weight), positive_weight=key)
            for input_ in AFFINE_INPUTS:
                gain = naps.figure(naps.gain(input_, weight))
                yield row("priors", input_, "product", "gain", gain, positive_weight=key)
    if "budgets" in experiments:
        for model in BUDGETED_COMPOSERS:
            for budget in budgets:
                gain = over_product(run_name("full_state", model, budget))
                yield row("budgets", "full_state", model, "gain", gain, budget=number_key(budget))
    if MATCHED in experiments:
        yield row(MATCHED, "full_state", "deepsets_r", "gain", over_product(MATCHED))


def contrast_rows(naps: Naps) -> Iterator[Row]:
    figures = {
        "calibration_gain": naps.figure(naps.gain("full_state")),
        "intercept_share": naps.recovered(),
        "intercept_over_slope": naps.figure(naps.product("intercept_only") - naps.product("slope_only")),
    }
    if before := naps.means.get(run_name("sigmoid", "deepsets")):
        figures["deepsets_before"] = naps.figure(before - naps.product("sigmoid"))
        figures["calibrated_product_over_deepsets"] = naps.figure(naps.product("full_state") - before)
    if after := naps.means.get(run_name("full_state", "deepsets")):
        figures["deepsets_after"] = naps.figure(after - naps.product("full_state"))
    for name, figure in figures.items():
        yield {"contrast": name, "attributes": str(naps.size)} | figure
