"""A cheap probe that is not the paper's: ridge regression on each layer's mean over frames."""

from collections.abc import Iterator

import numpy as np

from speechrepro.core.files import write_arrays
from speechrepro.core.items import Items
from speechrepro.core.progress import progress
from speechrepro.core.worker import Work
from speechrepro.speechglue.examples import Examples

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


def _means(frames: Items, rows: range) -> Iterator[tuple[range, np.ndarray]]:
    """Blocks of [layers, rows, width]."""
    for start in progress(range(0, len(rows), ROWS_AT_ONCE), "pooling"):
        block = rows[start : start + ROWS_AT_ONCE]
        # Sums of float16 are exact in float64, so these equal the means that `encode` stores.
        means = [frames[row].mean(1, dtype=np.float64).astype(np.float32) * frames.notes[row]["scale"] for row in block]
        yield block, np.stack(means, axis=1, dtype=np.float64)


def probe_pooled(work: Work, frames_key: str, outputs: int) -> None:
    """Write [layers, dev examples] predictions. One pass gathers the sums, so memory does not follow the task.

    frames_key: stands in the job's key for the frames, which it reads whole or as their means.
    outputs: the number of classes, or 1 for a score.
    """
    examples, frames = Examples.load(work.input("examples")), Items(work.input("frames"))
    train, (layers, _, width) = examples.splits["train"], frames.shapes[0]
    targets = (examples.labels[:, None] == np.arange(outputs) if outputs > 1 else examples.labels[:, None]).astype(
        float
    )
    usual = targets[: len(train)].mean(0)
    targets = targets[: len(train)] - usual
    origin = next(_means(frames, train[:8]))[1].mean(1, keepdims=True)  # near the mean, so that sums do not cancel
    sums, grams, crosses = (
        np.zeros((layers, width)),
        np.zeros((layers, width, width)),
        np.zeros((layers, width, outputs)),
    )
    for block, means in _means(frames, train):
        for layer, shifted in enumerate(means - origin):
            sums[layer] += shifted.sum(0)
            grams[layer] += shifted.T @ shifted
            crosses[layer] += shifted.T @ targets[block]
    weights = [
        fit_ridge(gram - np.outer(total, total) / len(train), cross, np.square(targets).sum(), len(train))
        for gram, total, cross in zip(grams, sums, crosses, strict=True)
    ]
    centre, dev = origin + sums[:, None] / len(train), range(len(train), len(examples))
    scores = np.concatenate([(means - centre) @ np.stack(weights) + usual for _, means in _means(frames, dev)], axis=1)
    predictions = scores.argmax(2).astype(np.int16) if outputs > 1 else scores[..., 0]
    write_arrays({"predictions": predictions, "arithmetic": frames.arithmetic}, work.output / "pooled.npz")
