"""The hardware and packages that a job really ran with. Each job's log ends with them."""

import json
import platform
import re
import sys
from importlib.metadata import distributions
from pathlib import Path

PREFIX = "ran with: "
# Module, and the package that it comes from.
PACKAGES = {
    name: name
    for name in [
        "av",
        "jiwer",
        "numba",
        "numpy",
        "onnxruntime",
        "pandas",
        "scipy",
        "speechbrain",
        "torch",
        "transformers",
    ]
}
PACKAGES |= {"piper": "piper-tts", "sklearn": "scikit-learn", "TTS": "coqui-tts", "whisper": "openai-whisper"}


def environment_line() -> str:
    cpus = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpus.read_text()) if cpus.exists() else None
    found = {"processor": model[1] if model else platform.machine(), "python": platform.python_version()}
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        found["GPU"] = torch.cuda.get_device_name()
    for package in (package for module, package in PACKAGES.items() if module in sys.modules):
        found[package] = next((each.version for each in distributions(name=package)), "unknown")
    return PREFIX + json.dumps(found)


def read_environment(log: Path) -> dict[str, str]:
    """Empty for a job that did not finish."""
    _, prefix, found = log.read_text(encoding="utf-8").rpartition(PREFIX)
    return json.loads(found) if prefix else {}
