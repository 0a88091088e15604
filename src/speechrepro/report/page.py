"""report.html: the verdicts, each study's section and the provenance. Plots also go to PDF, and tables to LaTeX."""

import base64
import hashlib
import io
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import jinja2
import matplotlib
import pandas as pd
from matplotlib.figure import Figure

from speechrepro.core.files import atomic, write_text
from speechrepro.report.blocks import BEST, STYLE, TIED, Block, Cell, Plot, Section, Tabular, interval, listing, number
from speechrepro.report.failed import FAILED, count_jobs, failures_of
from speechrepro.report.paper import CLAIM_VERDICTS, DIFFERS, FIGURE_VERDICTS, Paper
from speechrepro.report.results import Results
from speechrepro.report.verdicts import answer, results_and_checks, verdicts_of

PROVENANCE_GROUPS = {"hardware": "Hardware", "packages": "Package versions", "downloads": "Models and corpora"}
SHORTEST_MEASURED_SECONDS = 2  # in a version-1 folder memory was sampled, which missed the peak of a shorter job
LATEX_ESCAPES = {character: "\\" + character for character in "&%$#_{}"}
LATEX_ESCAPES |= {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
LATEX_ESCAPES |= {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}", "\n": " "}
LATEX_MARKS = {BEST: r"\textbf{\underline{%s}}", TIED: r"\underline{%s}"}


def write_report(
    results: Results,
    papers: Sequence[Paper],
    sections: Mapping[str, Callable[[Results], Section]],
    folder: Path,
    notices: Sequence[str],
) -> None:
    """Write report.html, figures/ and latex/ under `folder`.

    `papers` has every study, and `sections` those that ran. `notices` are sentences to show at the top.
    """
    with matplotlib.rc_context(STYLE):
        studies = [sections[paper.name](results) for paper in papers if paper.name in sections]
        synthetic = [study.title for study in studies if study.synthetic]
        verdicts = Section("verdicts", "Verdicts", "", list(_verdict_blocks(results, papers)), bool(synthetic))
        provenance = Section("provenance", "Provenance", "", list(_provenance_blocks(results, papers)))
        failures = _failures(failures_of(results))
        for section in (failures, verdicts, *studies):
            _export(section, folder / "figures", folder / "latex")
        environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
        environment.filters["svg"] = _as_data_address
        player = Path(__file__).with_name("player.js").read_text(encoding="utf-8")
        html = environment.from_string(Path(__file__).with_name("page.html").read_text(encoding="utf-8")).render(
            cards=[_card(results, paper) for paper in papers],
            player=player,
            player_hash=base64.b64encode(hashlib.sha256(player.encode()).digest()).decode(),
            failures=failures,
            verdicts=verdicts,
            studies=studies,
            provenance=provenance,
            synthetic=synthetic,
            notices=notices,
            workflow=dict(results["provenance"].query("group == 'workflow'")[["item", "value"]].to_numpy()),
        )
    write_text(html, folder / "report.html")


def _failures(rows: pd.DataFrame) -> Section:
    """It has no block after a whole run."""
    caption = f"What they would have given is marked {FAILED}. Logs are under the results folder."
    table = Tabular("Failed jobs", ["job", "cause", "lost", "log"], [], caption, "failures", labels=4)
    table.rows.extend(rows[["job", "cause", "cost", "log"]].to_numpy().tolist())
    return Section("failures", "Failures", count_jobs(rows), [table] if table.rows else [])


def _card(results: Results, paper: Paper) -> dict[str, object]:
    def counted(rows: pd.DataFrame, verdicts: Sequence[str]) -> dict[str, int]:
        return {verdict: count for verdict in verdicts if (count := int((rows["verdict"] == verdict).sum()))}

    figures, claims = verdicts_of(results, paper)
    figures, checks = results_and_checks(figures, paper)
    counts = {"Results": counted(figures, FIGURE_VERDICTS), "Checks of the data": counted(checks, FIGURE_VERDICTS)}
    counts["Claims"] = counted(claims, CLAIM_VERDICTS)
    failed = not failures_of(results, paper.name).empty
    return {"title": paper.title, "answer": answer(results, paper), "counts": counts, "failed": failed}


def _verdict_blocks(results: Results, papers: Sequence[Paper]) -> Iterator[Block]:
    figures = results["comparison"]
    if len(differing := figures[figures["verdict"] == DIFFERS]):
        yield _figures("Figures that differ", differing, folded=False)
    if len(results["claims"]):
        yield _claims(results["claims"], papers)
    in_order = figures.sort_values("verdict", key=lambda verdicts: verdicts.map(FIGURE_VERDICTS.index), kind="stable")
    yield _figures(f"All {len(figures)} published figures", in_order, folded=True)


def _figures(title: str, figures: pd.DataFrame, folded: bool) -> Tabular:
    figures = figures.assign(ours=figures["regenerated"].map("{:.6g}".format).replace("nan", ""))
    rows: list[list[Cell | str]] = [
        [row.figure, Cell(row.verdict, verdict=row.verdict), row.reason, f"{row.published:g}", row.ours]
        for row in figures.itertuples()
    ]
    return Tabular(title, ["figure", "verdict", "reason", "published", "this run"], rows, labels=3, folded=folded)


def _claims(claims: pd.DataFrame, papers: Sequence[Paper]) -> Tabular:
    decimals = {claim.text: claim.digits for paper in papers for claim in paper.claims}
    rows: list[list[Cell | str]] = []
    for row in claims.itertuples():
        digits = decimals.get(row.claim, 1)
        verdict = Cell(row.verdict, "in the paper's setting" if row.comparable else "", row.verdict)
        measured = Cell(number(row.value, digits), interval(row.ci_low, row.ci_high, digits))
        scope = ": ".join(filter(None, [row.scope, row.reason if pd.isna(row.ci_low) else ""]))
        rows.append([row.claim, verdict, scope, row.measure, "" if pd.isna(row.value) else measured])
    caption = "Each is judged by a 95% interval. One that fails counts against a paper only in the paper's setting."
    return Tabular("The papers' claims", ["claim", "verdict", "on", "holds if", "measured"], rows, caption, "claims", 4)


def _provenance_blocks(results: Results, papers: Sequence[Paper]) -> Iterator[Block]:
    ran = [paper for paper in papers if results.ran(paper.name)]
    deviations = [
        (paper.title, text)
        for paper in ran
        for item, text in results.facts(paper.name).items()
        if item.startswith("deviation ")
    ]
    if deviations:
        rows = pd.DataFrame(deviations, columns=["study", "deviation"])
        yield listing("Known deviations from the papers", rows, "These hold for every run, and leave it comparable.")
    for paper in ran:
        if f"{paper.name}_departures" in results and len(rows := results[f"{paper.name}_departures"]):
            title = f"{paper.title}: settings that are not the paper's"
            yield listing(title, rows.fillna("").replace("", "all").astype(str), folded=len(rows) > 8)
    yield _resources(results["resources"])
    for group, title in PROVENANCE_GROUPS.items():
        yield listing(title, results["provenance"].query(f"group == '{group}'")[["item", "value"]], folded=True)
    for paper in ran:
        facts = results[f"{paper.name}_provenance"]
        settings = facts[~facts["item"].str.startswith("deviation ")]
        yield listing(f"{paper.title}: data and settings", settings, folded=True)


def _resources(costs: pd.DataFrame) -> Tabular:
    shown = costs[["rule"]].assign(jobs=costs["jobs"].astype(str), seconds=costs["seconds"].map(number))
    shown["longest job"] = costs["longest"].map(number)
    measured = (costs["longest"] >= SHORTEST_MEASURED_SECONDS) & (costs["peak_mb"] > 0)
    shown["peak MB"] = costs["peak_mb"].map("{:,.0f}".format).where(measured, "")
    caption = "Measured when each result was made, which may have been in another run that shares the store."
    return listing("Time and memory", shown, caption, labels=1)


def _export(section: Section, figures: Path, latex: Path) -> None:
    figures.mkdir(parents=True, exist_ok=True)
    latex.mkdir(parents=True, exist_ok=True)
    for block in section.blocks:
        if isinstance(block, Tabular) and block.name:
            write_text(to_latex(block, section.synthetic), latex / f"{block.name}.tex")
        elif isinstance(block, Plot):
            if section.synthetic:  # a plot travels without its page
                block.figure.suptitle("synthetic data", x=0.99, ha="right", size="small", color="grey")
            with atomic(figures / f"{block.name}.pdf") as file:
                block.figure.savefig(file, metadata={"CreationDate": None})
            block.figure.set_layout_engine("none")  # the page's copy keeps this layout


def _as_data_address(figure: Figure) -> str:
    drawn = io.BytesIO()
    figure.savefig(drawn, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(drawn.getvalue()).decode()


def to_latex(table: Tabular, synthetic: bool) -> str:
    """For the booktabs package."""
    columns = "".join("l" if place < table.labels else "r" for place in range(len(table.header)))
    caption = _escape(f"{table.title}. {table.caption}{' The data is synthetic.' if synthetic else ''}")
    opening = [r"\begin{table}", r"\centering", rf"\caption{{{caption}}}", rf"\begin{{tabular}}{{{columns}}}"]
    body = [r"\toprule", _latex_row(table.header), r"\midrule", *map(_latex_row, table.rows), r"\bottomrule"]
    return "\n".join([*opening, *body, r"\end{tabular}", "\\end{table}\n"])


def _latex_row(cells: Sequence[Cell | str]) -> str:
    written = [
        LATEX_MARKS.get(cell.mark, "%s") % _escape(cell.text)
        + (rf" {{\scriptsize ({_escape(cell.aside)})}}" if cell.aside else "")
        for cell in (cell if isinstance(cell, Cell) else Cell(cell) for cell in cells)
    ]
    return " & ".join(written) + r" \\"


def _escape(text: str) -> str:
    return text.translate(str.maketrans(LATEX_ESCAPES))
