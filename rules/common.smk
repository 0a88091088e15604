# Plans the run, and gives rules what they share. A rule's one wildcard is its job's key, so Snakemake need only ask
# whether a result exists.

from contextlib import contextmanager

from speechrepro.core.config import from_command_line, load_config, read_yaml
from speechrepro.core.errors import InputError, naming_disk_faults
from speechrepro.core.jobs import Schedule
from speechrepro.core.store import RECORD, Stores


@contextmanager
def stopping_on_bad_input():
    try:
        with naming_disk_faults():
            yield
    except InputError as error:
        if not workflow.output_settings.dryrun:
            mark_refused(RESULTS)
        sys.exit(f"Error: {error}")


if workflow.is_main_process:
    from speechrepro.launch.driver import Driver
    from speechrepro.run import ALL, Run, mark_refused
    from speechrepro.studies import STUDIES

    RESULTS = Path(str(config.get("results", read_yaml(ROOT / "config/config.yaml")["results"]))).expanduser()
    if any(argument.startswith("--delete-a") for argument in sys.argv):
        sys.exit("Error: --delete-all-output would delete work that other runs share. Use `speechrepro clean`.")
    with stopping_on_bad_input():
        # Snakemake's own reading of the files has lost what was typed: `no` is false there, and `1.10` is 1.1.
        AMENDED = from_command_line(workflow.config_settings.config or {})
        config.update(load_config(AMENDED, ROOT / "config", STUDIES, workflow.config_settings.configfiles))
        PLANNED = RUN = Run(dict(config), ROOT)
    DRIVER = Driver(workflow, RUN)
else:  # a cluster job reads the run's copy of these files
    PLANNED, RUN = Schedule.load(config["schedule"]), None
    config.update(PLANNED.config)

RESULTS = Path(config["results"])
STORES = Stores.of(config)
STUDIES_NAMED = [path.stem for path in sorted(ROOT.glob("rules/*.smk")) if path.stem in PLANNED.parts]


wildcard_constraints:
    key="[0-9a-f]+",


def job_of(wildcards):
    return PLANNED.jobs[wildcards.key]


def job_label(wildcards):
    return repr(job_of(wildcards))


def job_threads(wildcards):
    return job_of(wildcards).cost.threads


def job_memory(wildcards, attempt):
    return round(job_of(wildcards).cost.host_megabytes(config["device"], attempt))


def job_minutes(wildcards, attempt):
    return min(job_of(wildcards).minutes(config["device"]) * attempt, config["longest_job_minutes"])


def env_by_code(ending, env, otherwise):
    """`env` for a job that runs code whose name has this ending."""

    def chosen(wildcards):
        needs_it = any(target.endswith(ending) for target in job_of(wildcards).code)
        return f"../envs/{env if needs_it else otherwise}"

    return chosen


def result(path, scratch=False):
    """A rule's output: the record that ends its result. `update` keeps Snakemake from deleting another run's."""
    return update(f"{STORES.scratch if scratch else STORES.store}/{path}/{RECORD}")


def is_running():
    """False where Snakemake wants the whole graph: to draw it, to build the envs, or for its own report."""
    return workflow.executor_plugin is not None


def record_of(job):
    record = str(STORES.result(job).folder / RECORD)
    if RUN and is_running() and not RUN.is_done(job) and Path(record).exists():
        workflow.dag.forcefiles.add(record)  # the result has lost a file
    return record


def stored(path):
    """A rule's input, `STAGE/{name}`: the results that its job reads under that name. A finished job needs none."""
    stage, name = (part.strip("{}") for part in Path(path).parts)

    def records(wildcards):
        job = job_of(wildcards)
        if RUN and is_running() and RUN.is_done(job):
            return []
        return [record_of(each) for each in job.upstream(name) if stage in ("*", each.stage.name)]

    return records


def published(target):
    """A target's input: the steps that publish what is out of date. Each study's tables go out when they are ready."""

    def steps(wildcards):
        if not is_running():
            return [f"{RESULTS}/.published/{target}"]
        if not workflow.dryrun:
            with stopping_on_bad_input():
                DRIVER.prepare(target)
        elif absent := RUN.absent(RUN.jobs_left(target)):
            print(f"A run first makes {len(absent)} downloads, and then plans again.", file=sys.stderr)
        markers = [f"{RESULTS}/.published/{step}" for step in RUN.steps_to_publish(target)]
        workflow.dag.forcefiles.update(markers)
        return markers or ancient(f"{RESULTS}/manifest.json")

    return steps


def parts_to_publish(wildcards):
    parts = RUN.out_of_date(wildcards.target) if is_running() else RUN.parts
    return [part for part in parts if part in RUN.parts and wildcards.target in (ALL, part)]


def files_for_snakemakes_report(wildcards):
    categories = {"report.html": "Report", "tables/c[ol]*.csv": "Verdicts", "figures/*.pdf": "Figures"}
    found = [(file, category) for pattern, category in categories.items() for file in sorted(RESULTS.glob(pattern))]
    return (
        [] if is_running() or RUN.out_of_date() else [report(str(file), category=category) for file, category in found]
    )
