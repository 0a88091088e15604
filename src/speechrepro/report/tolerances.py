"""How far a regenerated figure may lie from the published one and still match. docs/verdicts.md gives the reasons."""

import math
from collections.abc import Mapping
from typing import Any

Row = Mapping[str, Any]

# Rounding in print, and arithmetic that differs between machines.
LEAST = {"count": 0, "prevalence": 1e-6, "auroc": 0.002, "ece": 0.003, "nap": 0.1, "gain": 0.05, "recovered": 1}
CHANCE_ROUNDING = 0.05
LEAST_FOR_A_PROBE = 1.0
# Two independent draws of pairs, at 99.9% since two dozen such figures are checked at once.
PAIR_SAMPLING = math.sqrt(2) * 3.29 / 1.96


def half_width(row: Row) -> float:
    width = (row.get("ci_high", math.nan) - row.get("ci_low", math.nan)) / 2
    return 0.0 if math.isnan(width) else width


def tolerance(published: Row, ours: Row) -> float:
    spread = math.hypot(half_width(published), half_width(ours))
    if published["table"] == "relations":
        return max(LEAST[ours["metric"]], spread, PAIR_SAMPLING * half_width(ours))
    if published["table"] == "retrieval":
        return max(LEAST[ours["metric"]], spread)
    if ours["kind"] == "chance":
        return CHANCE_ROUNDING
    over_seeds = 0.0 if math.isnan(ours["sd"]) else 1.96 * ours["sd"] * math.sqrt(1 + 1 / ours["seeds"])
    return max(LEAST_FOR_A_PROBE, math.hypot(spread, over_seeds))
