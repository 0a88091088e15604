"""One run of a config: plan its jobs, say which are left, and get the results folder ready for them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from filelock import FileLock, Timeout

from speechrepro.core import room
from speechrepro.core.config import Config
from speechrepro.core.downloads import Hub, Url
from speechrepro.core.errors import InputError
from speechrepro.core.failures import Failure
from speechrepro.core.fingerprint import Source
from speechrepro.core.jobs import Job, Schedule, walk
from speechrepro.core.store import Stores, Usage, run_id
from speechrepro.core.study import Context
from speechrepro.launch.journal import JOURNAL
from speechrepro.models.encoders.trials import to_try
from speechrepro.models.model import Model
from speechrepro.report import manifest
from speechrepro.report.provenance import config_text
from speechrepro.studies import STUDIES, notices, plan_studies, plan_what_finished

ALL = "all"


class Run:
    """Planning changes nothing but a cache of hashes. `root` is the folder that holds the Snakefile.

    `parts` are the jobs whose files are published: each study's tables, and the report's.
    """

    def __init__(self, config: Config, root: Path) -> None:
        self.config, self.root, self.results = config, root, Path(config["results"])
        self.stores, self._source = Stores.of(config), Source()
        self._lock = FileLock(self.results / ".lock", thread_local=False)
        self._tried: set[Path | None] = set()
        self._plan()

    def _plan(self) -> None:
        self._context = Context(self.config, self._source)
        with self._context.inputs as self._inputs:
            self.plans, report = plan_studies(self._context, self.root)
        self.tables = {study: plan.tables for study, plan in self.plans.items() if plan.tables}
        self.parts = self.tables | report
        self.jobs = {job.key: job for job in walk(self.parts.values())}
        self._done: dict[str, bool] = {}

    def is_done(self, job: Job) -> bool:
        """As the store was when first asked, so that the whole graph is built from one view of it."""
        if job.key not in self._done:
            self._done[job.key] = self.stores.result(job).record() is not None
        return self._done[job.key]

    @property
    def left_out(self) -> list[str]:
        return [line for plan in self.plans.values() for line in plan.left_out]

    def out_of_date(self, target: str = ALL) -> list[str]:
        """The parts that a target has yet to publish. A target is `all` or a study."""
        parts = manifest.out_of_date(self.results, {part: job.key for part, job in self.parts.items()})
        return [part for part in parts if target in (ALL, part)]

    def steps_to_publish(self, target: str) -> list[str]:
        """Each study goes out when it is ready, unless that would replace a part of results in the earlier format."""
        parts = self.out_of_date(target)
        if target != ALL or not parts:
            return parts
        is_earlier = manifest.VERSION_1 in parts or manifest.is_version_1(self.results)
        return [*(part for part in parts if part in self.tables and not is_earlier), ALL]

    def jobs_left(self, target: str = ALL) -> list[Job]:
        """What is missing from the store is made only if something out of date needs it."""
        return walk((self.parts[part] for part in self.out_of_date(target) if part in self.parts), skip=self.is_done)

    def absent(self, jobs: Iterable[Job]) -> list[Hub | Url]:
        """What these jobs read that has yet to be downloaded."""
        sources = (each.source for job in jobs for each in job.outside_inputs if not each.present)
        return sorted(set(filter(None, sources)), key=lambda source: source.name)

    def to_try(self, target: str = ALL) -> list[Model]:
        return to_try(walk(job for study, job in self.tables.items() if target in (ALL, study)), self.jobs_left(target))

    def missing_software(self, studies: Iterable[str], in_conda_envs: bool) -> list[str]:
        return [] if in_conda_envs else [line for study in studies for line in self.plans[study].missing_packages]

    def lock(self) -> None:
        """Hold the results folder until this process ends, however it ends."""
        self.results.mkdir(parents=True, exist_ok=True)
        try:
            self._lock.acquire(timeout=1)  # `status` takes it for a moment
        except Timeout:
            raise InputError(f"another run is using {self.results}; wait for it, or choose another `results`") from None

    def room_needed(self, target: str = ALL) -> list[room.Need]:
        left = self.jobs_left(target)
        return room.needs(left, self.absent(left), self.config)

    def usage(self, more: Iterable[Job] = ()) -> list[Usage]:
        roots, jobs = dict.fromkeys([self.stores.store, self.stores.scratch]), [*self.jobs.values(), *more]
        return [Usage(root, self.results, jobs, self.stores) for root in roots]

    def start(self, target: str, in_conda_envs: bool, try_encoders: Callable[[Sequence[Model]], None]) -> None:
        """Download what the target's jobs lack, try their encoders, and plan again. The caller holds the lock."""
        keep_earlier_format(self.results)
        run_id(self.results)
        manifest.mark_unfinished(self.results, self.out_of_date())
        while True:
            self._inputs.save_pins()
            for usage in self.usage():
                usage.register(finished=not self.out_of_date())
            left = self.jobs_left(target)
            studies = [study for study, tables in self.tables.items() if tables in left]
            if missing := self.missing_software(studies, in_conda_envs):
                raise InputError(*missing)
            # A key may rest on a file that only a finished job reads, such as the revision of its model.
            if absent := self.absent(walk(self.tables[study] for study in studies)):
                from speechrepro.core.downloads.fetch import download_all

                download_all(absent, self.config["downloads"])
            elif untried := [model for model in self.to_try(target) if model.trial not in self._tried]:
                try_encoders(untried)
                self._tried |= {model.trial for model in untried}
            else:
                break
            self._plan()
            manifest.mark_unfinished(self.results, self.out_of_date())

    def schedule(self, parts: Mapping[str, Job], jobs: Iterable[Job]) -> Schedule:
        about = {"config": config_text(self.config), "notices": notices(self.plans)}
        return Schedule.of(self.config, jobs, parts, about)

    def what_finished(self, failures: Mapping[str, Failure]) -> dict[str, Job]:
        """The parts to publish once these jobs have failed for good. There are none if no study has any score."""
        self._done.clear()
        if any(job.key in failures for part, job in self.parts.items() if part not in self.tables):
            return {}  # the report itself failed
        parts = plan_what_finished(self._context, self.plans, failures, self.is_done)
        for usage in self.usage(parts.values()):
            usage.register()
        return parts if parts.keys() & self.tables.keys() else {}

    def finish(self) -> bool:
        """Whether everything is published. If so, what earlier configs used is given up, for `clean`."""
        if self.out_of_date():
            return False
        for usage in self.usage():
            usage.register(finished=True)
        return True


def keep_earlier_format(results: Path) -> None:
    if manifest.is_version_1(results):
        manifest.keep_version_1(results, STUDIES)


def mark_refused(results: Path) -> None:
    """After a run that stopped on bad input, the tables of the run before must not pass for its own."""
    if (results / "tables").is_dir() or (results / JOURNAL).exists():
        try:
            with FileLock(results / ".lock", blocking=False):
                keep_earlier_format(results)
                manifest.mark_unfinished(results, [ALL])
                (results / JOURNAL).unlink(missing_ok=True)
        except (Timeout, OSError):  # another run answers for the folder, or none can change it
            return
