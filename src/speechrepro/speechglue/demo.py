"""A small made-up task in SST-2's layout: short verdicts on everyday things, for or against."""

import itertools
import random
from collections.abc import Sequence

from speechrepro.core.files import PathLike, write_text

SUBJECTS = ("film", "soup", "hotel", "band", "novel", "coffee", "show", "garden", "lecture", "trip")
FRAMES = ("The {} was {}.", "This {} is {}!", "I found the {} {}.", "Our {} seemed {}.")
VERDICTS = (
    ("awful", "boring", "dreadful", "terrible", "disappointing"),
    ("wonderful", "lovely", "excellent", "superb", "charming"),
)
ROWS = {"train": 320, "dev": 80}
MEAN_CHARACTERS = 25


def write_demo(paths: Sequence[PathLike]) -> None:
    """No subject is in both the training and the dev file, so a probe has to go by the verdict."""
    for path, subjects in zip(paths, (SUBJECTS[:8], SUBJECTS[8:]), strict=True):
        rows = [
            f"{frame.format(subject, verdict)}\t{label}\n"
            for subject, frame, label in itertools.product(subjects, FRAMES, (0, 1))
            for verdict in VERDICTS[label]
        ]
        random.Random(0).shuffle(rows)
        write_text("sentence\tlabel\n" + "".join(rows), path)
