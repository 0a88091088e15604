"""Rank a finished run's utterances against a reference, by the product of calibrated probabilities."""

import csv
import difflib
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from speechrepro.core.errors import InputError
from speechrepro.core.files import read_json
from speechrepro.core.outputs import NEEDS_APOSTROPHE
from speechrepro.retrieval.calibration import probability
from speechrepro.retrieval.journal import read_arrays
from speechrepro.retrieval.paths import Paths
from speechrepro.retrieval.queries import SMALLEST_PROBABILITY
from speechrepro.retrieval.sides import EVALUATION, Side, read_out
from speechrepro.retrieval.vocabulary import STATES, SYNONYMS, kind_of


@dataclass(frozen=True)
class Match:
    utterance: str
    speaker: str
    product: float
    probabilities: dict[str, float]  # by condition, as typed
    path: str


class Index:
    """One corpus of a run, with the readouts and calibration of its first split."""

    def __init__(self, results: Path, corpus: str | None = None) -> None:
        paths = Paths(str(results))
        if not Path(paths.index()).is_file():
            raise InputError(f"{results}: holds no finished retrieval run")
        splits = read_json(paths.index())
        corpus = corpus or (next(iter(splits)) if len(splits) == 1 else None)
        if corpus is None or corpus not in splits:
            raise InputError(f"choose one of this run's corpora with --corpus: {', '.join(splits)}")
        scores, fits = (paths.split(corpus, splits[corpus][0], name) for name in ("scores.npz", "calibration.json"))
        if not (Path(scores).is_file() and Path(fits).is_file()):
            raise InputError(f"{scores}: missing; let the workflow finish first")
        self.arrays, self.calibrations = read_arrays(scores), read_json(fits)
        self.panel = Side.from_arrays(self.arrays)

    def search(self, reference: str, conditions: Sequence[str], pool: str | None = None) -> list[Match]:
        """Best first. Candidates are the evaluation utterances of the reference's pool, which no fit has seen."""
        wanted = self._parse(conditions)
        side, place = self._with_reference(reference, pool)
        eligible = (self.arrays["sides"] == EVALUATION) & (self.panel.pools == side.pools[place])
        candidates = np.setdiff1d(np.flatnonzero(eligible), [place])
        scores = dict(zip(side.attributes.tolist(), side.scores(np.array(place), candidates), strict=True))
        chances = np.array([probability(self.calibrations[a], scores[a], state, "full_state") for a, state in wanted])
        products = np.maximum(chances, SMALLEST_PROBABILITY).prod(axis=0)
        speakers = self.arrays["speaker_names"][self.panel.speakers]
        return [
            Match(
                str(self.panel.utterances[candidates[column]]),
                str(speakers[candidates[column]]),
                float(products[column]),
                dict(zip(conditions, chances[:, column].tolist(), strict=True)),
                str(self.arrays["paths"][candidates[column]]),
            )
            for column in np.argsort(-products, kind="stable")
        ]

    def _parse(self, conditions: Sequence[str]) -> list[tuple[str, str]]:
        attributes = {name.lower(): name for name in self.panel.attributes.tolist()}
        wanted, problems = {}, []
        for condition in conditions:
            typed, _, state = (part.strip() for part in condition.lower().partition("="))
            name, state = attributes.get(typed, ""), SYNONYMS.get(state, state)
            if not name:
                problems.append(f"{condition}: write attribute=state, with one of {', '.join(attributes.values())}")
            elif state not in STATES[kind_of(name)]:
                problems.append(f"{condition}: {name} can be {', '.join(STATES[kind_of(name)])}")
            elif name in wanted:
                problems.append(f"{condition}: {name} already has a condition")
            wanted[name] = state
        if problems:
            raise InputError(*problems)
        return list(wanted.items())

    def _with_reference(self, reference: str, pool: str | None) -> tuple[Side, int]:
        """The panel and the reference's place in it. A new recording is added at the end."""
        names, pools = self.panel.utterances.tolist(), self.arrays["pool_names"].tolist()
        bare = [name.removeprefix("librittsp:") for name in names]
        for known in (names, bare):
            if reference in known:
                if pool is not None:
                    raise InputError(f"--pool is for audio files; the pool of {reference} is known")
                return self.panel, known.index(reference)
        if not Path(reference).is_file():
            examples = difflib.get_close_matches(reference, bare) or bare[-3:]
            raise InputError(
                f"{reference} is neither a file nor an utterance of the panel, such as {', '.join(examples)}"
            )
        pool = pools[0] if pool is None and len(pools) == 1 else pool
        if pool not in pools:
            raise InputError(
                f"this corpus is calibrated within pools; give the recording's with --pool: {', '.join(pools)}"
            )
        voice, predicted = read_out(self.arrays, *self._embed(Path(reference)))
        side = replace(
            self.panel,
            voices=np.vstack([self.panel.voices, voice]),
            predicted=np.vstack([self.panel.predicted, predicted]),
            pools=np.append(self.panel.pools, pools.index(pool)),
        )
        return side, len(names)

    def _embed(self, audio: Path) -> list[np.ndarray]:
        from speechrepro.retrieval.embedding import embed_recording  # loads torch

        keys = ("folder", "model_hash", "layer")
        encoders = [tuple(self.arrays[f"{use}_{key}"].item() for key in keys) for use in ("speaker", "attribute")]
        vectors = {encoder: embed_recording(audio, *encoder) for encoder in set(encoders)}
        return [vectors[encoder] for encoder in encoders]


def format_matches(matches: Sequence[Match], as_csv: bool = False) -> str:
    digits = ".6g" if as_csv else ".3f"
    rows = [["rank", "utterance", "speaker", "product", *matches[0].probabilities, "path"]]
    for rank, match in enumerate(matches, 1):
        numbers = [format(number, digits) for number in (match.product, *match.probabilities.values())]
        rows.append([str(rank), match.utterance, match.speaker, *numbers, match.path])
    if as_csv:
        text = io.StringIO()
        safe = ([re.sub(NEEDS_APOSTROPHE, "'", cell) for cell in row] for row in rows)
        csv.writer(text, lineterminator="\n").writerows(safe)
        return text.getvalue()
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "".join("  ".join(map(str.ljust, row, widths)).rstrip() + "\n" for row in rows)
