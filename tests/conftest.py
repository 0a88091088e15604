import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
import yaml
from hypothesis import settings

ROOT = Path(__file__).parents[1]
DOWNLOADS = ROOT / "downloads"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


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
    from speechrepro.core.downloads import local_folder, model_source
    from speechrepro.core.downloads.fetch import download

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


class Workflow:
    """Drives Snakemake in a working directory of its own. Change `config`, then call `run` or `planned`."""

    def __init__(self, folder, studies=None, root=ROOT):
        self.folder, self.root, self.results = Path(folder), root, Path(folder) / "results"
        tiny = yaml.safe_load((ROOT / "tests/workflow/tiny.yaml").read_text())
        sections = {key: value for key, value in tiny.items() if isinstance(value, dict)}
        self.config = {"results": "results", "downloads": str(DOWNLOADS), "device": "cpu"}
        self.config |= {study: sections[study] for study in (sections if studies is None else studies)}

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

    def planned(self, *flags, targets=()):
        """How many jobs of each rule a dry run plans, leaving out downloads and bare targets."""
        names = re.findall(r"^(?:local)?rule (\w+_\w+):", self.run("-n", *flags, targets=targets).stdout, re.MULTILINE)
        return Counter(name for name in names if name != "download_source")


@pytest.fixture(scope="session")
def make_workflow():
    """`make_workflow(folder, ["retrieval"])` starts from those sections of tests/workflow/tiny.yaml."""
    return Workflow
