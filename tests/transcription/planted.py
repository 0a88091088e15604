"""Lyrics and transcripts with known errors, scored without any audio."""

import numpy as np
import pandas as pd

from speechrepro.transcription.analysis import analyse
from speechrepro.transcription.demo import VERSES
from speechrepro.transcription.sheet import Sheet
from speechrepro.transcription.text import SHIPPED_SPELLINGS, normalise, read_spellings

LISTED = frozenset({"duquelas", "camelo", "undebel"})
SPELLINGS = read_spellings(SHIPPED_SPELLINGS, "es")


def lyrics(count, random):
    """Each has four verses, with a lament and a listed word after each."""
    verses = (random.choice(VERSES, 4, replace=False) for _ in range(count))
    return [normalise(" ".join(f"{verse} ay {random.choice(sorted(LISTED))}" for verse in own), "es") for own in verses]


def score(sung, heard, language="es", features=None, conditions=None):
    """`heard` has, for each model or (model, condition), a list of transcripts for each seed."""
    songs = pd.DataFrame({"file_name": [f"{n}.wav" for n in range(len(sung))], "transcription": sung})
    frames = [
        songs.assign(model=model, condition=condition, seed=seed, hypothesis=texts)
        for key, seeds in heard.items()
        for model, condition in [(key, "original") if isinstance(key, str) else key]
        for seed, texts in enumerate(seeds)
    ]
    sheet = Sheet(songs, pd.DataFrame(features or {"CSl": np.nan}, songs.index))
    return analyse(sheet, pd.concat(frames), {"original": "", **(conditions or {})}, language, SPELLINGS, LISTED, 500)


def misheard(text, share, random):
    words = text.split()
    return " ".join(np.where(random.random(len(words)) < share, "trombón", words))
