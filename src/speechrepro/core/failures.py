"""Jobs that failed for good, and what is left of a study's tables without them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from speechrepro.core.jobs import Job, each_job, key_of, walk

MOST_LOSSES_NAMED = 4


@dataclass(frozen=True)
class Failure:
    """`job` is the job's repr, `cause` is a line or a few, and `log` is a path within the results folder."""

    job: str
    cause: str
    log: str


def on_what_finished(job: Job, is_done: Callable[[Job], bool]) -> Job:
    """The same work with None for each input that is not done. It has its own key, so it never passes for `job`."""
    inputs = each_job(job.inputs, lambda each: each if is_done(each) else None)
    return replace(job, inputs=inputs, result_key=key_of("what finished", job.result_key, inputs))


def losses(job: Job, failures: Mapping[str, Failure], is_done: Callable[[Job], bool]) -> dict[str, str]:
    """For the key of each failure that holds up `job`, the inputs that it kept from being made, in words."""
    lost: dict[str, dict[str, list[str]]] = {}
    for name in job.inputs:
        for each in job.upstream(name):
            for key in sorted({behind.key for behind in walk([each], skip=is_done)} & failures.keys()):
                lost.setdefault(key, {}).setdefault(name, []).append(each.label or each.stage.name)
    return {key: "; ".join(f"{name}: {a_few(labels)}" for name, labels in lost[key].items()) for key in lost}


def a_few(names: list[str]) -> str:
    more = len(names) - MOST_LOSSES_NAMED
    return ", ".join(names[:MOST_LOSSES_NAMED]) + (f" and {more} more" if more > 0 else "")
