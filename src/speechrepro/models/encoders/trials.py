"""What was learned of an encoder by trying it on one example, which a run does before any job."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from speechrepro.core.files import read_json
from speechrepro.core.inputs import Inputs
from speechrepro.core.jobs import Job, find, key_of
from speechrepro.models.model import Model

TRIALS = ".trials"
OWN, GENERAL = "module", "transformers"
WRAPPED = (OWN, GENERAL)  # their files do not say how many layers they have


def with_trial(model: Model, inputs: Inputs) -> Model:
    """With the sizes that its trial found, if it has had one. A user's module is also keyed by what it gave."""
    model = replace(model, trial=inputs.results / TRIALS / f"{key_of(model)}.json")
    if not (trial := read_trial(model)):
        return model
    return replace(model, options={**model.options, **trial["options"]}, tried=True, **trial["sizes"])


def read_trial(model: Model) -> dict[str, Any] | None:
    try:
        return dict(read_json(model.trial)) if model.trial else None
    except (FileNotFoundError, ValueError):
        return None


def to_try(jobs: Iterable[Job], left: Iterable[Job]) -> list[Model]:
    """The encoders that the jobs `left` need tried, and those of all `jobs` whose keys rest on a trial.

    A user's module is tried in every run, since nothing else shows that the weights which it loads have changed.
    """

    def encoders(some: Iterable[Job]) -> list[Model]:
        return [model for job in some for model in find(job.settings, Model) if model.trial and model.present]

    wanted = [model for model in encoders(jobs) if model.kind in WRAPPED] + encoders(left)
    return list({model.trial: model for model in wanted if model.kind == OWN or not model.tried}.values())


def differ(one: Sequence[float], other: Sequence[float], tolerance: float) -> bool:
    return not math.dist(one, other) <= tolerance * math.hypot(*other)
