"""Judging many differences at once."""

import numpy as np

LEVEL = 0.05


def holm(p_values: np.ndarray) -> np.ndarray:
    """Adjusted so that, among true ties, the chance of any p under a level is at most that level."""
    order = np.argsort(p_values)
    adjusted = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.asarray(np.minimum(adjusted, 1)[np.argsort(order)])
