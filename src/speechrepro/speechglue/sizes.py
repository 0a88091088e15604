"""How large tasks and models are, known before anything is read or downloaded."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from speechrepro.core.downloads import Folder, Source
from speechrepro.core.errors import InputError
from speechrepro.models.encoder_settings import read_settings
from speechrepro.speechglue.glue import split_file, tsv_rows
from speechrepro.speechglue.tasks import TASKS

CHARACTERS_PER_SECOND = 15  # measured with the LJSpeech voice
SAMPLED_ROWS = 500
WHISPER_SECONDS = 30

# Rows in each split of the official release, and a row's mean characters after normalising (train, dev).
OFFICIAL = {
    "cola": ({"train": 8_551, "dev": 1_043}, (41, 42)),
    "sst2": ({"train": 67_349, "dev": 872}, (52, 102)),
    "mrpc": ({"train": 3_668, "dev": 408}, (251, 250)),
    "qqp": ({"train": 363_846, "dev": 40_430}, (121, 121)),
    "stsb": ({"train": 5_749, "dev": 1_500}, (121, 133)),
    "mnli": ({"train": 392_702, "dev_matched": 9_815, "dev_mismatched": 9_832}, (171, 171)),
    "qnli": ({"train": 104_743, "dev": 5_463}, (231, 241)),
    "rte": ({"train": 2_490, "dev": 277}, (335, 322)),
    "wnli": ({"train": 635, "dev": 71}, (149, 152)),
}
# Layers and width by a hub name's usual words. A name that has none of them is taken for a Large model.
SHAPES = (
    (r"-2b\b", (49, 1920)),
    (r"-1b\b|xlarge", (49, 1280)),
    (r"whisper-large", (33, 1280)),
    (r"large", (25, 1024)),
    (r"distil|tiny", (7, 768)),
    (r"base|small", (13, 768)),
    (r"", (25, 1024)),
)


@dataclass(frozen=True)
class TaskSize:
    train_rows: int
    dev_rows: int
    train_seconds: float
    dev_seconds: float

    @property
    def seconds(self) -> float:
        return self.train_seconds + self.dev_seconds

    @classmethod
    def of(cls, splits: Mapping[str, tuple[int, float]], limit: Mapping[str, int | None]) -> "TaskSize":
        """From each split's rows and their mean characters."""
        rows, seconds = {"train": 0, "dev": 0}, {"train": 0.0, "dev": 0.0}
        for split, (count, characters) in splits.items():
            part = split.partition("_")[0]
            rows[part] += (used := min(count, limit[part] or count))
            seconds[part] += used * characters / CHARACTERS_PER_SECOND
        return cls(rows["train"], rows["dev"], seconds["train"], seconds["dev"])


def official_splits(task: str) -> dict[str, tuple[int, float]]:
    rows, characters = OFFICIAL[task]
    return {split: (count, characters[split != "train"]) for split, count in rows.items()}


def folder_split(folder: Path, task: str, split: str) -> tuple[int, float]:
    """Rows and mean characters, scaled up from the top of the file, which this also checks."""
    path = split_file(folder, task, split, from_hub=False)
    top = list(islice(tsv_rows(path, TASKS[task]), SAMPLED_ROWS))
    if not any(row.texts for row in top):
        raise InputError(f"{path}, line {top[0].line}: {top[0].problem}" if top else f"{path}: has no rows")
    with path.open("rb") as file:
        share = sum(map(len, islice(file, top[-1].line))) / path.stat().st_size
    return round(len(top) / share), sum(len(text) for row in top for text in row.texts) / len(top)


def model_shape(source: Source) -> tuple[int, int, int]:
    """Layers, width, and the seconds to which each example is padded.

    A hub model goes by its name even once it is downloaded, so that every job of a run makes the same plan.
    """
    if not isinstance(source, Folder):
        name = source.name.lower()
        layers, width = next(shape for pattern, shape in SHAPES if re.search(pattern, name))
        return layers, width, WHISPER_SECONDS * ("whisper" in name)
    config = read_settings(Path(source.path))
    layers = next((config[key] for key in ("num_hidden_layers", "encoder_layers", "n_layers") if key in config), 24)
    width = next((config[key] for key in ("hidden_size", "d_model", "dim") if key in config), 1024)
    return layers + 1, width, WHISPER_SECONDS * (config.get("model_type") == "whisper")
