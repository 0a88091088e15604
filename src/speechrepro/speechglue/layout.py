"""Where the study's files lie. Arguments may be wildcards."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from speechrepro.core.files import digest

TABLES = ("", "_layers", "_pooled", "_data", "_departures", "_provenance")


@dataclass(frozen=True)
class Layout:
    results: str
    scratch: str

    @cached_property
    def cache(self) -> str:
        """Configs share `scratch`, and one must never take another's frames for its own."""
        results = Path(self.results).resolve()
        return f"{self.scratch}/speechglue/{results.name}-{digest(results)[:8]}"

    def tables(self) -> list[str]:
        return [f"{self.results}/tables/speechglue{suffix}.csv" for suffix in TABLES]

    def demo(self) -> list[str]:
        return [f"{self.results}/speechglue/demo/SST-2/{split}.tsv" for split in ("train", "dev")]

    def examples(self, task: str) -> str:
        return f"{self.results}/speechglue/examples/{task}.npz"

    def counts(self, task: str) -> str:
        return f"{self.results}/speechglue/examples/{task}.json"

    def speech(self, task: str, part: int | str) -> str:
        return f"{self.results}/speechglue/speech/{task}/{part}.shard"

    def recognition(self, task: str) -> str:
        return f"{self.results}/speechglue/recognition/{task}.json"

    def features(self, task: str, system: str, form: str, part: int | str) -> str:
        return f"{self.cache}/{task}/{system}/{form}/{part}.shard"

    def history(self, task: str, system: str, until: int | str) -> str:
        return f"{self.results}/speechglue/probes/{task}/{system}/{until}.npz"

    def pooled(self, task: str, system: str) -> str:
        return f"{self.results}/speechglue/pooled/{task}/{system}.npy"
