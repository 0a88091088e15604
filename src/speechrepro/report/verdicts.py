"""A verdict on every published figure and claim, and the line that sums up a study's."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from speechrepro.core.files import PathLike
from speechrepro.core.outputs import write_table
from speechrepro.report.paper import DIFFERS, FAILS, MATCH, NOT_COMPARABLE, NOT_RUN, Paper, Row
from speechrepro.report.published import key_columns, named_rows, read_published
from speechrepro.report.results import Results

FIGURE_COLUMNS = ["study", "figure", "published", "regenerated", "verdict", "reason", "tolerance", "stage"]
FIGURE_COLUMNS += ["published_low", "published_high", "table"]
CLAIM_COLUMNS = ["study", "claim", "scope", "measure", "value", "ci_low", "ci_high", "verdict", "comparable", "reason"]


def write_verdicts(results: Results, published: Sequence[PathLike], papers: Sequence[Paper], folder: Path) -> None:
    """Write tables/claims.csv and tables/comparison.csv under `folder`. `published` lists the files of figures."""
    claims = [row for paper in papers if results.ran(paper.name) for row in _judge_claims(paper, results)]
    write_table(pd.DataFrame(claims, columns=CLAIM_COLUMNS), folder / "tables/claims.csv")
    write_table(_compare(read_published(published, papers), results, papers), folder / "tables/comparison.csv")


def _judge_claims(paper: Paper, results: Results) -> Iterator[list[Any]]:
    for finding in paper.findings(results):
        claim = finding.claim
        measure = f"{claim.measure} {'<' if claim.below else '>'} {claim.bound:g}"
        measured = [finding.value, finding.ci_low, finding.ci_high]
        judged = [finding.verdict, not finding.departures, finding.note or finding.departures]
        yield [paper.name, claim.text, finding.scope, measure, *measured, *judged]


def _compare(figures: Sequence[Row], results: Results, papers: Sequence[Paper]) -> pd.DataFrame:
    regenerated = {
        (table, row["figure"]): row
        for paper in papers
        for table in paper.keys
        if table in results
        for row in named_rows(results, paper, table).to_dict("records")
    }
    by_name = {paper.name: paper for paper in papers}
    rows = []
    for figure in figures:
        paper, ours = by_name[figure["study"]], regenerated.get((figure["table"], figure["figure"]))
        row = {**figure, "stage": paper.stage(figure), "published": figure["value"]}
        row |= {"published_low": figure["ci_low"], "published_high": figure["ci_high"]}
        rows.append(row | _judge_figure(figure, ours, paper, results))
    for paper in papers:
        _name_first_stages([row for row in rows if row["study"] == paper.name and row["verdict"] == DIFFERS], paper)
    return pd.DataFrame(rows, columns=list(dict.fromkeys(FIGURE_COLUMNS + key_columns(papers))))


def _judge_figure(figure: Row, ours: Row | None, paper: Paper, results: Results) -> dict[str, Any]:
    second_hand = figure["source"].replace(" ", "-") == "second-hand"
    if ours is None:
        if second_hand and figure["table"] in results and (nearest := paper.nearest(figure, results)):
            return {"verdict": NOT_COMPARABLE, "reason": f"a second-hand figure; {nearest}"}
        return {"verdict": NOT_RUN, "reason": _what_is_missing(figure, paper, results)}
    if reason := "a second-hand figure; indicative only" if second_hand else paper.departures_of(figure, results):
        return {"regenerated": ours["value"], "verdict": NOT_COMPARABLE, "reason": reason}
    if math.isnan(ours["value"]):  # the paper's settings gave no number where the paper has one
        return {"verdict": DIFFERS, "reason": f"undefined here: {ours.get('note') or 'constant predictions or labels'}"}
    gap, allowed = ours["value"] - figure["value"], paper.tolerance(figure, ours)
    close = abs(gap) <= allowed + 1e-9
    return {
        "regenerated": ours["value"],
        "verdict": MATCH if close else DIFFERS,
        "reason": f"off by {gap:+.3g}, {'within' if close else 'beyond'} {allowed:.3g}",
        "tolerance": allowed,
    }


def _what_is_missing(figure: Row, paper: Paper, results: Results) -> str:
    if figure["table"] not in results:
        return "the config leaves this study out"
    keys = paper.keys[figure["table"]]
    rows = results.read(figure["table"], keys)
    for key in keys:
        rows = rows[rows[key] == figure[key]]
        if rows.empty:
            break
    return f"the run has no {key.replace('_', ' ')} {figure[key] or '(empty)'}{paper.remarks.get(figure[key], '')}"


def _name_first_stages(differing: Sequence[dict[str, Any]], paper: Paper) -> None:
    groups: dict[str, list[dict[str, Any]]] = {}
    for row in differing:
        if row["stage"]:
            groups.setdefault(row[paper.keys[row["table"]][0]], []).append(row)
    for rows in groups.values():
        first = min((row["stage"] for row in rows), key=paper.stages.index)
        for row in rows:
            row["reason"] += f"; the first stage that differs is {first}{paper.remarks.get(first, '')}"


def verdicts_of(results: Results, paper: Paper) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The study's rows of comparison.csv and of claims.csv."""
    figures, claims = results["comparison"], results["claims"]
    return figures[figures["study"] == paper.name], claims[claims["study"] == paper.name]


def _count_against(claims: pd.DataFrame) -> bool:
    return bool(((claims["verdict"] == FAILS) & claims["comparable"].astype(bool)).any())


def answer(results: Results, paper: Paper) -> str:
    """Whether the study reproduced, in a line."""
    if not results.ran(paper.name):
        return "Not run"
    figures, claims = verdicts_of(results, paper)
    differing, matching = figures[figures["verdict"] == DIFFERS], int((figures["verdict"] == MATCH).sum())
    if len(differing):
        stage = next((stage for stage in paper.stages if stage in set(differing["stage"])), "")
        where = stage and f", first at the {stage} stage"
        return f"Does not reproduce: {len(differing)} of {len(differing) + matching} comparable figures differ{where}"
    if _count_against(claims):
        return "Does not reproduce: a claim fails under the paper's settings"
    if figures.empty:
        return "The study publishes no figures to compare with"
    if not matching:
        return "No figure is comparable with the paper's"
    if matching < len(figures):
        return f"{matching} of {len(figures)} figures could be compared, and those match"
    return f"Reproduces: all {matching} figures match"


def check(results: Results, papers: Sequence[Paper]) -> int:
    """Print a finished run's verdicts. Return 1 if a comparable figure differs or a comparable claim fails."""
    for paper in papers:
        figures, claims = verdicts_of(results, paper)
        if len(figures) or results.ran(paper.name):
            print(f"{paper.title}. {answer(results, paper)}.")
        for row in figures[figures["verdict"].isin([MATCH, DIFFERS])].itertuples():
            print(f"  {row.verdict:<15}{row.figure}: {row.regenerated:.6g}, published {row.published:g} ({row.reason})")
        rest = figures[figures["verdict"].isin([NOT_COMPARABLE, NOT_RUN])]
        for (verdict, reason), rows in rest.groupby(["verdict", "reason"], sort=False):
            print(f"  {verdict:<15}{rows['figure'].iloc[0] if len(rows) == 1 else f'{len(rows)} figures'}: {reason}")
        for row in claims.itertuples():
            unlike = "" if row.comparable else " (not the paper's setting)"
            print(f"  {row.verdict:<15}{row.claim} [{row.scope or row.reason}]{unlike}")
    return int((results["comparison"]["verdict"] == DIFFERS).any() or _count_against(results["claims"]))
