"""What a run was made with, and what each rule cost."""

import json
import subprocess
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import pandas as pd
import yaml

from speechrepro.core.environment import read_environment
from speechrepro.core.files import PathLike, digest, read_json
from speechrepro.core.outputs import write_table

HARDWARE = ("processor", "GPU")


def config_text(config: Mapping[str, Any]) -> str:
    """Keys are sorted, so that reordering them rebuilds nothing, except in `attributes`, where order has meaning."""

    def ordered(value: Any, key: str = "") -> Any:
        if not isinstance(value, Mapping):
            return value
        return {name: ordered(value[name], name) for name in (value if key == "attributes" else sorted(value))}

    return yaml.safe_dump(ordered(config), sort_keys=False, allow_unicode=True, default_flow_style=None, width=100)


def write_provenance(
    provenance: PathLike, resources: PathLike, results: str, root: str, config: str, records: Sequence[str]
) -> None:
    rows = [("workflow", "commit", _commit(Path(root))), ("workflow", "config", config)]
    rows += [("packages", "snakemake", each.version) for each in distributions(name="snakemake")][:1]
    rows += _environments(Path(results, "logs"))
    for record in (read_json(file) for file in records if Path(file).exists()):
        files = f"{len(record['sha256'])} files, digest {digest(record['sha256'])}"
        content = f"sha256 {next(iter(record['sha256'].values()))}" if len(record["sha256"]) == 1 else files
        rows.append(("downloads", record["origin"], f"revision {record['revision'] or 'none'}; {content}"))
    write_table(pd.DataFrame(rows, columns=["group", "item", "value"]), provenance)
    write_table(_costs(Path(results, "benchmarks")), resources)


def _commit(root: Path) -> str:
    if (root / ".git").exists():
        describe = ["git", "-C", str(root), "describe", "--always", "--abbrev=40", "--dirty= with uncommitted changes"]
        return subprocess.run(describe, capture_output=True, text=True).stdout.strip() or "unknown"
    for package in distributions(name="speechrepro"):
        origin = json.loads(package.read_text("direct_url.json") or "{}")
        return origin.get("vcs_info", {}).get("commit_id", f"none: release {package.version}")
    return "unknown"


def _environments(logs: Path) -> Iterator[tuple[str, str, str]]:
    seen = defaultdict(set)
    for log in logs.rglob("*.log"):
        for item, value in read_environment(log).items():
            seen[item].add(value)
    for item in sorted(seen):
        yield "hardware" if item in HARDWARE else "packages", item, ", ".join(sorted(seen[item]))


def _costs(benchmarks: Path) -> pd.DataFrame:
    """Each job's last successful try, summed by rule."""
    jobs = [
        pd.read_csv(file, sep="\t", na_values=["-"]).iloc[0].to_dict() | {"rule": Path(relative.parts[0]).stem}
        for file in sorted(benchmarks.rglob("*.tsv"))
        if not (relative := file.relative_to(benchmarks)).name.startswith("report_")
    ]
    rules = pd.DataFrame(jobs, columns=["rule", "s", "max_rss"]).groupby("rule", as_index=False)
    return rules.agg(jobs=("s", "size"), seconds=("s", "sum"), longest=("s", "max"), peak_mb=("max_rss", "max"))
