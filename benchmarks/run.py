"""`make bench`: every benchmark in turn, each in a process of its own. Name some to run only those."""

import subprocess
import sys
import time
from pathlib import Path

BENCHMARKS = [
    "speechglue_speech",
    "speechglue_probe",
    "speechglue_memory",
    "retrieval_speed",
    "retrieval_grid",
    "transcription_decoders",
    "transcription_sheet",
    "workflow_waits",
    "workflow_scaling",
]

failed = []
for name in sys.argv[1:] or BENCHMARKS:
    print(f"\n{time.strftime('%H:%M:%S')} {name}", flush=True)
    if subprocess.run([sys.executable, Path(__file__).with_name(f"{name}.py")]).returncode:
        failed.append(name)
sys.exit(f"failed: {', '.join(failed)}" if failed else 0)
