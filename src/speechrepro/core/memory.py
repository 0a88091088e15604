"""How much more of the host's memory a job may take."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from speechrepro.core.node import peak_megabytes

PROC, CGROUPS = Path("/proc"), Path("/sys/fs/cgroup")
# For each version of cgroups: where it is mounted, its limit, and the counts of what the kernel cannot drop.
VERSION_2 = "", "memory.max", ("anon", "shmem")
VERSION_1 = "memory", "memory.limit_in_bytes", ("total_rss", "total_shmem")


def spare_host_bytes(planned_megabytes: float) -> int:
    """The least that the job's allowance, its cgroups and the machine leave. 0 where the system does not say.

    Outside SLURM the allowance is what the plan asked for, since other jobs run beside this one.
    """
    if not (PROC / "meminfo").exists():
        return 0
    allowed = (_slurm_megabytes() or planned_megabytes) - peak_megabytes()
    available = 1024 * _counts(PROC / "meminfo").get("MemAvailable", 0)
    return max(0, min(int(allowed * 2**20), available, *_left_in_cgroups()))


def allowed_host_bytes() -> int:
    """This SLURM job's memory, which is a size that the queue is known to grant. Elsewhere, half the machine's."""
    return _slurm_megabytes() * 2**20 or os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2


def _slurm_megabytes() -> int:
    node, core, cores = (
        int(os.environ.get(f"SLURM_{name}", 0)) for name in ("MEM_PER_NODE", "MEM_PER_CPU", "CPUS_ON_NODE")
    )
    return node or core * cores


def _left_in_cgroups() -> Iterator[int]:
    """A limit on any group above the job's holds too."""
    listed = PROC / "self/cgroup"
    for line in listed.read_text().splitlines() if listed.exists() else ():
        _, controllers, name = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            mount, limit_file, kept = VERSION_1 if controllers else VERSION_2
            own = Path(name.lstrip("/"))
            for folder in (CGROUPS / mount / group for group in (own, *own.parents)):
                if (folder / limit_file).exists() and (limit := (folder / limit_file).read_text().strip()) != "max":
                    used = _counts(folder / "memory.stat")
                    yield int(limit) - sum(used.get(count, 0) for count in kept)


def _counts(file: Path) -> dict[str, int]:
    text = file.read_text() if file.exists() else ""
    return {name: int(count) for name, count in re.findall(r"^(\w+):?\s+(\d+)", text, re.MULTILINE)}
