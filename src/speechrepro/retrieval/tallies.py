"""Per-speaker sums of nAP: all that the tables and their bootstrap need from a run."""

import numpy as np

from speechrepro.retrieval.requests import Design, ask
from speechrepro.retrieval.sides import Side
from speechrepro.retrieval.vocabulary import PARTITIONS


class Evaluation:
    """The evaluation side's queries, and which of them each partition scores."""

    def __init__(self, side: Side, design: Design) -> None:
        self.side, self.requests = side, ask(side, design)
        self.held_out = {partition: ~self.requests.are_seen(design, partition) for partition in PARTITIONS}
        speakers, codes = np.unique(side.speakers, return_inverse=True)
        self._shape = (len(side.attributes) - 1, len(speakers))
        self._cells = (self.requests.sizes - 2) * len(speakers) + codes[self.requests.references]

    def tally(self, partition: str, values: np.ndarray) -> np.ndarray:
        """[number of attributes - 2, speaker]: sums of the values of a partition's held-out queries."""
        cells = self._cells[self.held_out[partition]]
        return np.bincount(cells, values, minlength=self._shape[0] * self._shape[1]).reshape(self._shape)

    def tally_partitions(self, values: np.ndarray) -> np.ndarray:
        """The same for each partition, from a value for every query."""
        return np.array([self.tally(partition, values[held]) for partition, held in self.held_out.items()])
