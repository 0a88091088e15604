"""The headline scores, and their means by speaker, seed and split, which let two runs be compared in pairs."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from speechrepro.core.files import digest
from speechrepro.retrieval.bootstrap import MeanNaps, Row
from speechrepro.retrieval.experiments import COMPARED_INPUTS, run_name
from speechrepro.retrieval.readouts import SUBSET_OF_ROLE
from speechrepro.retrieval.splits import EVALUATION
from speechrepro.retrieval.summary import CorpusSummary
from speechrepro.retrieval.vocabulary import product_key

KEY = ("corpus", "attributes", "input", "composer", "metric")


@dataclass(frozen=True)
class Headline:
    """The nAP of a `run`, or its gain over a `baseline`."""

    input: str
    composer: str
    run: str
    baseline: str = ""

    def of(self, by_run: Mapping[str, Any]) -> Any:
        return by_run[self.run] - by_run[self.baseline] if self.baseline else by_run[self.run]


HEADLINES = (
    *(Headline(input_, "product", product_key(input_)) for input_ in COMPARED_INPUTS),
    *(Headline(input_, "deepsets", run_name(input_, "deepsets")) for input_ in COMPARED_INPUTS),
    Headline("full_state", "product", product_key("full_state"), product_key("sigmoid")),
)


class Breakdown:
    """Of one corpus. `panel` is its panel.json, or None if that is lost, and then so is every score."""

    def __init__(self, corpus: CorpusSummary, panel: Mapping[str, list[Any]] | None) -> None:
        places = [
            place for place, role in enumerate(panel["role"] if panel else ()) if SUBSET_OF_ROLE[role] == EVALUATION
        ]
        rows = {
            name: [panel[name][place] for place in places] if panel else []
            for name in ("utterance", "speaker", "pool", "labels")
        }
        self.corpus, self.speakers = corpus, np.unique(rows["speaker"])
        # All that decides the queries and their right answers. The audio does not, so a noisy copy still pairs.
        self.queries = digest(rows, corpus.thresholds, asdict(corpus.design))

    def rows(
        self, naps: MeanNaps, sums: Mapping[str, Any], counts: np.ndarray | None
    ) -> Iterator[tuple[str, list[Row]]]:
        """Rows with the name of their table. `sums` and `counts` are those that `naps` was made from."""
        for each in (each for each in HEADLINES if each.run in sums):
            key = {"attributes": str(naps.size), "input": each.input, "composer": each.composer}
            key["metric"] = "gain" if each.baseline else "nap"
            figure = naps.row(each.of(naps.means))
            yield "retrieval_headlines", [key | figure | ({"queries": self.queries} if "value" in figure else {})]
            if counts is not None and "value" in figure:
                means = self._means(each.of(sums)[..., naps.size - 2, :], counts[:, naps.size - 2])
                yield "retrieval_breakdown", [key | row for row in means]

    def _means(self, sums: np.ndarray, counts: np.ndarray) -> Iterator[Row]:
        """From sums [split, partition, seed, speaker]. Each kind of row averages to the headline's value."""
        asked = counts.any(axis=0)
        naps = 100 * sums.sum(axis=1)[..., asked] / counts.sum(axis=0)[asked]
        names: dict[str, Any] = {
            "split": self.corpus.splits,
            "seed": self.corpus.seeds,
            "speaker": self.speakers[asked],
        }
        for axis, by in enumerate(names):
            means = np.moveaxis(naps, axis, 0).mean(axis=(1, 2))
            if by == "speaker" or len(means) > 1:
                yield from (
                    {"by": by, "level": str(name), "value": mean} for name, mean in zip(names[by], means, strict=True)
                )
