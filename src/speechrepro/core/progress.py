"""Progress of long work, on a terminal or in a log."""

import sys
from collections.abc import Iterable

from tqdm import tqdm


def progress[Item](items: Iterable[Item], label: str, total: int | None = None) -> Iterable[Item]:
    seconds = 1 if sys.stderr.isatty() else 20
    return tqdm(items, desc=label, total=total, mininterval=seconds, maxinterval=seconds, delay=seconds, ncols=100)
