"""`speechrepro search`: its arguments and its printing."""

import argparse
from pathlib import Path

from speechrepro.core.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("results", type=Path, help="the results folder of a finished run")
    parser.add_argument("reference", help="an utterance id from the run's panel, or an audio file")
    parser.add_argument("conditions", nargs="+", metavar="attribute=state", help="such as speaker=same rate=slower")
    parser.add_argument("--corpus", help="needed if the run has several")
    parser.add_argument("--top", type=int, default=10, help="how many matches to list (default: %(default)s)")
    parser.add_argument("--pool", help="for an audio file, its pool (such as a gender), if the corpus has pools")
    parser.add_argument("--csv", action="store_true", help="print CSV in place of aligned columns")


def run(arguments: argparse.Namespace) -> int:
    from speechrepro.retrieval.search import Index, format_matches

    if arguments.top < 1:
        raise InputError("--top must be 1 or more")
    index = Index(arguments.results, arguments.corpus)
    matches = index.search(arguments.reference, arguments.conditions, arguments.pool)
    print(format_matches(matches[: arguments.top], as_csv=arguments.csv), end="")
    return 0
