"""Which system wins: an overall score for each, and paired differences over examples and seeds."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri, stdtr, stdtrit

from speechrepro.core.seeds import seed_from
from speechrepro.core.significance import LEVEL, holm
from speechrepro.report.failed import FAILED_ROW
from speechrepro.speechglue.paper import FEWEST_EXAMPLES
from speechrepro.speechglue.ranking import OVERALL
from speechrepro.speechglue.scoring import Row, resampled_headlines, scores

CHANCE = "chance"
# A few seeds often agree by luck, so the degrees of freedom go by this upper bound on their variance.
SEED_CONFIDENCE = 0.8


class Scored(NamedTuple):
    """A headline score in percent for each seed: on the dev examples, and on each of their resamples.

    `grain` is what one example is worth, where scores move in steps.
    """

    by_seed: np.ndarray
    resampled: np.ndarray
    examples: int
    grain: float


def score_together(
    labels: np.ndarray, predictions: Mapping[str, np.ndarray], classes: int, metric: str, name: str
) -> dict[str, Scored]:
    """Each system's [seeds, examples] predictions, on the same resamples. An undefined correlation counts as 0."""
    rows, ends = np.concatenate(list(predictions.values())), np.cumsum([len(each) for each in predictions.values()])
    whole = 100 * np.nan_to_num(scores(labels, rows, classes)[metric])
    resampled = 100 * np.nan_to_num(resampled_headlines(labels, rows, classes, metric, seed_from("pairs", name)))
    parts = zip(predictions, np.split(whole, ends[:-1]), np.split(resampled, ends[:-1], axis=1), strict=True)
    return {system: Scored(own, drawn, len(labels), 100 / len(labels) * bool(classes)) for system, own, drawn in parts}


def mean_of(parts: Sequence[Scored]) -> Scored:
    """Of one system's dev sets, or of its tasks."""
    by_seed, resampled, examples, grains = zip(*parts, strict=True)
    return Scored(np.mean(by_seed, 0), np.mean(resampled, 0), sum(examples), max(grains) / len(parts))


def difference(one: Scored, other: Scored | None = None) -> Row:
    """`one` less `other`, or `one` alone, with its 95% interval and p-value.

    The variance over examples is that of the resamples. Each system's variance over seeds is added, less the part
    that the resamples already hold, and Student's t allows for how few seeds there are.
    """
    both = [one] if other is None else [one, other]
    value = float(sum(sign * each.by_seed.mean() for sign, each in zip((1, -1), both, strict=False)))
    resampled = one.resampled.mean(1) - (0 if other is None else other.resampled.mean(1))
    variance = float(resampled.var(ddof=1)) * one.examples / max(1, one.examples - 1)
    spreads = [(variance, max(1, one.examples - 1))]
    for each in both:
        if (seeds := len(each.by_seed)) > 1:
            over_seeds = each.by_seed.var(ddof=1) / seeds
            variance += max(0, over_seeds - (each.resampled - each.by_seed).var(1, ddof=1).mean() / seeds)
            spreads.append((over_seeds * (seeds - 1) / chdtri(seeds - 1, SEED_CONFIDENCE), seeds - 1))
    if one.examples < FEWEST_EXAMPLES:
        return {"difference": value, "ci_low": math.nan, "ci_high": math.nan, "p": math.nan}
    doubt = sum(spread**2 / count for spread, count in spreads)
    freedom = sum(spread for spread, _ in spreads) ** 2 / doubt if doubt else math.inf
    error = max(math.sqrt(variance), 1e-9)
    margin = stdtrit(freedom, 1 - LEVEL / 2) * error + one.grain  # the grain is a correction for continuity
    p = 2 * stdtr(freedom, -max(0, abs(value) - one.grain) / error)
    return {"difference": value, "ci_low": value - margin, "ci_high": value + margin, "p": float(p)}


# By task and then by system, in the tables' order. A score that was lost to a failed job is None.
Scoreboard = Mapping[str, Mapping[str, Scored | None]]


def overall_rows(board: Scoreboard) -> Iterator[Row]:
    """The mean over the tasks that a system can take."""
    for system in _systems(board):
        tasks = [task for task in board if system in board[task]]
        found = difference(mean) if (mean := _mean(board, tasks, system)) else FAILED_ROW
        yield {"system": system, "tasks": len(tasks), "value": found.get("difference", math.nan), **found}


def pair_rows(board: Scoreboard) -> list[Row]:
    """Holm's correction covers every row, so none has a p-value if any has failed."""
    rows, systems = [], [system for system in _systems(board) if system != CHANCE]
    tests: dict[tuple[str, ...], Row] = {}  # over one task, the overall test is that task's, and counts once
    for name in (OVERALL, *board):
        for system, other in combinations(systems, 2):
            tasks = [task for task in board if name in (OVERALL, task) and {system, other} <= board[task].keys()]
            if (key := (system, other, *tasks)) not in tests and tasks:
                one, two = (_mean(board, tasks, each) for each in (system, other))
                tests[key] = difference(one, two) if one and two else FAILED_ROW
            rows += [(name, system, other, tests[key])] if tasks else []
    if FAILED_ROW not in tests.values():
        tested = [test for test in tests.values() if not math.isnan(test["p"])]
        for test, adjusted in zip(tested, holm(np.array([test["p"] for test in tested])), strict=True):
            test["p_adjusted"] = adjusted
    return [{"task": name, "system": system, "other": other, **test} for name, system, other, test in rows]


def _systems(board: Scoreboard) -> list[str]:
    fullest = sorted(board.values(), key=len, reverse=True)
    return list(dict.fromkeys(system for scored in fullest for system in scored))


def _mean(board: Scoreboard, tasks: Sequence[str], system: str) -> Scored | None:
    parts = [scored for task in tasks if (scored := board[task][system])]
    return mean_of(parts) if len(parts) == len(tasks) else None
