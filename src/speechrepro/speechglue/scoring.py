"""GLUE's metrics, as fractions, and the rows that they give, in percent. An undefined correlation is NaN."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from scipy.stats import rankdata

from speechrepro.core.seeds import seed_from
from speechrepro.speechglue.glue import Task

RESAMPLES, RESAMPLES_AT_ONCE = 1000, 50

Row = dict[str, Any]


def scores(labels: np.ndarray, predictions: np.ndarray, classes: int) -> dict[str, np.ndarray]:
    """Every metric over the last axis of `predictions`. With no `classes`, they are correlations."""
    if not classes:
        ranks = rankdata(labels, axis=-1), rankdata(predictions, axis=-1)
        return {"pearson": _correlation(labels, predictions), "spearman": _correlation(*ranks)}
    found = _Confusion(labels, predictions.reshape(-1, len(labels)), classes).scores(np.ones((1, len(labels))))
    return {metric: values.reshape(predictions.shape[:-1]) for metric, values in found.items()}


def metrics(task: Task) -> list[str]:
    return list(scores(np.arange(2), np.arange(2), len(task.classes)))


def resampled_scores(labels: np.ndarray, predictions: np.ndarray, classes: int, seed: int) -> dict[str, np.ndarray]:
    """[resamples, seeds] scores of [seeds, examples] predictions. All seeds see the same resample of examples."""
    random, blocks = np.random.default_rng(seed), range(RESAMPLES // RESAMPLES_AT_ONCE)
    if classes:
        # Examples with the same label and predictions are interchangeable, so only their counts are drawn.
        kinds, counts = np.unique(np.vstack([labels, predictions]), axis=1, return_counts=True)
        confusion = _Confusion(kinds[0], kinds[1:], classes)
        found = [
            confusion.scores(random.multinomial(len(labels), counts / len(labels), RESAMPLES_AT_ONCE)) for _ in blocks
        ]
    else:
        found = [
            scores(labels[drawn][:, None], predictions[:, drawn].swapaxes(0, 1), 0) for drawn in _draws(labels, seed)
        ]
    return {metric: np.concatenate([block[metric] for block in found]) for metric in found[0]}


def resampled_headlines(
    labels: np.ndarray, predictions: np.ndarray, classes: int, metric: str, seed: int
) -> np.ndarray:
    """[resamples, rows] scores of [rows, examples] predictions. The resamples depend on the seed alone."""
    if not classes:
        by_block = ([_correlation(labels[drawn], row[drawn]) for row in predictions] for drawn in _draws(labels, seed))
        return np.concatenate(list(by_block), axis=1).T
    confusion = _Confusion(labels, predictions, classes)
    times = (np.array([np.bincount(each, minlength=len(labels)) for each in drawn]) for drawn in _draws(labels, seed))
    return np.concatenate([confusion.scores(block)[metric] for block in times])


def _draws(labels: np.ndarray, seed: int) -> Iterator[np.ndarray]:
    random = np.random.default_rng(seed)
    for _ in range(RESAMPLES // RESAMPLES_AT_ONCE):
        yield random.integers(len(labels), size=(RESAMPLES_AT_ONCE, len(labels)))


class _Confusion:
    """The margins and the diagonal of the confusion matrix of each of [rows, examples] predictions."""

    def __init__(self, labels: np.ndarray, predictions: np.ndarray, classes: int) -> None:
        def by_class(values: np.ndarray, counted: np.ndarray) -> csr_array:
            rows, examples = np.nonzero(np.broadcast_to(counted, values.shape))
            places = rows * classes + values[rows, examples], examples
            return csr_array((np.ones(len(rows)), places), shape=(len(values) * classes, len(labels)))

        self._classes, every = classes, np.array(True)
        self._tallies = (
            by_class(labels[None], every),
            by_class(predictions, every),
            by_class(predictions, predictions == labels),
        )

    def scores(self, weights: np.ndarray) -> dict[str, np.ndarray]:
        """[resamples, rows], given how often each resample has each example.

        As in scikit-learn, macro F1 leaves out a class that never occurs, and an undefined F1 or MCC is 0.
        """
        columns = np.ascontiguousarray(weights.T, float)
        true, predicted, hits = ((each @ columns).T.reshape(len(weights), -1, self._classes) for each in self._tallies)
        total, correct = true.sum(-1), hits.sum(-1)
        f1 = 2 * hits / np.maximum(true + predicted, 1)
        spread = np.sqrt((total**2 - np.square(true).sum(-1)) * (total**2 - np.square(predicted).sum(-1)))
        return {
            "accuracy": correct / total,
            "f1": f1.sum(-1) / (true + predicted > 0).sum(-1),
            **({"f1_binary": f1[..., 1]} if self._classes == 2 else {}),
            "mcc": (correct * total - (true * predicted).sum(-1)) / np.maximum(spread, 1),
        }


def _correlation(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    constant = (np.ptp(one, axis=-1) == 0) | (np.ptp(other, axis=-1) == 0)
    one, other = (values - values.mean(-1, keepdims=True, dtype=float) for values in (one, other))
    spread = np.sqrt(np.square(one).sum(-1) * np.square(other).sum(-1))
    correlation: np.ndarray = ((one * other).sum(-1) / np.where(constant, np.nan, spread)).clip(-1, 1)
    return correlation


def best_evaluations(task: Task, labels: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    """For each seed, the first of [evaluations, seeds, examples] predictions with the best headline score."""
    headline = scores(labels, predictions, len(task.classes))[task.headline]
    return np.nan_to_num(headline, nan=-np.inf).argmax(0)


def at_best(task: Task, labels: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    """[seeds, examples], each at its best evaluation."""
    return predictions[best_evaluations(task, labels, predictions), np.arange(predictions.shape[1])]


def score_rows(task: Task, labels: np.ndarray, predictions: np.ndarray) -> Iterator[Row]:
    """The interval resamples examples at each seed's best step. It leaves out resamples with an undefined score."""
    seeds, classes = predictions.shape[1], len(task.classes)
    best = at_best(task, labels, predictions)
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
