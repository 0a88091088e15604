"""What a corpus's jobs cost, from its settings. The composers' constants come from benchmarks/retrieval_grid.py."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from speechrepro.core.jobs import Cost
from speechrepro.models.model import Model
from speechrepro.retrieval.experiments import TrainingRun
from speechrepro.retrieval.vocabulary import PARTITIONS

SECONDS_PER_UTTERANCE = 6.0  # until the audio has been measured
GPU_SPEEDUP = 100  # seconds of speech per second and encoder: an assumption
CORE_FLOPS = 40e9
EMBEDDING_THREADS = 4
BYTES_PER_UTTERANCE = 24_000  # its two embeddings, a few times over
AUTOGRAD_SLOWDOWN = 30  # of a torch module beside the compiled DeepSets
BASIS = (
    "composer updates as timed on one Zen 5 core, with every query kept and the longest training chosen; "
    f"encoders assumed at {GPU_SPEEDUP} times real time on a GPU, and {CORE_FLOPS / 1e9:.0f} GFLOP/s on a core; "
    f"{SECONDS_PER_UTTERANCE:g} s an utterance where the audio is not here yet"
)


def embedding(model: Model, utterances: int, speech_seconds: float, layers: int) -> Cost:
    padded = max(speech_seconds, model.window_seconds * utterances)
    return Cost(
        cpu_seconds=padded * model.flops_per_second / CORE_FLOPS / EMBEDDING_THREADS,
        gpu_seconds=padded / GPU_SPEEDUP,
        megabytes=3000 + 11 * model.parameters / 1e6,  # a CPU holds the weights as loaded, and packed for oneDNN
        threads=EMBEDDING_THREADS,
        disk_bytes=4 * model.width * layers * utterances,
    )


def tables(corpora: int, most_outside_a_panel: int) -> Cost:
    """They read out the utterances that only `search` uses."""
    return Cost(30 * max(corpora, 2), megabytes=2000 + most_outside_a_panel * BYTES_PER_UTTERANCE / 1e6)


@dataclass(frozen=True)
class Sizes:
    attributes: int  # with the speaker
    utterances: int  # in the whole panel
    references: int  # of one role
    candidates: int
    fitting_share: float  # of a role's speakers
    pair_families: int

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> Self:
        panel, attributes = settings["panel"], len(settings["attributes"]) + 1
        per_role, is_msp = panel["speakers"] * panel["utterances"], settings["format"] == "msp_podcast"
        return cls(
            attributes=attributes,
            utterances=per_role * (2 if is_msp else 3),
            references=panel["speakers"] * panel["references"],
            candidates=per_role // (2 if settings["pool_by"] else 1),
            fitting_share=0.5 if is_msp else 1.0,
            pair_families=attributes - 1 if settings["format"] == "libritts_p" else math.comb(attributes, 2),
        )

    @property
    def larger_templates(self) -> int:
        return sum(math.comb(self.attributes, size) * 2**size for size in range(3, self.attributes + 1))

    @property
    def scoring_seconds(self) -> float:
        return self.references * (2 * self.pair_families + self.larger_templates) * self.candidates * 25e-9

    def after_embedding(self, seconds: float, torch: bool = False) -> Cost:
        """Memory is for the embeddings, and 9 bytes for each condition and candidate, a few times over."""
        conditions = self.references * 2 * self.attributes * self.candidates
        megabytes = 1000 + 1000 * torch + (self.utterances * BYTES_PER_UTTERANCE + conditions * 30) / 1e6
        return Cost(seconds * (AUTOGRAD_SLOWDOWN if torch else 1), megabytes=megabytes)

    def selection_seconds(self, run: TrainingRun, widths: Sequence[int], rates: int, epochs: int) -> float:
        """A fifth of the speakers are held out. A composer without a width has the width 0 here."""
        return rates * sum(0.8 * self._training_seconds(run, width, epochs, 0.8) for width in widths)

    def refit_seconds(self, run: TrainingRun, width: int, epochs: int) -> float:
        """For one seed, with its scoring."""
        return self._training_seconds(run, width, epochs, 1) + len(PARTITIONS) * self.scoring_seconds

    def _training_seconds(self, run: TrainingRun, width: int, epochs: int, share_of_pool: float) -> float:
        """On all partitions, if every query is kept."""
        templates = 2 * self.pair_families + (self.larger_templates if run.matched else 0)
        updates = math.ceil(self.references * self.fitting_share * templates * run.budget / 4) * epochs
        candidates = share_of_pool * self.candidates * self.fitting_share * (1.3 if run.matched else 1)
        return len(PARTITIONS) * updates * (50e-6 + 5e-6 * width + candidates * (20e-9 + 1.2e-9 * width))
