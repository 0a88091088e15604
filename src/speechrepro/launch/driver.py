"""Joins a planned run to Snakemake, from its start to the last lines on the terminal.

Only this module and slurm.py reach inside Snakemake. tests/cluster holds them to the release in constraints.txt.
"""

import atexit
import os
import pickle
import secrets
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from snakemake.deployment.conda import CondaEnvFileSpec
from snakemake.logging import logger
from snakemake.settings.types import DeploymentMethod
from snakemake.sourcecache import LocalSourceFile

from speechrepro.core import room
from speechrepro.core.errors import InputError
from speechrepro.core.failures import Failure
from speechrepro.core.files import write_json
from speechrepro.core.jobs import Schedule
from speechrepro.launch import BRIEF
from speechrepro.launch.display import Display, is_news
from speechrepro.launch.journal import BLOCKED, DONE, FAILED, JOURNAL, LEFT, Journal, log_name
from speechrepro.launch.slurm import Slurm
from speechrepro.launch.snapshot import import_from, remove_earlier, take_snapshot
from speechrepro.launch.status import failed_jobs
from speechrepro.launch.watcher import KILLED, Watcher, cause_in, list_entries
from speechrepro.models.model import Model
from speechrepro.report import manifest
from speechrepro.report.results import Results
from speechrepro.run import ALL, Run
from speechrepro.studies import STUDIES, headlines

ASKS_FOR_A_GPU = {"gpu", "gres", "slurm_extra"}
SIZES = ("mem", "runtime", "tmpdir", "disk", "cpus_per_task")


class Driver:
    """The Snakefile calls `prepare` for each target as the graph is built, and `begin` and `end` around the jobs."""

    def __init__(self, workflow: Any, run: Run) -> None:
        self._workflow, self._run = workflow, run
        self._in_conda_envs = DeploymentMethod.CONDA in workflow.deployment_settings.deployment_method
        self._brief = bool(os.environ.pop(BRIEF, "")) and not workflow.output_settings.dryrun
        self._snapshot: Path | None = None
        self._journal: Journal | None = None
        self._published = False
        for handler in logger.handlers if self._brief else ():
            if handler.name == "DefaultStreamHandler":  # Snakemake's log file still gets every line
                handler.addFilter(is_news)
        _say(*run.left_out, *run.missing_software(run.tables, self._in_conda_envs))
        self._give_back_idle_gpus()

    def _give_back_idle_gpus(self) -> None:
        """A rule whose jobs never compute on a GPU keeps only the sizes among what the profile sets for it."""
        jobs, device = self._run.jobs.values(), self._run.config["device"]
        idle = {job.stage.name for job in jobs} - {job.stage.name for job in jobs if job.cost.on_gpu(device)}
        by_rule = self._workflow.resource_settings._parsed_overwrite_resources
        for rule, asked in ((rule, by_rule[rule]) for rule in idle & by_rule.keys()):
            if any("gpu" in f"{name} {asked[name].raw}" for name in ASKS_FOR_A_GPU.intersection(asked)):
                by_rule[rule] = type(asked)({name: asked[name] for name in asked if name.startswith(SIZES)})

    def prepare(self, target: str) -> None:
        run = self._run
        if self._snapshot is None:
            run.lock()
            (run.results / JOURNAL).unlink(missing_ok=True)
            self._snapshot = take_snapshot(run.root, run.results)
            import_from(self._snapshot)
            for rule in self._workflow.rules:  # its script and its env are found from here
                rule.basedir = LocalSourceFile(self._snapshot / "rules")
            atexit.register(self._sum_up)
            needs = run.room_needed(target)
            room.check_room(needs)
            room.check_caches(self._on_slurm)
            _say(*room.describe(needs))
        run.start(target, self._in_conda_envs, self._try_encoders)
        self._published = not run.out_of_date()

    def _try_encoders(self, models: Sequence[Model]) -> None:
        """In a process of their own, since this one may have no torch, and the code may be the user's."""
        assert self._snapshot
        python, log = Path(sys.executable), self._run.results / "logs/trials.log"
        if self._in_conda_envs:
            env = CondaEnvFileSpec(LocalSourceFile(str(self._snapshot / "envs/encoders.yaml"))).get_conda_env(
                self._workflow
            )
            env.create()
            python = Path(env.address, "bin/python")
        log.parent.mkdir(exist_ok=True)
        _say(f"Trying {len(models)} model{'s' * (len(models) > 1)} on one example.")
        command = [str(python), str(self._snapshot / "scripts/try_encoders.py"), str(log)]
        if subprocess.run(command, input=pickle.dumps(models)).returncode:
            raise InputError("no job was started, since a model could not be tried")

    @property
    def _on_slurm(self) -> bool:
        return bool(self._workflow.executor_plugin.name == "slurm")

    def begin(self) -> None:
        """Jobs get the copy of the Snakefile, and a config that only names their schedule."""
        if self._snapshot is None:  # the target is `download`
            return
        run, workflow, executor = self._run, self._workflow, self._workflow.scheduler._executor
        workflow.config["schedule"] = schedule = self._save(run.schedule(run.parts, run.jobs_left()))
        write_json({"schedule": schedule}, config := Path(schedule).with_suffix(".json"))
        workflow.config_settings.configfiles, workflow.config_settings.config_args = [config], None
        executor.snakefile = str(self._snapshot / "Snakefile")

        jobs = {job.jobid: job for job in workflow.dag.needrun_jobs() if "key" in job.wildcards_dict}
        slurm = Slurm(executor, run.results) if self._on_slurm else None
        keys = {job.wildcards.key for job in jobs.values()}
        entries = list_entries(run, keys, [rule.name for rule in workflow.rules])
        self._journal = Journal(
            run.results, entries, workflow.resource_settings.cores or 1, slurm.name if slurm else ""
        )
        self._journal.save()
        if slurm:
            logs = {job.key: run.results / log_name(job.stage.name, job.key) for job in run.jobs.values()}
            kept, cancelled = slurm.take_over(logs)
            if kept or cancelled:
                _say(f"An earlier run left jobs behind: {len(kept)} taken over as they run, {cancelled} cancelled.")
        self._watcher = Watcher(run, self._journal, jobs, slurm)
        logger.addHandler(self._watcher)
        self._display = Display(self._journal, self._watcher.refresh, live=self._brief and sys.stderr.isatty())
        atexit.register(self._display.stop)

    def _save(self, schedule: Schedule) -> str:
        """Under a name of its own, since the jobs of a killed run still go by theirs."""
        assert self._snapshot
        schedule.save(file := self._snapshot.with_name(f"schedule-{secrets.token_hex(4)}.pickle"))
        return str(file)

    def end(self) -> None:
        if self._journal is None or self._snapshot is None:
            return
        self._display.stop()
        failed = self._workflow.scheduler.failed
        self._watcher.settle({job.wildcards_dict.get("key") for job in failed})
        self._published = self._run.finish()
        if self._published:
            remove_earlier(self._snapshot)
        elif failed and not self._journal.by_state()[LEFT]:
            self._published = self._publish_what_finished(self._journal, self._snapshot)

    def _publish_what_finished(self, journal: Journal, snapshot: Path) -> bool:
        """Snakemake's graph has no room for these few jobs, so they run here, in the env of the report's rules."""
        run = self._run
        last = next((job for job in self._workflow.dag.jobs if job.wildcards_dict.get("target") == ALL), None)
        failures = {
            entry.key: Failure(entry.label, entry.cause, os.path.relpath(journal.log_of(entry), run.results))
            for entry in journal.by_state()[FAILED]
        }
        while last and (parts := run.what_finished(failures)):
            _say("Scoring and reporting what has finished.")
            python = Path(last.conda_env.address, "bin/python") if self._in_conda_envs else Path(sys.executable)
            jobs = [job for job in parts.values() if not run.is_done(job)]
            schedule = run.schedule(parts, jobs)
            command = [str(python), str(snapshot / "scripts/finish_job.py"), self._save(schedule)]
            for job in jobs:
                (log := run.results / log_name(job.stage.name, job.key)).parent.mkdir(parents=True, exist_ok=True)
                if subprocess.run([*command, job.key, str(log)]).returncode:
                    if job.key in failures or job.stage.name in parts:  # one of the report's
                        return False
                    failures[job.key] = Failure(repr(job), cause_in(log) or KILLED, log_name(job.stage.name, job.key))
                    break
            else:
                manifest.publish(schedule, parts)
                for entry in journal.by_state()[BLOCKED]:
                    if any(job.stage.name == entry.stage for job in parts.values()):
                        entry.state = DONE
                journal.published_the_rest = True
                journal.save()
                return True
        return False

    def _sum_up(self) -> None:
        """At exit, so that it follows all that Snakemake says."""
        results = self._run.results
        if self._published:
            _say("", *headlines(Results(manifest.published_tables(results, STUDIES)[0])))
        failures = list(failed_jobs(self._journal)) if self._journal else []
        _say(*([""] if failures else []), *failures)
        if self._published:
            with_what = " with what did finish" if failures else ""
            _say("", f"The report{with_what} is {(results / 'report.html').resolve()}")
        elif self._journal:
            _say(
                "",
                f"{results} is unfinished. Finished work is kept, and `speechrepro status {results}` lists the rest.",
            )


def _say(*lines: str) -> None:
    for line in lines:
        print(line, file=sys.stderr, flush=True)
