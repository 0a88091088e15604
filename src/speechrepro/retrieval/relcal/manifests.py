"""Read query manifests and their arrays, and check them."""

import hashlib
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from speechrepro.core.errors import InputError
from speechrepro.core.files import read_json
from speechrepro.retrieval.queries import Conditions, Queries

KEYS = ("query_id", "anchor_speaker", "regime", "arrays", "self_index")


def read_json_file(path: Path) -> Any:
    try:
        return read_json(path)
    except ValueError as error:
        raise InputError(f"{path}: not JSON ({error})") from error


@dataclass(frozen=True)
class Entry:
    """One query of a manifest."""

    manifest: Path
    number: int
    fields: dict[str, Any]

    def problem(self, cause: str) -> InputError:
        return InputError(f"{self.manifest}, query {self.number} ({self.fields['query_id']}): {cause}")

    def arrays(self, *names: str, others: bool = False) -> dict[str, np.ndarray]:
        path = self.manifest.parent / str(self.fields["arrays"])
        try:
            with np.load(path) as file:
                if missing := [name for name in names if name not in file]:
                    hint = "; run `prepare` first" if "inputs" in missing else ""
                    raise self.problem(f"{path} has no array {', '.join(missing)}{hint}")
                return {name: file[name] for name in (file.files if others else names)}
        except (OSError, ValueError, EOFError, TypeError, zipfile.BadZipFile, zlib.error) as error:
            raise self.problem(f"{path} is not a readable npz of plain arrays ({error})") from error


def read_manifest(path: Path, more_keys: Sequence[str] = ()) -> list[Entry]:
    rows = read_json_file(path)
    if not (isinstance(rows, list) and rows and all(isinstance(row, dict) for row in rows)):
        raise InputError(f"{path}: expected a list of one or more queries")
    problems = [
        f"{path}, query {number}: no `{key}`"
        for number, row in enumerate(rows)
        for key in (*KEYS, *more_keys)
        if row.get(key) is None
    ]
    if problems:
        raise InputError(*problems)
    return [Entry(path, number, row) for number, row in enumerate(rows)]


@dataclass(frozen=True)
class _Prepared:
    active: np.ndarray  # per attribute
    probability: np.ndarray  # [active attributes, candidates], without the reference
    channel: np.ndarray
    positive: np.ndarray


def load_prepared(entries: Sequence[Entry], model: str, attributes: int | None = None) -> Queries:
    """Prepared queries for a composer. All have `attributes` factors, or else as many as the first."""
    loaded: list[_Prepared] = []
    problems: list[str] = []
    for entry in entries:
        try:
            loaded.append(_load(entry, model))
            attributes = attributes or len(loaded[0].active)
            if len(loaded[-1].active) != attributes:
                raise entry.problem(f"has {len(loaded[-1].active)} factors, where {attributes} are expected")
        except InputError as error:
            problems += error.problems
    if problems:
        raise InputError(*problems)
    sizes = np.array([len(query.positive) for query in loaded])
    active = np.array([query.active for query in loaded])
    rows = np.cumsum(active).reshape(active.shape) * active
    conditions = Conditions.blank(active.sum(), sizes.max())
    for query, own, size in zip(loaded, rows, sizes, strict=True):
        own = own[query.active]
        conditions.probability[own, :size] = query.probability
        conditions.met[own, :size] = query.positive  # the files hold only the conjunction
        conditions.channel[own] = query.channel
    return Queries(conditions, rows, sizes, np.array([str(entry.fields["anchor_speaker"]) for entry in entries]))


def _load(entry: Entry, model: str) -> _Prepared:
    inputs, mask, positive = entry.arrays("inputs", "mask", "positive").values()
    aware, own = inputs.ndim == 3, entry.fields["self_index"]
    if mask.ndim != 2 or inputs.shape not in (mask.shape, (*mask.shape, 3)) or positive.shape != mask.shape[:1]:
        raise entry.problem("the shapes of inputs, mask and positive do not agree")
    if model != "product" and aware != (model == "deepsets_r"):
        raise entry.problem(f"{model} needs queries prepared {'without' if aware else 'with'} --relation-aware")
    if not (isinstance(own, int) and 0 <= own < len(positive)):
        raise entry.problem(f"self_index {own!r} is not one of the {len(positive)} candidates")
    if positive[own] or not 0 < np.count_nonzero(positive) < len(positive) - 1:
        raise entry.problem("needs a positive and a negative candidate, and a reference that is not positive")
    active = mask[0] == 1
    if not active.any() or (mask != active).any():
        raise entry.problem("the mask must be 0 or 1, the same for every candidate, and 1 for some factor")
    probability = (inputs[..., 0] if aware else inputs).T[active]
    if not ((probability >= 0) & (probability <= 1)).all():
        raise entry.problem("inputs hold NaN, or a probability outside 0 to 1")
    channel = inputs[0, active, 1:].argmax(axis=1) if aware else np.zeros(len(probability), np.intp)
    if aware and (inputs[:, active, 1:] != np.eye(2)[channel]).any():
        raise entry.problem("the state channels must be one-hot, and the same for every candidate")
    return _Prepared(active, np.delete(probability, own, axis=1), channel, np.delete(positive, own).astype(bool))


def content_hash(queries: Queries) -> str:
    """Changes when training on these queries could."""
    content, conditions = hashlib.sha256(), queries.conditions
    for array in (conditions.probability, conditions.met, conditions.channel, queries.rows, queries.sizes):
        content.update(np.ascontiguousarray(array).data)
    return content.hexdigest()
