"""The nine GLUE tasks, read from the official TSV files or from the hub's Parquet files."""

import io
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TextIO

from speechrepro.core.errors import InputError

MAX_LINE = 1_000_000  # MNLI's lines hold parse trees
MAX_TEXT = 5_000
MAX_BROKEN_SHARE = 0.01
MAX_SCORE = 5
BINARY = ("0", "1")
TEXT, AUDIO = ("text", "text2"), ("audio", "audio2")  # the columns of a user's own task
ENTAILMENT = ("entailment", "not_entailment")


@dataclass(frozen=True)
class Task:
    """`texts` and `label` name columns of the official TSV files. `classes` are in the hub's order."""

    folder: str
    texts: tuple[str, ...]
    label: str
    classes: tuple[str, ...]
    hub_texts: tuple[str, ...]
    headline: str = field(default="accuracy", compare=False)  # only the tables use it
    dev_splits: tuple[str, ...] = ("dev",)
    header: tuple[str, ...] = ()  # for a file that has none

    @property
    def splits(self) -> tuple[str, ...]:
        return ("train", *self.dev_splits)

    @property
    def recorded(self) -> bool:
        return self.texts[0] in AUDIO

    @property
    def outputs(self) -> int:
        return len(self.classes) or 1


SENTENCE, SENTENCES, QUESTIONS = ("sentence",), ("sentence1", "sentence2"), ("question1", "question2")
TASKS = {
    "cola": Task("CoLA", SENTENCE, "label", BINARY, SENTENCE, "mcc", header=("source", "label", "mark", "sentence")),
    "sst2": Task("SST-2", SENTENCE, "label", BINARY, SENTENCE),
    "mrpc": Task("MRPC", ("#1 String", "#2 String"), "Quality", BINARY, SENTENCES),
    "qqp": Task("QQP", QUESTIONS, "is_duplicate", BINARY, QUESTIONS),
    "stsb": Task("STS-B", SENTENCES, "score", (), SENTENCES, "pearson"),
    "mnli": Task(
        "MNLI",
        SENTENCES,
        "gold_label",
        ("entailment", "neutral", "contradiction"),
        ("premise", "hypothesis"),
        dev_splits=("dev_matched", "dev_mismatched"),
    ),
    "qnli": Task("QNLI", ("question", "sentence"), "label", ENTAILMENT, ("question", "sentence")),
    "rte": Task("RTE", SENTENCES, "label", ENTAILMENT, SENTENCES),
    "wnli": Task("WNLI", SENTENCES, "label", BINARY, SENTENCES),
}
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


def schedule_of(task: str) -> tuple[int, int]:
    """The paper's training steps, and the steps between its evaluations."""
    return (150_000, 12_500) if task in ("sst2", "qqp", "mnli", "qnli") else (50_000, 1_000)


@dataclass(frozen=True)
class Row:
    """`texts` is empty on a broken line, and `problem` then says why."""

    line: int
    texts: tuple[str, ...] = ()
    label: float = 0
    problem: str = ""


def split_file(folder: Path, name: str, task: Task, split: str, from_hub: bool = False) -> Path:
    if from_hub:
        return folder / name / f"{split.replace('dev', 'validation')}-00000-of-00001.parquet"
    return folder / task.folder / f"{split}.tsv"


def read_split(path: Path, task: Task) -> list[Row]:
    """Every row, broken ones included. More than a few broken ones mean that the file is not GLUE's."""
    rows = list(_parquet_rows(path, task) if path.suffix == ".parquet" else tsv_rows(path, task))
    broken = [f"{path}, line {row.line}: {row.problem}" for row in rows if row.problem]
    if len(broken) == len(rows) or len(broken) > max(3, MAX_BROKEN_SHARE * len(rows)):
        raise InputError(f"{path}: {len(broken)} of its {len(rows)} rows cannot be read", *broken[:20])
    return rows


def tsv_rows(path: Path, task: Task) -> Iterator[Row]:
    """Cells end at tabs and rows at line feeds. Quotes are text, and so are `NA` and `null`."""
    if not path.is_file():
        raise InputError(f"{path}: no such file; `speechglue.glue` must be a folder in GLUE's official layout")
    with io.TextIOWrapper(path.open("rb"), encoding="utf-8-sig", errors="surrogateescape", newline="\n") as file:
        lines = _cells(file, path)
        header = task.header or [name.strip() for name in next(lines, (0, []))[1]]
        if missing := [name for name in (*task.texts, task.label) if name not in header]:
            raise InputError(f"{path}: its tab-separated header has no column {', '.join(missing)}")
        columns, label_column = [header.index(name) for name in task.texts], header.index(task.label)
        for number, cells in lines:
            if len(cells) != len(header):
                yield Row(number, problem=f"{len(cells)} cells where there should be {len(header)}")
                continue
            texts, label = tuple(cells[column] for column in columns), _label(cells[label_column].strip(), task)
            if max(map(len, texts)) > MAX_TEXT:
                raise InputError(f"{path}, line {number}: a text is longer than the limit of {MAX_TEXT:,} characters")
            if label is None:
                expected = f"one of {', '.join(task.classes)}" if task.classes else f"a score from 0 to {MAX_SCORE}"
                yield Row(number, problem=f"the label {cells[label_column][:40]!r} is not {expected}")
            else:
                yield Row(number, texts, label)


def _cells(file: TextIO, path: Path) -> Iterator[tuple[int, list[str]]]:
    for number, line in enumerate(iter(lambda: file.readline(MAX_LINE), ""), 1):
        if len(line) == MAX_LINE:
            raise InputError(f"{path}, line {number}: longer than the limit of {MAX_LINE:,} characters")
        try:
            line.encode()
        except UnicodeEncodeError:
            raise InputError(f"{path}, line {number}: not UTF-8, as GLUE's files are; save it as UTF-8") from None
        if line.strip():
            yield number, line.rstrip("\r\n").split("\t")


def _label(cell: str, task: Task) -> float | None:
    if task.classes:
        return task.classes.index(cell) if cell in task.classes else None
    try:
        return float(cell) if 0 <= float(cell) <= MAX_SCORE else None
    except ValueError:
        return None


def _parquet_rows(path: Path, task: Task) -> Iterator[Row]:
    from pyarrow import parquet

    columns = parquet.read_table(path, columns=[*task.hub_texts, "label"]).to_pydict()
    for number, (*texts, label) in enumerate(zip(*columns.values(), strict=True), 1):
        if None in texts or label is None or label < 0:
            yield Row(number, problem="a text or the label is missing")
        else:
            yield Row(number, tuple(texts), label)
