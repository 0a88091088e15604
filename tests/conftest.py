import json
import os
import pickle
import re
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path
from pkgutil import resolve_name

import pytest
import yaml
from hypothesis import settings

from speechrepro.core.config import load_config
from speechrepro.core.downloads import local_folder, model_source
from speechrepro.core.downloads.fetch import download, download_all
from speechrepro.core.files import read_json, write_json
from speechrepro.core.inputs import FileCache
from speechrepro.core.jobs import walk
from speechrepro.core.store import Stores
from speechrepro.core.study import Context
from speechrepro.core.worker import Work
from speechrepro.models.encoders.trials import to_try

ROOT = Path(__file__).parents[1]
DOWNLOADS = ROOT / "downloads"

if not shutil.which("nvidia-smi"):
    os.environ["TRITON_INTERPRET"] = "1"  # before anything imports Triton

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--rounds", type=int, default=3, help="of changes in tests/workflow/test_histories.py")
    parser.addoption("--seed", type=int, default=0, help="of those changes")


@pytest.fixture(scope="session")
def root():
    return ROOT


@pytest.fixture(scope="session")
def shared():
    """Real data and reference answers, which lie beside the checkout for those who have them."""
    folder = ROOT.parent / "shared"
    if not folder.is_dir():
        pytest.skip("../shared is absent")
    return folder


@pytest.fixture(scope="session")
def fetch():
    """The local folder of a hub model, given its name or Source."""

    def folder(source):
        source = model_source(source) if isinstance(source, str) else source
        download(source, DOWNLOADS)
        return local_folder(source, DOWNLOADS)

    return folder


@pytest.fixture(scope="session")
def copy_project():
    def copy(folder):
        for name in ("config", "envs", "profiles", "rules", "scripts", "src"):
            shutil.copytree(ROOT / name, folder / name)
        shutil.copy(ROOT / "Snakefile", folder)
        (folder / "slurm").symlink_to("profiles/slurm")
        return folder

    return copy


def tiny_config(studies):
    tiny = yaml.safe_load((ROOT / "tests/workflow/tiny.yaml").read_text())
    sections = {key: value for key, value in tiny.items() if isinstance(value, dict)}
    config = {"results": "results", "downloads": str(DOWNLOADS), "device": "cpu"}
    return config | {study: sections[study] for study in (sections if studies is None else studies)}


class Lab:
    """Runs a study's jobs in this process, without Snakemake. Change `config`, then call `plan` or `run`."""

    def __init__(self, folder, studies=None):
        self.folder, self.results = Path(folder), Path(folder) / "results"
        self.config = tiny_config(studies) | {"results": str(self.results), "scratch": str(self.folder / "scratch")}
        self.made, self.items = Counter(), Counter()

    def context(self):
        known = [key for key, value in self.config.items() if isinstance(value, dict)]
        known += [file.stem for file in ROOT.glob("config/schemas/*.yaml") if file.stem not in ("config", *known)]
        (self.folder / "config.yaml").write_text(yaml.safe_dump(self.config, sort_keys=False, allow_unicode=True))
        return Context(load_config(self.config, ROOT / "config", known, [self.folder / "config.yaml"]))

    def plan(self, study):
        with (context := self.context()).inputs:
            return resolve_name(f"speechrepro.{study}.plan:plan_study")(context)

    def run(self, study):
        """The folder of the study's last result. `made` then counts the jobs that ran, and `items` what they made."""
        tables, config = self.plan(study).tables, self.context().config
        if absent := {each.source for job in walk([tables]) for each in job.outside_inputs if not each.present}:
            download_all(absent, config["downloads"])
            tables = self.plan(study).tables
        if untried := to_try(walk([tables]), ()):
            resolve_name("speechrepro.models.encoders.trying:try_encoders")(untried)
            tables = self.plan(study).tables
        self.made, self.items = Counter(), Counter()
        return self.make(tables, config)

    def make(self, job, config=None):
        config = config or self.context().config
        stores = Stores.of(config)
        if stores.result(job).record() is None:
            for each in job.upstream():
                self.make(each, config)
            Work(pickle.loads(pickle.dumps(job)), stores, FileCache(config["results"]), config["device"]).run()
            self.made[job.stage.name] += 1
            self.items += Counter({job.stage.name: stores.result(job).record().get("items made", 0)})
        return stores.result(job).folder


@pytest.fixture(scope="session")
def make_lab():
    """`make_lab(folder, ["retrieval"])` starts from those sections of tests/workflow/tiny.yaml."""
    return Lab


@pytest.fixture(scope="session")
def golden():
    """Holds a stage's output on a tiny input to tests/golden/. Only a new version may change it."""

    def check(stage, values, rtol=1e-3, atol=1e-6):
        file = ROOT / "tests/golden" / f"{stage.name}.json"
        values = json.loads(json.dumps(values, default=lambda array: array.tolist()))
        kept = read_json(file) if file.exists() else {"version": None}
        if kept["version"] != stage.version:
            assert os.environ.get("UPDATE_GOLDEN"), f"{stage.name} has a new version: run `make fingerprints`"
            write_json(kept := {"version": stage.version, "values": values}, file)
        expected, found = (dict(_leaves(each)) for each in (kept["values"], values))
        numbers = {name: each for name, each in expected.items() if type(each) in (int, float)}
        close = {name: pytest.approx(each, rel=rtol, abs=atol, nan_ok=True) for name, each in numbers.items()}
        assert found == expected | close, (
            f"the output of {stage.name} has moved. If that is meant, raise its version and run `make fingerprints`"
        )

    return check


def _leaves(value, path=""):
    if isinstance(value, dict | list):
        for name, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(each, f"{path}/{name}")
    else:
        yield path, value


class Workflow:
    """Drives Snakemake in a working directory of its own. Change `config`, then call `run` or `planned`."""

    def __init__(self, folder, studies=None, root=ROOT):
        self.folder, self.root, self.results = Path(folder), root, Path(folder) / "results"
        self.config = tiny_config(studies)

    def command(self, *flags, targets=(), cores=1):
        (self.folder / "config.yaml").write_text(yaml.safe_dump(self.config, sort_keys=False, allow_unicode=True))
        snakemake = [sys.executable, "-m", "snakemake", "--snakefile", str(self.root / "Snakefile")]
        return [*snakemake, "--cores", str(cores), *flags, "--configfile", "config.yaml", "--", *targets]

    def run(self, *flags, targets=(), cores=1, check=True, env=None):
        """The finished process, with everything that it printed in `stdout`."""
        done = subprocess.run(
            self.command(*flags, targets=targets, cores=cores),
            cwd=self.folder,
            env=os.environ | (env or {}),
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        assert done.returncode == 0 or not check, done.stdout[-6000:]
        return done

    @staticmethod
    def speechrepro_command(*arguments):
        program = "import sys; from speechrepro.cli import main; sys.exit(main())"
        return [sys.executable, "-c", program, *map(str, arguments)]

    def speechrepro(self, *arguments, prefix=(), stdout=subprocess.PIPE):
        """The command of this copy of the project, in the working directory."""
        self.command()  # writes the config
        env = os.environ | {"PYTHONPATH": str(self.root / "src")}
        command = [*prefix, *self.speechrepro_command(*arguments)]
        return subprocess.run(command, cwd=self.folder, env=env, stdout=stdout, stderr=subprocess.PIPE, text=True)

    def planned(self, *flags, targets=()):
        """How many jobs of each stage a dry run plans."""
        printed = self.run("-n", *flags, targets=targets).stdout
        return Counter({rule: int(count) for rule, count in re.findall(r"^(\w+_\w+) +(\d+)$", printed, re.MULTILINE)})


@pytest.fixture(scope="session")
def make_workflow():
    """`make_workflow(folder, ["retrieval"])` starts from those sections of tests/workflow/tiny.yaml."""
    return Workflow
