"""What a corpus's jobs cost, from its panel and grid. The constants come from benchmarks/retrieval_grid.py."""

import math
from dataclasses import dataclass
from typing import Any

from speechrepro.retrieval.vocabulary import PARTITIONS

SECONDS_PER_UTTERANCE = 6.0  # until the audio has been measured
GPU_SPEEDUP = 100  # seconds of speech per second and encoder: an assumption
CPU_SPEEDUP = 2  # the same for a large encoder on one core


@dataclass(frozen=True)
class Sizes:
    attributes: int  # with the speaker
    utterances: int  # in the whole panel
    references: int  # on one side
    candidates: int
    fitting_share: float  # of a role's speakers
    pair_families: int
    seeds: int

    @property
    def larger_templates(self) -> int:
        return sum(math.comb(self.attributes, size) * 2**size for size in range(3, self.attributes + 1))

    def megabytes(self) -> int:
        """For any job after the embeddings: their arrays, and 9 bytes for each condition and candidate, a few times."""
        conditions = self.references * 2 * self.attributes * self.candidates
        return round(1000 + (self.utterances * 24_000 + conditions * 30) / 1e6)

    def scoring_seconds(self) -> float:
        return self.references * (2 * self.pair_families + self.larger_templates) * self.candidates * 25e-9

    def run_seconds(self, run: dict[str, Any], grid: dict[str, Any]) -> float:
        """One learned composer on one split, if every query is kept and the costliest candidate wins."""
        templates = 2 * self.pair_families + (self.larger_templates if run["matched"] else 0)
        queries = self.references * self.fitting_share * templates * run["budget"]
        updates = math.ceil(queries / 4) * max(grid["epochs"])
        candidates = self.candidates * self.fitting_share * (1.3 if run["matched"] else 1)
        widths = [0] if run["model"] == "log_linear" else grid["widths"]
        selecting = sum(_update_seconds(width, 0.8 * candidates) for width in widths) * len(grid["rates"]) * 0.8
        refitting = _update_seconds(max(widths), candidates) * self.seeds
        return len(PARTITIONS) * (updates * (selecting + refitting) + self.seeds * self.scoring_seconds())


def _update_seconds(width: int, candidates: float) -> float:
    return 50e-6 + 5e-6 * width + candidates * (20e-9 + 1.2e-9 * width)
