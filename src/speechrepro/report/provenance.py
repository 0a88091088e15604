"""What a run's results were made with, and what each stage cost."""

import json
import subprocess
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from importlib.metadata import distributions
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
import yaml

from speechrepro.core.downloads import record_path
from speechrepro.core.files import digest, read_json
from speechrepro.core.jobs import Job, walk
from speechrepro.core.outputs import write_table
from speechrepro.core.store import Result
from speechrepro.core.study import Context

if TYPE_CHECKING:
    from speechrepro.core.worker import Work

HARDWARE = ("processor", "GPU")


def config_text(config: Mapping[str, Any]) -> str:
    """Keys are sorted, so that reordering them rebuilds nothing, except in `attributes`, where order has meaning."""

    def ordered(value: Any, key: str = "") -> Any:
        if not isinstance(value, Mapping):
            return value
        return {name: ordered(value[name], name) for name in (value if key == "attributes" else sorted(value))}

    return yaml.safe_dump(ordered(config), sort_keys=False, allow_unicode=True, default_flow_style=None, width=100)


def records_behind(tables: Iterable[Job], context: Context) -> dict[str, Any]:
    """Where `write_provenance` finds the records of the jobs that lead to these tables, and of their downloads."""
    jobs = walk(tables)
    sources = {each.source for job in jobs for each in job.outside_inputs if each.source}
    return {
        "results": [context.stores.result(job).folder for job in jobs],
        "downloads": sorted(record_path(source, context.config["downloads"]) for source in sources),
    }


def write_provenance(
    work: "Work", config: str, commit: str, results: Sequence[Path], downloads: Sequence[Path]
) -> None:
    """A result that has been deleted from the store is left out of the costs."""
    found = ((folder.parent.name, Result(folder).record()) for folder in results)
    records: list[dict[str, Any]] = [{**record, "rule": rule} for rule, record in found if record]
    rows = [("workflow", "commit", commit), ("workflow", "config", config)]
    rows += [("packages", "snakemake", each.version) for each in distributions(name="snakemake")][:1]
    seen = defaultdict(set)
    for item, value in (pair for record in records for pair in record["ran with"].items()):
        seen[item].add(value)
    rows += [
        ("hardware" if item in HARDWARE else "packages", item, ", ".join(sorted(seen[item]))) for item in sorted(seen)
    ]
    for record in (read_json(file) for file in downloads if file.exists()):
        files = f"{len(record['sha256'])} files, digest {digest(record['sha256'])}"
        content = f"sha256 {next(iter(record['sha256'].values()))}" if len(record["sha256"]) == 1 else files
        rows.append(("downloads", record["origin"], f"revision {record['revision'] or 'none'}; {content}"))
    write_table(pd.DataFrame(rows, columns=["group", "item", "value"]), work.output / "tables/provenance.csv")
    rules = pd.DataFrame(records, columns=["rule", "seconds", "peak_mb"]).groupby("rule", as_index=False)
    costs = rules.agg(
        jobs=("seconds", "size"), seconds=("seconds", "sum"), longest=("seconds", "max"), peak_mb=("peak_mb", "max")
    )
    write_table(costs, work.output / "tables/resources.csv")


def commit_of(root: Path) -> str:
    if (root / ".git").exists():
        describe = ["git", "-C", str(root), "describe", "--always", "--abbrev=40", "--dirty= with uncommitted changes"]
        return subprocess.run(describe, capture_output=True, text=True).stdout.strip() or "unknown"
    for package in distributions(name="speechrepro"):
        origin = json.loads(package.read_text("direct_url.json") or "{}")
        return origin.get("vcs_info", {}).get("commit_id", f"none: release {package.version}")
    return "unknown"
