"""Split a panel into its three sides, fit the readouts on one and calibrate on another."""

import itertools
from typing import Any

import numpy as np
from sklearn.linear_model import Ridge

from speechrepro.core.errors import InputError
from speechrepro.core.files import PathLike, write_json
from speechrepro.core.outputs import read_output
from speechrepro.retrieval.journal import read_arrays, write_arrays
from speechrepro.retrieval.pairs import Sampling, calibrate_side
from speechrepro.retrieval.sides import CALIBRATION, EVALUATION, FITTING, Side, read_out
from speechrepro.retrieval.vocabulary import SPEAKER

RIDGE_ALPHA = 10.0
SIDE_OF_ROLE = {
    "atomic_train": FITTING,
    "calibration": CALIBRATION,
    "evaluation": EVALUATION,
    "development": EVALUATION,
}


def assign_sides(roles: np.ndarray, speakers: np.ndarray, resplit: int | None) -> np.ndarray:
    """Each utterance's side. A re-split gives the second half of the shuffled source speakers to calibration."""
    sides = np.array([SIDE_OF_ROLE[role] for role in roles], dtype=f"U{len(CALIBRATION)}")
    if resplit is not None:
        source = np.random.default_rng(resplit).permutation(np.unique(speakers[sides == FITTING]))
        sides[(sides == FITTING) & np.isin(speakers, source[len(source) // 2 :])] = CALIBRATION
    problems = [
        f"the {one} and {other} sides overlap in {len(shared)} speakers, such as {shared[0]}"
        for one, other in itertools.combinations((FITTING, CALIBRATION, EVALUATION), 2)
        if len(shared := np.intersect1d(speakers[sides == one], speakers[sides == other]))
    ]
    if problems:
        raise InputError(*problems)
    return sides


def fit_readouts(
    voices: np.ndarray, features: np.ndarray, labels: np.ndarray, standardize: bool
) -> dict[str, np.ndarray]:
    """What `read_out` needs, from the fitting side's embeddings."""
    ridge = Ridge(alpha=RIDGE_ALPHA).fit(features.astype(np.float64), labels)
    mean, deviation = voices.mean(axis=0), voices.std(axis=0)
    return {
        "voice_mean": mean if standardize else np.zeros_like(mean),
        "voice_scale": np.where(standardize & (deviation > 0), deviation, 1),
        "ridge_weights": ridge.coef_.reshape(labels.shape[1], -1),
        "ridge_intercepts": np.atleast_1d(ridge.intercept_),
    }


def calibrate_split(settings: dict[str, Any], files: Any, scores_file: PathLike, calibration_file: PathLike) -> None:
    """`files` has the paths `panel`, `speaker_vectors` and `attribute_vectors`."""
    names, thresholds = zip(*settings["thresholds"], strict=True)
    label_columns = [f"label_{name}" for name in names]
    panel = read_output(files.panel, ["pool", "speaker", "utterance", "path", *label_columns])
    arrays = {
        "attributes": np.array([SPEAKER, *names]),
        "thresholds": np.array(thresholds, float),
        "utterances": panel.utterance.to_numpy(str),
        "paths": panel.path.to_numpy(str),
        "labels": panel[label_columns].to_numpy(object).astype(float),
        "sides": assign_sides(panel.role.to_numpy(str), panel.speaker.to_numpy(str), settings["resplit"]),
    }
    for column in ("speaker", "pool"):
        arrays[f"{column}_names"], arrays[f"{column}s"] = np.unique(panel[column].to_numpy(str), return_inverse=True)
    vectors = []
    for use, file in (("speaker", files.speaker_vectors), ("attribute", files.attribute_vectors)):
        embedded, layer = read_arrays(file), settings[f"{use}_layer"]
        vectors.append(embedded["vectors"][:, embedded["layers"].tolist().index(layer)])
        arrays |= {f"{use}_{fact}": embedded[fact] for fact in ("folder", "model_hash")}
        arrays[f"{use}_layer"] = np.array(layer)
    (voices, features), fitting = vectors, arrays["sides"] == FITTING
    arrays |= fit_readouts(voices[fitting], features[fitting], arrays["labels"][fitting], settings["standardize"])
    arrays["voices"], arrays["predicted"] = read_out(arrays, voices, features)
    side = Side.from_arrays(arrays)[arrays["sides"] == CALIBRATION]
    write_json(calibrate_side(side, Sampling(**settings["sampling"]), [1.0])[0], calibration_file)
    write_arrays(arrays, scores_file)
