"""Whole runs on one core and on two. Give it configs; the default is the two quick ones in ../shared/acceptance.

The tables and report of each two-core run are kept under results/scaling/.
"""

import shutil
import sys
import tempfile
from pathlib import Path

from workflow_waits import ROOT, speechrepro, working_directory


def seconds(config, cores):
    with tempfile.TemporaryDirectory() as scratch:
        folder = working_directory(scratch)
        speechrepro("run", config, "download", folder=folder)
        wall = speechrepro("run", config, "--cores", str(cores), folder=folder)[0]
        if cores == 2:
            (manifest,), kept = folder.glob("results/**/manifest.json"), ROOT / "results/scaling" / config.stem
            report = manifest.with_name("report.html")
            shutil.copytree(report.with_name("tables"), kept / "tables", dirs_exist_ok=True)
            shutil.copy(report, kept)
        return wall


quick = [ROOT.parent / f"shared/acceptance/{name}.yaml" for name in ("retrieval", "transcription")]
for config in [Path(name).resolve() for name in sys.argv[1:]] or filter(Path.exists, quick):
    two, one = seconds(config, 2), seconds(config, 1)
    print(f"{config.name}: one core {one:.0f} s, two {two:.0f} s: {one / two:.2f}x, goal 1.7x", flush=True)
