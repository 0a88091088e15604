"""The plans of the studies that a config names."""

import importlib
from collections.abc import Iterable

from speechrepro.core.config import STUDIES, Config
from speechrepro.core.errors import InputError
from speechrepro.core.planning import StudyPlan


def plan_studies(config: Config) -> dict[str, StudyPlan]:
    """Check every study's inputs, and raise all of their problems at once."""
    plans: dict[str, StudyPlan] = {}
    problems: list[str] = []
    for study in (study for study in STUDIES if study in config):
        try:
            plans[study] = importlib.import_module(f"speechrepro.{study}.plan").plan_study(config)
        except InputError as error:
            problems += error.problems
    if problems:
        raise InputError(*problems)
    return plans


def missing_software(plans: Iterable[StudyPlan], in_conda_envs: bool) -> list[str]:
    return [
        line for plan in plans for line in (*plan.missing_programs, *(() if in_conda_envs else plan.missing_packages))
    ]
