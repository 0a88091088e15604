"""`speechrelcal evaluate`."""

import csv
from pathlib import Path

import numpy as np

from speechrepro.core.errors import InputError
from speechrepro.core.files import atomic, write_json
from speechrepro.core.progress import progress
from speechrepro.retrieval.composers import COMPOSERS, product
from speechrepro.retrieval.ranking import Scorer, score_queries, speaker_mean
from speechrepro.retrieval.relcal.manifests import load_prepared, read_json_file, read_manifest
from speechrepro.retrieval.vocabulary import WIDEST

QUERIES_AT_ONCE = 256
COLUMNS = ("query_id", "anchor_speaker", "regime")


def run(queries: Path, output: Path, checkpoint: Path | None) -> None:
    entries = read_manifest(queries)
    model, attributes, scorer = _load_composer(checkpoint) if checkpoint else ("product", None, product)
    naps = np.concatenate(
        [
            score_queries(scorer, load_prepared(entries[start : start + QUERIES_AT_ONCE], model, attributes))
            for start in progress(range(0, len(entries), QUERIES_AT_ONCE), "scoring")
        ]
    )
    labels = [[str(entry.fields[column]) for column in COLUMNS] for entry in entries]
    with atomic(output / "queries.csv") as temporary, temporary.open("w", encoding="utf-8", newline="") as file:
        rows = [[*label, nap] for label, nap in zip(labels, naps.tolist(), strict=True)]
        csv.writer(file, lineterminator="\n").writerows([[*COLUMNS, "normalized_average_precision"], *rows])
    _, speakers, regimes = np.array(labels).T
    means = {
        regime: speaker_mean(naps[regimes == regime], speakers[regimes == regime]) for regime in np.unique(regimes)
    }
    write_json(means, output / "metrics.json")


def _load_composer(path: Path) -> tuple[str, int, Scorer]:
    from speechrepro.retrieval.relcal.checkpoints import load_weights, read_checkpoint  # loads torch

    match read_json_file(path.with_suffix(".json")):
        case {"model": str(model), "factors": int(attributes), "width": int(width)} if (
            model in COMPOSERS and 0 < width <= WIDEST and 0 < attributes <= WIDEST
        ):
            composer = COMPOSERS[model](attributes, width, 0)
        case _:
            raise InputError(f"{path.with_suffix('.json')}: needs a known `model`, with its `factors` and `width`")
    load_weights(composer, read_checkpoint(path), path)
    return model, attributes, lambda queries: composer.forward(queries)[0]
