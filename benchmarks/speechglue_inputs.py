"""Sentences and models that the SpeechGLUE benchmarks share."""

import itertools
import random
import time
from pathlib import Path

from speechrepro.core.downloads.fetch import download
from speechrepro.core.inputs import Inputs
from speechrepro.core.items import Item, Locations, hashed, write_items
from speechrepro.models.encoders import find_encoder
from speechrepro.models.voices import find_voice

DOWNLOADS = Path(__file__).parents[1] / "downloads"
ENCODER = "facebook/wav2vec2-base-960h"
VOICE = "en_US-ljspeech-medium"
SUBJECTS = ("The committee", "Mr. Alvarez", "Her younger brother", "A well-known critic", "Nobody in the U.S.", "She")
VERBS = ("did n't mention", "has always wanted", "quietly sold", "will write about", "forgot")
OBJECTS = ("the old harbour", "a film that no one saw", "it", "the company 's plans for next winter", "both of them")
ENDINGS = (" .", " , and then went home .", " before the rain began ?", " for $ {}.25 in 1998 .", " ( {} times ) !")


def sentences(count):
    """Distinct sentences, tokenised as GLUE's are. Two in five hold numbers."""
    draw = random.Random(0)
    parts = list(itertools.product(SUBJECTS, VERBS, OBJECTS, ENDINGS))
    draw.shuffle(parts)
    for subject, verb, thing, ending in itertools.islice(itertools.cycle(parts), count):
        yield f"{subject} {verb} {thing}{ending.format(draw.randrange(10 ** draw.randint(1, 6)))}"


def downloaded(find):
    """`find(inputs)` gives a model. It is asked again once the files are there."""
    inputs = Inputs(DOWNLOADS, DOWNLOADS)
    if not (files := find(inputs).files).present:
        download(files.source, DOWNLOADS)
    return find(inputs)


def voice():
    return downloaded(lambda inputs: find_voice("piper", VOICE, inputs))


def encoder(precision="auto"):
    return downloaded(lambda inputs: find_encoder(ENCODER, inputs, precision=precision))


def stored(folder, arrays, names):
    """A result for `Items` to read. `arrays` are (array, note) pairs, and a name that repeats gives its array again."""
    wanted, items = hashed(map(str, names)), (Item(number, *pair) for number, pair in enumerate(arrays))
    write_items(folder / "float32", wanted, items, lambda: None)
    Locations.find(folder / "float32", wanted).save(folder / "result", folder)
    return folder / "result"


def seconds(work):
    start = time.process_time()
    work()
    return time.process_time() - start
