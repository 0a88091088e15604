"""Peak memory of synthesis, extraction and a probe, each in a fresh process, as the input grows."""

from harness import note  # isort: skip

import multiprocessing
import resource
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from speechglue_inputs import VOICE, encoder_folder, sentences, voice_folder
from speechrepro.core.shards import ShardWriter

from speechrepro.speechglue.examples import Examples
from speechrepro.speechglue.text import normalize

LARGE_EXAMPLE = (25, 1100, 1024)  # a Large model on one of RTE's pairs, the longest in GLUE


def save_examples(folder, count):
    texts, splits = list(map(normalize, sentences(count))), {"train": range(count - 1), "dev": range(count - 1, count)}
    Examples(texts, np.arange(count)[:, None], np.arange(count) % 2, splits).save(folder / f"{count}.npz")
    return folder / f"{count}.npz"


def speak(folder, count):
    from speechrepro.speechglue.synthesis import synthesize

    voice = {"backend": "piper", "model": VOICE, "folder": str(voice_folder())}
    synthesize(save_examples(folder, count), folder / f"{count}.audio", "", "cpu", 1, **voice, part=0, parts=1)


def encode(folder, count):
    from speechrepro.speechglue.extraction import extract

    settings = {"system": {"kind": "speech", "folder": str(encoder_folder())}, "form": "frames", "part": 0, "parts": 1}
    extract(folder / f"{count}.npz", [folder / f"{count}.audio"], folder / "frames", "", "cpu", **settings)


def probe(folder, count):
    """The cache is one shard of one example, listed many times. Each read maps it anew, as it would a new file."""
    from speechrepro.speechglue.training import train

    with ShardWriter(folder / "large", np.float16, "", {"device": "cpu"}) as shard:
        shard.append(np.ones(LARGE_EXAMPLE, np.float16), 1)
    inputs = {"examples": save_examples(folder, count), "frames": [folder / "large"] * count, "earlier": []}
    schedule = {"steps": 4, "evaluate_every": 4, "batch_size": 32, "learning_rate": 1e-4, "seeds": [1, 2, 3]}
    train(inputs, folder / "probe.npz", "", "cpu", folder, system={}, outputs=2, schedule=schedule, until=4)


def peak_gigabytes(work, folder, count):
    work(folder, count)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def measure(work, folder, count):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(peak_gigabytes, work, folder, count).result()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        for name, work in (("synthesis", speak), ("extraction", encode)):
            small, large = (measure(work, Path(temporary), count) for count in (20, 80))
            note(f"peak memory of {name}", f"{small:.2f} GB for 20 sentences, {large:.2f} GB for 80 (goal: flat)")
        peak, cache = measure(probe, Path(temporary), 2000), 2000 * 2 * np.prod(LARGE_EXAMPLE) / 1e9
        note("peak memory of a probe", f"{peak:.2f} GB with a cache of {cache:.0f} GB (goal: under 4 GB)")
