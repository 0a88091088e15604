"""One model's transcripts of every recording in every condition. Each is an item, so none is decoded twice."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cache, lru_cache

import numpy as np
import pandas as pd

from speechrepro.core.audio.reading import read_audio
from speechrepro.core.inputs import Input
from speechrepro.core.items import Item, Items
from speechrepro.core.progress import progress
from speechrepro.core.worker import Work
from speechrepro.models.model import Model
from speechrepro.models.recognizers import DecodingOptions, load_recognizer
from speechrepro.transcription.degradation import degrade

# Each condition, with the fingerprint of its degradation if that has been edited or added locally.
Conditions = Mapping[str, str | None]


def item_names(hashes: Iterable[str], conditions: Conditions) -> dict[tuple[str, str], str]:
    """By (sha256, condition). A degradation's code is in the name, so that editing it redoes only its own items."""
    return {
        (sha256, condition): f"{sha256} {condition} {conditions[condition]}"
        for sha256 in sorted(hashes)
        for condition in sorted(conditions)
    }


def decode(work: Work, model: Model, options: DecodingOptions, audio: Input | None, conditions: Conditions) -> None:
    """Transcribe the files of `audio`, or without it those of the `demo`."""
    if audio:
        paths = {sha256: path for path, _, sha256 in audio.files}
    else:
        paths = {work.files.file(path).identity: str(path) for path in work.input("demo").glob("*.wav")}
    names = item_names(paths, conditions)
    wanted = list(names)
    load = cache(lambda: load_recognizer(model, work.device, options))  # its arithmetic is chosen as it loads

    def transcribe(numbers: list[int]) -> Iterator[Item]:
        by_key = {_sampling_key(*wanted[number]): number for number in numbers}
        read = lru_cache(maxsize=1)(read_audio)  # a recording's conditions follow one another
        waves = (
            (_sampling_key(sha256, condition), degrade(read(paths[sha256]), condition, options.seed, sha256))
            for sha256, condition in (wanted[number] for number in numbers)
        )
        recognizer = load()
        for key, heard in progress(recognizer.transcribe(waves), "transcribing", len(numbers)):
            note = (*wanted[by_key[key]], heard.language, heard.segments)
            yield Item(by_key[key], np.frombuffer(heard.text.encode(), np.uint8), note)

    work.keep_items(list(names.values()), lambda: load().arithmetic, transcribe)


def _sampling_key(sha256: str, condition: str) -> str:
    """The recogniser seeds a recording's sampling with this."""
    return f"{sha256[:32]}-{condition.replace(':', '')}"


def read_transcripts(items: Items) -> pd.DataFrame:
    rows = [(*note, text.tobytes().decode()) for note, text in zip(items.notes, items, strict=True)]
    return pd.DataFrame(rows, columns=["sha256", "condition", "language", "segments", "hypothesis"])
