"""One model's transcripts of every recording, in every condition and with every seed.

Each is an item, so none is decoded twice.
"""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from speechrepro.core.audio.reading import read_audio
from speechrepro.core.inputs import Input
from speechrepro.core.items import Item, Items
from speechrepro.core.progress import progress
from speechrepro.core.worker import Work
from speechrepro.models.model import Model
from speechrepro.models.recognizers import WHISPER_ENGINES, DecodingOptions, Recognizer, load_recognizer
from speechrepro.transcription.degradation import ORIGINAL, degrade

# Each condition, with the fingerprint of its degradation if that has been edited or added locally.
Conditions = Mapping[str, str | None]


class Source(NamedTuple):
    """A file to transcribe. A `language` of None is detected. Separated vocals are not degraded."""

    sha256: str
    language: str | None
    is_mix: bool = True


class Take(NamedTuple):
    """One transcript. Its `seed` is None where nothing is drawn at random, so that it serves for every seed."""

    seed: int | None
    language: str | None
    sha256: str
    condition: str


def draws_at_random(model: Model, options: DecodingOptions) -> bool:
    return model.kind in WHISPER_ENGINES and any(options.temperatures)


def item_names(
    sources: Iterable[Source], conditions: Conditions, seeds: Sequence[int], samples: bool
) -> dict[Take, str]:
    """A degradation's code is in the name, so that editing it redoes only its own items."""
    takes = (
        Take(seed if samples or condition != ORIGINAL else None, source.language, source.sha256, condition)
        for source in sources
        for condition in (conditions if source.is_mix else [ORIGINAL])
        for seed in seeds
    )
    names = {take: " ".join(map(str, (*take, conditions[take.condition]))) for take in takes}
    return dict(sorted(names.items(), key=lambda item: item[1]))


def decode(
    work: Work,
    model: Model,
    options: DecodingOptions,
    seeds: Sequence[int],
    conditions: Conditions,
    audio: Input | None,
    sources: Sequence[Source],
) -> None:
    """Transcribe the `sources` among the files of `audio`, or without it the `demo` in the language of `options`."""
    if audio:
        paths = {sha256: path for path, _, sha256 in audio.files}
    else:
        paths = {work.files.file(path).identity: str(path) for path in work.input("demo").glob("*.wav")}
        sources = [Source(sha256, options.language) for sha256 in paths]
    names = item_names(sources, conditions, seeds, draws_at_random(model, options))
    takes, read = list(names), lru_cache(maxsize=1)(read_audio)  # a recording's conditions follow one another
    loaded: dict[int, Recognizer] = {}

    def load(seed: int) -> Recognizer:
        if seed not in loaded:
            loaded.clear()  # first, so that two copies of the weights are never held
            loaded[seed] = load_recognizer(model, work.device, replace(options, seed=seed, language=takes[0].language))
        return loaded[seed]

    def transcribe(numbers: list[int]) -> Iterator[Item]:
        for (seed, language), alike in itertools.groupby(numbers, lambda number: takes[number][:2]):
            by_key = {_sampling_key(takes[number]): number for number in alike}
            waves = (
                (key, degrade(read(paths[takes[n].sha256]), takes[n].condition, seed, takes[n].sha256))
                for key, n in by_key.items()
            )
            for key, heard in load(seed or 0).transcribe(waves, dict.fromkeys(by_key, language)):
                note = (*takes[by_key[key]], heard.language, heard.segments)
                yield Item(by_key[key], np.frombuffer(heard.text.encode(), np.uint8), note)

    work.keep_items(
        list(names.values()),
        lambda: load(takes[0].seed or 0).arithmetic,  # which is chosen as it loads
        lambda numbers: progress(transcribe(numbers), "transcribing", len(numbers)),
    )


def _sampling_key(take: Take) -> str:
    """The recogniser seeds a recording's sampling with this."""
    return f"{take.sha256[:32]}-{take.condition.replace(':', '')}"


def read_transcripts(items: Items) -> pd.DataFrame:
    """A row for each take. `given` is the language that was asked for, and `language` the one that was used."""
    rows = [(*note, text.tobytes().decode()) for note, text in zip(items.notes, items, strict=True)]
    columns = ["seed", "given", "sha256", "condition", "language", "segments", "hypothesis"]
    return pd.DataFrame(rows, columns=columns, dtype=object)
