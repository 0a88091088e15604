"""The nine GLUE tasks: their files, labels and headline metrics."""

from dataclasses import dataclass

BINARY = ("0", "1")
ENTAILMENT = ("entailment", "not_entailment")


@dataclass(frozen=True)
class Task:
    """`texts` and `label` name columns of the official TSV files. `classes` are in the hub's order."""

    folder: str
    texts: tuple[str, ...]
    label: str
    classes: tuple[str, ...]
    hub_texts: tuple[str, ...]
    headline: str = "accuracy"
    dev_splits: tuple[str, ...] = ("dev",)
    header: tuple[str, ...] = ()  # for a file that has none

    @property
    def splits(self) -> tuple[str, ...]:
        return ("train", *self.dev_splits)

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
