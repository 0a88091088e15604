"""`speechrelcal calibrate`, which reads millions of pairs with Arrow."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

from speechrepro.core.errors import InputError, Problems
from speechrepro.core.files import write_json
from speechrepro.retrieval.calibration import fit_calibration, summarize
from speechrepro.retrieval.vocabulary import STATES

_NAME = pa.dictionary(pa.int32(), pa.string())
COLUMNS = {"factor": _NAME, "kind": _NAME, "score": pa.float64(), "state": _NAME}
MOST_FACTORS = 256


def calibrate(pairs: Path, output: Path, seed: int) -> None:
    fits, problems = {}, Problems()
    for factor, (kind, scores, states) in read_pairs(pairs):
        with problems.gather():
            fits[factor] = fit_calibration(kind, summarize(factor, kind, scores, states))
    if problems or not fits:
        raise InputError(*(f"{pairs}: {problem}" for problem in problems or ["no rows below the header"]))
    write_json(fits, output)


def read_pairs(path: Path) -> Iterator[tuple[str, tuple[str, np.ndarray, np.ndarray]]]:
    """Each factor's kind, scores and states. Programs write these files, so they are plain CSV."""
    parts: dict[str, list[tuple[np.ndarray, np.ndarray]]] = defaultdict(list)
    kinds: dict[str, str] = {}
    first_row = 2
    for batch in _batches(path):
        (factors, factor_codes), (kind_names, kind_codes), (state_names, state_codes) = (
            (column.dictionary.to_pylist(), np.from_dlpack(column.indices))
            for column in (batch["factor"], batch["kind"], batch["state"])
        )
        scores = np.from_dlpack(batch["score"])
        states = np.array([_state(name) for name in state_names], np.int8).take(state_codes.astype(np.intp))
        if len(kinds.keys() | factors) > MOST_FACTORS:
            raise InputError(f"{path}: more than {MOST_FACTORS} different factors")
        for code, factor in enumerate(factors):
            rows = factor_codes == code
            kind_code = kind_codes[rows.argmax()]
            kind = kinds.setdefault(factor, kind_names[kind_code])
            other_kind = (kind_codes != kind_code) | (kind != kind_names[kind_code])
            for wrong, cause in (
                (np.bool_(not factor), "`factor` is empty"),
                (np.bool_(kind not in STATES), f"`kind` is {kind!r}, not binary or ordinal"),
                (other_kind, f"`kind` differs from that of the first row of {factor}, {kind}"),
                (~np.isfinite(scores), "`score` is NaN or infinite"),
                ((states < 0) | (states >= len(STATES.get(kind, ()))), f"`state` is not a state of a {kind} factor"),
            ):
                if wrong.any() and (wrong & rows).any():
                    raise InputError(f"{path}, row {first_row + (wrong & rows).argmax()}: {cause}")
            parts[factor].append((scores, states) if len(factors) == 1 else (scores[rows], states[rows]))
        first_row += len(batch)
    for factor, kind in kinds.items():
        all_scores, all_states = map(np.concatenate, zip(*parts.pop(factor), strict=True))
        yield factor, (kind, all_scores, all_states)


def _batches(path: Path) -> Iterator[pa.RecordBatch]:
    options = csv.ConvertOptions(column_types=COLUMNS, include_columns=list(COLUMNS), null_values=[])
    try:
        yield from csv.open_csv(path, csv.ReadOptions(use_threads=False), convert_options=options)
    except (pa.ArrowInvalid, pa.ArrowKeyError) as error:
        raise InputError(
            f"{path}: {error}. Expected a comma-separated UTF-8 file with the columns {','.join(COLUMNS)}"
        ) from error


def _state(text: str) -> int:
    """0, 1 or 2 however it is written (2, 2.0), else -1."""
    try:
        return (0, 1, 2).index(float(text))
    except ValueError:
        return -1
