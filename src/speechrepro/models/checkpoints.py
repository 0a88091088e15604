"""A pattern such as `run/checkpoint-*`, which stands for the checkpoints of one training run."""

import glob
import re
from pathlib import Path
from typing import NamedTuple

from speechrepro.core.errors import InputError

MOST_CHECKPOINTS = 200


class Checkpoint(NamedTuple):
    """`name` is that of the folder that the `*` is in, such as checkpoint-1000."""

    step: int
    name: str
    path: str


def expand(pattern: str) -> list[Checkpoint]:
    """In the order of their steps. Empty if it has no `*`. A step is the last number in what the `*` stands for."""
    if "*" not in pattern:
        return []
    parts = Path(pattern).expanduser().parts
    before, _, after = str(Path(*parts)).partition("*")
    if "*" in after:
        raise InputError(f"model `{pattern}`: a pattern has one `*`, which stands for the step")
    depth = next(place for place, part in enumerate(parts) if "*" in part)
    found: dict[int, Checkpoint] = {}
    for path in sorted(glob.glob(f"{glob.escape(before)}*{glob.escape(after)}")):  # noqa: PTH207
        if not Path(path).is_dir():
            continue
        if not (numbers := re.findall(r"\d+", path[len(before) : len(path) - len(after)])):
            raise InputError(f"model `{pattern}`: {path} has no step in its name; move it, or narrow the pattern")
        # The digits that the pattern spells out, as in checkpoint-1*, belong to the step too.
        numbers = re.findall(r"\d+", path[: len(path) - len(after.lstrip("0123456789"))])
        if (step := int(numbers[-1])) in found:
            raise InputError(f"model `{pattern}`: {found[step].path} and {path} both have the step {step}")
        found[step] = Checkpoint(step, re.sub(r"[^\w.+-]", "_", Path(path).parts[depth]), path)
    if not found:
        raise InputError(f"model `{pattern}`: no folder matches it")
    if len(found) > MOST_CHECKPOINTS:
        raise InputError(f"model `{pattern}`: {len(found)} folders match it, and the limit is {MOST_CHECKPOINTS}")
    return sorted(found.values())
