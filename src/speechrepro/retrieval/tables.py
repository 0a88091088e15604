"""`retrieval_tables`: gather every run into the study's tables, and publish what `search` needs."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from speechrepro.core.files import read_arrays, read_json
from speechrepro.core.items import Items
from speechrepro.core.outputs import write_table
from speechrepro.core.worker import Work
from speechrepro.report.failed import FAILED, FAILED_ROW, table_of
from speechrepro.report.paper import departures_table
from speechrepro.report.verdicts import UNNAMED
from speechrepro.retrieval.bootstrap import TOO_SMALL, MeanNaps, Row
from speechrepro.retrieval.breakdown import KEY, Breakdown
from speechrepro.retrieval.events import MEASURES, EventMeasures
from speechrepro.retrieval.experiments import BUDGETED_COMPOSERS, COMPARED_INPUTS, MATCHED, run_name, training_runs
from speechrepro.retrieval.index import publish_panel
from speechrepro.retrieval.paper import DEVIATIONS, MSP_DEVIATION
from speechrepro.retrieval.summary import CorpusSummary
from speechrepro.retrieval.vocabulary import AFFINE_INPUTS, EVENTS, INPUTS, SPEAKER, kinds_of, number_key, product_key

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
    "retrieval_headlines": (*KEY, *_FIGURE, "queries", "note"),
    "retrieval_breakdown": (*KEY, "by", "level", "value"),
    "retrieval_checkpoints": ("corpus", "series", "step"),
    "retrieval_provenance": ("item", "value"),
}
EXPERIMENT_ORDER = ("queries", "calibration", "composers", "scales", "priors", "budgets", "matched")


def write_tables(
    work: Work,
    corpora: Sequence[CorpusSummary],
    experiments: Sequence[str],
    budgets: Sequence[float],
    positive_weights: Sequence[float],
    composers: Sequence[str],
    checkpoints: Sequence[tuple[str, str, int]],
    unnamed: Sequence[str],
) -> None:
    """An input that is lost is None. A figure is a mean over splits and seeds, so it fails if one of them does.

    checkpoints: each corpus that a pattern gave, its name in the config, and its step.
    unnamed: the paper's corpora that the config does not name.
    """
    stored = {name: work.input(name) for name in work.job.inputs}
    rows: dict[str, list[Row]] = defaultdict(list)
    synthetic = any(corpus.format == "demo" for corpus in corpora)
    rows["retrieval_provenance"].append({"item": "synthetic", "value": str(synthetic).lower()})
    deviations = DEVIATIONS if "msp_podcast" in unnamed else (MSP_DEVIATION, *DEVIATIONS)
    rows["retrieval_provenance"] += [{"item": f"deviation {n}", "value": text} for n, text in enumerate(deviations, 1)]
    rows["retrieval_provenance"] += [{"item": f"{UNNAMED}corpus", "value": ", ".join(unnamed)}] if unnamed else []
    rows["retrieval_checkpoints"] = [
        dict(zip(COLUMNS["retrieval_checkpoints"], row, strict=True)) for row in checkpoints
    ]
    for corpus in corpora:
        folders = {name: by_corpus.get(corpus.name) for name, by_corpus in stored.items()}
        details = corpus.details or (read_json(folders["panel"] / "details.json") if folders["panel"] else {})
        for table, found in _corpus_rows(
            corpus, folders, dict(details.get("facts", ())), experiments, budgets, positive_weights, composers
        ):
            rows[table] += [{"corpus": corpus.name} | row for row in found]
        if folders["panel"] and (folders["demo"] if corpus.format == "demo" else True):
            publish_panel(corpus, folders, details, work.output)
    rows["retrieval"].sort(key=lambda row: EXPERIMENT_ORDER.index(row["experiment"]))
    for table, columns in COLUMNS.items():
        write_table(table_of(rows[table], columns), work.output / f"tables/{table}.csv")
    departures = departures_table((each for corpus in corpora for each in corpus.departures), ["corpus", "stage"])
    write_table(departures, work.output / "tables/retrieval_departures.csv")


def _corpus_rows(
    corpus: CorpusSummary,
    folders: dict[str, Any],
    facts: dict[str, Any],
    experiments: Sequence[str],
    budgets: Sequence[float],
    weights: Sequence[float],
    composers: Sequence[str],
) -> Iterator[tuple[str, Iterable[Row]]]:
    """Rows, with the name of their table. `folders` are the corpus's results, by their names in the rule."""
    pairs: object = FAILED
    if all(folders["events"]):
        events = EventMeasures([read_arrays(folder / "events.npz") for folder in folders["events"]])
        pairs = events.pairs
        yield "relations", events.relation_rows()
        yield "retrieval", events.calibration_rows()
        yield "retrieval_events", events.event_rows()
        yield "retrieval_reliability", events.reliability_rows()
        yield "retrieval_contrasts", events.contrast_rows()
    else:
        yield from _failed_event_rows(corpus)

    runs = training_runs(experiments, budgets, composers)
    sums = _sums(folders, runs, weights)
    counts, distinct, unfiltered = (sums.pop(key, [None])[0] for key in ("counts", "distinct", "unfiltered"))
    breakdown = Breakdown(corpus, folders["panel"] and read_json(folders["panel"] / "panel.json"))
    for size in range(2, len(corpus.attributes) + 2):
        naps = MeanNaps(sums, counts, size, len(corpus.seeds) if runs else 1)
        count = FAILED_ROW if distinct is None else {"value": int(distinct[size - 2])}
        yield "retrieval", [{"experiment": "queries", "attributes": str(size), "metric": "count", **count}]
        yield "retrieval", experiment_rows(naps, experiments, budgets, weights, composers)
        yield "retrieval_contrasts", contrast_rows(naps)
        yield from breakdown.rows(naps, sums, counts)
    for run in runs:
        for split, folder in zip(corpus.splits, folders["selection"][run], strict=True):
            selections = map(_selection_row, read_json(folder / "selection.json")) if folder else [FAILED_ROW]
            yield "retrieval_selection", [{"split": split, "run": run} | each for each in selections]

    for use, encoder in sorted(corpus.encoders.items()):
        arithmetic = sorted({read_json(each / "arithmetic.json")[use] if each else FAILED for each in folders["split"]})
        facts |= {f"{use} encoder": encoder["name"], f"{use} encoder files hash": encoder["hash"]}
        facts[f"{use} encoder arithmetic"] = ", ".join(arithmetic)
    facts |= {"format": corpus.format, "evaluation pairs": pairs}
    facts["panel"] = ", ".join(f"{key}: {corpus.panel[key]}" for key in ("speakers", "utterances", "references"))
    if unfiltered is not None:
        facts |= {f"queries of {size} attributes before filtering": count for size, count in enumerate(unfiltered, 2)}
    yield (
        "retrieval_provenance",
        [{"item": f"{corpus.name} {item}", "value": str(value)} for item, value in facts.items()],
    )


def _sums(folders: dict[str, Any], runs: Iterable[str], weights: Sequence[float]) -> dict[str, Any]:
    """The arrays of Product and of each run, by split, or None if one is lost. All need the counts of Product's job."""
    if not all(folders["products"]):
        return dict.fromkeys([*(product_key(input_, weight) for input_ in INPUTS for weight in (1, *weights)), *runs])
    products = [read_arrays(folder / "products.npz") for folder in folders["products"]]
    sums: dict[str, Any] = {key: np.array([split[key] for split in products]) for key in products[0]}
    for run in runs:
        trained = folders["training"][run]
        sums[run] = np.array([np.stack(list(Items(each)), axis=1) for each in trained]) if all(trained) else None
    return sums


def _failed_event_rows(corpus: CorpusSummary) -> Iterator[tuple[str, Iterable[Row]]]:
    """In place of the rows of `EventMeasures`."""
    kinds = zip((SPEAKER, *corpus.attributes), kinds_of(each is None for each in corpus.thresholds), strict=True)
    names = [(name, state) for name, kind in kinds for state in EVENTS[kind]]
    events = [{"attribute": name, "state": state} | FAILED_ROW for name, state in names]
    yield "relations", [event | {"metric": metric} for event in events for metric in ("prevalence", "auroc")]
    yield "retrieval", [{"experiment": "calibration", "input": each, "metric": "ece"} | FAILED_ROW for each in INPUTS]
    for table in ("retrieval_events", "retrieval_reliability"):
        yield table, [event | {"input": each} for event in events for each in INPUTS]
    yield "retrieval_contrasts", [{"contrast": name} | FAILED_ROW for name in ("affine_auroc_change", "ece_drop")]


def _selection_row(selection: dict[str, Any]) -> Row:
    best = selection.get("selected")
    return selection | (best | {"validation_nap": 100 * best["validation_nap"]} if best else {"note": TOO_SMALL})


def experiment_rows(
    naps: MeanNaps,
    experiments: Sequence[str],
    budgets: Sequence[float],
    weights: Sequence[float],
    composers: Sequence[str],
) -> Iterator[Row]:
    def row(experiment: str, input_: str, composer: str, metric: str, figure: Row, **keys: str) -> Row:
        names = {"experiment": experiment, "input": input_, "composer": composer, "metric": metric}
        return names | {"attributes": str(naps.size)} | keys | figure

    def over_product(name: str) -> Row:
        return naps.row(naps.means[name] - naps.product("full_state"))

    if "composers" in experiments:
        for input_ in COMPARED_INPUTS:
            yield row("composers", input_, "product", "nap", naps.row(naps.product(input_)))
            for model in composers:
                yield row("composers", input_, model, "nap", naps.row(naps.means[run_name(input_, model)]))
    if "scales" in experiments:
        for input_ in AFFINE_INPUTS:
            yield row("scales", input_, "product", "gain", naps.row(naps.gain(input_)))
    if "priors" in experiments:
        for weight in weights:
            key = number_key(weight)
            yield row("priors", "intercept_only", "product", "recovered", naps.recovered(weight), positive_weight=key)
            for input_ in AFFINE_INPUTS:
                gain = naps.row(naps.gain(input_, weight))
                yield row("priors", input_, "product", "gain", gain, positive_weight=key)
    if "budgets" in experiments:
        for model in BUDGETED_COMPOSERS:
            for budget in budgets:
                gain = over_product(run_name("full_state", model, budget))
                yield row("budgets", "full_state", model, "gain", gain, budget=number_key(budget))
    if MATCHED in experiments:
        yield row(MATCHED, "full_state", "deepsets_r", "gain", over_product(MATCHED))


def contrast_rows(naps: MeanNaps) -> Iterator[Row]:
    figures = {
        "calibration_gain": naps.row(naps.gain("full_state")),
        "intercept_share": naps.recovered(),
        "intercept_over_slope": naps.row(naps.product("intercept_only") - naps.product("slope_only")),
    }
    if before := naps.means.get(run_name("sigmoid", "deepsets")):
        figures["deepsets_before"] = naps.row(before - naps.product("sigmoid"))
        figures["calibrated_product_over_deepsets"] = naps.row(naps.product("full_state") - before)
    if after := naps.means.get(run_name("full_state", "deepsets")):
        figures["deepsets_after"] = naps.row(after - naps.product("full_state"))
    for name, figure in figures.items():
        yield {"contrast": name, "attributes": str(naps.size)} | figure
