"""The studies that the workflow knows, and the jobs that join their tables in one report."""

from collections.abc import Callable, Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from speechrepro.core.errors import Problems
from speechrepro.core.failures import Failure, losses, on_what_finished
from speechrepro.core.jobs import Cost, Job, Stage
from speechrepro.core.registry import Code
from speechrepro.core.study import Context, Plan
from speechrepro.report.failed import failures_of, write_failures
from speechrepro.report.paper import Paper, Row
from speechrepro.report.provenance import commit_of, config_text, records_behind
from speechrepro.report.published import published_files, read_published
from speechrepro.report.results import Results
from speechrepro.report.verdicts import answer, write_verdicts

if TYPE_CHECKING:
    from speechrepro.core.worker import Work

# Each names a folder here, a rule file and a schema.
STUDIES = ("speechglue", "retrieval", "transcription")

COMPARE = Stage("report_compare", "speechrepro.studies:compare")
PROVENANCE = Stage("report_provenance", "speechrepro.report.provenance:write_provenance")
PAGE = Stage("report_page", "speechrepro.studies:build_page")
EVERY_TABLE = "every table of the study"


class Plans(dict[str, Plan]):
    """Each named study's plan. The `published` figures and the `commit` are as they were when it was made."""

    published: Sequence[Row] = ()
    commit = ""


def papers() -> list[Paper]:
    return [resolve_name(f"speechrepro.{study}.paper:PAPER") for study in STUDIES]


def comparisons() -> dict[str, Any]:
    """The `shared_cells` of each study that has a comparison.py."""
    modules = {study: f"speechrepro.{study}.comparison" for study in STUDIES}
    return {study: resolve_name(f"{module}:shared_cells") for study, module in modules.items() if find_spec(module)}


def plan_studies(context: Context, root: Path) -> tuple[Plans, dict[str, Job]]:
    """Each named study's plan, and the report's jobs. `root` holds the Snakefile. Raises every problem at once."""
    plans, problems = Plans(), Problems()
    for study in (study for study in STUDIES if study in context.config):
        with problems.gather():
            plans[study] = resolve_name(f"speechrepro.{study}.plan:plan_study")(context)
    with problems.gather():
        files = published_files(root / "config" / "published", context.config["published"])
        plans.published = read_published(files, papers())
    problems.check()
    plans.commit = commit_of(root)
    tables = {study: plan.tables for study, plan in plans.items() if plan.tables}
    return plans, _plan_report(context, plans, tables, [])


def plan_what_finished(
    context: Context, plans: Plans, failures: Mapping[str, Failure], is_done: Callable[[Job], bool]
) -> dict[str, Job]:
    """The parts to publish after these jobs, given by their keys, have failed: tables, and then the report's jobs.

    It reads none of the user's files. If a job that it returns fails as well, it can be asked again with that one too.
    """
    tables: dict[str, Job] = {}
    rows, placed = [], set()
    for study, plan in plans.items():
        if plan.tables:
            job, lost = _what_finished(plan, plan.tables, failures, is_done)
            tables |= {study: job} if job else {}
            rows += [(study, failure.job, failure.cause, failure.log, cost) for failure, cost in lost]
            placed |= {failure for failure, _ in lost}
    rows += [("", each.job, each.cause, each.log, "no score") for each in failures.values() if each not in placed]
    return tables | _plan_report(context, plans, tables, sorted(rows))


def _what_finished(
    plan: Plan, whole: Job, failures: Mapping[str, Failure], is_done: Callable[[Job], bool]
) -> tuple[Job | None, list[tuple[Failure, str]]]:
    """The job that makes what tables the study can have, and each of its failures with what that cost."""
    if is_done(whole):
        return whole, []
    if all(map(is_done, whole.upstream())):
        return (None, [(failures[whole.key], EVERY_TABLE)]) if whole.key in failures else (whole, [])
    lost = [(failures[key], cost) for key, cost in losses(whole, failures, is_done).items()]
    lost = lost or [(Failure(repr(whole), "the run ended before its inputs were made", ""), "what had not finished")]
    rest = on_what_finished(whole, is_done)
    if rest.key in failures:
        return None, [*lost, (failures[rest.key], EVERY_TABLE)]
    if plan.can_score and plan.can_score(rest.inputs):
        return rest, lost
    return None, [(failure, EVERY_TABLE) for failure, _ in lost]


def _plan_report(
    context: Context, plans: Plans, tables: Mapping[str, Job], failures: Sequence[Sequence[str]]
) -> dict[str, Job]:
    judges = [Code(f"{study} paper", f"speechrepro.{study}.paper:PAPER") for study in STUDIES]
    sections = [Code(f"{study} section", f"speechrepro.{study}.report:section") for study in tables]
    small = Cost(megabytes=1000)
    settings = {"published": plans.published, "failures": failures}
    verdicts = context.job(COMPARE, settings=settings, inputs={"tables": tables}, uses=judges, cost=small)
    provenance = context.job(
        PROVENANCE,
        settings={"config": config_text(context.config)},
        inputs={"tables": tables},
        hints={"commit": plans.commit, **records_behind(tables.values(), context)},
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


def compare(work: "Work", published: Sequence[Row], failures: Sequence[Sequence[str]]) -> None:
    if failures:
        write_failures(failures, work.output)
    results = _results(*work.input("tables").values(), work.output)
    write_verdicts(results, published, papers(), work.output)


def build_page(work: "Work", notices: Sequence[str]) -> None:
    results = _results(*work.input("tables").values(), work.input("verdicts"), work.input("provenance"))
    write_page(results, work.output, notices)


def write_page(results: Results, folder: Path, notices: Sequence[str]) -> None:
    from speechrepro.report.page import write_report

    ran = [study for study in STUDIES if f"{study}_provenance" in results]
    sections: dict[str, Any] = {study: resolve_name(f"speechrepro.{study}.report:section") for study in ran}
    write_report(results, papers(), sections, folder, notices)


def headlines(results: Results) -> list[str]:
    """Each study's main scores and its verdict, as plain lines. It needs no package but pandas."""
    lines: list[str] = []
    for paper in papers():
        if results.ran(paper.name) or len(failures_of(results, paper.name)):
            own = [*paper.headlines(results)] if results.ran(paper.name) else []
            own += [f"{answer(results, paper)}."] if "comparison" in results else []
            title = paper.title + " (synthetic data, not the paper's scores)" * results.is_synthetic(paper.name)
            lines += ["", title, *(f"  {line}" for line in own)]
    return lines[1:]
