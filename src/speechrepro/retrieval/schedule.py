"""The learned composers that each experiment trains, by the names of their files."""

from collections.abc import Sequence
from typing import Any

from speechrepro.retrieval.vocabulary import LEARNED_COMPOSERS, WEIGHT_DECAY, number_key

COMPARED_INPUTS = ("sigmoid", "full_state")
BUDGETED_COMPOSERS = ("log_linear", "deepsets")
MATCHED = "matched"
MATCHED_WEIGHT_DECAY = 0.0001


def run_name(input_: str, model: str, budget: float = 1.0) -> str:
    return f"{input_}-{model}-{number_key(budget)}"


def learned_runs(experiments: Sequence[str], budgets: Sequence[float]) -> dict[str, dict[str, Any]]:
    """The whole budget is the `composers` run, so the two share a name."""
    cells: list[tuple[str, str, float]] = []
    if "composers" in experiments:
        cells += [(input_, model, 1.0) for input_ in COMPARED_INPUTS for model in LEARNED_COMPOSERS]
    if "budgets" in experiments:
        cells += [("full_state", model, float(budget)) for model in BUDGETED_COMPOSERS for budget in budgets]
    runs = {run_name(*cell): _run(*cell) for cell in cells}
    if MATCHED in experiments:
        runs[MATCHED] = _run("full_state", "deepsets_r", 1.0) | {"matched": True, "weight_decay": MATCHED_WEIGHT_DECAY}
    return runs


def _run(input_: str, model: str, budget: float) -> dict[str, Any]:
    return {"input": input_, "model": model, "budget": budget, "matched": False, "weight_decay": WEIGHT_DECAY}
