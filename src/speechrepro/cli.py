"""The `speechrepro` command. Each subcommand imports what it needs, so that --help is instant."""

import argparse
import shutil
import sys
from pathlib import Path

from speechrepro import launcher
from speechrepro.core.errors import InputError
from speechrepro.retrieval import search_cli

BAD_INPUT = 2  # 1 is `check` finding a difference


def _init(arguments: argparse.Namespace) -> int:
    config, profile = Path("config.yaml"), Path("slurm")
    if config.exists():
        raise InputError(f"{config} exists already; move it away first")
    shutil.copyfile(launcher.SHIPPED_CONFIGS["demo" if arguments.demo else "papers"], config)
    if not profile.exists():
        shutil.copytree(launcher.WORKFLOW / "profiles" / "slurm", profile)
    print(f"Wrote {config}; the cluster profile is {profile}/config.yaml. Next: speechrepro plan {config}")
    return 0


def _plan(arguments: argparse.Namespace) -> int:
    from speechrepro.forecast import describe

    print("\n".join(describe(launcher.find_config(arguments.config))))
    return 0


def _run(arguments: argparse.Namespace) -> int:
    launcher.run(launcher.find_config(arguments.config), arguments.flags)


def _check(arguments: argparse.Namespace) -> int:
    from speechrepro.report.check import check

    return check(arguments.results)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("speechrepro", description="Reproduce three speech studies, from data to tables.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    config_help = "a config file, or `demo` or `papers` for one that ships"

    init = commands.add_parser("init", help="write a commented config.yaml and a SLURM profile here")
    init.add_argument("--demo", action="store_true", help="start from the demo's config, not the papers'")
    init.set_defaults(command=_init)

    plan = commands.add_parser("plan", help="say what a config costs, and what it lacks")
    plan.add_argument("config", help=config_help)
    plan.set_defaults(command=_plan)

    run = commands.add_parser("run", help="run the workflow in this folder")
    run.add_argument("config", help=config_help)
    run.add_argument("flags", nargs=argparse.REMAINDER, help="Snakemake's flags and targets, such as --profile slurm")
    run.set_defaults(command=_run)

    check = commands.add_parser("check", help="print the verdicts; exit 1 if a comparable figure or claim is off")
    check.add_argument("results", nargs="?", type=Path, default="results", help="default: the one run under results/")
    check.set_defaults(command=_check)

    search = commands.add_parser("search", help="list the best matches to a reference utterance and conditions")
    search_cli.add_arguments(search)
    search.set_defaults(command=search_cli.run)
    return parser


def main() -> int:
    arguments = _parser().parse_args()
    try:
        return arguments.command(arguments)
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        return BAD_INPUT
