"""One thread for everything, and one way to print a result. Import this before NumPy or torch."""

import os

from speechrepro.core.node import limit_threads

limit_threads(1)
os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"


def compare(name, *, baseline, ours, goal, unit="s"):
    """Print a cost beside its baseline's. Both are costs, so the ratio is baseline over ours."""
    ratio = baseline / ours
    verdict = "met" if ratio >= goal else "SHORT"
    print(
        f"{name}: baseline {baseline:.4g} {unit}, ours {ours:.4g} {unit}: {ratio:.2f}x, goal {goal:g}x, {verdict}",
        flush=True,
    )


def note(name, text):
    """Print a figure that has no baseline."""
    print(f"{name}: {text}", flush=True)
