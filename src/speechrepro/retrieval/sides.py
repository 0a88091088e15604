"""The utterances of one side of a split (fitting, calibration or evaluation), and how any two of them relate."""

from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from speechrepro.core.files import PathLike
from speechrepro.retrieval.journal import read_arrays

FITTING, CALIBRATION, EVALUATION = "fitting", "calibration", "evaluation"
PAIRS_AT_ONCE = 512


@dataclass(frozen=True)
class Side:
    """In panel order. Attribute 0 is the speaker; `predicted`, `labels` and `thresholds` cover the others."""

    attributes: np.ndarray
    thresholds: np.ndarray
    utterances: np.ndarray
    speakers: np.ndarray  # codes, which ascend as the ids do
    pools: np.ndarray  # codes
    voices: np.ndarray  # unit vectors
    predicted: np.ndarray
    labels: np.ndarray

    @classmethod
    def load(cls, path: PathLike, name: str) -> Self:
        arrays = read_arrays(path)
        return cls.from_arrays(arrays)[arrays["sides"] == name]

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> Self:
        return cls(**{field.name: arrays[field.name] for field in fields(cls)})

    def __getitem__(self, chosen: np.ndarray) -> Self:
        per_utterance = ("utterances", "speakers", "pools", "voices", "predicted", "labels")
        return replace(self, **{name: getattr(self, name)[chosen] for name in per_utterance})

    def scores(self, references: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        """[attributes, pairs]: the voices' cosine, then the candidate's predictions less the reference's."""
        references = np.broadcast_to(references, candidates.shape)
        scores = np.empty((len(self.attributes), len(candidates)))
        for start in range(0, len(candidates), PAIRS_AT_ONCE):
            part = slice(start, start + PAIRS_AT_ONCE)
            scores[0, part] = np.einsum("ij,ij->i", self.voices[references[part]], self.voices[candidates[part]])
        scores[1:] = (self.predicted[candidates] - self.predicted[references]).T
        return scores

    def states(self, references: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        """[attributes, pairs], from labels alone."""
        change = self.labels[candidates] - self.labels[references]
        states = np.empty((len(self.attributes), len(candidates)), np.int8)
        states[0] = self.speakers[references] == self.speakers[candidates]
        states[1:] = (np.int8(1) + (change >= self.thresholds) - (change <= -self.thresholds)).T
        return states

    def candidates_of(self, reference: int) -> np.ndarray:
        pool = np.flatnonzero(self.pools == self.pools[reference])
        return pool[pool != reference]

    def pool_members(self) -> list[np.ndarray]:
        return [np.flatnonzero(self.pools == pool) for pool in np.unique(self.pools)]


def read_out(fitted: dict[str, np.ndarray], voices: np.ndarray, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Unit voice vectors and predicted attributes, from the two encoders' embeddings."""
    scaled = (voices - fitted["voice_mean"]) / fitted["voice_scale"]
    lengths = np.maximum(np.linalg.norm(scaled, axis=1, keepdims=True), 1e-30)
    return scaled / lengths, features @ fitted["ridge_weights"].T + fitted["ridge_intercepts"]
