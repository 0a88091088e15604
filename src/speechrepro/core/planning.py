"""What each study tells the workflow before any job runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from speechrepro.core.sources import Source


@dataclass(frozen=True)
class Estimate:
    """A study's cost when its GPU rules run on GPUs. `basis` says what the figures rest on."""

    speech_hours: float
    disk_gb: float
    gpu_hours: float
    cpu_hours: float
    basis: str


class StudyPlan(Protocol):
    @property
    def runs(self) -> bool:
        """False when every part is left out."""

    @property
    def left_out(self) -> Sequence[str]:
        """One line for each part whose data the user must bring, saying how."""

    @property
    def missing_programs(self) -> Sequence[str]:
        """One line for each program that is needed and not installed, saying how to get it."""

    @property
    def missing_packages(self) -> Sequence[str]:
        """The same for Python extras, which the conda envs bring."""

    @property
    def sources(self) -> Sequence[Source]:
        """Every model and corpus that its jobs read."""

    def estimate(self) -> Estimate: ...
