"""`make bench`: every benchmark, each in a process of its own."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# These count one thread's CPU time, so two run at once, the longest first.
ON_ONE_THREAD = [
    "transcription_decoders",
    "speechglue_probe",
    "speechglue_speech",
    "speechglue_memory",
    "speechglue_own",
    "retrieval_speed",
    "retrieval_grid",
    "transcription_sheet",
]
BY_THE_CLOCK = ["workflow_waits", "workflow_scaling"]


def passes(name):
    command = [sys.executable, "-u", Path(__file__).with_name(f"{name}.py")]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        for line in process.stdout:
            print(f"{name:<24}{line}", end="", flush=True)
    return process.returncode == 0


with ThreadPoolExecutor(2) as pool:
    passed = list(pool.map(passes, ON_ONE_THREAD))
sys.exit(not all([*passed, *map(passes, BY_THE_CLOCK)]))
