"""Starts Snakemake on the workflow. Nothing else under src/ knows about Snakemake."""

import os
import re
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from speechrepro.core.errors import InputError

PACKAGED = Path(__file__).with_name("workflow")
WORKFLOW = PACKAGED if PACKAGED.is_dir() else Path(__file__).parents[2]
SHIPPED_CONFIGS = {"demo": WORKFLOW / "config" / "demo.yaml", "papers": WORKFLOW / "config" / "config.yaml"}


def find_config(name: str) -> Path:
    file = Path(name) if Path(name).is_file() else SHIPPED_CONFIGS.get(name)
    if file is None:
        raise InputError(f"{name}: no such file. Name a config, or `demo` or `papers`; `speechrepro init` writes one")
    return file


def _command(config: Path, flags: Sequence[str]) -> list[str]:
    has_profile = any(flag.startswith("--profile") for flag in flags) or "SNAKEMAKE_PROFILE" in os.environ
    profile = [] if has_profile else ["--profile", str(WORKFLOW / "profiles" / "local")]
    # --configfile swallows the words after it, so it does not come last.
    files = ["--configfile", str(config), "--snakefile", str(WORKFLOW / "Snakefile")]
    return [sys.executable, "-m", "snakemake", *profile, *files, *flags]


def run(config: Path, flags: Sequence[str]) -> NoReturn:
    os.execv(sys.executable, _command(config, flags))


def jobs_left(config: Path) -> dict[str, int]:
    """The jobs of each rule that a run would start now."""
    dry_run = subprocess.run(_command(config, ["--dry-run", "--quiet", "rules"]), capture_output=True, text=True)
    if dry_run.returncode:
        raise InputError(dry_run.stderr.strip().removeprefix("Error: "))
    return {rule: int(count) for rule, count in re.findall(r"^(\w+_\w+) +(\d+)$", dry_run.stdout, re.MULTILINE)}
