"""Where the study's files lie under a results folder. Names may be Snakemake's `{wildcards}`."""

from dataclasses import dataclass

TABLES = (
    "retrieval",
    "relations",
    "retrieval_events",
    "retrieval_reliability",
    "retrieval_contrasts",
    "retrieval_selection",
    "retrieval_departures",
    "retrieval_provenance",
)
ONLY_SPLIT = "main"  # of a corpus without re-splits


@dataclass(frozen=True)
class Paths:
    results: str

    def table(self, name: str) -> str:
        return f"{self.results}/tables/{name}.csv"

    def tables(self) -> list[str]:
        return [self.table(name) for name in TABLES]

    def corpus(self, corpus: str, name: str = "") -> str:
        return f"{self.results}/retrieval/{corpus}/{name}"

    def split(self, corpus: str, split: str, name: str) -> str:
        return self.corpus(corpus, f"split-{split}/{name}")

    def index(self) -> str:
        """Lists the corpora and splits of the last finished run."""
        return f"{self.results}/retrieval/index.json"
