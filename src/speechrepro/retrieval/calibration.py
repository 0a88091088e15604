"""Fit the maps from a pair's score to the probability of a relation, and apply them.

A calibration is a plain dict, laid out as one factor of the release's calibration JSON.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from speechrepro.core.errors import InputError
from speechrepro.retrieval.vocabulary import AFFINE_INPUTS, EVENTS, STATES, SYNONYMS

Calibration = dict[str, Any]
# Parameters to a loss, its gradient and its Hessian.
Objective = Callable[[np.ndarray], tuple[float, np.ndarray, np.ndarray]]

LOG_SLOPE_LIMIT = 6.0
EVENT_SLOPES = (math.exp(-LOG_SLOPE_LIMIT), math.exp(LOG_SLOPE_LIMIT))
SPEAKER_SLOPES = (0.0, 100.0)
BINS_PER_DEVIATION = 512
MOST_STEPS = 500
SMALLEST_GAIN = 1e-15
LONGEST_STEP = 20.0  # where the loss is nearly flat, Newton's step is far too long


@dataclass(frozen=True)
class Sample:
    """Weighted points that stand for the pairs in every fit.

    The pairs of one state in a narrow bin of z become two points with their count, mean and
    variance. A smooth loss cannot tell the two apart, and millions of rows become thousands.
    """

    mean: float
    scale: float
    z: np.ndarray
    state: np.ndarray
    weight: np.ndarray


def summarize(name: str, kind: str, scores: np.ndarray, states: np.ndarray, like: Sample | None = None) -> Sample:
    """Check one attribute's pairs and standardise them, by `like`'s mean and scale if given."""
    _check_pairs(name, kind, scores, states)
    scores = np.asarray(scores, dtype=np.float64)
    mean, scale = (like.mean, like.scale) if like else (float(scores.mean()), float(scores.std()))
    position = scores - mean
    position *= BINS_PER_DEVIATION / scale
    first = math.floor(position.min())
    position -= first
    cell = position.astype(np.intp)
    position -= cell
    cell *= 3
    cell += states
    count = np.bincount(cell)
    used = np.flatnonzero(count)
    centre = np.bincount(cell, position)[used] / count[used]
    square = np.bincount(cell, np.square(position, out=position))[used] / count[used]
    spread = np.sqrt(np.maximum(square - centre**2, 0))
    centre += used // 3 + first
    z = np.concatenate([centre - spread, centre + spread]) / BINS_PER_DEVIATION
    return Sample(mean, scale, z, np.tile(used % 3, 2), np.tile(count[used] / 2, 2))


def _check_pairs(name: str, kind: str, scores: np.ndarray, states: np.ndarray) -> None:
    known = STATES[kind]
    problems = [
        f"{name}: no calibration pair has the state {state} ({code}); every state is needed"
        for state, code in known.items()
        if not (states == code).any()
    ]
    if len(states) and not 0 <= states.min() <= states.max() < len(known):
        problems.append(f"{name}: the states of a {kind} factor run from 0 to {len(known) - 1}")
    if not np.isfinite(scores).all():
        problems.append(f"{name}: {np.sum(~np.isfinite(scores))} scores are NaN or infinite")
    elif len(scores) and np.ptp(scores) <= 1e-12 * max(1.0, abs(scores[0])):
        problems.append(f"{name}: the scores are constant, so they cannot be calibrated")
    if problems:
        raise InputError(*problems)


def fit_calibration(
    kind: str, sample: Sample, positive_weight: float = 1.0, full_state: Sample | None = None
) -> Calibration:
    """Fit all five inputs. `full_state` gives that input pairs of its own."""
    events = {
        event: {
            name: _fit_event(sample, STATES[kind][event], direction, name, positive_weight)
            for name in ("sigmoid", *AFFINE_INPUTS)
        }
        for event, direction in zip(EVENTS[kind], (1, -1), strict=True)
    }
    fit_states = _fit_two_states if kind == "binary" else _fit_three_states
    return {
        "kind": kind,
        "mean": sample.mean,
        "scale": sample.scale,
        "events": events,
        "full_state": fit_states(full_state or sample),
    }


def probability(calibration: Calibration, scores: np.ndarray, state: str, input_: str) -> np.ndarray:
    """The float64 probability that pairs with these scores are in `state`."""
    state = SYNONYMS.get(state, state)
    binary = calibration["kind"] == "binary"
    direction = 1 if state == EVENTS[calibration["kind"]][0] else -1
    scaling = calibration["full_state"] if binary and input_ == "full_state" else calibration
    z = (np.asarray(scores, dtype=np.float64) - scaling["mean"]) / scaling["scale"]
    if input_ != "full_state":
        fit = calibration["events"][state][input_]
        return sigmoid(fit["slope"] * direction * z + fit["intercept"])
    fit = calibration["full_state"]
    if binary:
        return sigmoid(direction * (fit["slope"] * z + fit["intercept"]))
    logits = [slope * z + bias for slope, bias in zip(fit["coef"], fit["intercept"], strict=True)]
    wanted = logits[fit["classes"].index(STATES["ordinal"][state])]
    with np.errstate(over="ignore"):
        return 1 / np.sum([np.exp(logit - wanted) for logit in logits], axis=0)


def sigmoid(logit: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-logit))


def _fit_event(
    sample: Sample, state: int, direction: int, input_: str, positive_weight: float
) -> dict[str, float | None]:
    fits_slope = input_ in ("slope_only", "full_affine")
    fits_intercept = input_ in ("intercept_only", "full_affine")
    positive = sample.state == state
    slope, intercept, loss = _fit_logistic(
        direction * sample.z,
        positive,
        sample.weight * np.where(positive, positive_weight, 1.0),
        slopes=EVENT_SLOPES if fits_slope else (1.0, 1.0),
        intercept_limit=math.inf if fits_intercept else 0.0,
    )
    fit: dict[str, float | None] = {"slope": slope, "intercept": intercept, "nll": loss}
    if input_ != "sigmoid":
        distance = LOG_SLOPE_LIMIT - abs(math.log(slope))
        fit["log_slope_bound_distance"] = distance if fits_slope else None
    return fit


def _fit_two_states(sample: Sample) -> dict[str, Any]:
    slope, intercept, _ = _fit_logistic(sample.z, sample.state == 1, sample.weight, SPEAKER_SLOPES, math.inf)
    return {
        "slope": slope,
        "intercept": intercept,
        "mean": sample.mean,
        "scale": sample.scale,
        "status": "fit",
    }


def _fit_logistic(
    z: np.ndarray,
    positive: np.ndarray,
    weight: np.ndarray,
    slopes: tuple[float, float],
    intercept_limit: float,
) -> tuple[float, float, float]:
    """The slope, intercept and mean cross-entropy of sigmoid(slope z + intercept)."""
    share = weight / weight.sum()
    # Signed so that a positive margin is an error, whatever the label.
    design = np.stack([z, np.ones_like(z)]) * np.where(positive, -1.0, 1.0)

    def objective(parameters: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        margin = parameters @ design
        error = sigmoid(margin)
        loss = np.maximum(margin, 0) + np.log1p(np.exp(-np.abs(margin)))
        hessian = (design * (share * error * (1 - error))) @ design.T
        return float(share @ loss), design @ (share * error), hessian

    lower, upper = np.array([slopes, (-intercept_limit, intercept_limit)]).T
    best = _minimize(objective, np.array([1.0, 0.0]), lower, upper)
    return float(best[0]), float(best[1]) + 0.0, objective(best)[0]


def _fit_three_states(sample: Sample) -> dict[str, Any]:
    """Multinomial logistic regression, with scikit-learn's default penalty on the slopes."""
    share = sample.weight / sample.weight.sum()
    design = np.stack([sample.z, np.ones_like(sample.z)])
    truth = sample.state == np.arange(3)[:, None]
    # Parameters are (slope, intercept) per state. A shift of all intercepts changes nothing,
    # so their sum is penalised too, which holds it at zero.
    penalty = np.kron(np.eye(3), np.diag([1 / sample.weight.sum(), 0]))
    penalty += np.kron(np.ones((3, 3)), np.diag([0, 1.0]))

    def objective(parameters: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        logits = parameters.reshape(3, 2) @ design
        logits -= logits.max(axis=0)
        odds = np.exp(logits)
        total = odds.sum(axis=0)
        p = odds / total
        loss = share @ (np.log(total) - (logits * truth).sum(axis=0))
        gradient = (((p - truth) * share) @ design.T).ravel()
        weighted = (p[:, None] * design).reshape(6, -1)
        hessian = -(weighted * share) @ weighted.T
        for row in (0, 2, 4):
            hessian[row : row + 2, row : row + 2] += (weighted[row : row + 2] * share) @ design.T
        pull = penalty @ parameters
        return float(loss + parameters @ pull / 2), gradient + pull, hessian + penalty

    unbounded = np.full(6, np.inf)
    slopes, intercepts = _minimize(objective, np.zeros(6), -unbounded, unbounded).reshape(3, 2).T
    return {"coef": slopes.tolist(), "intercept": intercepts.tolist(), "classes": [0, 1, 2]}


def _minimize(objective: Objective, start: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """Projected Newton steps with backtracking, for a smooth convex loss. Equal bounds hold a parameter fixed."""
    point = np.clip(start, lower, upper)
    loss, gradient, hessian = objective(point)
    for _ in range(MOST_STEPS):
        free = ~((point <= lower) & (gradient >= 0) | (point >= upper) & (gradient <= 0))
        if not free.any():
            return point
        curvature = hessian[np.ix_(free, free)]
        # The ridge keeps the system solvable when the loss ignores some direction.
        ridge = (1e-10 * np.trace(curvature) + 1e-30) * np.eye(len(curvature))
        step = np.zeros_like(point)
        step[free] = -np.linalg.solve(curvature + ridge, gradient[free])
        if -gradient @ step < SMALLEST_GAIN:
            return point
        step *= min(1.0, max(LONGEST_STEP, np.abs(point).max()) / np.abs(step).max())
        while True:
            trial = np.clip(point + step, lower, upper)
            outcome = objective(trial)
            if outcome[0] < loss:
                break
            step /= 2
            if np.abs(step).max() < 1e-12:
                return point
        point, (loss, gradient, hessian) = trial, outcome
    raise ArithmeticError(f"a calibration fit did not converge in {MOST_STEPS} Newton steps")
