"""The contract between a study and the workflow: `plan_study(context)` in its plan.py returns a `Plan`."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from speechrepro.core.fingerprint import Source
from speechrepro.core.inputs import Inputs
from speechrepro.core.jobs import SAFETY_FACTOR, Cost, Job, Stage, Upstream, in_key_order, key_of
from speechrepro.core.rates import read_rates
from speechrepro.core.registry import Code
from speechrepro.core.store import Stores

LONGEST_WORK_MINUTES = 180


@dataclass(frozen=True)
class Plan:
    """`tables` is the study's last job, whose files are published in the results folder. None leaves the study out.

    `left_out` and `missing_packages` have one line for each lack, saying how to mend it. The conda envs bring the
    packages. `basis` says what the jobs' costs rest on.

    If jobs fail, the study is marked as failed as a whole, unless it has `can_score`. That is given the inputs of
    `tables` with None for each that is lost, and says whether its stage can make tables of the rest.
    """

    tables: Job | None
    left_out: Sequence[str] = ()
    missing_packages: Sequence[str] = ()
    speech_hours: float = 0
    download_bytes: float = 0
    basis: str = ""
    can_score: Callable[[Mapping[str, Any]], bool] | None = None


class Context:
    """What a study plans with. Planning checks the user's files, and loads no torch."""

    def __init__(self, config: Mapping[str, Any], source: Source | None = None) -> None:
        self.config, self.source = config, source or Source()
        self.inputs = Inputs(config["results"], config["downloads"])
        self.stores, self.rates = Stores.of(config), read_rates(config["rates"])

    def job(
        self,
        stage: Stage,
        label: str = "",
        *,
        settings: Mapping[str, Any] | None = None,
        inputs: Upstream | None = None,
        uses: Iterable[Code] = (),
        items: Any = None,
        hints: Mapping[str, Any] | None = None,
        caches: Upstream | None = None,
        cost: Cost | None = None,
    ) -> Job:
        """A job of `stage`, which logs and dry runs call `label`.

        In its key:
          settings: keyword arguments: JSON-like values, `Input`s for files, and dataclasses. Maps arrive sorted.
          inputs: the jobs whose results it reads, by the names that its rule gives them.
          uses: the registry entries that it computes with.
          items: for a stage that keeps items, all that decides an item's value besides its name and the code.
        Not in its key:
          hints: keyword arguments that cannot change its result.
          caches: jobs that it reads like `inputs`, but only to save time.
          cost: what it asks the cluster for.
        """
        settings, inputs = in_key_order(settings or {}), in_key_order(inputs or {})
        used, versioned = {stage.code, *uses}, stage.version is not None
        code = {each.target: self.source.fingerprint(each.target, messages=not versioned) for each in used}
        edits = {each.name: self.source.local_edit(each) if versioned else code[each.target] for each in used}
        method = stage.name, stage.version, edits
        result_key, items_key = (
            key_of(method, settings, inputs, items),
            None if items is None else key_of(method, items),
        )
        read = {**inputs, **(caches or {})}
        return Job(stage, label, result_key, items_key, settings, hints or {}, read, code, cost or Cost())

    def jobs_for(self, cost: Cost) -> int:
        """How many jobs to cut this much work into, so that each fits the config's time limit."""
        minutes = min(LONGEST_WORK_MINUTES, self.config["longest_job_minutes"] / SAFETY_FACTOR)
        return max(1, math.ceil(cost.seconds(self.config["device"]) / 60 / minutes))
