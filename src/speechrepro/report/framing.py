"""What opens and closes the report: the verdicts, and the provenance."""

from collections.abc import Iterator

import pandas as pd

from speechrepro.report.blocks import Block, Cell, Table, interval, listing, number
from speechrepro.report.comparison import DIFFERS, VERDICTS
from speechrepro.report.results import Results
from speechrepro.report.verdicts import TITLES

GROUPS = {"hardware": "Hardware", "packages": "Package versions", "downloads": "Models and corpora"}
SHORTEST_SAMPLED_SECONDS = 2  # Snakemake sees a shorter job only as it starts


def verdict_blocks(results: Results) -> Iterator[Block]:
    figures = results["comparison"]
    if len(differing := figures[figures["verdict"] == DIFFERS]):
        yield _figures("Figures that differ", differing, folded=False)
    if len(claims := results["claims"]):
        rows: list[list[Cell | str]] = []
        for row in claims.itertuples():
            digits = 3 if "ECE" in row.measure or "AUROC" in row.measure else 1
            verdict = Cell(row.verdict, "in the paper's setting" if row.comparable else "", row.verdict)
            measured = (
                "" if pd.isna(row.value) else Cell(number(row.value, digits), interval(row.ci_low, row.ci_high, digits))
            )
            scope = ": ".join(filter(None, [row.scope, row.reason if pd.isna(row.ci_low) else ""]))
            rows.append([row.claim, verdict, scope, row.measure, measured])
        caption = "Each is judged by a 95% interval. One that fails counts against a paper only in the paper's setting."
        yield Table(
            "The papers' claims", ["claim", "verdict", "on", "holds if", "measured"], rows, caption, "claims", 4
        )
    in_order = figures.sort_values("verdict", key=lambda verdicts: verdicts.map(VERDICTS.index), kind="stable")
    yield _figures(f"All {len(figures)} published figures", in_order, folded=True)


def _figures(title: str, figures: pd.DataFrame, folded: bool) -> Table:
    figures = figures.assign(ours=figures["regenerated"].map("{:.6g}".format).replace("nan", ""))
    rows: list[list[Cell | str]] = [
        [row.figure, Cell(row.verdict, verdict=row.verdict), row.reason, f"{row.published:g}", row.ours]
        for row in figures.itertuples()
    ]
    return Table(title, ["figure", "verdict", "reason", "published", "this run"], rows, labels=3, folded=folded)


def provenance_blocks(results: Results) -> Iterator[Block]:
    studies = [study for study in TITLES if study in results]
    deviations = [
        (TITLES[s], text) for s in studies for item, text in results.facts(s).items() if item.startswith("deviation ")
    ]
    if deviations:
        rows = pd.DataFrame(deviations, columns=["study", "deviation"])
        yield listing("Known deviations from the papers", rows, "These hold for every run, and leave it comparable.")
    for study in (study for study in studies if f"{study}_departures" in results):
        if len(rows := results[f"{study}_departures"]):
            yield listing(
                f"{TITLES[study]}: settings that are not the paper's", rows.replace("", "all"), folded=len(rows) > 8
            )
    costs = results["resources"]
    shown = costs[["rule"]].assign(jobs=costs["jobs"].astype(str), seconds=costs["seconds"].map(number))
    shown["longest job"] = costs["longest"].map(number)
    sampled = (costs["longest"] >= SHORTEST_SAMPLED_SECONDS) & (costs["peak_mb"] > 0)
    shown["peak MB"] = costs["peak_mb"].map("{:,.0f}".format).where(sampled, "")
    caption = "Each job's last run in this folder. Memory is sampled, so a short peak can be missed."
    yield listing("Time and memory", shown, caption, labels=1)
    for group, title in GROUPS.items():
        yield listing(title, results["provenance"].query(f"group == '{group}'")[["item", "value"]], folded=True)
    for study in studies:
        facts = results[f"{study}_provenance"]
        yield listing(
            f"{TITLES[study]}: data and settings", facts[~facts["item"].str.startswith("deviation ")], folded=True
        )
