"""A task's normalised, sampled examples, which every stage after the first reads."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from speechrepro.core.files import atomic


@dataclass(frozen=True)
class Examples:
    """Training examples come first. Each row of `parts` numbers its one or two texts in `sentences`."""

    sentences: list[str]
    parts: np.ndarray
    labels: np.ndarray
    splits: dict[str, range]

    def __len__(self) -> int:
        return len(self.labels)

    def texts(self, example: int) -> list[str]:
        return [self.sentences[part] for part in self.parts[example]]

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
