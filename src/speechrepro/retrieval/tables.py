"""Gather every run into the study's tables."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from speechrepro.core.files import read_json, write_json
from speechrepro.core.outputs import write_table
from speechrepro.retrieval.departures import DEVIATIONS, find_departures
from speechrepro.retrieval.event_tables import MEASURES, Events
from speechrepro.retrieval.journal import read_arrays
from speechrepro.retrieval.nap_tables import TOO_SMALL, Naps, Row, contrast_rows, experiment_rows
from speechrepro.retrieval.paths import Paths
from speechrepro.retrieval.schedule import learned_runs

_FIGURE = ("value", "ci_low", "ci_high")
_EVENT = ("corpus", "attribute", "state")
COLUMNS = {
    "retrieval": (
        *("corpus", "experiment", "input", "composer", "attributes", "budget", "positive_weight", "metric"),
        *(*_FIGURE, "sensitivity_low", "sensitivity_high", "note"),
    ),
    "relations": (*_EVENT, "metric", *_FIGURE),
    "retrieval_events": (*_EVENT, "input", *MEASURES),
    "retrieval_reliability": (*_EVENT, "input", "bin", "confidence", "frequency", "share"),
    "retrieval_contrasts": ("corpus", "contrast", "attributes", *_FIGURE, "note"),
    "retrieval_selection": (
        *("corpus", "split", "run", "partition", "queries", "fitting_queries", "validation_queries"),
        *("width", "lr", "epochs", "validation_nap", "note"),
    ),
    "retrieval_departures": ("corpus", "stage", "setting", "used", "paper"),
    "retrieval_provenance": ("item", "value"),
}
EXPERIMENT_ORDER = ("queries", "calibration", "composers", "scales", "priors", "budgets", "matched")


def write_tables(settings: dict[str, Any]) -> None:
    paths, corpora = Paths(settings["results"]), settings["corpora"]
    rows: dict[str, list[Row]] = defaultdict(list)
    synthetic = any(corpus["settings"]["format"] == "demo" for corpus in corpora)
    rows["retrieval_provenance"].append({"item": "synthetic", "value": str(synthetic).lower()})
    rows["retrieval_provenance"] += [{"item": f"deviation {n}", "value": text} for n, text in enumerate(DEVIATIONS, 1)]
    for corpus in corpora:
        for table, found in _corpus_rows(corpus, settings, paths):
            rows[table] += [{"corpus": corpus["name"]} | row for row in found]
    rows["retrieval"].sort(key=lambda row: EXPERIMENT_ORDER.index(row["experiment"]))
    for table, columns in COLUMNS.items():
        write_table(pd.DataFrame(rows[table], columns=list(columns)), paths.table(table))
    write_json({corpus["name"]: corpus["splits"] for corpus in corpora}, paths.index())


def _corpus_rows(corpus: dict[str, Any], study: dict[str, Any], paths: Paths) -> Iterator[tuple[str, Iterable[Row]]]:
    name, splits = corpus["name"], corpus["splits"]
    settings = corpus["settings"] | {"attributes": dict(corpus["settings"]["attributes"])}

    def each_split(file: str) -> list[dict[str, np.ndarray]]:
        return [read_arrays(paths.split(name, split, file)) for split in splits]

    events = Events(each_split("events.npz"))
    yield "relations", events.relation_rows()
    yield "retrieval", events.calibration_rows()
    yield "retrieval_events", events.event_rows()
    yield "retrieval_reliability", events.reliability_rows()
    yield "retrieval_contrasts", events.contrast_rows()

    products, runs = each_split("products.npz"), learned_runs(study["experiments"], study["budgets"])
    sums = {key: np.array([split[key] for split in products]) for key in products[0]}
    counts, distinct, unfiltered = (sums.pop(key)[0] for key in ("counts", "distinct", "unfiltered"))
    sums |= {run: np.array([split["sums"] for split in each_split(f"runs/{run}.npz")]) for run in runs}
    for size, count in enumerate(distinct.tolist(), 2):
        naps = Naps(sums, counts, size)
        yield "retrieval", [{"experiment": "queries", "attributes": str(size), "metric": "count", "value": count}]
        yield "retrieval", experiment_rows(naps, study["experiments"], study["budgets"], study["positive_weights"])
        yield "retrieval_contrasts", contrast_rows(naps)
    for run in runs:
        for split in splits:
            selections = read_json(paths.split(name, split, f"runs/{run}.json"))
            yield "retrieval_selection", [{"split": split, "run": run} | _selection_row(each) for each in selections]

    facts = read_json(paths.corpus(name, "panel.json"))
    departures = find_departures(name, settings, study["selection"], facts)
    yield (
        "retrieval_departures",
        [dict(zip(COLUMNS["retrieval_departures"][1:], row, strict=True)) for row in departures],
    )
    for use, encoder in corpus["encoders"].items():
        with np.load(paths.corpus(name, f"embeddings/{encoder}.npz")) as embedded:
            device = str(embedded["device"])
            facts[f"{use} encoder"] = settings[f"{use}_encoder"]["model"]
            facts |= {f"{use} encoder files hash": str(embedded["model_hash"]), f"{use} encoder device": device}
    facts |= {"format": settings["format"], "evaluation pairs": events.pairs}
    facts |= {f"queries of {size} attributes before filtering": count for size, count in enumerate(unfiltered, 2)}
    yield "retrieval_provenance", [{"item": f"{name} {item}", "value": str(value)} for item, value in facts.items()]


def _selection_row(selection: dict[str, Any]) -> Row:
    best = selection.get("selected")
    return selection | (best | {"validation_nap": 100 * best["validation_nap"]} if best else {"note": TOO_SMALL})
