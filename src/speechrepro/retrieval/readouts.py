"""`retrieval_calibrate`: fit readouts of the embeddings on one subset of the panel, and calibrate on another."""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from speechrepro.core.errors import InputError
from speechrepro.core.files import read_json, write_arrays, write_json
from speechrepro.core.inputs import Input
from speechrepro.core.items import Items
from speechrepro.core.worker import Work
from speechrepro.retrieval.imported import read_embeddings
from speechrepro.retrieval.splits import CALIBRATION, EVALUATION, FITTING, PairSampling, Split, Utterances, calibrate
from speechrepro.retrieval.vocabulary import SPEAKER, USES

RIDGE_ALPHA = 10.0
IMPORTED = "made elsewhere"  # in place of an arithmetic
SUBSET_OF_ROLE = {
    "atomic_train": FITTING,
    "calibration": CALIBRATION,
    "evaluation": EVALUATION,
    "development": EVALUATION,
}


def calibrate_split(
    work: Work,
    layers: Mapping[str, int],
    standardize: bool,
    thresholds: Sequence[float | None],
    resplit: int | None,
    sampling: PairSampling,
    names: Sequence[str],
    imported: Mapping[str, Input] | None = None,
) -> None:
    """Writes a `Split`, the readouts that `search` needs, and the arithmetic of the embeddings.

    layers, imported: for each use, its encoder's layer, or else its file of embeddings.
    standardize: whether to scale the speaker embeddings by the fitting subset's mean and deviation.
    thresholds, names: of the attributes after the speaker. A categorical one has None. Names serve only in messages.
    resplit: the seed that halves the source speakers, in a corpus that has no calibration role.
    """
    panel, embeddings, arithmetic = read_json(work.input("panel") / "panel.json"), [], {}
    for use in USES:
        source = (imported or {}).get(use) or work.input(f"{use}_embeddings")
        vectors, arithmetic[use] = load_embeddings(source, layers.get(use), panel)
        embeddings.append(vectors)
    subsets = assign_subsets(panel["role"], np.array(panel["speaker"]), resplit)
    (speaker_embeddings, features), fitting = embeddings, subsets == FITTING
    labels, targets = labels_and_targets(panel["labels"], thresholds, fitting)
    readouts = fit_readouts(speaker_embeddings[fitting], features[fitting], np.hstack(targets), standardize)
    speaker_vectors, predicted = read_out(readouts, speaker_embeddings, features)
    speakers, pools = (np.unique(panel[column], return_inverse=True)[1] for column in ("speaker", "pool"))
    attributes, ends = np.array([SPEAKER, *names]), np.cumsum([each.shape[1] for each in targets])
    utterances = Utterances(
        attributes, np.array(thresholds, float), speakers, pools, speaker_vectors, predicted, labels, ends
    )
    Split(utterances, subsets, calibrate(utterances[subsets == CALIBRATION], sampling, [1.0])[0]).save(work.output)
    write_arrays(readouts, work.output / "readouts.npz")
    write_json(arithmetic, work.output / "arithmetic.json")


def load_embeddings(source: Input | Path, layer: int | None, rows: Mapping[str, Any]) -> tuple[np.ndarray, str]:
    """A vector for each of the rows, and their arithmetic, from the user's file or a result of `retrieval_embed`."""
    if isinstance(source, Input):
        return read_embeddings(source.path, rows["utterance"]), IMPORTED
    items = Items(source)
    places = {tuple(note): place for place, note in enumerate(items.notes)}
    return np.stack([items[places[sha256, layer]] for sha256 in rows["sha256"]]), items.arithmetic


def labels_and_targets(
    rows: Sequence[Sequence[float | str]], thresholds: Sequence[float | None], fitting: np.ndarray
) -> tuple[np.ndarray, list[np.ndarray]]:
    """The labels as numbers, and each attribute's columns to fit: its values, or one-hot categories."""
    labels, targets = [], []
    for column, threshold in zip(zip(*rows, strict=True), thresholds, strict=True):
        labels.append(np.unique(column, return_inverse=True)[1] if threshold is None else np.array(column))
        values = labels[-1][fitting, None]
        targets.append((values == np.unique(values) if threshold is None else values).astype(float))
    return np.stack(labels, axis=1).astype(float), targets


def assign_subsets(roles: Sequence[str], speakers: np.ndarray, resplit: int | None) -> np.ndarray:
    """Each utterance's subset. A re-split gives the second half of the shuffled source speakers to calibration."""
    subsets = np.array([SUBSET_OF_ROLE[role] for role in roles], dtype=f"U{len(CALIBRATION)}")
    if resplit is not None:
        source = np.random.default_rng(resplit).permutation(np.unique(speakers[subsets == FITTING]))
        subsets[(subsets == FITTING) & np.isin(speakers, source[len(source) // 2 :])] = CALIBRATION
    problems = [
        f"the {one} and {other} subsets overlap in {len(shared)} speakers, such as {shared[0]}"
        for one, other in itertools.combinations((FITTING, CALIBRATION, EVALUATION), 2)
        if len(shared := np.intersect1d(speakers[subsets == one], speakers[subsets == other]))
    ]
    if problems:
        raise InputError(*problems)
    return subsets


def fit_readouts(
    speaker_embeddings: np.ndarray, features: np.ndarray, labels: np.ndarray, standardize: bool
) -> dict[str, np.ndarray]:
    """What `read_out` needs, from the fitting subset's embeddings."""
    from sklearn.linear_model import Ridge  # slow to load, and `search` only reads out

    ridge = Ridge(alpha=RIDGE_ALPHA).fit(features.astype(np.float64), labels)
    mean, deviation = speaker_embeddings.mean(axis=0), speaker_embeddings.std(axis=0)
    return {
        "voice_mean": mean if standardize else np.zeros_like(mean),
        "voice_scale": np.where(standardize & (deviation > 0), deviation, 1),
        "ridge_weights": ridge.coef_.reshape(labels.shape[1], -1),
        "ridge_intercepts": np.atleast_1d(ridge.intercept_),
    }


def read_out(
    readouts: Mapping[str, np.ndarray], speaker_embeddings: np.ndarray, features: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Unit speaker vectors and predicted attributes, from the two encoders' embeddings."""
    scaled = (speaker_embeddings - readouts["voice_mean"]) / readouts["voice_scale"]
    lengths = np.maximum(np.linalg.norm(scaled, axis=1, keepdims=True), 1e-30)
    return scaled / lengths, features @ readouts["ridge_weights"].T + readouts["ridge_intercepts"]
