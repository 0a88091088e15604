"""From a probe's predictions to rows of the tables. Scores are in percent."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from speechrepro.core.seeds import seed_from
from speechrepro.speechglue.metrics import resampled_scores, scores
from speechrepro.speechglue.tasks import Task

Row = dict[str, Any]


def best_evaluations(task: Task, labels: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    """For each seed, the first of [evaluations, seeds, examples] predictions with the best headline score."""
    headline = scores(labels, predictions, len(task.classes))[task.headline]
    return np.nan_to_num(headline, nan=-np.inf).argmax(0)


def score_rows(task: Task, labels: np.ndarray, predictions: np.ndarray) -> Iterator[Row]:
    """The interval resamples examples at each seed's best step. It leaves out resamples with an undefined score."""
    seeds, classes = predictions.shape[1], len(task.classes)
    best = predictions[best_evaluations(task, labels, predictions), np.arange(seeds)]
    final = scores(labels, predictions[-1], classes)
    resampled = resampled_scores(labels, best, classes, seed_from("bootstrap", task.folder))
    for metric, values in scores(labels, best, classes).items():
        means = resampled[metric].mean(1)
        means = means[~np.isnan(means)]
        low, high = 100 * np.percentile(means, [2.5, 97.5]) if len(means) else (np.nan, np.nan)
        yield {
            "metric": metric,
            "value": 100 * values.mean(),
            "headline": metric == task.headline,
            "final": 100 * final[metric].mean(),
            "sd": 100 * values.std(ddof=1) if seeds > 1 else np.nan,
            "ci_low": low,
            "ci_high": high,
            "seeds": seeds,
            "examples": len(labels),
        }


def chance_predictions(task: Task, labels: np.ndarray) -> np.ndarray:
    """The dev set's commonest class, or its mean score, for every example."""
    return np.full((1, 1, len(labels)), np.bincount(labels).argmax() if task.classes else labels.mean())
