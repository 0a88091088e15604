"""Minimise a smooth convex loss of a few parameters inside a box."""

from collections.abc import Callable

import numpy as np

# Parameters to the loss, its gradient and its Hessian.
Objective = Callable[[np.ndarray], tuple[float, np.ndarray, np.ndarray]]

MOST_STEPS = 500
SMALLEST_GAIN = 1e-15
LONGEST_STEP = 20.0  # where the loss is nearly flat, Newton's step is far too long


def minimize(objective: Objective, start: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """Projected Newton steps with backtracking. Equal bounds hold a parameter fixed."""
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
