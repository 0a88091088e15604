"""`speechrepro compare`: the settings in which runs differ, and the differences in the results that they share."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import pandas as pd
import yaml

from speechrepro.core.config import PATHS
from speechrepro.core.significance import LEVEL, holm
from speechrepro.report.headlines import aligned, p_in_words
from speechrepro.report.results import Results

# What a study's `shared_cells(first, other)` gives. `difference` is `other` less `first`, and `p` is not yet corrected.
COLUMNS = ["cell", "first", "other", "difference", "ci_low", "ci_high", "p", "note"]
SharedCells = Callable[[Results, Results], pd.DataFrame]
ABSENT, CONTENT = "(not set)", "content of "


def matched(first: Iterable[str], other: Iterable[str]) -> list[tuple[str, str]]:
    """Each name with its namesake. If each run has just one that the other lacks, those two go together as well."""
    ours, theirs = dict.fromkeys(first), dict.fromkeys(other)
    only = [*ours.keys() - theirs], [*theirs.keys() - ours]
    pairs = [(name, name) for name in ours if name in theirs]
    return pairs + ([(only[0][0], only[1][0])] if len(only[0]) == len(only[1]) == 1 else [])


def name_of(pair: tuple[str, str]) -> str:
    return " -> ".join(dict.fromkeys(pair))


def unpaired(cell: str, first: float, other: float, note: str) -> dict[str, Any]:
    return {"cell": cell, "first": first, "other": other, "difference": other - first, "p": math.nan, "note": note}


def compare_runs(runs: Mapping[str, Results], studies: Mapping[str, SharedCells]) -> pd.DataFrame:
    """Each run against the first. Holm's correction covers every row."""
    (_, first), *others = runs.items()
    tables = [
        shared_cells(first, other).assign(run=name, study=study)
        for name, other in others
        for study, shared_cells in studies.items()
        if first.ran(study) and other.ran(study)
    ]
    table = pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()
    table = table.reindex(columns=["run", "study", *COLUMNS]).astype({"p": float})
    table.loc[table["p"].notna(), "p"] = holm(table["p"].dropna().to_numpy())
    return table.rename(columns={"p": "p_adjusted"})


def differing_settings(first: Results, other: Results) -> Iterator[tuple[str, str, str]]:
    """Of the configs, and of the files that both used. A study that only one ran is left out."""
    settings = [_settings(each) for each in (first, other)]
    shared = set.intersection(*({key.partition(".")[0] for key in own} for own in settings))
    for key in settings[0] | settings[1]:
        values = [own.get(key, ABSENT) for own in settings]
        is_shared = ABSENT not in values if key.startswith(CONTENT) else key.partition(".")[0] in shared
        if values[0] != values[1] and is_shared:
            yield key, values[0], values[1]


def _settings(results: Results) -> dict[str, str]:
    def flat(value: Any, key: str) -> Iterator[tuple[str, str]]:
        if isinstance(value, dict):
            for name, each in value.items():
                yield from flat(each, f"{key}.{name}".removeprefix("."))
        else:
            yield key, yaml.safe_dump([value], default_flow_style=True, allow_unicode=True, width=10**6).strip()[1:-1]

    rows = results["provenance"]
    config = yaml.safe_load(rows.loc[rows["item"] == "config", "value"].item())
    config = {key: value for key, value in config.items() if key not in PATHS}
    hashes = dict(rows.loc[rows["group"] == "downloads", ["item", "value"]].to_numpy())
    for facts in (results.facts(study) for study in config if results.ran(study)):
        hashes |= {item: value for item, value in facts.items() if item.endswith(("identity", "sha256", "digest"))}
    return dict(flat(config, "")) | {CONTENT + item.rsplit(" ", 1)[0]: value for item, value in hashes.items()}


def in_words(runs: Mapping[str, Results], table: pd.DataFrame) -> Iterator[str]:
    (first_name, first), *others = runs.items()
    for name, other in others:
        yield f"first: {first_name}\nother: {name}\n"
        settings = [f"  {key}: {before} -> {after}" for key, before, after in differing_settings(first, other)]
        yield "\n".join(["Settings that differ:", *settings] if settings else ["Their settings are the same."])
        if (rows := table[table["run"] == name]).empty:
            yield "\nThey share no result."
        for study, own in rows.groupby("study", sort=False):
            is_synthetic = any(each.is_synthetic(study) for each in (first, other))
            header = [study + " (synthetic data)" * is_synthetic, "first", "other", "difference", "95% interval", "p"]
            lines = aligned([header, *map(_figures, own.itertuples())])
            remarks = ["", *(", ".join(filter(None, [_verdict(row), row.note])) for row in own.itertuples())]
            yield "\n".join(["", *(f"{line}  {remark}".rstrip() for line, remark in zip(lines, remarks, strict=True))])
        yield ""
    if tested := table["p_adjusted"].count():
        yield f"Each interval stands alone. Each p is corrected for the number of paired rows, which is {tested}."


def _figures(row: Any) -> list[str]:
    numbers = [f"{row.first:z.2f}", f"{row.other:z.2f}", f"{row.difference:+z.2f}"]
    interval = "-" if pd.isna(row.ci_low) else f"{row.ci_low:+z.2f} to {row.ci_high:+z.2f}"
    return [row.cell, *numbers, interval, p_in_words(row.p_adjusted) or "-"]


def _verdict(row: Any) -> str:
    if pd.isna(row.p_adjusted):
        return ""
    return (
        "cannot be told apart" if row.p_adjusted >= LEVEL else f"other is {'higher' if row.difference > 0 else 'lower'}"
    )
