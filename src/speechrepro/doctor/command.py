"""`speechrepro doctor`: say what fails on this node, and store its rates if nothing does."""

import io
import tempfile
from contextlib import redirect_stdout
from pathlib import Path

import torch

from speechrepro.core.node import environment, limit_threads, pick_device
from speechrepro.core.rates import Rates, read_rates, store_rates
from speechrepro.doctor.checks import Check, checks_for
from speechrepro.doctor.timing import measure_rates
from speechrepro.models.kernels.fused import has_fused


def doctor(device_setting: str, file: Path, scratch: Path) -> int:
    """The exit status. `scratch` is a folder on the disk whose rate is measured."""
    read_rates(file)  # another kind of file is refused now, and not after the wait
    device = pick_device(device_setting)
    for place in (scratch, file.parent):
        place.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=place).close()
    name = torch.cuda.get_device_name() if device.type == "cuda" else environment()["processor"]
    checks = checks_for(device)
    print(f"{name}, with torch {torch.__version__}.")
    print("Checking each step against the CPU's float32." if checks else "It computes in float32: nothing to check.")
    if device.type == "cuda" and not has_fused(device):
        print(
            "Encoders will be slower here: their fused kernels need an Ampere card or later, gcc and Python's headers."
        )
    failed = [step for step, check in checks.items() if not _passes(step, check, device)]
    if failed:
        print(f"Failed: {', '.join(failed)}. Do not trust this node's results. No rates were stored.")
        return 1
    print("Measuring its rates.", flush=True)
    if device.type == "cpu":
        limit_threads(1)  # a plan counts one core's time
    with tempfile.TemporaryDirectory(dir=scratch) as folder, redirect_stdout(io.StringIO()):
        rates = measure_rates(device, Path(folder))
    store_rates(rates, device.type, file)
    print(*_in_words(rates, device), f"The rates are in {file}, for `plan` and the time limits.", sep="\n")
    if device.type == "cpu" and device_setting != "cpu":
        print("These are a CPU's, so they count only in a config that says `device: cpu`.")
    return 0


def _passes(step: str, check: Check, device: torch.device) -> bool:
    print(f"  {step:<26}", end="", flush=True)
    try:
        with redirect_stdout(io.StringIO()):
            outcome = check(device)
    except Exception as error:  # whatever it is, the other steps are still worth checking
        print(f"FAILED  {type(error).__name__}: {' '.join(str(error).split())[:300]}", flush=True)
        return False
    found = f"off by {outcome.error:.3%} in {outcome.arithmetic} (limit {outcome.limit:.1%})"
    print(f"{'ok' if outcome.passed else 'FAILED':<8}{found}", flush=True)
    return outcome.passed


def _in_words(rates: Rates, device: torch.device) -> list[str]:
    lines = {
        "a Large encoder": f"{rates.flops / 1e9:,.0f} GFLOP/s",
        "probe steps": f"up to {rates.steps:,.0f} a second",
        "frames from disk": f"{rates.cache_bytes / 1e9:.1f} GB/s",
        "Coqui's voice": f"{rates.voices['coqui']:,.1f} times real time",
        "whisper-small, one song": f"{rates.song_seconds:,.1f} times real time",
    }
    if device.type == "cuda":
        lines["frames from the host"] = f"{rates.copy_bytes / 1e9:.1f} GB/s"
        lines["room for frames"] = f"GPU {rates.device_room / 1e9:.0f} GB, host {rates.host_room / 1e9:.0f} GB"
    return [f"  {name:<26}{value}" for name, value in lines.items()]
