"""What only the conda envs have the packages for, run as the cluster's user."""

import shutil
import subprocess
import sys

import pytest

pytestmark = pytest.mark.cluster


@pytest.fixture(scope="module")
def run_in(user, python_of, site, root):
    """Runs an env's Python in a copy of the source and its tests, with pytest at hand."""
    copy = site / "checks"
    for name in ("src", "tests"):
        shutil.copytree(root / name, copy / name)
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "--quiet", "--target", copy / "pytest", "pytest"], check=True
    )
    env = {"PYTHONPATH": f"{copy / 'src'}:{copy / 'pytest'}", "OMP_NUM_THREADS": "1"}
    return lambda name, *arguments: user.run(python_of(name), *arguments, cwd=copy / "tests", env=env)


def test_coqui_speaks_in_its_env(run_in, user):
    run_in("synthesis", "speechglue/coqui_check.py", user.home / "coqui")


def test_ecapa_agrees_with_speechbrain_in_its_env(run_in, user):
    flags = ["-q", "-p", "no:cacheprovider", "--basetemp", user.home / "ecapa", "--confcutdir", "models"]
    assert "skipped" not in run_in("encoders", "-m", "pytest", *flags, "models/test_ecapa.py")
