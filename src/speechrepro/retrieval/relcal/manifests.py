"""The release's query manifests and their arrays: `speechrelcal prepare`, and reading what it wrote."""

import hashlib
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from speechrepro.core.errors import InputError, Problems
from speechrepro.core.files import read_json, write_json
from speechrepro.core.progress import progress
from speechrepro.retrieval.calibration import Calibration, probability
from speechrepro.retrieval.composers import COMPOSERS
from speechrepro.retrieval.ranking import Conditions, QueryBatch
from speechrepro.retrieval.vocabulary import CHANNELS, EVENTS, SYNONYMS

KEYS = ("query_id", "anchor_speaker", "regime", "arrays", "self_index")


def read_json_file(path: Path) -> Any:
    try:
        return read_json(path)
    except ValueError as error:
        raise InputError(f"{path}: not JSON ({error})") from error


@dataclass(frozen=True)
class ManifestQuery:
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


def read_manifest(path: Path, more_keys: Sequence[str] = ()) -> list[ManifestQuery]:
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
    return [ManifestQuery(path, number, row) for number, row in enumerate(rows)]


def prepare(queries: Path, output: Path, calibration: Path, interface: str, relation_aware: bool) -> None:
    entries, fits = read_manifest(queries, ("factors", "states")), read_json_file(calibration)
    names = [f"query_{entry.number}.npz" for entry in entries]
    manifest = output / "queries.json"
    sources = {queries.resolve(), *((queries.parent / str(entry.fields["arrays"])).resolve() for entry in entries)}
    if any((output / name).resolve() in sources for name in (manifest.name, *names)):
        raise InputError(f"{output}: writing here would overwrite the raw queries; choose another folder")
    _check_conditions(entries, fits, calibration)
    output.mkdir(parents=True, exist_ok=True)
    manifest.unlink(missing_ok=True)  # an old manifest must not vouch for a mix of old and new arrays
    for entry, name in progress(zip(entries, names, strict=True), "preparing", len(names)):
        np.savez(output / name, allow_pickle=False, **_probabilities(entry, fits, interface, relation_aware))
    write_json([entry.fields | {"arrays": name} for entry, name in zip(entries, names, strict=True)], manifest)


def _check_conditions(entries: list[ManifestQuery], fits: dict[str, Calibration], source: Path) -> None:
    keys = {"kind", "mean", "scale", "events", "full_state"}
    if not (isinstance(fits, dict) and all(isinstance(fit, dict) and keys <= fit.keys() for fit in fits.values())):
        raise InputError(f"{source}: not a file that `calibrate` wrote")
    problems: list[str] = []
    for entry in entries:
        factors, states = entry.fields["factors"], entry.fields["states"]
        if factors != entries[0].fields["factors"] or len(states) != len(factors):
            problems += entry.problem("needs the first query's factors, in order, and one state for each").problems
            continue
        for factor, state in zip(factors, states, strict=True):
            if state and factor not in fits:
                problems += entry.problem(f"{source} has no factor {factor}").problems
            elif state and SYNONYMS.get(state, state) not in (known := EVENTS[fits[factor]["kind"]]):
                problems += entry.problem(f"{factor} can be {' or '.join(known)}, not {state}").problems
    if problems:
        raise InputError(*problems)


def _probabilities(
    entry: ManifestQuery, fits: dict[str, Calibration], interface: str, aware: bool
) -> dict[str, np.ndarray]:
    arrays = entry.arrays("raw", "positive", others=True)
    raw, factors = arrays.pop("raw"), entry.fields["factors"]
    if raw.ndim != 2 or raw.shape[1] != len(factors):
        raise entry.problem(f"raw has shape {raw.shape}, and needs one column for each of {len(factors)} factors")
    inputs, mask = np.zeros((*raw.shape, 3), np.float32), np.zeros(raw.shape, np.float32)
    inputs[..., 0] = 1
    for column, (factor, state) in enumerate(zip(factors, entry.fields["states"], strict=True)):
        if state:
            if not np.isfinite(raw[:, column]).all():
                raise entry.problem(f"raw scores of {factor} hold NaN or infinity")
            inputs[:, column, 0] = probability(fits[factor], raw[:, column], state, interface)
            inputs[:, column, 1 + CHANNELS[SYNONYMS.get(state, state)]] = mask[:, column] = 1
    return arrays | {"inputs": inputs if aware else inputs[..., 0], "mask": mask}


@dataclass(frozen=True)
class _Prepared:
    active: np.ndarray  # per attribute
    probability: np.ndarray  # [active attributes, candidates], without the reference
    channel: np.ndarray
    positive: np.ndarray


def load_prepared(entries: Sequence[ManifestQuery], model: str, attributes: int | None = None) -> QueryBatch:
    """Prepared queries for a composer. All have `attributes` factors, or else as many as the first."""
    loaded: list[_Prepared] = []
    problems = Problems()
    for entry in entries:
        with problems.gather():
            loaded.append(_load(entry, model))
            attributes = attributes or len(loaded[0].active)
            if len(loaded[-1].active) != attributes:
                raise entry.problem(f"has {len(loaded[-1].active)} factors, where {attributes} are expected")
    problems.check()
    sizes = np.array([len(query.positive) for query in loaded])
    active = np.array([query.active for query in loaded])
    rows = np.cumsum(active).reshape(active.shape) * active
    conditions = Conditions.blank(active.sum(), sizes.max())
    for query, own, size in zip(loaded, rows, sizes, strict=True):
        own = own[query.active]
        conditions.probability[own, :size] = query.probability
        conditions.met[own, :size] = query.positive  # the files hold only the conjunction
        conditions.channel[own] = query.channel
    return QueryBatch(conditions, rows, sizes, np.array([str(entry.fields["anchor_speaker"]) for entry in entries]))


def _load(entry: ManifestQuery, model: str) -> _Prepared:
    inputs, mask, positive = entry.arrays("inputs", "mask", "positive").values()
    aware, own = inputs.ndim == 3, entry.fields["self_index"]
    if mask.ndim != 2 or inputs.shape not in (mask.shape, (*mask.shape, 3)) or positive.shape != mask.shape[:1]:
        raise entry.problem("the shapes of inputs, mask and positive do not agree")
    if model != "product" and aware != COMPOSERS[model].relation_aware:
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


def content_hash(queries: QueryBatch) -> str:
    """Changes when training on these queries could."""
    content, conditions = hashlib.sha256(), queries.conditions
    for array in (conditions.probability, conditions.met, conditions.channel, queries.rows, queries.sizes):
        content.update(np.ascontiguousarray(array).data)
    return content.hexdigest()
