"""A small made-up task in SST-2's layout: short verdicts on everyday things, for or against."""

import itertools
import random

from speechrepro.core.files import write_text
from speechrepro.core.worker import Work

SUBJECTS = ("film", "soup", "hotel", "band", "novel", "coffee", "show", "garden", "lecture", "trip")
TEMPLATES = ("The {} was {}.", "This {} is {}!", "I found the {} {}.", "Our {} seemed {}.")
VERDICTS = (
    ("awful", "boring", "dreadful", "terrible", "disappointing"),
    ("wonderful", "lovely", "excellent", "superb", "charming"),
)
ROWS = {"train": 320, "dev": 80}
MEAN_CHARACTERS = 25


def write_demo(work: Work) -> None:
    """No subject is in both the training and the dev file, so a probe has to go by the verdict."""
    for split, subjects in (("train", SUBJECTS[:8]), ("dev", SUBJECTS[8:])):
        rows = [
            f"{template.format(subject, verdict)}\t{label}\n"
            for subject, template, label in itertools.product(subjects, TEMPLATES, (0, 1))
            for verdict in VERDICTS[label]
        ]
        random.Random(0).shuffle(rows)
        write_text("sentence\tlabel\n" + "".join(rows), work.output / "SST-2" / f"{split}.tsv")
