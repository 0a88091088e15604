"""A task's normalised, sampled examples, which every stage after the first reads."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from speechrepro.core.files import atomic

DEV_ROWS = "dev.json"


@dataclass(frozen=True)
class Examples:
    """Training examples come first. Each row of `parts` numbers its one or two texts in `sentences`.

    In a recorded task, the sentences are the recordings' hashes.
    """

    sentences: list[str]
    parts: np.ndarray
    labels: np.ndarray
    splits: dict[str, range]

    def __len__(self) -> int:
        return len(self.labels)

    def texts(self, example: int) -> list[str]:
        return [self.sentences[part] for part in self.parts[example]]

    def dev_splits(self) -> Iterator[tuple[str, np.ndarray, slice]]:
        """Each dev split's labels, and its place among a probe's predictions."""
        offset = len(self.splits["train"])
        for split, rows in list(self.splits.items())[1:]:
            yield split, self.labels[rows], slice(rows.start - offset, rows.stop - offset)

    def save(self, folder: Path) -> None:
        with atomic(folder / "examples.npz") as temporary:
            np.savez(
                temporary,
                sentences=np.frombuffer("\n".join(self.sentences).encode(), np.uint8),
                parts=self.parts,
                labels=self.labels,
                split_names=list(self.splits),
                split_bounds=[(rows.start, rows.stop) for rows in self.splits.values()],
            )

    @classmethod
    def load(cls, folder: Path) -> "Examples":
        with np.load(folder / "examples.npz") as file:
            bounds = zip(file["split_names"].tolist(), file["split_bounds"].tolist(), strict=True)
            sentences = file["sentences"].tobytes().decode().split("\n")
            return cls(sentences, file["parts"], file["labels"], {name: range(*ends) for name, ends in bounds})
