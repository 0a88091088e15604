"""A verdict on every published figure and claim, and the line that sums up a study's."""

import difflib
import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from speechrepro.core.outputs import write_table
from speechrepro.report.failed import FAILED, NEEDS_FAILED_JOB, STATUS, count_jobs, failures_of
from speechrepro.report.paper import DIFFERS, FAILS, MATCH, NOT_COMPARABLE, NOT_RUN, Finding, Paper, Row
from speechrepro.report.published import as_the_run_spells, key_columns, named_rows
from speechrepro.report.results import Results

FIGURE_COLUMNS = ["study", "figure", "published", "regenerated", "verdict", "reason", "tolerance", "stage"]
FIGURE_COLUMNS += ["published_low", "published_high", "chance_would_match", "table"]
CLAIM_COLUMNS = ["study", "claim", "scope", "measure", "value", "ci_low", "ci_high", "verdict", "comparable", "reason"]
NO_TABLES = "the study failed, and has no tables"
INCOMPLETE = 2
# Before a key column, an item of a study's provenance: the paper's names in that column that the config does not have.
UNNAMED = "the config names no "


def write_verdicts(results: Results, published: Sequence[Row], papers: Sequence[Paper], folder: Path) -> None:
    """Write tables/claims.csv and tables/comparison.csv under `folder`. `published` is from `read_published`."""
    claims = [row for paper in papers for row in _judge_claims(paper, results)]
    write_table(pd.DataFrame(claims, columns=CLAIM_COLUMNS), folder / "tables/claims.csv")
    write_table(_compare(published, results, papers), folder / "tables/comparison.csv")


def _failed_whole(results: Results, paper: Paper) -> bool:
    return not results.ran(paper.name) and not failures_of(results, paper.name).empty


def _unnamed(results: Results, paper: Paper) -> dict[str, list[str]]:
    """By key column. Their published figures stay out of the run's tables."""
    facts = results.facts(paper.name) if results.ran(paper.name) else {}
    return {item.removeprefix(UNNAMED): names.split(", ") for item, names in facts.items() if item.startswith(UNNAMED)}


def _findings(paper: Paper, results: Results) -> Iterable[Finding]:
    if _failed_whole(results, paper):
        return [Finding(claim, departures=NO_TABLES, failed=True) for claim in paper.claims]
    return paper.findings(results) if results.ran(paper.name) else ()


def _judge_claims(paper: Paper, results: Results) -> Iterator[list[Any]]:
    for finding in _findings(paper, results):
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
    rows = []
    for paper in papers:
        unnamed = _unnamed(results, paper)
        for figure in as_the_run_spells([each for each in figures if each["study"] == paper.name], results, paper):
            if any(figure.get(key) in names for key, names in unnamed.items()):
                continue
            row = {**figure, "stage": paper.stage(figure), "published": figure["value"], "chance_would_match": False}
            row |= {"published_low": figure["ci_low"], "published_high": figure["ci_high"]}
            ours = regenerated.get((figure["table"], figure["figure"]))
            rows.append(row | _judge_figure(figure, ours, paper, results))
        _name_first_stages([row for row in rows if row["study"] == paper.name and row["verdict"] == DIFFERS], paper)
    return pd.DataFrame(rows, columns=list(dict.fromkeys(FIGURE_COLUMNS + key_columns(papers))))


def _judge_figure(figure: Row, ours: Row | None, paper: Paper, results: Results) -> dict[str, Any]:
    second_hand = figure["source"].replace(" ", "-") == "second-hand"
    if ours is None:
        if _failed_whole(results, paper):
            return {"verdict": FAILED, "reason": NO_TABLES}
        if second_hand and figure["table"] in results and (nearest := paper.nearest(figure, results)):
            return {"verdict": NOT_COMPARABLE, "reason": f"a second-hand figure; {nearest}"}
        return {"verdict": NOT_RUN, "reason": _what_is_missing(figure, paper, results)}
    if ours.get(STATUS) == FAILED:
        return {"verdict": FAILED, "reason": NEEDS_FAILED_JOB}
    if reason := "a second-hand figure; indicative only" if second_hand else paper.departures_of(figure, results):
        return {"regenerated": ours["value"], "verdict": NOT_COMPARABLE, "reason": reason}
    if math.isnan(ours["value"]):  # the paper's settings gave no number where the paper has one
        return {"verdict": DIFFERS, "reason": f"undefined here: {ours.get('note') or 'constant predictions or labels'}"}
    gap, allowed = ours["value"] - figure["value"], paper.tolerance(figure, ours)
    close, chance = abs(gap) <= allowed + 1e-9, paper.chance(figure, results)
    loose = close and not paper.checks_data(figure) and abs(chance - figure["value"]) <= allowed + 1e-9
    remark = f"; chance ({chance:.3g}) would match too, so this shows little" if loose else ""
    return {
        "regenerated": ours["value"],
        "verdict": MATCH if close else DIFFERS,
        "reason": f"off by {gap:+.3g}, {'within' if close else 'beyond'} {allowed:.3g}{remark}",
        "tolerance": allowed,
        "chance_would_match": loose,
    }


def _what_is_missing(figure: Row, paper: Paper, results: Results) -> str:
    if figure["table"] not in results:
        return "the config leaves this study out"
    keys = paper.keys[figure["table"]]
    rows = results.read(figure["table"], keys)
    for key in keys:
        names, rows = rows[key].unique(), rows[rows[key] == figure[key]]
        if rows.empty:
            break
    close = difflib.get_close_matches(figure[key], names, 1, 0.75) if key not in paper.numeric_keys else []
    hint = paper.remarks.get(figure[key], f"; is it {close[0]}?" if close else "")
    return f"the run has no {key.replace('_', ' ')} {figure[key] or '(empty)'}{hint}"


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


def results_and_checks(figures: pd.DataFrame, paper: Paper) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A study's rows of comparison.csv: the paper's results, and the figures that only describe its data."""
    of_data = pd.Series([paper.checks_data(row) for row in figures.to_dict("records")], figures.index, dtype=bool)
    return figures[~of_data], figures[of_data]


def answer(results: Results, paper: Paper) -> str:
    """Whether the study reproduced, in a line. Checks of the data never make it so, and a failed job rules it out."""
    failures = failures_of(results, paper.name)
    if not results.ran(paper.name):
        return f"Failed: {count_jobs(failures)}, and nothing could be scored" if len(failures) else "Not run"
    figures, claims = verdicts_of(results, paper)
    figures, checks = results_and_checks(figures, paper)
    off, compared = (checks["verdict"] == DIFFERS).sum(), checks["verdict"].isin([MATCH, DIFFERS]).sum()
    unnamed = [name for names in _unnamed(results, paper).values() for name in names]
    line = _answer_of_results(figures, claims, paper, unnamed, in_doubt=bool(off or len(failures)))
    line = f"Incomplete: {count_jobs(failures)}. {line}" if len(failures) else line
    return f"{line}. The data is not the paper's: {off} of {compared} checks of it differ" if off else line


def _answer_of_results(
    figures: pd.DataFrame, claims: pd.DataFrame, paper: Paper, unnamed: Sequence[str], in_doubt: bool
) -> str:
    differing, matching = figures[figures["verdict"] == DIFFERS], int((figures["verdict"] == MATCH).sum())
    if len(differing):
        stage = next((stage for stage in paper.stages if stage in set(differing["stage"])), "")
        where = stage and f", first at the {stage} stage"
        return f"Does not reproduce: {len(differing)} of {len(differing) + matching} comparable figures differ{where}"
    if _count_against(claims):
        return "Does not reproduce: a claim fails under the paper's settings"
    if figures.empty and not unnamed:
        return "The study publishes no figures to compare with"
    if not matching:
        return "No result is comparable with the paper's"
    loose = int(sum(figures.get("chance_would_match", ())))  # tables of the first format lack the column
    remark = f", though chance would match {loose} of them too" if loose else ""
    remark += f"; the run leaves out {', '.join(unnamed)}" if unnamed else ""
    if matching < len(figures) or loose == matching or in_doubt or unnamed:
        return f"{matching} of {len(figures)} figures could be compared, and those match{remark}"
    return f"Reproduces: all {matching} figures match{remark}"


def check(results: Results, papers: Sequence[Paper]) -> int:
    """Print a run's verdicts. Return 2 if jobs failed, or else 1 if a comparable figure or claim is off."""
    for paper in papers:
        figures, claims = verdicts_of(results, paper)
        if len(figures) or results.ran(paper.name) or _failed_whole(results, paper):
            print(f"{paper.title}. {answer(results, paper)}.")
        for row in figures[figures["verdict"].isin([MATCH, DIFFERS])].itertuples():
            line = f"{row.figure}: {row.regenerated:.6g}, published {row.published:g} ({row.reason})"
            print(f"  {row.verdict:<15}{line}{' [a check of the data]' * paper.checks_data(row._asdict())}")
        rest = figures[figures["verdict"].isin([FAILED, NOT_COMPARABLE, NOT_RUN])]
        for (verdict, reason), rows in rest.groupby(["verdict", "reason"], sort=False):
            print(f"  {verdict:<15}{rows['figure'].iloc[0] if len(rows) == 1 else f'{len(rows)} figures'}: {reason}")
        for row in claims.itertuples():
            unlike = "" if row.comparable or row.verdict == FAILED else " (not the paper's setting)"
            print(f"  {row.verdict:<15}{row.claim} [{row.scope or row.reason}]{unlike}")
    if len(failures := failures_of(results)):
        print(f"This is not a whole run: {count_jobs(failures)}.")
        for row in failures.itertuples():
            lines = [*row.cause.splitlines(), f"lost: {row.cost}", *([f"log: {row.log}"] if row.log else [])]
            print(f"  {row.job}", *lines, sep="\n    ")
        return INCOMPLETE
    return int((results["comparison"]["verdict"] == DIFFERS).any() or _count_against(results["claims"]))
