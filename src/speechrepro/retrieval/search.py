"""`speechrepro search`: rank a run's utterances against a reference, by the product of calibrated probabilities.

It reads only the results folder. The audio and the encoders lie outside, so they are looked for, and known by hash.
"""

import csv
import difflib
import io
import json
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from speechrepro.core.downloads import Folder
from speechrepro.core.errors import InputError, Problems
from speechrepro.core.files import digest, file_sha256, read_arrays, read_json
from speechrepro.core.inputs import Inputs
from speechrepro.core.outputs import NEEDS_APOSTROPHE
from speechrepro.models.encoders import find_encoder
from speechrepro.models.model import Model
from speechrepro.report.manifest import MANIFEST
from speechrepro.retrieval.calibration import probability
from speechrepro.retrieval.corpora import LIBRITTS_PREFIX
from speechrepro.retrieval.embedding import Embedder
from speechrepro.retrieval.index import content_hash, read_version_1
from speechrepro.retrieval.panel import check_utterance
from speechrepro.retrieval.ranking import SMALLEST_PROBABILITY
from speechrepro.retrieval.readouts import read_out
from speechrepro.retrieval.splits import CALIBRATION, FITTING, Utterances
from speechrepro.retrieval.vocabulary import STATES, SYNONYMS, USES

UNSEEN, SPEAKER_SEEN = "no", "speaker"


@dataclass(frozen=True)
class Match:
    utterance: str
    speaker: str
    product: float
    probabilities: dict[str, float]  # by condition, as typed
    path: str
    seen: str = UNSEEN  # or FITTING or CALIBRATION, or SPEAKER_SEEN if those had only other utterances of its speaker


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
            self.arrays, self.about = read_version_1(self._panel_folder, read_json(old_index)[corpus][0])
        else:
            self.arrays = read_arrays(results / f"search/{corpus}.npz")
            self.about = json.loads(self.arrays["about"].item())
        self.panel = Utterances.from_arrays(self.arrays)
        subsets, speakers = self.arrays["subsets"], self.panel.speakers
        fitted = np.isin(subsets, [FITTING, CALIBRATION])
        self.seen = np.select([fitted, np.isin(speakers, speakers[fitted])], [subsets, SPEAKER_SEEN], UNSEEN)

    def search(
        self,
        reference: str,
        conditions: Sequence[str],
        pool: str | None = None,
        top: int = 10,
        models: Sequence[Path] = (),
        unseen: bool = False,
    ) -> list[Match]:
        """The `top` matches in the reference's pool, or with `unseen` among its speakers that no fit has seen.

        For an audio file as the `reference`, `pool` is its pool, and `models` are more places to seek the encoders.
        """
        wanted = self._parse(conditions)
        uses = {"attribute" if column else "speaker" for column, _ in wanted}
        utterances, place = self._with_reference(reference, pool, models, uses)
        eligible = ((self.seen == UNSEEN) | (not unseen)) & (self.panel.pools == utterances.pools[place])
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
                str(self.seen[candidates[column]]),
            )
            for column in np.argsort(-products, kind="stable")[:top]
        ]

    def _parse(self, conditions: Sequence[str]) -> list[tuple[int, str]]:
        """Each condition's attribute, by its place, and its state."""
        attributes = {name.lower(): name for name in self.panel.attributes.tolist()}
        kinds = dict(zip(self.panel.attributes.tolist(), self.panel.kinds, strict=True))
        wanted, problems = {}, Problems()
        for condition in conditions:
            typed, _, state = (part.strip() for part in condition.lower().partition("="))
            name, state = attributes.get(typed, ""), SYNONYMS.get(state, state)
            if not name:
                problems.append(f"{condition}: write attribute=state, with one of {', '.join(attributes.values())}")
            elif state not in STATES[kinds[name]]:
                problems.append(f"{condition}: {name} can be {', '.join(STATES[kinds[name]])}")
            elif name in wanted:
                problems.append(f"{condition}: {name} already has a condition")
            wanted[name] = state
        problems.check()
        return [(self.panel.attributes.tolist().index(name), state) for name, state in wanted.items()]

    def _with_reference(
        self, reference: str, pool: str | None, models: Sequence[Path], uses: Collection[str] = USES
    ) -> tuple[Utterances, int]:
        """The utterances and the reference's place. A new recording is embedded for these `uses`, and added last."""
        names, pools = self.arrays["utterance"].tolist(), np.unique(self.arrays["pool"]).tolist()
        bare = [name.removeprefix(LIBRITTS_PREFIX) for name in names]
        for known in (names, bare):
            if reference in known:
                if pool is not None:
                    raise InputError(f"--pool is for audio files; the pool of {reference} is known")
                return self.panel, known.index(reference)
        if not Path(reference).is_file():
            examples = difflib.get_close_matches(reference, bare) or bare[-3:]
            raise InputError(
                f"{reference} is neither a file nor an utterance that this run searches, such as {', '.join(examples)}"
            )
        pool = pools[0] if pool is None and len(pools) == 1 else pool
        if pool not in pools:
            raise InputError(
                f"this corpus is calibrated within pools; give the recording's with --pool: {', '.join(pools)}"
            )
        speaker_vector, predicted = read_out(self.arrays, *self._embed(Path(reference), models, uses))
        extended = replace(
            self.panel,
            speaker_vectors=np.vstack([self.panel.speaker_vectors, speaker_vector]),
            predicted=np.vstack([self.panel.predicted, predicted]),
            pools=np.append(self.panel.pools, pools.index(pool)),
        )
        return extended, len(names)

    def _embed(self, audio: Path, models: Sequence[Path], uses: Collection[str]) -> list[np.ndarray]:
        """[1, width] for each use, from the very models that the run used. One that is not among `uses` has zeros."""
        import torch

        inputs, vectors, encoders = Inputs(self.results, "downloads"), {}, self.about["encoders"]
        check_utterance(audio, inputs)
        for use in sorted(uses):
            if encoders[use].get("imported"):
                raise InputError(
                    f"{audio}: this run's {use} embeddings were made elsewhere, so it cannot embed a recording; "
                    "give an utterance id, or leave out the conditions that need them"
                )
        for key, encoder in {digest(encoders[use]): encoders[use] for use in uses}.items():
            model = (_own_module if encoder.get("module") else self._saved_model)(encoder, models, inputs)
            layer = encoder["layer"] % model.layers if self._is_version_1 else encoder["layer"]
            (vector,) = Embedder(model, [layer], torch.device("cpu"))(audio).values()
            vectors[key] = vector[None]
        widths = len(self.arrays["voice_mean"]), self.arrays["ridge_weights"].shape[1]
        return [
            vectors.get(digest(encoders[use]), np.zeros((1, width))) for use, width in zip(USES, widths, strict=True)
        ]

    def _places(self, recorded: Path) -> Iterator[Path]:
        """Where something may lie now: where it was, or at the end of its old path from here or above the results."""
        yield Path(self.about["working_folder"], recorded)
        starts = (self._panel_folder, Path(), *self._panel_folder.resolve().parents)
        parts = recorded.parts[1:] if recorded.is_absolute() else recorded.parts
        yield from (start.joinpath(*parts[first:]) for first in range(len(parts)) for start in starts)

    def _find_audio(self, place: int) -> str:
        """The recording's path from here. If it is nowhere to be found, the one that the run knew."""
        if not self.arrays["path"][place]:  # a corpus of embeddings alone
            return ""
        recorded = Path(self.arrays["path"][place])
        for path in (self._panel_folder / "demo" / recorded.name, recorded, *self._places(recorded)):
            with suppress(OSError):
                if path.is_file() and file_sha256(path) == self.arrays["sha256"][place]:
                    return str(path)
        return str(recorded)

    def _saved_model(self, encoder: dict[str, Any], models: Sequence[Path], inputs: Inputs) -> Model:
        folder = self._find_model(encoder, models, inputs)
        base = self._find_model(encoder["base"], models, inputs) if encoder.get("base") else None
        return find_encoder(str(folder), inputs, normalize=encoder.get("normalize"), base_folder=base)

    def _find_model(self, encoder: dict[str, Any], models: Sequence[Path], inputs: Inputs) -> Path:
        recorded, expected = Path(encoder["folder"]), encoder["hash"]
        in_downloads = self._places(Path("downloads", recorded.name))
        for folder in dict.fromkeys((*models, *self._places(recorded), *in_downloads)):
            with suppress(OSError):
                if folder.is_dir() and self._model_hash(folder, inputs) == expected:
                    return folder.absolute()
        raise InputError(
            f"{recorded}: the model that this run used is gone or has changed; "
            "name a copy of it with --model FOLDER, or run the workflow again"
        )

    def _model_hash(self, folder: Path, inputs: Inputs) -> str:
        if self._is_version_1:
            return digest([(Path(file).name, file_sha256(file)) for file in Folder(str(folder)).files()])
        return content_hash(folder, inputs)


def _own_module(encoder: dict[str, Any], models: Sequence[Path], inputs: Inputs) -> Model:
    """A results folder may come from anyone, so only code that the user names is run."""
    for file in models:
        if file.is_file() and content_hash(file, inputs) == encoder["hash"]:
            # The run's options hold what the module gave then, which it is checked against when it loads.
            return replace(find_encoder(f"{file}:{encoder['module']['class']}", inputs), options=encoder["module"])
    raise InputError(
        f"this run's encoder is the code in {encoder['folder']}; to run it, name that file, unchanged, with --model"
    )


def format_matches(matches: Sequence[Match], as_csv: bool = False) -> str:
    digits = ".6g" if as_csv else ".3f"
    rows = [["rank", "utterance", "speaker", "product", *matches[0].probabilities, "seen", "path"]]
    for rank, match in enumerate(matches, 1):
        numbers = [format(number, digits) for number in (match.product, *match.probabilities.values())]
        rows.append([str(rank), match.utterance, match.speaker, *numbers, match.seen, match.path])
    if as_csv:
        text = io.StringIO()
        safe = ([re.sub(NEEDS_APOSTROPHE, "'", cell) for cell in row] for row in rows)
        csv.writer(text, lineterminator="\n").writerows(safe)
        return text.getvalue()
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "".join("  ".join(map(str.ljust, row, widths)).rstrip() + "\n" for row in rows)
