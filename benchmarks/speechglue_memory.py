"""Peak memory of synthesis, extraction and a probe, each in a fresh process, as the input grows."""

from harness import note  # isort: skip

import multiprocessing
import resource
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from speechglue_inputs import encoder, sentences, stored, voice

from speechrepro.core.items import Locations, hashed, write_items
from speechrepro.core.node import pick_device
from speechrepro.core.worker import Checkpoint
from speechrepro.speechglue.examples import Examples
from speechrepro.speechglue.text import normalize

LARGE_EXAMPLE = (25, 1100, 1024)  # a Large model on one of RTE's pairs, the longest in GLUE


def work_on(folder, count, name, **inputs):
    """Stands in for the `Work` of a job on `count` sentences. Its items become the result `name`."""
    texts, splits = list(map(normalize, sentences(count))), {"train": range(count - 1), "dev": range(count - 1, count)}
    folder /= str(count)
    Examples(texts, np.arange(count)[:, None], np.arange(count) % 2, splits).save(folder)

    def keep_items(names, arithmetic, make):
        shards, wanted = folder / f"{name}.items", hashed(names)
        write_items(shards, wanted, make(list(range(count))), lambda: None)
        Locations.find(shards, wanted).save(folder / name, folder)

    inputs |= {"examples": folder, "speech": folder / "speech"}
    return SimpleNamespace(
        input=inputs.get, output=folder, keep_items=keep_items, device_setting="cpu", threads=1, local_disk=folder
    )


def speak(folder, count):
    from speechrepro.speechglue.synthesis import synthesize

    synthesize(work_on(folder, count, "speech"), voice())


def encode(folder, count):
    from speechrepro.speechglue import cache

    work = work_on(folder, count, "frames")
    work.device = pick_device("cpu")
    cache.encode(work, "speech", encoder(), means=False)


def probe(folder, count):
    """The cache is one example, listed many times. Each read maps it anew, as it would a new one."""
    from speechrepro.speechglue.training import train

    example = np.ones(LARGE_EXAMPLE, np.float16), {"scale": 1, "length": LARGE_EXAMPLE[1]}
    work = work_on(folder, count, "probe", frames=stored(folder / "large", [example], [0] * count))
    work.device, work.job = pick_device("cpu"), SimpleNamespace(part=None)
    work.checkpoint, work.share = lambda *_: Checkpoint(), range
    schedule = {"steps": 4, "evaluate_every": 4, "batch_size": 32, "learning_rate": 1e-4, "seeds": [1, 2, 3]}
    train(work, "", "speech", None, 2, schedule)


def peak_gigabytes(work, folder, count):
    with redirect_stdout(None):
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
