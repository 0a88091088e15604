"""A cheap probe that is not the paper's: ridge regression on each layer's mean over frames."""

from collections.abc import Iterator, Sequence

import numpy as np

from speechrepro.core.files import PathLike, atomic
from speechrepro.core.progress import progress
from speechrepro.speechglue.examples import Examples
from speechrepro.speechglue.speech import Shards

ROWS_AT_ONCE = 512
PENALTIES = np.logspace(-4, 2, 13)  # for each training row, on standardised features


def fit_ridge(gram: np.ndarray, cross: np.ndarray, total: float, rows: int) -> np.ndarray:
    """Weights from centred X'X, X'Y and the sum of Y squared. Generalised cross-validation picks the penalty."""
    spread = np.sqrt(gram.diagonal().clip(0) / rows)
    spread[spread < 1e-6] = np.inf  # a constant feature gets no weight
    eigenvalues, vectors = np.linalg.eigh(gram / np.outer(spread, spread))
    eigenvalues = eigenvalues.clip(0)
    rotated = vectors.T @ (cross / spread[:, None])
    shrunk = eigenvalues + rows * PENALTIES[:, None]
    residual = total - ((2 / shrunk - eigenvalues / shrunk**2) * np.square(rotated).sum(1)).sum(1)
    freedom = rows - 1 - (eigenvalues / shrunk).sum(1)
    best = np.argmin(residual / freedom.clip(1e-12) ** 2)
    weights: np.ndarray = vectors @ (rotated / shrunk[best][:, None]) / spread[:, None]
    return weights


def _means(shards: Shards, rows: range) -> Iterator[tuple[range, np.ndarray]]:
    """Blocks of [layers, rows, width]."""
    for start in progress(range(0, len(rows), ROWS_AT_ONCE), "pooling"):
        block = rows[start : start + ROWS_AT_ONCE]
        means = [shards.read(row).mean(1, dtype=np.float32) * shards.notes[row] for row in block]
        yield block, np.stack(means, axis=1, dtype=np.float64)


def probe_pooled(examples_path: PathLike, features: Sequence[PathLike], output: PathLike, outputs: int) -> None:
    """Writes [layers, dev examples] predictions. One pass gathers the sums, so memory does not follow the task."""
    examples, shards = Examples.load(examples_path), Shards(features)
    train, (layers, _, width) = examples.splits["train"], shards.shapes[0]
    targets = np.eye(outputs)[examples.labels] if outputs > 1 else examples.labels[:, None].astype(float)
    usual = targets[: len(train)].mean(0)
    targets = targets[: len(train)] - usual
    origin = next(_means(shards, train[:8]))[1].mean(1, keepdims=True)  # near the mean, so that sums do not cancel
    sums, grams, crosses = (
        np.zeros((layers, width)),
        np.zeros((layers, width, width)),
        np.zeros((layers, width, outputs)),
    )
    for block, means in _means(shards, train):
        for layer, shifted in enumerate(means - origin):
            sums[layer] += shifted.sum(0)
            grams[layer] += shifted.T @ shifted
            crosses[layer] += shifted.T @ targets[block]
    weights = [
        fit_ridge(gram - np.outer(total, total) / len(train), cross, np.square(targets).sum(), len(train))
        for gram, total, cross in zip(grams, sums, crosses, strict=True)
    ]
    centre, dev = origin + sums[:, None] / len(train), range(len(train), len(examples))
    scores = np.concatenate([(means - centre) @ np.stack(weights) + usual for _, means in _means(shards, dev)], axis=1)
    with atomic(output) as temporary:
        np.save(temporary, scores.argmax(2).astype(np.int8) if outputs > 1 else scores[..., 0])
