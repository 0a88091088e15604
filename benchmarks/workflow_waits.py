"""What a person waits for: the commands, a dry run, the demo from downloaded models, and a rerun with nothing to do."""

import os
import re
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from speechrepro.core.config import load_config, read_yaml
from speechrepro.core.files import write_json
from speechrepro.core.inputs import SETTLED_SECONDS
from speechrepro.launch.journal import Journal
from speechrepro.launch.watcher import list_entries
from speechrepro.report.manifest import mark_unfinished
from speechrepro.run import Run
from speechrepro.studies import STUDIES

ROOT = Path(__file__).parents[1]


def speechrepro(*arguments, folder, env=None):
    """Wall seconds, CPU seconds of all its processes, and what they wrote to stderr."""
    command = [Path(sys.executable).with_name("speechrepro"), *arguments]
    start, before = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
    done = subprocess.run(command, cwd=folder, env=os.environ | (env or {}), capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr[-3000:])
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.perf_counter() - start, sum(after[:2]) - sum(before[:2]), done.stderr


def working_directory(scratch):
    """It shares the checkout's downloads, and has the same `../shared`."""
    folder = Path(scratch, "work")
    folder.mkdir()
    (ROOT / "downloads").mkdir(exist_ok=True)
    (folder / "downloads").symlink_to(ROOT / "downloads")
    Path(scratch, "shared").symlink_to(ROOT.parent / "shared")
    return folder


def at_the_papers_size(folder):
    """Plans for each device, and the status of a run that has just begun."""
    for device in ("cpu", "cuda"):
        config = read_yaml(ROOT / "config/config.yaml") | {"device": device, "results": str(folder / device)}
        write_json(config | {"downloads": str(folder / "downloads")}, file := folder / f"{device}.yaml")
        run = Run(load_config({}, ROOT / "config", STUDIES, [file]), ROOT)
        run.results.mkdir()
        mark_unfinished(run.results, run.parts)
        stages = [job.stage.name for job in run.jobs.values()]
        Journal(run.results, list_entries(run, set(run.jobs), stages), 2, "").save()
        for arguments in (["plan", file.name], ["run", file.name, "-n"], ["status", device]):
            seconds = speechrepro(*arguments, folder=folder)[0]
            print(f"speechrepro {' '.join(arguments)}, {len(stages):,} jobs: {seconds:.2f} s", flush=True)


def main(folder):
    print(f"speechrepro --help: {speechrepro('--help', folder=folder)[0]:.2f} s", flush=True)
    at_the_papers_size(folder)
    speechrepro("run", "demo", "download", folder=folder)
    wall, cpu, printed = speechrepro("run", "demo", "--cores", "2", folder=folder, env={"PYTHONPROFILEIMPORTTIME": "1"})
    print(f"the demo on 2 cores: {wall:.0f} s (goal: under 300 s)")
    idle = speechrepro("run", "demo", folder=folder)[0]
    print(f"a rerun with nothing to do: {idle:.2f} s")
    imports = sum(map(int, re.findall(r"import time: +(\d+)", printed))) / 1e6
    print(f"start-up and imports: {imports + idle:.0f} of {cpu:.0f} CPU s, {(imports + idle) / cpu:.0%} (goal: 25%)")
    for arguments in (["check"], ["search", "results/demo", "f020-00", "speaker=same", "pitch=higher"]):
        print(f"speechrepro {arguments[0]}: {speechrepro(*arguments, folder=folder)[0]:.2f} s")
    print(f"the report alone: {speechrepro('report', folder=folder)[0]:.1f} s")
    costs = pd.read_csv(folder / "results/demo/tables/resources.csv")
    print(costs.sort_values("seconds", ascending=False).round(1).to_string(index=False))
    large_checkpoints(folder)


def large_checkpoints(folder):
    """whisper-small in a folder of one's own, with 9 GB more of weights beside it, which are hashed too."""
    own = shutil.copytree(folder / "downloads/openai--whisper-small", folder / "own")
    for number in range(9):
        (own / f"epoch-{number}.bin").write_bytes(np.random.default_rng(number).bytes(1 << 20) * 1000)
    (folder / "own.yaml").write_text(
        "results: own-results\ntranscription: {sheet: demo, demo_recordings: 1, models: [own]}"
    )
    gigabytes = sum(file.stat().st_size for file in own.iterdir()) / 1e9
    time.sleep(SETTLED_SECONDS)
    first = speechrepro("run", "own.yaml", "-n", folder=folder)[0]
    speechrepro("run", "own.yaml", folder=folder)
    idle = speechrepro("run", "own.yaml", folder=folder)[0]
    print(f"with {gigabytes:.0f} GB of checkpoints: a first dry run {first:.1f} s, a rerun {idle:.1f} s (goal: 5 s)")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(working_directory(scratch))
