"""A split: the panel's fitting, calibration and evaluation utterances, how any two relate, and their calibration."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Self

import numpy as np

from speechrepro.core.errors import Problems
from speechrepro.core.files import read_arrays, read_json, write_arrays, write_json
from speechrepro.retrieval.calibration import Calibration, fit_calibration, summarize
from speechrepro.retrieval.vocabulary import SPEAKER, kinds_of

FITTING, CALIBRATION, EVALUATION = "fitting", "calibration", "evaluation"
PAIRS_AT_ONCE = 512


@dataclass(frozen=True)
class Utterances:
    """In panel order. Attribute 0 is the speaker; `predicted`, `labels` and `thresholds` cover the others.

    A categorical attribute has the threshold NaN, codes as its labels, and a predicted column for each category.
    """

    attributes: np.ndarray
    thresholds: np.ndarray
    speakers: np.ndarray  # codes, which ascend as the ids do
    pools: np.ndarray  # codes
    speaker_vectors: np.ndarray  # of unit length
    predicted: np.ndarray
    labels: np.ndarray
    # Where each attribute's columns end in `predicted`. If this is empty, each has one.
    ends: np.ndarray = field(default_factory=lambda: np.zeros(0, int))

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        return cls(**{each.name: arrays[each.name] for each in fields(cls) if each.name in arrays})

    @property
    def kinds(self) -> list[str]:
        return kinds_of(np.isnan(self.thresholds))

    def __getitem__(self, chosen: np.ndarray) -> Self:
        per_utterance = ("speakers", "pools", "speaker_vectors", "predicted", "labels")
        return replace(self, **{name: getattr(self, name)[chosen] for name in per_utterance})

    def scores(self, references: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        """[attributes, pairs]: the speaker vectors' cosine, then the candidate's predictions less the reference's.

        For categories it is the predictions' dot product, which estimates the chance that the two share one.
        """
        references = np.broadcast_to(references, candidates.shape)
        scores = np.empty((len(self.attributes), len(candidates)))
        predicted = np.hsplit(self.predicted, self.ends[:-1] if len(self.ends) else len(self.thresholds))
        for row, kind, vectors in zip(scores, self.kinds, [self.speaker_vectors, *predicted], strict=True):
            if kind == "ordinal":
                row[:] = vectors[candidates, 0] - vectors[references, 0]
                continue
            for start in range(0, len(candidates), PAIRS_AT_ONCE):
                part = slice(start, start + PAIRS_AT_ONCE)
                row[part] = np.einsum("ij,ij->i", vectors[references[part]], vectors[candidates[part]])
        return scores

    def states(self, references: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        """[attributes, pairs], from labels alone."""
        change = self.labels[candidates] - self.labels[references]
        states = np.empty((len(self.attributes), len(candidates)), np.int8)
        states[0] = self.speakers[references] == self.speakers[candidates]
        ordinal = np.int8(1) + (change >= self.thresholds) - (change <= -self.thresholds)
        states[1:] = np.where(np.isnan(self.thresholds), change == 0, ordinal).T
        return states

    def candidates_of(self, reference: int) -> np.ndarray:
        pool = np.flatnonzero(self.pools == self.pools[reference])
        return pool[pool != reference]

    def pool_members(self) -> list[np.ndarray]:
        return [np.flatnonzero(self.pools == pool) for pool in np.unique(self.pools)]


@dataclass(frozen=True)
class Split:
    """What `retrieval_calibrate` leaves for every later stage. `split[FITTING]` gives that subset's utterances."""

    utterances: Utterances
    subsets: np.ndarray  # each utterance's: FITTING, CALIBRATION or EVALUATION
    calibrations: list[Calibration]  # one for each attribute

    def __getitem__(self, subset: str) -> Utterances:
        return self.utterances[self.subsets == subset]

    def save(self, folder: Path) -> None:
        """The attributes' names are left out, so that renaming one retrains nothing."""
        arrays = {name: array for name, array in vars(self.utterances).items() if name != "attributes"}
        write_arrays(arrays | {"subsets": self.subsets}, folder / "scores.npz")
        write_json(self.calibrations, folder / "calibration.json")

    @classmethod
    def load(cls, folder: Path, names: Sequence[str] = ()) -> Self:
        """`names` are those of the attributes after the speaker. Without them, they are numbered."""
        arrays, calibrations = read_arrays(folder / "scores.npz"), read_json(folder / "calibration.json")
        names = names or [f"attribute {number}" for number in range(1, len(calibrations))]
        utterances = Utterances.from_arrays(arrays | {"attributes": np.array([SPEAKER, *names])})
        return cls(utterances, arrays["subsets"], calibrations)


@dataclass(frozen=True)
class PairSampling:
    """A corpus's `pairs` settings."""

    most: int  # over all pools
    seed: int
    speaker_seed: int | None  # if set, the speaker's standardisation and full-state fit use pairs of their own


def draw_pairs(utterances: Utterances, sampling: PairSampling) -> np.ndarray:
    """[reference or candidate, pairs]: ordered pairs from within each pool, with replacement."""
    generator, pools, pairs = np.random.default_rng(sampling.seed), utterances.pool_members(), []
    for members in pools:
        size = len(members)
        count = min(sampling.most // len(pools), size * (size - 1))
        left, right = generator.integers(size, size=count), generator.integers(size - 1, size=count)
        pairs.append(members[[left, right + (right >= left)]])
    return np.hstack(pairs)


def draw_distinct_pairs(utterances: Utterances, most: int, seed: int) -> np.ndarray:
    """The same without replacement, from the pairs of all pools together."""
    pools = utterances.pool_members()
    starts = np.cumsum([0, *(len(members) * (len(members) - 1) for members in pools)])
    numbers = np.random.default_rng(seed).choice(starts[-1], min(most, starts[-1]), replace=False)
    pairs = []
    for members, start, end in zip(pools, starts, starts[1:], strict=False):
        left, right = np.divmod(numbers[(start <= numbers) & (numbers < end)] - start, len(members) - 1)
        pairs.append(members[[left, right + (right >= left)]])
    return np.hstack(pairs)


def calibrate(utterances: Utterances, sampling: PairSampling, positive_weights: list[float]) -> list[list[Calibration]]:
    """For each weight of the positives, every attribute's calibration on pairs of these utterances."""
    pairs, names = draw_pairs(utterances, sampling), utterances.attributes.tolist()
    fits: list[list[Calibration]] = [[] for _ in positive_weights]
    problems = Problems()
    columns = names, utterances.kinds, utterances.scores(*pairs), utterances.states(*pairs)
    for name, kind, scores, states in zip(*columns, strict=True):
        with problems.gather():
            own = None
            if name == SPEAKER and sampling.speaker_seed is not None:
                distinct = draw_distinct_pairs(utterances, sampling.most, sampling.speaker_seed)
                own = summarize(name, kind, utterances.scores(*distinct)[0], utterances.states(*distinct)[0])
            sample = summarize(name, kind, scores, states, like=own)
            for fit, weight in zip(fits, positive_weights, strict=True):
                fit.append(fit_calibration(kind, sample, weight, full_state=own))
    problems.check()
    return fits
