"""How recordings are shared among decoding jobs, and what a job is expected to need."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from speechrepro.core.seeds import seed_from

WINDOW_SECONDS = 30
BATCH_SECONDS = 3600
MOST_BATCHES = 128
MILLION_PARAMETERS = {"tiny": 39, "base": 74, "small": 244, "medium": 769, "turbo": 809, "large": 1550}
# Seconds of work per second of song for whisper-small, scaled by size for the others. The GPU's is a guess.
CPU_SECONDS, GPU_SECONDS = 0.7, 0.05


@dataclass(frozen=True)
class Item:
    """`content` is the audio's hash, so that a replaced file changes its job's settings."""

    path: str
    content: str
    condition: str
    seconds: float


def decoded_seconds(items: Iterable[Item]) -> float:
    return sum(max(item.seconds, WINDOW_SECONDS) for item in items)


def share_out(items: Sequence[Item], batch_seconds: float = BATCH_SECONDS) -> dict[str, list[Item]]:
    """By hash, so that a new song touches one batch. The count doubles rarely, and then the store has the rest."""
    count = min(MOST_BATCHES, 2 ** math.ceil(math.log2(max(1, decoded_seconds(items) / batch_seconds))))
    batches: dict[str, list[Item]] = {}
    for item in sorted(items, key=lambda item: (item.path, item.condition)):
        batches.setdefault(f"{seed_from(item.content, item.condition) % count + 1}of{count}", []).append(item)
    return dict(sorted(batches.items()))


def million_parameters(hub_name: str) -> int:
    """From the words of the name, since the checkpoint may not be downloaded yet; the largest if they do not tell."""
    words = re.findall("[a-z]+", hub_name.rpartition("/")[2].lower())
    sizes = [MILLION_PARAMETERS[word] for word in words if word in MILLION_PARAMETERS]
    return max(sizes, default=MILLION_PARAMETERS["large"])


def work_seconds(millions: float, items: Iterable[Item], device: str) -> float:
    size = millions / MILLION_PARAMETERS["small"]
    return decoded_seconds(items) * (CPU_SECONDS * size if device == "cpu" else GPU_SECONDS * math.sqrt(size))
