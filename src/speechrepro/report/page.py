"""report.html, with its figures as PDF and its tables as LaTeX."""

import base64
import io
from collections.abc import Sequence
from pathlib import Path

import jinja2
import matplotlib
from matplotlib.figure import Figure

from speechrepro.core.files import PathLike, atomic, write_text
from speechrepro.report import claims, comparison, framing, retrieval_section, speechglue_section, transcription_section
from speechrepro.report.blocks import Plot, Section, Table
from speechrepro.report.figures import STYLE
from speechrepro.report.latex import to_latex
from speechrepro.report.results import Results
from speechrepro.report.verdicts import TITLES, answer, tally

SECTIONS = {"speechglue": speechglue_section, "retrieval": retrieval_section, "transcription": transcription_section}


def write_report(
    tables: Sequence[PathLike], page: PathLike, figures: PathLike, latex: PathLike, left_out: Sequence[str]
) -> None:
    results = Results(tables)
    with matplotlib.rc_context(STYLE):
        studies = [
            Section(name, TITLES[name], module.INTRODUCTION, list(module.blocks(results)), results.is_synthetic(name))
            for name, module in SECTIONS.items()
            if name in results
        ]
        synthetic = [study.title for study in studies if study.synthetic]
        verdicts = Section("verdicts", "Verdicts", "", list(framing.verdict_blocks(results)), bool(synthetic))
        provenance = Section("provenance", "Provenance", "", list(framing.provenance_blocks(results)))
        for section in (verdicts, *studies):
            _export(section, Path(figures), Path(latex))
        environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
        environment.filters["svg"] = _as_data_address
        html = environment.from_string(Path(__file__).with_name("page.html").read_text(encoding="utf-8")).render(
            cards=[_card(results, study) for study in TITLES],
            verdicts=verdicts,
            studies=studies,
            provenance=provenance,
            synthetic=synthetic,
            left_out=left_out,
            workflow=dict(results["provenance"].query("group == 'workflow'")[["item", "value"]].to_numpy()),
        )
    write_text(html, page)


def _card(results: Results, study: str) -> dict[str, object]:
    figures, judged = (results[name][results[name]["study"] == study] for name in ("comparison", "claims"))
    counts = {"Figures": tally(figures, comparison.VERDICTS), "Claims": tally(judged, claims.VERDICTS)}
    return {
        "title": TITLES[study],
        "answer": answer(results, study) if study in results else "Not run",
        "counts": counts,
    }


def _export(section: Section, figures: Path, latex: Path) -> None:
    figures.mkdir(parents=True, exist_ok=True)
    latex.mkdir(parents=True, exist_ok=True)
    for block in section.blocks:
        if isinstance(block, Table) and block.name:
            write_text(to_latex(block, section.synthetic), latex / f"{block.name}.tex")
        elif isinstance(block, Plot):
            if section.synthetic:  # a figure travels without its page
                block.figure.suptitle("synthetic data", x=0.99, ha="right", size="small", color="grey")
            with atomic(figures / f"{block.name}.pdf") as file:
                block.figure.savefig(file, metadata={"CreationDate": None})
            block.figure.set_layout_engine("none")  # the page's copy keeps this layout


def _as_data_address(figure: Figure) -> str:
    drawn = io.BytesIO()
    figure.savefig(drawn, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(drawn.getvalue()).decode()
