"""The studies that the workflow knows, and the jobs that join their tables in one report."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from speechrepro.core.errors import Problems
from speechrepro.core.inputs import Input
from speechrepro.core.jobs import Cost, Job, Stage
from speechrepro.core.registry import Code
from speechrepro.core.study import Context, Plan
from speechrepro.report.paper import Paper
from speechrepro.report.provenance import config_text, records_behind
from speechrepro.report.published import published_files
from speechrepro.report.results import Results

if TYPE_CHECKING:
    from speechrepro.core.worker import Work

# Each names a folder here, a rule file and a schema.
STUDIES = ("speechglue", "retrieval", "transcription")

COMPARE = Stage("report_compare", "speechrepro.studies:compare")
PROVENANCE = Stage("report_provenance", "speechrepro.report.provenance:write_provenance")
PAGE = Stage("report_page", "speechrepro.studies:build_page")


def papers() -> list[Paper]:
    return [resolve_name(f"speechrepro.{study}.paper:PAPER") for study in STUDIES]


def plan_studies(context: Context, root: Path) -> tuple[dict[str, Plan], dict[str, Job]]:
    """Each named study's plan, and the report's jobs. `root` holds the Snakefile. Raises every problem at once."""
    plans, published, problems = {}, [], Problems()
    for study in (study for study in STUDIES if study in context.config):
        with problems.gather():
            plans[study] = resolve_name(f"speechrepro.{study}.plan:plan_study")(context)
    with problems.gather():
        published = published_files(root / "config" / "published", context.config["published"], papers())
    problems.check()
    return plans, _plan_report(context, plans, [context.inputs.file(file) for file in published], root)


def _plan_report(context: Context, plans: Mapping[str, Plan], published: list[Input], root: Path) -> dict[str, Job]:
    tables = {study: plan.tables for study, plan in plans.items() if plan.tables}
    judges = [Code(f"{study} paper", f"speechrepro.{study}.paper:PAPER") for study in STUDIES]
    sections = [Code(f"{study} section", f"speechrepro.{study}.report:section") for study in tables]
    small = Cost(megabytes=1000)
    verdicts = context.job(
        COMPARE, settings={"published": published}, inputs={"tables": tables}, uses=judges, cost=small
    )
    provenance = context.job(
        PROVENANCE,
        settings={"config": config_text(context.config)},
        inputs={"tables": tables},
        hints={"root": root, **records_behind(tables.values(), context)},
        cost=small,
    )
    page = context.job(
        PAGE,
        settings={"notices": notices(plans)},
        inputs={"tables": tables, "verdicts": verdicts, "provenance": provenance},
        uses=[*judges, *sections],
    )
    return {job.stage.name: job for job in (verdicts, provenance, page)}


def notices(plans: Mapping[str, Plan]) -> list[str]:
    return [f"Left out. {line}" for plan in plans.values() for line in plan.left_out]


def _results(*folders: Path) -> Results:
    return Results(file for folder in folders for file in sorted(folder.glob("tables/*.csv")))


def compare(work: "Work", published: Sequence[Input]) -> None:
    from speechrepro.report.verdicts import write_verdicts

    write_verdicts(_results(*work.input("tables").values()), [file.path for file in published], papers(), work.output)


def build_page(work: "Work", notices: Sequence[str]) -> None:
    results = _results(*work.input("tables").values(), work.input("verdicts"), work.input("provenance"))
    write_page(results, work.output, notices)


def write_page(results: Results, folder: Path, notices: Sequence[str]) -> None:
    from speechrepro.report.page import write_report

    ran = [study for study in STUDIES if f"{study}_provenance" in results]
    sections: dict[str, Any] = {study: resolve_name(f"speechrepro.{study}.report:section") for study in ran}
    write_report(results, papers(), sections, folder, notices)
