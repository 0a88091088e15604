"""Which queries the protocol asks, from labels alone, their inputs under a calibration, and their sums by speaker."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from speechrepro.retrieval.calibration import Calibration, probability
from speechrepro.retrieval.ranking import INACTIVE, Conditions, QueryBatch
from speechrepro.retrieval.splits import Utterances
from speechrepro.retrieval.vocabulary import CHANNELS, EVENTS, PARTITIONS, STATES


@dataclass(frozen=True)
class QueryDesign:
    references: int  # per speaker
    speaker_pairs_only: bool  # whether every query of two attributes includes the speaker
    shift_seen: list[str]  # the sign patterns that `direction_shift` trains on

    def seen(self, partition: str) -> list[str]:
        return {"diagonal": ["++", "--"], "anti_diagonal": ["+-", "-+"], "direction_shift": self.shift_seen}[partition]


@dataclass(frozen=True)
class Queries:
    """Each is a reference utterance, and what a candidate's attributes must be beside its own."""

    references: np.ndarray  # places among the utterances
    signs: np.ndarray  # [queries, attributes]: 1, -1, or 0 for a free attribute

    def __len__(self) -> int:
        return len(self.references)

    def __getitem__(self, chosen: np.ndarray) -> Self:
        return type(self)(self.references[chosen], self.signs[chosen])

    @property
    def sizes(self) -> np.ndarray:
        return np.count_nonzero(self.signs, axis=1)

    def are_seen(self, design: QueryDesign, partition: str) -> np.ndarray:
        """Whether each is a pair that the partition trains on. It evaluates on all others."""
        patterns = ["".join("+" if sign > 0 else "-" for sign in row if sign) for row in self.signs.tolist()]
        return np.isin(patterns, design.seen(partition))


def templates(attributes: int, design: QueryDesign) -> np.ndarray:
    """Every sign pattern of each pair family, and of each set of three or more attributes."""
    rows = []
    for size in range(2, attributes + 1):
        for family in itertools.combinations(range(attributes), size):
            if size > 2 or 0 in family or not design.speaker_pairs_only:
                for pattern in itertools.product((1, -1), repeat=size):
                    signs = dict(zip(family, pattern, strict=True))
                    rows.append([signs.get(attribute, 0) for attribute in range(attributes)])
    return np.array(rows, np.int8)


def references_of(utterances: Utterances, design: QueryDesign) -> np.ndarray:
    own = [
        np.flatnonzero(utterances.speakers == speaker)[: design.references]
        for speaker in np.unique(utterances.speakers)
    ]
    return np.sort(np.concatenate(own))


def count_unfiltered(utterances: Utterances, design: QueryDesign) -> np.ndarray:
    """How many queries of two, three or more attributes `build_queries` chooses from."""
    sizes = np.count_nonzero(templates(len(utterances.attributes), design), axis=1)
    return np.bincount(sizes - 2) * len(references_of(utterances, design))


def build_queries(utterances: Utterances, design: QueryDesign) -> Queries:
    """The queries that some candidate satisfies, and that another misses by exactly one condition."""
    signs, references = templates(len(utterances.attributes), design), references_of(utterances, design)
    wanted = np.stack([signs > 0, signs < 0], axis=2).reshape(len(signs), -1).astype(np.float32)
    kept = np.empty((len(references), len(signs)), bool)
    for row, reference in zip(kept, references, strict=True):
        broken = wanted @ (~_meets(utterances, reference, utterances.candidates_of(reference))).astype(np.float32)
        row[:] = (broken == 0).any(axis=1) & (broken == 1).any(axis=1)
    reference_places, template_places = kept.nonzero()
    return Queries(references[reference_places], signs[template_places])


def make_batch(
    queries: Queries, utterances: Utterances, calibrations: Sequence[Calibration], input_: str
) -> QueryBatch:
    """The queries as a composer reads them. Those of one reference share its rows."""
    references, places = np.unique(queries.references, return_inverse=True)
    pools, events = [utterances.candidates_of(reference) for reference in references], _events(utterances)
    sizes = np.array([len(pool) for pool in pools], np.intp)
    conditions = Conditions.blank(len(references) * len(events), int(sizes.max(initial=1)))
    conditions.channel[1:] = [CHANNELS[event] for _, _, event in events] * len(references)
    for place, (reference, pool) in enumerate(zip(references, pools, strict=True)):
        first, scores = 1 + place * len(events), utterances.scores(reference, pool)
        conditions.met[first : first + len(events), : len(pool)] = _meets(utterances, reference, pool)
        for row, (column, _, event) in enumerate(events, first):
            conditions.probability[row, : len(pool)] = probability(calibrations[column], scores[column], event, input_)
    rows = 1 + places[:, None] * len(events) + 2 * np.arange(len(utterances.attributes)) + (queries.signs < 0)
    rows[queries.signs == 0] = INACTIVE
    return QueryBatch(conditions, rows, sizes[places], utterances.speakers[queries.references])


def _events(utterances: Utterances) -> list[tuple[int, str, str]]:
    return [(column, kind, event) for column, kind in enumerate(utterances.kinds) for event in EVENTS[kind]]


def _meets(utterances: Utterances, reference: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """[events, candidates], with each attribute's + event before its - event."""
    states = utterances.states(reference, candidates)
    return np.array([states[column] == STATES[kind][event] for column, kind, event in _events(utterances)])


class Evaluation:
    """The evaluation queries, which of them each partition holds out, and sums of their nAP for the bootstrap."""

    def __init__(self, utterances: Utterances, design: QueryDesign) -> None:
        self.utterances, self.queries = utterances, build_queries(utterances, design)
        self.held_out = {partition: ~self.queries.are_seen(design, partition) for partition in PARTITIONS}
        speakers, codes = np.unique(utterances.speakers, return_inverse=True)
        self._shape = (len(utterances.attributes) - 1, len(speakers))
        self._cells = (self.queries.sizes - 2) * len(speakers) + codes[self.queries.references]

    def sum_by_speaker(self, partition: str, values: np.ndarray) -> np.ndarray:
        """[number of attributes - 2, speaker], from a value for each of the partition's held-out queries."""
        cells = self._cells[self.held_out[partition]]
        return np.bincount(cells, values, minlength=self._shape[0] * self._shape[1]).reshape(self._shape)

    def sum_by_partition(self, values: np.ndarray) -> np.ndarray:
        """The same for each partition, from a value for every query."""
        return np.array([self.sum_by_speaker(partition, values[held]) for partition, held in self.held_out.items()])
