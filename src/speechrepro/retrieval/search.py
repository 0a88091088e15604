"""`speechrepro search`: rank a run's utterances against a reference, by the product of calibrated probabilities.

It reads only the results folder. The audio and the encoders lie outside, so they are looked for, and known by hash.
"""

import csv
import difflib
import io
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from speechrepro.core.downloads import Folder
from speechrepro.core.errors import InputError, Problems
from speechrepro.core.files import digest, file_sha256, read_arrays, read_json, write_arrays
from speechrepro.core.inputs import Inputs
from speechrepro.core.outputs import NEEDS_APOSTROPHE, read_output
from speechrepro.models.encoders import find_encoder
from speechrepro.report.manifest import MANIFEST
from speechrepro.retrieval.calibration import probability
from speechrepro.retrieval.embedding import Embedder
from speechrepro.retrieval.panel import check_utterance
from speechrepro.retrieval.ranking import SMALLEST_PROBABILITY
from speechrepro.retrieval.readouts import read_out
from speechrepro.retrieval.splits import EVALUATION, Split, Utterances
from speechrepro.retrieval.vocabulary import STATES, SYNONYMS, USES, kind_of

PANEL_COLUMNS = ("utterance", "speaker", "pool", "path", "sha256")


@dataclass(frozen=True)
class Match:
    utterance: str
    speaker: str
    product: float
    probabilities: dict[str, float]  # by condition, as typed
    path: str


def write_index(
    path: Path,
    split: Split,
    readouts: Mapping[str, np.ndarray],
    panel: Mapping[str, Sequence[Any]],
    encoders: Mapping[str, Mapping[str, Any]],
    working_folder: str,
) -> None:
    """One corpus's file for `Index`. `encoders` has each use's `folder`, `hash` and `layer`."""
    about = {"calibrations": split.calibrations, "encoders": encoders, "working_folder": working_folder}
    columns = {name: np.array(panel[name], str) for name in PANEL_COLUMNS}
    arrays = {**vars(split.utterances), **readouts, **columns, "subsets": split.subsets}
    write_arrays(arrays | {"about": np.array(json.dumps(about))}, path)


def _read_version_1(folder: Path, split: str) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """The same arrays and `about`, from a corpus's working files in a results folder that has no manifest."""
    scores, fits, panel = (
        folder / f"split-{split}/scores.npz",
        folder / f"split-{split}/calibration.json",
        folder / "panel.csv",
    )
    if absent := [file for file in (scores, fits, panel) if not file.is_file()]:
        raise InputError(f"{absent[0]}: missing; let the workflow finish first")
    arrays, rows = read_arrays(scores), read_output(panel, PANEL_COLUMNS)
    arrays |= {name: rows[name].to_numpy(str) for name in PANEL_COLUMNS}
    arrays |= {"subsets": arrays["sides"], "speaker_vectors": arrays["voices"]}
    keys = {"folder": "folder", "hash": "model_hash", "layer": "layer"}
    encoders = {use: {key: arrays[f"{use}_{stored}"].item() for key, stored in keys.items()} for use in USES}
    calibrations = [read_json(fits)[name] for name in arrays["attributes"].tolist()]
    return arrays, {"calibrations": calibrations, "encoders": encoders, "working_folder": "."}


class Index:
    """One corpus of a run, with the readouts and calibration of its first split."""

    def __init__(self, results: Path, corpus: str | None = None) -> None:
        old_index = results / "retrieval/index.json"
        self._is_version_1 = old_index.is_file() and not (results / MANIFEST).exists()
        names = (
            list(read_json(old_index))
            if self._is_version_1
            else sorted(file.stem for file in results.glob("search/*.npz"))
        )
        if not names:
            raise InputError(f"{results}: holds no finished retrieval run")
        corpus = corpus or (names[0] if len(names) == 1 else "")
        if corpus not in names:
            raise InputError(f"choose one of this run's corpora with --corpus: {', '.join(names)}")
        self.results, self._panel_folder = results, results / "retrieval" / corpus
        if self._is_version_1:
            self.arrays, self.about = _read_version_1(self._panel_folder, read_json(old_index)[corpus][0])
        else:
            self.arrays = read_arrays(results / f"search/{corpus}.npz")
            self.about = json.loads(self.arrays["about"].item())
        self.panel = Utterances.from_arrays(self.arrays)

    def search(
        self,
        reference: str,
        conditions: Sequence[str],
        pool: str | None = None,
        top: int = 10,
        models: Sequence[Path] = (),
    ) -> list[Match]:
        """The `top` matches among the evaluation utterances of the reference's pool, which no fit has seen.

        For an audio file as the `reference`, `pool` is its pool, and `models` are more places to seek the encoders.
        """
        wanted = self._parse(conditions)
        utterances, place = self._with_reference(reference, pool, models)
        eligible = (self.arrays["subsets"] == EVALUATION) & (self.panel.pools == utterances.pools[place])
        candidates = np.setdiff1d(np.flatnonzero(eligible), [place])
        scores, fits = utterances.scores(np.array(place), candidates), self.about["calibrations"]
        chances = np.array([probability(fits[column], scores[column], state, "full_state") for column, state in wanted])
        products = np.maximum(chances, SMALLEST_PROBABILITY).prod(axis=0)
        return [
            Match(
                str(self.arrays["utterance"][candidates[column]]),
                str(self.arrays["speaker"][candidates[column]]),
                float(products[column]),
                dict(zip(conditions, chances[:, column].tolist(), strict=True)),
                self._find_audio(candidates[column]),
            )
            for column in np.argsort(-products, kind="stable")[:top]
        ]

    def _parse(self, conditions: Sequence[str]) -> list[tuple[int, str]]:
        """Each condition's attribute, by its place, and its state."""
        attributes = {name.lower(): name for name in self.panel.attributes.tolist()}
        wanted, problems = {}, Problems()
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
        problems.check()
        return [(self.panel.attributes.tolist().index(name), state) for name, state in wanted.items()]

    def _with_reference(self, reference: str, pool: str | None, models: Sequence[Path]) -> tuple[Utterances, int]:
        """The panel and the reference's place in it. A new recording is added at the end."""
        names, pools = self.arrays["utterance"].tolist(), np.unique(self.arrays["pool"]).tolist()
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
        speaker_vector, predicted = read_out(self.arrays, *self._embed(Path(reference), models))
        extended = replace(
            self.panel,
            speaker_vectors=np.vstack([self.panel.speaker_vectors, speaker_vector]),
            predicted=np.vstack([self.panel.predicted, predicted]),
            pools=np.append(self.panel.pools, pools.index(pool)),
        )
        return extended, len(names)

    def _embed(self, audio: Path, models: Sequence[Path]) -> list[np.ndarray]:
        """[1, width] for each use, from the very models that the run used."""
        import torch

        inputs, vectors = Inputs(self.results, "downloads"), {}
        check_utterance(audio, inputs)
        encoders = [self.about["encoders"][use] for use in USES]
        for key, encoder in {digest(each): each for each in encoders}.items():
            folder = self._find_model(encoder, models, inputs)
            base = self._find_model(encoder["base"], models, inputs) if encoder.get("base") else None
            model = find_encoder(str(folder), inputs, normalize=encoder.get("normalize"), base_folder=base)
            (vector,) = Embedder(model, [encoder["layer"] % model.layers], torch.device("cpu"))(audio).values()
            vectors[key] = vector[None]
        return [vectors[digest(encoder)] for encoder in encoders]

    def _places(self, recorded: Path) -> Iterator[Path]:
        """Where something may lie now: where it was, or at the end of its old path from here or above the results."""
        yield Path(self.about["working_folder"], recorded)
        starts = (self._panel_folder, Path(), *self._panel_folder.resolve().parents)
        parts = recorded.parts[1:] if recorded.is_absolute() else recorded.parts
        yield from (start.joinpath(*parts[first:]) for first in range(len(parts)) for start in starts)

    def _find_audio(self, place: int) -> str:
        """The recording's path from here. If it is nowhere to be found, the one that the run knew."""
        recorded = Path(self.arrays["path"][place])
        for path in (self._panel_folder / "demo" / recorded.name, recorded, *self._places(recorded)):
            with suppress(OSError):
                if path.is_file() and file_sha256(path) == self.arrays["sha256"][place]:
                    return str(path)
        return str(recorded)

    def _find_model(self, encoder: dict[str, Any], models: Sequence[Path], inputs: Inputs) -> Path:
        recorded, expected = Path(encoder["folder"]), encoder["hash"]
        in_downloads = self._places(Path("downloads", recorded.name))
        for folder in dict.fromkeys((*models, *self._places(recorded), *in_downloads)):
            with suppress(OSError):
                if folder.is_dir() and self._model_hash(Folder(str(folder)), inputs) == expected:
                    return folder.absolute()
        raise InputError(
            f"{recorded}: the model that this run used is gone or has changed; "
            "name a copy of it with --model FOLDER, or run the workflow again"
        )

    def _model_hash(self, folder: Folder, inputs: Inputs) -> str:
        if self._is_version_1:
            return digest([(Path(file).name, file_sha256(file)) for file in folder.files()])
        return inputs.source(folder).identity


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
