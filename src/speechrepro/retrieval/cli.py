"""The study's commands: `speechrelcal`, as in the authors' release, and `speechrepro search`. Loads no NumPy."""

import argparse
import math
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from pkgutil import resolve_name

from speechrepro.core.errors import InputError
from speechrepro.retrieval.composers import COMPOSERS
from speechrepro.retrieval.vocabulary import EPOCHS, INPUTS, RATES, WEIGHT_DECAY, WIDEST, WIDTHS

# Each command of `speechrelcal` is the function of its name in this module under relcal/.
MODULES = {
    "calibrate": "calibrate",
    "prepare": "manifests",
    "train": "commands",
    "select": "commands",
    "evaluate": "commands",
}


def _at_least(kind: type, low: float, high: float = math.inf) -> Callable[[str], float]:
    def number(text: str) -> float:
        value = kind(text)
        if not (math.isfinite(value) and low <= value <= high):
            raise argparse.ArgumentTypeError(f"{text} is outside {low} to {high}")
        return value

    return number


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="speechrelcal", description="Calibrate relation scores, then train and evaluate composers on them."
    )
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, purpose: str, source: str, source_help: str, output_help: str) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=purpose, description=purpose)
        added.add_argument(source, type=Path, required=True, help=source_help)
        added.add_argument("--output", type=Path, required=True, help=output_help)
        return added

    prepared = ("--queries", "a queries.json from `prepare`")
    calibrate = command(
        "calibrate", "fit all five inputs", "--pairs", "CSV of factor, kind, score, state", "JSON file to write"
    )
    prepare = command(
        "prepare", "turn raw scores into probabilities", "--queries", "raw manifest", "folder for queries.json"
    )
    train = command("train", "train a composer, or resume", *prepared, "folder for model.pt and model.json")
    select = command("select", "choose width, rate and epochs", *prepared, "folder for selection.json")
    evaluate = command("evaluate", "score queries by nAP", *prepared, "folder for queries.csv and metrics.json")

    count = _at_least(int, 0)
    calibrate.add_argument("--seed", type=int, default=2026090581, help="accepted; the fits draw nothing")
    prepare.add_argument("--calibration", type=Path, required=True, help="JSON from `calibrate`")
    prepare.add_argument("--interface", choices=INPUTS, required=True)
    prepare.add_argument("--relation-aware", action="store_true", help="add the state channels that deepsets_r needs")
    select.add_argument("--validation", type=Path, required=True, help="prepared queries over other speakers")
    default = "default: %(default)s"
    for trains in (train, select):
        trains.add_argument("--model", choices=list(COMPOSERS), required=True)
        trains.add_argument("--seed", type=count, default=2026090411, help=default)
        trains.add_argument("--weight-decay", type=_at_least(float, 0), default=WEIGHT_DECAY, help=default)
    train.add_argument("--width", type=_at_least(int, 1, WIDEST), default=WIDTHS[0], help=default)
    train.add_argument("--lr", type=_at_least(float, 0), default=RATES[0], help=default)
    train.add_argument("--epochs", type=count, default=EPOCHS[0], help=default)
    select.add_argument("--epochs", type=count, nargs="+", default=list(EPOCHS), help=default)
    evaluate.add_argument("--checkpoint", type=Path, help="a model.pt, beside its JSON; without it, Product")
    for computes in (train, select, evaluate):
        computes.add_argument("--device", default="cpu", help="accepted; composers run on the CPU")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    options = vars(build_parser().parse_args(argv))
    name = options.pop("command")
    if options.pop("device", "cpu") != "cpu":
        print("speechrelcal: composers run on the CPU, whatever --device says", file=sys.stderr)
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # the matrices are too small to share out
    try:
        resolve_name(f"speechrepro.retrieval.relcal.{MODULES[name]}:{name}")(**options)
    except (InputError, OSError, FloatingPointError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1
    return 0


def add_search_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("results", type=Path, help="the results folder of a finished run")
    parser.add_argument("reference", help="an utterance id of the corpus, or an audio file")
    parser.add_argument("conditions", nargs="+", metavar="attribute=state", help="such as speaker=same rate=slower")
    parser.add_argument("--corpus", help="needed if the run has several")
    parser.add_argument("--top", type=int, default=10, help="how many matches to list (default: %(default)s)")
    parser.add_argument("--pool", help="for an audio file, its pool (such as a gender), if the corpus has pools")
    parser.add_argument(
        "--model",
        type=Path,
        action="append",
        default=[],
        metavar="PATH",
        help="for an audio file, where an encoder of the run lies now, or the .py file of one that is your own",
    )
    parser.add_argument("--unseen", action="store_true", help="list only speakers that no fit has seen")
    parser.add_argument("--csv", action="store_true", help="print CSV in place of aligned columns")


def run_search(arguments: argparse.Namespace) -> int:
    from speechrepro.report.manifest import open_results
    from speechrepro.retrieval.search import Index, format_matches

    if arguments.top < 1:
        raise InputError("--top must be 1 or more")
    index = Index(open_results(arguments.results, "retrieval"), arguments.corpus)
    matches = index.search(
        arguments.reference, arguments.conditions, arguments.pool, arguments.top, arguments.model, arguments.unseen
    )
    print(format_matches(matches, as_csv=arguments.csv), end="")
    return 0


if __name__ == "__main__":
    sys.exit(main())
