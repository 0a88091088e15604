"""The `speechrepro` command. Each subcommand imports what it needs, so that --help is instant."""

import argparse
import os
import re
import shutil
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from speechrepro import __version__
from speechrepro.core.errors import InputError, naming_disk_faults
from speechrepro.launch import BRIEF
from speechrepro.retrieval.cli import add_search_arguments, run_search

if TYPE_CHECKING:
    from speechrepro.run import Run

BAD_INPUT = 2  # 1 is `check` or `doctor` finding a difference
PACKAGED = Path(__file__).with_name("workflow")
WORKFLOW = PACKAGED if PACKAGED.is_dir() else Path(__file__).parents[2]
SHIPPED_CONFIGS = {"demo": WORKFLOW / "config" / "demo.yaml", "papers": WORKFLOW / "config" / "config.yaml"}


def _find_config(name: str) -> Path:
    file = Path(name) if Path(name).is_file() else SHIPPED_CONFIGS.get(name)
    if file is None:
        raise InputError(f"{name}: no such file. Name a config, or `demo` or `papers`; `speechrepro init` writes one")
    return file


def _planned(name: str) -> "Run":
    from speechrepro.core.config import load_config
    from speechrepro.run import Run
    from speechrepro.studies import STUDIES

    file = _find_config(name)
    return Run(load_config({}, WORKFLOW / "config", STUDIES, [file]), WORKFLOW)


def _init(arguments: argparse.Namespace) -> int:
    config, profile = Path("config.yaml"), Path("slurm")
    if config.exists():
        raise InputError(f"{config} exists already; move it away first")
    shutil.copyfile(SHIPPED_CONFIGS["demo" if arguments.demo else "papers"], config)
    if not profile.exists():
        shutil.copytree(WORKFLOW / "profiles" / "slurm", profile)
    print(f"Wrote {config}; the cluster profile is {profile}/config.yaml. Next: speechrepro plan {config}")
    return 0


def _plan(arguments: argparse.Namespace) -> int:
    from speechrepro.commands import describe

    print("\n".join(describe(_planned(arguments.config), _find_config(arguments.config))))
    return 0


def _refuse_bad_syntax(file: Path, flags: list[str]) -> None:
    """Snakemake would stop before the workflow could name the line, or mark the earlier tables as out of date."""
    from speechrepro.core.config import read_yaml

    try:
        read_yaml(file)
    except InputError:
        from speechrepro.run import mark_refused

        named = re.search(r"(?m)^results: *['\"]?(.*?)['\"]?(?: +#.*)?\s*$", file.read_text(errors="replace"))
        if named and not {"-n", "--dry-run", "--dryrun"} & set(flags):
            mark_refused(Path(named[1]).expanduser())
        raise


def _run(arguments: argparse.Namespace) -> int:
    _refuse_bad_syntax(_find_config(arguments.config), arguments.flags)
    has_profile = any(flag.startswith("--profile") for flag in arguments.flags) or "SNAKEMAKE_PROFILE" in os.environ
    profile = [] if has_profile else ["--profile", str(WORKFLOW / "profiles" / "local")]
    # --configfile swallows the words after it, so it does not come last.
    files = ["--configfile", str(_find_config(arguments.config)), "--snakefile", str(WORKFLOW / "Snakefile")]
    if not {"-v", "--verbose"} & set(arguments.flags):
        os.environ[BRIEF] = "1"
    os.execv(sys.executable, [sys.executable, "-m", "snakemake", *profile, *files, *arguments.flags])


def _check(arguments: argparse.Namespace) -> int:
    from speechrepro.report.manifest import edited_tables, open_results, published_tables
    from speechrepro.report.results import Results
    from speechrepro.report.verdicts import check
    from speechrepro.studies import STUDIES, papers

    folder = open_results(arguments.results)
    tables, _ = published_tables(folder, STUDIES)
    return check(Results(tables), papers()) or (BAD_INPUT if edited_tables(folder) else 0)


def _status(arguments: argparse.Namespace) -> int:
    from speechrepro.launch.status import status
    from speechrepro.report.manifest import find_results

    print("\n".join(status(find_results(arguments.results))))
    return 0


def _report(arguments: argparse.Namespace) -> int:
    from speechrepro.report.manifest import edited_tables, open_results, published_tables
    from speechrepro.report.results import Results
    from speechrepro.studies import STUDIES, write_page

    folder = open_results(arguments.results)
    tables, notices = published_tables(folder, STUDIES)
    try:
        write_page(Results(tables), folder, notices)
    except (KeyError, IndexError, ValueError) as error:
        if edited := edited_tables(folder):
            raise InputError(f"the report cannot be made from {', '.join(edited)} as edited") from error
        raise
    print(f"The report is {(folder / 'report.html').resolve()}")
    return 0


def _compare(arguments: argparse.Namespace) -> int:
    from speechrepro.core.outputs import write_table
    from speechrepro.report.comparison import compare_runs, in_words
    from speechrepro.report.manifest import open_results, published_tables
    from speechrepro.report.results import Results
    from speechrepro.studies import STUDIES, comparisons

    folders = [open_results(each) for each in (arguments.first, *arguments.others)]
    if len({folder.resolve() for folder in folders}) < len(folders):
        raise InputError("a run is named twice")
    runs = {str(folder): Results(published_tables(folder, STUDIES)[0]) for folder in folders}
    table = compare_runs(runs, comparisons())
    if arguments.output:
        write_table(table, arguments.output)
    print("\n".join(in_words(runs, table)))
    return 0


def _clean(arguments: argparse.Namespace) -> int:
    from speechrepro.commands import clean

    clean(_planned(arguments.config), arguments.yes)
    return 0


def _doctor(arguments: argparse.Namespace) -> int:
    from speechrepro.core.config import load_config
    from speechrepro.doctor.command import doctor
    from speechrepro.studies import STUDIES

    name = arguments.config or ("config.yaml" if Path("config.yaml").is_file() else "papers")
    config = load_config({}, WORKFLOW / "config", STUDIES, [_find_config(name)])
    return doctor(config["device"], Path(config["rates"]), Path(config["scratch"]))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("speechrepro", description="Reproduce three speech studies, from data to tables.")
    parser.add_argument("--version", action="version", version=f"speechrepro {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    config_help = "a config file, or `demo` or `papers` for one that ships"

    init = commands.add_parser("init", help="write a commented config.yaml and a SLURM profile here")
    init.add_argument("--demo", action="store_true", help="start from the demo's config, not the papers'")
    init.set_defaults(command=_init)

    plan = commands.add_parser("plan", help="say what a config costs, and what it lacks")
    plan.add_argument("config", help=config_help)
    plan.set_defaults(command=_plan)

    doctor = commands.add_parser("doctor", help="on a compute node: check each GPU step, and measure rates for `plan`")
    doctor.add_argument(
        "config", nargs="?", help="gives `device`, `rates` and `scratch`; default: config.yaml, or papers"
    )
    doctor.set_defaults(command=_doctor)

    run = commands.add_parser("run", help="run the workflow in this folder")
    run.add_argument("config", help=config_help)
    run.add_argument("flags", nargs=argparse.REMAINDER, help="Snakemake's flags and targets, such as --profile slurm")
    run.set_defaults(command=_run)

    check = commands.add_parser("check", help="print the verdicts; exit 1 if a comparable figure or claim is off")
    report = commands.add_parser("report", help="rebuild a run's report from its tables alone")
    status = commands.add_parser("status", help="say what is done, running, failed and left, and the time that remains")
    for each, command in ((check, _check), (report, _report), (status, _status)):
        each.add_argument(
            "results", nargs="?", type=Path, default="results", help="default: the one run under results/"
        )
        each.set_defaults(command=command)

    compare = commands.add_parser("compare", help="set runs side by side: what they differ in, and by how much")
    compare.add_argument("first", type=Path, metavar="RESULTS", help="the run that the others are measured against")
    compare.add_argument("others", type=Path, nargs="+", metavar="RESULTS")
    compare.add_argument("--output", type=Path, metavar="FILE.csv", help="also write the differences as a table")
    compare.set_defaults(command=_compare)

    search = commands.add_parser("search", help="list the best matches to a reference utterance and conditions")
    add_search_arguments(search)
    search.set_defaults(command=run_search)

    clean = commands.add_parser("clean", help="list the stored work that a config no longer needs")
    clean.add_argument("config", help=config_help)
    clean.add_argument("--yes", action="store_true", help="remove it; what another run uses always stays")
    clean.set_defaults(command=_clean)
    return parser


def main() -> int:
    arguments = _parser().parse_args()
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # so that `| head` ends it quietly, as it does any other command
    try:
        with naming_disk_faults():
            return arguments.command(arguments)
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        return BAD_INPUT
