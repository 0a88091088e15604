"""A cluster as its users meet it: no root, no espeak-ng program, and a launcher that has no torch."""

import io
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import pandas as pd
import pytest

HERE = Path(__file__).parent
USER = pwd.getpwnam("nobody")
# Conda, the envs and the downloads take minutes to make, so runs share them. The user cannot read root's home.
CACHE = Path(os.environ.get("CLUSTER_TEST_CACHE", "/var/cache/speechrepro-tests"))
CONDA, ENVS, LAUNCHER, DOWNLOADS = (CACHE / name for name in ("conda", "conda-envs", "launcher", "downloads"))
IN_ENVS = ["--conda-prefix", str(ENVS), "--max-threads", "1"]
PATIENCE_SECONDS = 1200
RULE_AND_KEY = r"rule_(?P<rule>\w+)_wildcards_(?P<key>[0-9a-f]+)"


def as_root(*command, **options):
    return subprocess.run(command, check=True, umask=0o022, **options)


def give_to_user(folder):
    as_root("chown", "--recursive", "--no-dereference", f"{USER.pw_uid}:{USER.pw_gid}", folder)


class User:
    """Runs programs without root. Its PATH has the launcher, conda, and every system program but espeak."""

    def __init__(self, folder):
        self.home, programs = folder / "home", folder / "programs"
        self.home.mkdir()
        give_to_user(self.home)
        programs.mkdir()
        for program in Path("/usr/bin").iterdir():
            if "espeak" not in program.name:
                (programs / program.name).symlink_to(program)
        path = [folder / "cluster/bin", LAUNCHER / "bin", CONDA / "condabin", programs]
        roots_own = ("XDG_", "CONDA", "SLURM_", "PYTHONPATH", "HF_HOME", "TMPDIR")
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(roots_own)}
        self.env |= {"HOME": str(self.home), "USER": USER.pw_name, "LOGNAME": USER.pw_name}
        self.env |= {"PATH": os.pathsep.join(map(str, path)), "SLURM_CONF": str(folder / "cluster/slurm.conf")}

    def start(self, *command, cwd=None, env=None, stdout=subprocess.PIPE):
        who = {"user": USER.pw_uid, "group": USER.pw_gid, "extra_groups": [], "start_new_session": True}
        where = {"cwd": cwd or self.home, "env": self.env | (env or {})}
        return subprocess.Popen(command, **who, **where, stdout=stdout, stderr=subprocess.STDOUT, text=True)

    def run(self, *command, codes=(0,), **options):
        """All that it printed."""
        process = self.start(*command, **options)
        printed = process.communicate(timeout=PATIENCE_SECONDS)[0]
        assert process.returncode in codes, printed[-8000:]
        return printed


class Snakemake:
    """One start of Snakemake, in the background."""

    def __init__(self, user, folder, flags, env):
        self.log = folder / f"printed-{len(list(folder.glob('printed-*')))}.txt"
        with self.log.open("w") as log:
            self.process = user.start(
                "snakemake", "--configfile", "config.yaml", *flags, cwd=folder, env=env, stdout=log
            )

    def until(self, condition):
        """The first true value of `condition()`, which must come while the run lasts."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not (found := condition()):
            assert self.process.poll() is None and time.monotonic() < deadline, self.log.read_text()[-3000:]
            time.sleep(0.3)
        return found

    def finish(self, code=0):
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(PATIENCE_SECONDS)
        printed = self.log.read_text()
        assert self.process.returncode == code, printed[-8000:]
        return printed

    def kill(self):
        """With its local jobs, as when the login node reboots."""
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()


class Project:
    """The user's own copy of the project. Change `config`, then call `start`."""

    def __init__(self, user, workflow):
        self.user, self._workflow, self.started = user, workflow, []
        self.folder, self.results, self.config = workflow.folder, workflow.results, workflow.config
        self.config |= {"downloads": str(DOWNLOADS), "device": "auto"}
        give_to_user(self.folder)

    def start(self, *flags, env=None):
        self._workflow.command()  # writes the config
        self.started.append(Snakemake(self.user, self.folder, flags, {"HF_HUB_OFFLINE": "1"} | (env or {})))
        return self.started[-1]

    def start_on_slurm(self, *flags, env=None):
        return self.start("--profile", "slurm", *IN_ENVS, *flags, env=env)

    def start_here(self):
        return self.start("--cores", "1", "--sdm", "conda", *IN_ENVS)

    def download(self):
        self.start_on_slurm("--", "download", env={"HF_HUB_OFFLINE": "0"}).finish()

    def table(self, name):
        return pd.read_csv(self.results / f"tables/{name}.csv")


class Slurm:
    """The cluster as its administrator sees it. Jobs are the workflow's alone, each with its rule and key."""

    def __init__(self, folder):
        self.env = os.environ | {"SLURM_CONF": str(folder / "slurm.conf")}

    def call(self, *command):
        return subprocess.check_output(command, env=self.env, text=True)

    def _jobs(self, command, columns):
        jobs = pd.read_csv(io.StringIO(self.call(*command)), sep="|", names=[*columns, "comment"], dtype=str)
        return jobs.join(jobs["comment"].str.extract(RULE_AND_KEY)).dropna(subset="key")

    def queue(self):
        return self._jobs(["squeue", "--noheader", "--format", "%i|%T|%N|%k"], ["id", "state", "node"])

    def history(self):
        """A row for each time that a job was queued, so two for one that was requeued."""
        columns = ["id", "state", "user", "partition", "node", "start", "end", "asked"]
        fields = "JobIDRaw,State,User,Partition,NodeList,Start,End,ReqTRES,Comment"
        command = ["sacct", "--allusers", "--allocations", "--duplicates", "--noheader", "--parsable2"]
        jobs = self._jobs([*command, "--starttime", "now-1days", "--format", fields], columns)
        jobs["state"] = jobs["state"].str.split().str[0]  # CANCELLED by 65534
        jobs["gpus"] = jobs["asked"].str.extract(r"gres/gpu=(\d+)")[0].fillna("0").astype(int)
        times = {name: pd.to_datetime(jobs[name], format="ISO8601", errors="coerce") for name in ("start", "end")}
        return jobs.assign(**times)

    def cancel(self, job):
        self.call("scancel", job.id)

    def preempt(self, job):
        """A node has one core, so an urgent job there displaces just this one. SLURM requeues it."""
        self.call("sbatch", "--partition", "urgent", "--nodelist", job.node, "--output", os.devnull, "--wrap", "true")

    def preempt_finally(self, job):
        self.call("scontrol", "update", f"JobId={job.id}", "Requeue=0")
        self.preempt(job)


@pytest.fixture(scope="session")
def site(request):
    """A folder that the user can enter, unlike pytest's own. It is kept after a failure."""
    folder, umask = Path(tempfile.mkdtemp(prefix="speechrepro-cluster-", dir="/tmp")), os.umask(0o022)
    folder.chmod(0o755)
    yield folder
    os.umask(umask)
    if not request.session.testsfailed:
        shutil.rmtree(folder)


@pytest.fixture(scope="session")
def user(site, root, copy_project):
    """With the launcher and the envs installed. Root builds them, since it has this machine's settings for pip."""
    DOWNLOADS.mkdir(parents=True, exist_ok=True)
    give_to_user(DOWNLOADS)
    if not (CONDA / "condabin/conda").exists():
        packages = ["conda", f"python={(root / '.python-version').read_text().strip()}"]
        as_root("micromamba", "create", "--yes", "--quiet", "--prefix", CONDA, "--channel", "conda-forge", *packages)
    if not (LAUNCHER / "bin/pip").exists():
        as_root(CONDA / "bin/python", "-m", "venv", LAUNCHER)
    installed = copy_project(site / "installed")
    for name in ("pyproject.toml", "hatch_build.py", "README.md"):
        shutil.copy(root / name, installed)
    install = [LAUNCHER / "bin/pip", "install", "--quiet", "--constraint", root / "constraints.txt"]
    as_root(*install, "--requirement", HERE / "launcher.txt")
    as_root(*install, "--no-deps", "--editable", installed)
    build = [LAUNCHER / "bin/snakemake", "--cores", "1", "--sdm", "conda", *IN_ENVS, "--conda-create-envs-only"]
    env = os.environ | {"PATH": f"{CONDA / 'condabin'}{os.pathsep}{os.environ['PATH']}"}
    as_root(*build, "--configfile", root / "tests/workflow/tiny.yaml", cwd=installed, env=env)
    return User(site)


@pytest.fixture(scope="session")
def python_of(user, root):
    """The Python of one of envs/, by its name."""

    def python(name):
        wanted = (root / f"envs/{name}.yaml").read_text()
        return next(spec.with_suffix("") / "bin/python" for spec in ENVS.glob("*.yaml") if spec.read_text() == wanted)

    return python


@pytest.fixture(scope="session")
def slurm(site):
    as_root(HERE / "cluster.sh", "start", site / "cluster", stdout=subprocess.DEVNULL)
    yield Slurm(site / "cluster")
    as_root(HERE / "cluster.sh", "stop", site / "cluster")


@pytest.fixture(scope="session")
def make_project(user, slurm, make_workflow, copy_project):
    """`make_project(name, ["retrieval"])` starts from those sections of tests/workflow/tiny.yaml."""
    projects = []

    def make(name, studies=None):
        folder = copy_project(user.home / name)
        projects.append(Project(user, make_workflow(folder, studies, root=folder)))
        return projects[-1]

    yield make
    for project in projects:
        for run in project.started:
            run.kill()
