# Shared paths, parameters and resources.

import functools
import json
import math
from contextlib import contextmanager

from snakemake.settings.types import DeploymentMethod

from speechrepro.core import ownership
from speechrepro.core.errors import InputError
from speechrepro.core.fingerprint import code_hash
from speechrepro.core.downloads import Folder, local_folder, marker_path
from speechrepro.studies import missing_software

HISTORY = Path(".snakemake")
LOCKS = []
PLANNED = set()  # the rules that this run starts


@contextmanager
def stopping_on_bad_input():
    try:
        yield
    except InputError as error:
        sys.exit(f"Error: {error}")


def missing_for(studies):
    in_conda_envs = DeploymentMethod.CONDA in workflow.deployment_settings.deployment_method
    return missing_software([PLANS[study] for study in studies], in_conda_envs)


def check_run():
    """Say what is left out. Cluster jobs read these files again, and stay quiet."""
    if workflow.is_main_process:
        ownership.check_history(RESULTS, HISTORY)
        for line in LEFT_OUT + missing_for(RUNNING):
            print(line, file=sys.stderr)


def start_run():
    with stopping_on_bad_input():
        LOCKS.append(ownership.claim(RESULTS, HISTORY))
        PLANNED.update(job.rule.name for job in workflow.dag.needrun_jobs())
        if missing := missing_for(study for study in RUNNING if any(name.startswith(study) for name in PLANNED)):
            raise InputError(*missing)


def logged(name):
    return f"{RESULTS}/logs/{name}.log"


def timed(name):
    return f"{RESULTS}/benchmarks/{name}.tsv"


def for_job(value, wildcards):
    return value(wildcards) if callable(value) else value


def step(script, settings=None):
    """A rule's one param. Snakemake hashes neither a script's imports nor paths, and misses params that swap values."""
    code = functools.cache(lambda: code_hash(ROOT / "scripts" / script))

    def param(wildcards):
        in_key_order = json.dumps(for_job(settings, wildcards) or {}, sort_keys=True, default=str)
        return {"settings": json.loads(in_key_order), "code": code()}

    return param


def memory(megabytes):
    return lambda wildcards, attempt: math.ceil(for_job(megabytes, wildcards) * 1.5 ** (attempt - 1))


def minutes(expected):
    longest = config["longest_job_minutes"]
    return lambda wildcards, attempt: min(math.ceil(max(for_job(expected, wildcards), 5) * attempt), longest)


def is_remote(source):
    return not isinstance(source, Folder)


def fetched(source):
    """A rule's input for a model or corpus. A download is held to its record, so its date never matters."""
    return [ancient(str(marker_path(source, config["downloads"])))] if is_remote(source) else source.files()


def folder_of(source):
    return str(local_folder(source, config["downloads"]))
