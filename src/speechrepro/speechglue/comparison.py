"""For `speechrepro compare`: the scores that two runs share, paired where their dev examples are the same."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from speechrepro.core.outputs import read_output
from speechrepro.report.comparison import COLUMNS, matched, name_of, unpaired
from speechrepro.report.failed import is_failed
from speechrepro.report.results import Results
from speechrepro.speechglue.glue import AUDIO, TEXT
from speechrepro.speechglue.pairs import Scored, difference, mean_of, score_together
from speechrepro.speechglue.paper import FEWEST_EXAMPLES
from speechrepro.speechglue.predictions import PREDICTIONS, SEED
from speechrepro.speechglue.ranking import OVERALL
from speechrepro.speechglue.scoring import Row


def shared_cells(first: Results, other: Results) -> pd.DataFrame:
    scores = [each["speechglue"].query("headline and kind != 'chance'") for each in (first, other)]
    scores = [rows[~is_failed(rows)] for rows in scores]
    pairs = matched(*(rows["system"] for rows in scores))
    return pd.DataFrame(_cells((first, other), scores, pairs), columns=COLUMNS)


def _cells(runs: tuple[Results, Results], scores: list[pd.DataFrame], pairs: list[tuple[str, str]]) -> Iterator[Row]:
    by_task: dict[tuple[str, str], list[list[Scored]]] = {pair: [] for pair in pairs}
    values = [rows.fillna({"value": 0}).groupby(["task", "metric", "system"])["value"].mean() for rows in scores]
    for task, metric in scores[0][["task", "metric"]].drop_duplicates().to_numpy().tolist():
        shared = [
            pair for pair in pairs if all((task, metric, name) in own for name, own in zip(pair, values, strict=True))
        ]
        scored, note = _paired(runs, task, metric, shared) if shared else ({}, "")
        for pair in shared:
            cell = f"{task} {name_of(pair)} ({metric})"
            if note:
                yield unpaired(cell, values[0][task, metric, pair[0]], values[1][task, metric, pair[1]], note)
            else:
                by_task[pair].append(scored[pair])
                yield _cell(cell, *scored[pair])
    for pair, tasks in by_task.items():
        if len(tasks) > 1:
            yield _cell(f"{OVERALL} {name_of(pair)} ({len(tasks)} tasks)", *map(mean_of, zip(*tasks, strict=True)))


def _cell(cell: str, first: Scored, other: Scored) -> Row:
    note = (
        ""
        if min(len(first.by_seed), len(other.by_seed)) > 1
        else "one seed, so the interval leaves out training's noise"
    )
    note = note if first.examples >= FEWEST_EXAMPLES else f"fewer than {FEWEST_EXAMPLES} examples"
    found = {"cell": cell, "first": first.by_seed.mean(), "other": other.by_seed.mean(), "note": note}
    if np.array_equal(first.resampled, other.resampled):  # one stored result, so the seeds' luck is shared too
        return found | {"difference": 0.0, "note": "the same predictions"}
    return found | difference(other, first)


def _paired(
    runs: tuple[Results, Results], task: str, metric: str, pairs: list[tuple[str, str]]
) -> tuple[dict[tuple[str, str], list[Scored]], str]:
    """Each pair's two scores on the same resamples, or else why there are none."""
    files = [run.folder_of("speechglue") / PREDICTIONS / f"{task}.csv" for run in runs]
    if not all(file.is_file() for file in files):
        return {}, f"not paired: a run has no {PREDICTIONS}/{task}.csv"
    tables = [read_output(file, pd.read_csv(file, nrows=0).columns) for file in files]
    shown = [table.filter(["split", *TEXT, *AUDIO, "label"]) for table in tables]
    # The same rows in another order are the same examples.
    tables = [table.loc[rows.sort_values(list(rows)).index] for table, rows in zip(tables, shown, strict=True)]
    if not np.array_equal(*(table[list(rows)].to_numpy() for table, rows in zip(tables, shown, strict=True))):
        return {}, "not paired: the dev examples differ"
    columns = {
        f"{side} {pair[side]}": table[[name for name in table if name.rpartition(SEED)[0] == pair[side]]].to_numpy().T
        for side, table in enumerate(tables)
        for pair in pairs
    }
    cells = np.vstack([tables[0]["label"].to_numpy(), *columns.values()])
    if metric == "pearson":
        numbers, classes = cells.astype(float), 0
    else:
        codes, names = pd.factorize(cells.ravel())
        numbers, classes = codes.reshape(cells.shape), max(2, len(names))
    ends = np.cumsum([len(each) for each in columns.values()])[:-1]
    by_split = []
    for split in tables[0]["split"].unique():
        own = numbers[:, (tables[0]["split"] == split).to_numpy()]
        predictions = dict(zip(columns, np.split(own[1:], ends), strict=True))
        by_split.append(score_together(own[0], predictions, classes, metric, f"{task} {split}"))
    return {
        pair: [mean_of([each[f"{side} {pair[side]}"] for each in by_split]) for side in (0, 1)] for pair in pairs
    }, ""
