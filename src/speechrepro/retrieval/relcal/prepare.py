"""`speechrelcal prepare`."""

from pathlib import Path

import numpy as np

from speechrepro.core.errors import InputError
from speechrepro.core.files import write_json
from speechrepro.core.progress import progress
from speechrepro.retrieval.calibration import Calibration, probability
from speechrepro.retrieval.relcal.manifests import Entry, read_json_file, read_manifest
from speechrepro.retrieval.vocabulary import CHANNELS, EVENTS, SYNONYMS


def run(queries: Path, output: Path, calibration: Path, interface: str, relation_aware: bool) -> None:
    entries, fits = read_manifest(queries, ("factors", "states")), read_json_file(calibration)
    names = [f"query_{entry.number}.npz" for entry in entries]
    manifest = output / "queries.json"
    sources = {queries.resolve(), *((queries.parent / str(entry.fields["arrays"])).resolve() for entry in entries)}
    if any((output / name).resolve() in sources for name in (manifest.name, *names)):
        raise InputError(f"{output}: writing here would overwrite the raw queries; choose another folder")
    _check(entries, fits, calibration)
    output.mkdir(parents=True, exist_ok=True)
    manifest.unlink(missing_ok=True)  # an old manifest must not vouch for a mix of old and new arrays
    for entry, name in progress(zip(entries, names, strict=True), "preparing", len(names)):
        np.savez(output / name, allow_pickle=False, **_prepare(entry, fits, interface, relation_aware))
    write_json([entry.fields | {"arrays": name} for entry, name in zip(entries, names, strict=True)], manifest)


def _check(entries: list[Entry], fits: dict[str, Calibration], source: Path) -> None:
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


def _prepare(entry: Entry, fits: dict[str, Calibration], interface: str, aware: bool) -> dict[str, np.ndarray]:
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
