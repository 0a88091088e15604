"""`speechrepro check`: a finished run's verdicts, on the terminal."""

from pathlib import Path

from speechrepro.core.errors import InputError
from speechrepro.report import comparison
from speechrepro.report.results import Results
from speechrepro.report.verdicts import TITLES, answer, faults


def _find_run(folder: Path) -> Results:
    """The run in `folder`, or the only one just below it."""
    found = next(filter(None, (sorted(folder.glob("*/" * depth + "tables/comparison.csv")) for depth in range(3))), [])
    if not found:
        raise InputError(f"{folder} has no tables/comparison.csv: name the `results` folder of a finished run")
    if len(found) > 1:
        raise InputError(f"name one of the runs: {', '.join(str(file.parents[1]) for file in found)}")
    (file,) = found
    if any(table.stat().st_mtime > file.stat().st_mtime for table in file.parent.glob("*_departures.csv")):
        raise InputError(f"{file} is older than the tables beside it: run the workflow to its end first")
    return Results([file, file.with_name("claims.csv")])


def check(folder: Path) -> int:
    """Print a finished run's verdicts. Return 1 if a comparable figure differs or a comparable claim fails."""
    results = _find_run(folder)
    for study, figures in results["comparison"].groupby("study", sort=False):
        print(f"{TITLES[study]}. {answer(results, study)}.")
        for row in figures[figures["verdict"].isin([comparison.MATCH, comparison.DIFFERS])].itertuples():
            print(f"  {row.verdict:<15}{row.figure}: {row.regenerated:.6g}, published {row.published:g} ({row.reason})")
        rest = figures[figures["verdict"].isin([comparison.NOT_COMPARABLE, comparison.NOT_RUN])]
        for (verdict, reason), rows in rest.groupby(["verdict", "reason"], sort=False):
            print(f"  {verdict:<15}{rows['figure'].iloc[0] if len(rows) == 1 else f'{len(rows)} figures'}: {reason}")
        for row in results["claims"][results["claims"]["study"] == study].itertuples():
            unlike = "" if row.comparable else " (not the paper's setting)"
            print(f"  {row.verdict:<15}{row.claim} [{row.scope or row.reason}]{unlike}")
    return int(any(len(rows) for rows in faults(results)))
