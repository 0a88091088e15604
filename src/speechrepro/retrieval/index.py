"""A corpus's files in the results folder: its panel as a table, and the index that `search` reads."""

import json
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from speechrepro.core.downloads import Folder
from speechrepro.core.errors import InputError
from speechrepro.core.files import read_arrays, read_json, write_arrays
from speechrepro.core.inputs import Inputs
from speechrepro.core.outputs import read_output, write_table
from speechrepro.retrieval.readouts import load_embeddings, read_out
from speechrepro.retrieval.splits import Split
from speechrepro.retrieval.summary import CorpusSummary
from speechrepro.retrieval.vocabulary import USES

INDEX_COLUMNS = ("utterance", "speaker", "pool", "path", "sha256")
NOT_DRAWN = "not drawn"  # the subset of an utterance outside the panel


def content_hash(model: Path, inputs: Inputs) -> str:
    """What the index knows a model's folder, or a module's file, by."""
    return (inputs.file(model) if model.is_file() else inputs.source(Folder(str(model)))).identity


def publish_panel(corpus: CorpusSummary, folders: dict[str, Any], details: dict[str, Any], output: Path) -> None:
    """The panel as a table, the demo's audio beside it, and the index of the first split, unless part of it is lost."""
    panel, folder = read_json(folders["panel"] / "panel.json"), output / "retrieval" / corpus.name
    paths = details["path"]
    if corpus.format == "demo":
        shutil.copytree(folders["demo"], folder / "demo", ignore=shutil.ignore_patterns("*.json"))
        paths = [f"demo/{name}" for name in paths]
    columns = {name: panel[name] for name in ("role", "pool", "speaker", "utterance")}
    columns |= {"path": paths, "seconds": details["seconds"], "sha256": panel["sha256"]}
    # Labels keep every digit, since a pair may lie exactly on a threshold.
    labels = {f"label_{name}": [str(row[n]) for row in panel["labels"]] for n, name in enumerate(corpus.attributes)}
    write_table(pd.DataFrame(columns | labels), folder / "panel.csv")
    sources = corpus.rest_embeddings | (folders.get("rest") or {})
    if (first := folders["split"][0]) and all(sources.values()):
        split, readouts = Split.load(first, corpus.attributes), read_arrays(first / "readouts.npz")
        if corpus.rest:
            vectors = [load_embeddings(sources[use], corpus.encoders[use].get("layer"), corpus.rest)[0] for use in USES]
            columns = {name: columns[name] + corpus.rest[name] for name in INDEX_COLUMNS}
            split = _with_rest(split, columns, *read_out(readouts, *vectors))
        index = output / f"search/{corpus.name}.npz"
        write_index(index, split, readouts, columns, corpus.encoders, corpus.working_folder)


def _with_rest(
    split: Split, columns: Mapping[str, Sequence[str]], speaker_vectors: np.ndarray, predicted: np.ndarray
) -> Split:
    """With more utterances after the panel's. `columns` cover both. A search needs no labels, so they have none."""
    panel = split.utterances
    speakers, pools = (np.unique(columns[name], return_inverse=True)[1] for name in ("speaker", "pool"))
    utterances = replace(
        panel,
        speakers=speakers,
        pools=pools,
        speaker_vectors=np.vstack([panel.speaker_vectors, speaker_vectors]),
        predicted=np.vstack([panel.predicted, predicted]),
        labels=np.pad(panel.labels, [(0, len(predicted)), (0, 0)], constant_values=np.nan),
    )
    return Split(utterances, np.append(split.subsets, [NOT_DRAWN] * len(predicted)), split.calibrations)


def write_index(
    path: Path,
    split: Split,
    readouts: Mapping[str, np.ndarray],
    rows: Mapping[str, Sequence[Any]],
    encoders: Mapping[str, Mapping[str, Any]],
    working_folder: str,
) -> None:
    """One corpus's file for `search`. `encoders` are as in a `CorpusSummary`."""
    about = {"calibrations": split.calibrations, "encoders": encoders, "working_folder": working_folder}
    columns = {name: np.array(rows[name], str) for name in INDEX_COLUMNS}
    arrays = {**vars(split.utterances), **readouts, **columns, "subsets": split.subsets}
    write_arrays(arrays | {"about": np.array(json.dumps(about))}, path)


def read_version_1(folder: Path, split: str) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """The same arrays and `about`, from a corpus's working files in a results folder that has no manifest."""
    scores, fits, panel = (
        folder / f"split-{split}/scores.npz",
        folder / f"split-{split}/calibration.json",
        folder / "panel.csv",
    )
    if absent := [file for file in (scores, fits, panel) if not file.is_file()]:
        raise InputError(f"{absent[0]}: missing; let the workflow finish first")
    arrays, rows = read_arrays(scores), read_output(panel, INDEX_COLUMNS)
    arrays |= {name: rows[name].to_numpy(str) for name in INDEX_COLUMNS}
    arrays |= {"subsets": arrays["sides"], "speaker_vectors": arrays["voices"]}
    keys = {"folder": "folder", "hash": "model_hash", "layer": "layer"}
    encoders = {use: {key: arrays[f"{use}_{stored}"].item() for key, stored in keys.items()} for use in USES}
    calibrations = [read_json(fits)[name] for name in arrays["attributes"].tolist()]
    return arrays, {"calibrations": calibrations, "encoders": encoders, "working_folder": "."}
