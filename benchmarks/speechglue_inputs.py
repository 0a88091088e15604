"""Sentences, waveforms and models that the SpeechGLUE benchmarks share."""

import itertools
import random
import time
from pathlib import Path

import numpy as np
from huggingface_hub import snapshot_download

from speechrepro.models.voices import voice_source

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


def waves(count, mean_seconds):
    """Noise, with lengths that spread as sentences' do. An encoder's time does not depend on what it hears."""
    draw = np.random.default_rng(0)
    lengths = draw.lognormal(0, 0.4, count)
    lengths *= mean_seconds * 16_000 / lengths.mean()
    return [(0.1 * draw.standard_normal(int(length))).astype(np.float32) for length in lengths]


def voice_folder():
    source = voice_source("piper", VOICE)
    return Path(snapshot_download(source.repo, allow_patterns=list(source.files)))


def encoder_folder():
    return Path(snapshot_download("facebook/wav2vec2-base-960h", allow_patterns=["*.json", "*.safetensors"]))


def seconds(work):
    start = time.process_time()
    work()
    return time.process_time() - start
