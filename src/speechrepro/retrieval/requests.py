"""Which queries the protocol asks, from labels alone, and their inputs under a calibration."""

import itertools
from dataclasses import dataclass
from typing import Self

import numpy as np

from speechrepro.retrieval.calibration import Calibration, probability
from speechrepro.retrieval.queries import INACTIVE, Conditions, Queries
from speechrepro.retrieval.sides import Side
from speechrepro.retrieval.vocabulary import CHANNELS, EVENTS, STATES, kind_of


@dataclass(frozen=True)
class Design:
    references: int  # per speaker
    speaker_pairs_only: bool
    shift_seen: list[str]  # the sign patterns that `direction_shift` trains on

    def seen(self, partition: str) -> list[str]:
        return {"diagonal": ["++", "--"], "anti_diagonal": ["+-", "-+"], "direction_shift": self.shift_seen}[partition]


@dataclass(frozen=True)
class Requests:
    references: np.ndarray  # into a side
    signs: np.ndarray  # [requests, attributes]: 1, -1, or 0 for a free attribute

    def __len__(self) -> int:
        return len(self.references)

    def __getitem__(self, chosen: np.ndarray) -> Self:
        return type(self)(self.references[chosen], self.signs[chosen])

    @property
    def sizes(self) -> np.ndarray:
        return np.count_nonzero(self.signs, axis=1)

    def are_seen(self, design: Design, partition: str) -> np.ndarray:
        """Whether each is a pair that the partition trains on. It evaluates on all others."""
        patterns = ["".join("+" if sign > 0 else "-" for sign in row if sign) for row in self.signs.tolist()]
        return np.isin(patterns, design.seen(partition))


def templates(attributes: int, design: Design) -> np.ndarray:
    """Every sign pattern of each pair family, and of each set of three or more attributes."""
    rows = []
    for size in range(2, attributes + 1):
        for family in itertools.combinations(range(attributes), size):
            if size > 2 or 0 in family or not design.speaker_pairs_only:
                for pattern in itertools.product((1, -1), repeat=size):
                    signs = dict(zip(family, pattern, strict=True))
                    rows.append([signs.get(attribute, 0) for attribute in range(attributes)])
    return np.array(rows, np.int8)


def references_of(side: Side, design: Design) -> np.ndarray:
    own = [np.flatnonzero(side.speakers == speaker)[: design.references] for speaker in np.unique(side.speakers)]
    return np.sort(np.concatenate(own))


def count_unfiltered(side: Side, design: Design) -> np.ndarray:
    """How many queries of two, three or more attributes `ask` chooses from."""
    sizes = np.count_nonzero(templates(len(side.attributes), design), axis=1)
    return np.bincount(sizes - 2) * len(references_of(side, design))


def ask(side: Side, design: Design) -> Requests:
    """The queries that some candidate satisfies, and that another misses by exactly one condition."""
    signs, references = templates(len(side.attributes), design), references_of(side, design)
    wanted = np.stack([signs > 0, signs < 0], axis=2).reshape(len(signs), -1).astype(np.float32)
    kept = np.empty((len(references), len(signs)), bool)
    for row, reference in zip(kept, references, strict=True):
        broken = wanted @ (~_meets(side, reference, side.candidates_of(reference))).astype(np.float32)
        row[:] = (broken == 0).any(axis=1) & (broken == 1).any(axis=1)
    reference_places, template_places = kept.nonzero()
    return Requests(references[reference_places], signs[template_places])


def pose(requests: Requests, side: Side, calibrations: dict[str, Calibration], input_: str) -> Queries:
    """The requests as a composer reads them. Those of one reference share its rows."""
    references, places = np.unique(requests.references, return_inverse=True)
    pools, events = [side.candidates_of(reference) for reference in references], _events(side)
    sizes = np.array([len(pool) for pool in pools], np.intp)
    conditions = Conditions.blank(len(references) * len(events), sizes.max(initial=1))
    conditions.channel[1:] = [CHANNELS[event] for _, _, event in events] * len(references)
    for place, (reference, pool) in enumerate(zip(references, pools, strict=True)):
        first, scores = 1 + place * len(events), side.scores(reference, pool)
        conditions.met[first : first + len(events), : len(pool)] = _meets(side, reference, pool)
        for row, (column, name, event) in enumerate(events, first):
            conditions.probability[row, : len(pool)] = probability(calibrations[name], scores[column], event, input_)
    rows = 1 + places[:, None] * len(events) + 2 * np.arange(len(side.attributes)) + (requests.signs < 0)
    rows[requests.signs == 0] = INACTIVE
    return Queries(conditions, rows, sizes[places], side.speakers[requests.references])


def _events(side: Side) -> list[tuple[int, str, str]]:
    names = side.attributes.tolist()
    return [(column, name, event) for column, name in enumerate(names) for event in EVENTS[kind_of(name)]]


def _meets(side: Side, reference: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """[events, candidates], with each attribute's + event before its - event."""
    states = side.states(reference, candidates)
    return np.array([states[column] == STATES[kind_of(name)][event] for column, name, event in _events(side)])
