"""The machine that a job runs on: its device, its threads, and a record of its hardware and packages."""

import os
import platform
import re
import sys
from importlib.metadata import distributions
from pathlib import Path
from typing import TYPE_CHECKING

from threadpoolctl import threadpool_limits

from speechrepro.core.errors import InputError

if TYPE_CHECKING:
    import numpy as np
    import torch

# Module, and the package that it comes from.
PACKAGES = {name: name for name in ("av", "jiwer", "numba", "numpy", "onnxruntime", "pandas", "scipy", "speechbrain")}
PACKAGES |= {"torch": "torch", "transformers": "transformers", "whisper": "openai-whisper"}
PACKAGES |= {"piper_tts": "piper-tts", "sklearn": "scikit-learn", "TTS": "coqui-tts"}
# Whose sizes and kernels each type of device takes. A test sets "cpu" to "cuda" to run a GPU's code on the CPU.
SIZED_AS = {"cpu": "cpu", "cuda": "cuda", "meta": "cuda"}


def was_given_gpu() -> bool:
    allocated = any(os.environ.get(name) for name in ("SLURM_JOB_GPUS", "SLURM_STEP_GPUS"))
    return allocated or os.environ.get("CUDA_VISIBLE_DEVICES", "") not in ("", "-1", "NoDevFiles")


def pick_device(setting: str) -> "torch.device":
    """The device for a config's `device`. A job never holds a GPU and quietly runs on the CPU."""
    import torch

    if setting == "cpu":
        return torch.device("cpu")
    if torch.cuda.is_available():
        configure_cuda()
        return torch.device("cuda")
    if setting == "auto" and not was_given_gpu():
        return torch.device("cpu")
    asked = "The config says `device: cuda`" if setting == "cuda" else "This job was given a GPU"
    cause = (
        f"torch {torch.__version__} (CUDA {torch.version.cuda}) finds no usable GPU; check the node's driver"
        if torch.version.cuda
        else f"torch {torch.__version__} is a CPU-only build; install a CUDA build"
    )
    raise InputError(f"{asked}, but {cause}, or set `device: cpu` to run without one.")


def configure_cuda() -> None:
    """The settings that every model needs on a GPU. They hold for the whole process."""
    import torch

    # cuDNN's attention, which torch prefers on Hopper, builds a plan for each new length (pytorch#191576).
    torch.backends.cuda.enable_cudnn_sdp(False)
    # Its convolutions would otherwise keep 10,000 plans, or about 2 GiB, for each thread (pytorch#104701).
    os.environ.setdefault("TORCH_CUDNN_V8_API_LRU_CACHE_LIMIT", "2000")
    torch.backends.cudnn.benchmark = False
    # float32 means float32, and not TF32. Products in 16 bits keep their sums in 32.
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
    torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False


def sized_as(device: "torch.device") -> str:
    """`cpu` or `cuda`: this device's key in a table of sizes."""
    return SIZED_AS[device.type]


def to_device(array: "np.ndarray", device: "torch.device") -> "torch.Tensor":
    """A copy that the host does not wait for. On the CPU, the tensor shares the array's memory."""
    import torch

    tensor = torch.from_numpy(array)
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


def limit_threads(threads: int) -> None:
    """Hold the libraries already loaded, and those loaded later, to the job's threads."""
    for name in ("OMP", "MKL", "OPENBLAS", "RAYON"):
        os.environ[f"{name}_NUM_THREADS"] = str(threads)
    threadpool_limits(threads)
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(threads)
    if arrow := sys.modules.get("pyarrow"):
        arrow.set_cpu_count(threads)


def environment() -> dict[str, str]:
    """The hardware, and the versions of the packages that this process has loaded."""
    cpus = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpus.read_text()) if cpus.exists() else None
    found = {"processor": model[1] if model else platform.machine(), "python": platform.python_version()}
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        found["GPU"] = torch.cuda.get_device_name()
    for package in (package for module, package in PACKAGES.items() if module in sys.modules):
        found[package] = next((each.version for each in distributions(name=package)), "unknown")
    return found


def peak_megabytes() -> float:
    """This process's own, or 0 where the system does not say. getrusage would count that of the parent too."""
    status = Path("/proc/self/status")
    peak = re.search(r"VmHWM:\s*(\d+)", status.read_text()) if status.exists() else None
    return int(peak[1]) / 1024 if peak else 0
