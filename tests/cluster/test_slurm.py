"""The shipped profile on a real one-node SLURM, with its conda envs, from a launcher that has no torch."""

import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
import pytest
import yaml

pytestmark = pytest.mark.cluster

HERE = Path(__file__).parent
# The envs take minutes to build, so runs share them.
ENVS = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "speechrepro", "conda-envs")
# This cluster has no accounting database, and one small node.
FLAGS = ["--slurm-status-command", "squeue", "--slurm-init-seconds-before-status-checks", "2"]
FLAGS += ["--seconds-between-status-checks", "2", "--max-threads", "1", "--conda-prefix", str(ENVS)]

CANCELLED = ["retrieval_select", "speechglue_probe", "speechglue_synthesize", "transcription_decode"]


class Cluster:
    def __init__(self, folder, launcher, workflow):
        self.folder, self.launcher, self.workflow = folder, launcher, workflow
        self.env = os.environ | {"SLURM_CONF": f"{folder}/slurm.conf", "PATH": f"{folder}/bin:{os.environ['PATH']}"}

    def start(self, *flags, env=None):
        self.workflow.command()  # writes the config
        command = [self.launcher / "bin/snakemake", "--profile", "slurm", *FLAGS, "--configfile", "config.yaml", *flags]
        with (self.workflow.folder / "printed.txt").open("w") as printed:
            return subprocess.Popen(
                command, cwd=self.workflow.folder, env=self.env | (env or {}), stdout=printed, stderr=printed
            )

    def finish(self, process, code=0):
        ended = process.wait(timeout=2400)
        printed = (self.workflow.folder / "printed.txt").read_text()
        assert ended == code, printed[-8000:]
        return printed

    def cancel_one_job_each(self, rules, process):
        """Cancel each rule's first job as soon as it has opened its log."""
        waiting = set(rules)
        while waiting and process.poll() is None:
            queue = subprocess.check_output(["squeue", "-h", "-t", "R", "-o", "%i %k"], env=self.env, text=True)
            for job, rule in re.findall(r"(\d+) rule_(\w+?_[a-z]+)", queue):
                if rule in waiting and any(self.workflow.results.glob(f"logs/{rule}/**/*.log")):
                    subprocess.run(["scancel", job], env=self.env)
                    waiting.remove(rule)
            time.sleep(0.1)

    def jobs(self):
        fields = (
            r"JobState=(?P<state>\w+) Partition=(?P<partition>\w+) .*WcKey=gpu:(?P<gpus>\d),rule_(?P<rule>\w+?_[a-z]+)"
        )
        return pd.DataFrame(job.groupdict() for job in re.finditer(fields, (self.folder / "jobs.log").read_text()))


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, root, make_workflow, copy_project):
    launcher = tmp_path_factory.mktemp("launcher")
    subprocess.run([sys.executable, "-m", "venv", launcher], check=True)
    pins = ["--requirement", HERE / "launcher.txt", "--constraint", root / "constraints.txt"]
    subprocess.run([launcher / "bin/pip", "install", "--quiet", *pins], check=True)
    project = copy_project(tmp_path_factory.mktemp("project"))
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([HERE / "cluster.sh", "start", folder], check=True, stdout=subprocess.DEVNULL)
        try:
            yield Cluster(Path(folder), launcher, make_workflow(project, root=project))
        finally:
            subprocess.run([HERE / "cluster.sh", "stop", folder], check=True)


@pytest.fixture(scope="module")
def finished(cluster):
    """A whole run, offline after `download`, in which some jobs are cancelled and retried."""
    cluster.finish(cluster.start("--", "download"))
    process = cluster.start(env={"HF_HUB_OFFLINE": "1"})
    cluster.cancel_one_job_each(CANCELLED, process)
    cluster.finish(process)
    return cluster


def test_gpu_rules_get_one_gpu_and_no_other_job_gets_any(finished, root):
    jobs = finished.jobs()
    gpu_rules = set(yaml.safe_load((root / "profiles/slurm/config.yaml").read_text())["set-resources"])
    on_gpu = jobs["rule"].isin(gpu_rules)
    assert set(jobs["rule"][on_gpu]) == gpu_rules
    assert set(jobs["partition"][on_gpu] + jobs["gpus"][on_gpu]) == {"gpu1"}
    assert set(jobs["partition"][~on_gpu] + jobs["gpus"][~on_gpu]) == {"cpu0"}
    # The shortest jobs may end before the cancellation reaches them.
    cancelled = set(jobs.query("state != 'COMPLETED'")["rule"])
    assert {"speechglue_synthesize", "transcription_decode"} <= cancelled <= set(CANCELLED)


def test_the_tables_equal_a_local_runs(finished, make_workflow, tmp_path):
    local = make_workflow(tmp_path)
    # In the same envs: DeepSets' training and Whisper's search amplify the rounding of another release of torch.
    local.run("--sdm", "conda", "--conda-prefix", str(ENVS), cores=2)
    for name in ("speechglue", "speechglue_layers", "retrieval", "relations", "transcription", "recordings"):
        here, there = (pd.read_csv(run.results / f"tables/{name}.csv") for run in (local, finished.workflow))
        pd.testing.assert_frame_equal(here, there, rtol=0, atol=0.005, obj=name)
    assert "torch,2.10" in (finished.workflow.results / "tables/provenance.csv").read_text()


def test_without_the_profile_or_its_envs_nothing_is_redone(finished):
    assert not finished.workflow.planned()


def test_an_edit_under_src_takes_effect_inside_the_envs(finished):
    source = finished.workflow.root / "src/speechrepro/transcription/tables.py"
    source.write_text(source.read_text().replace('"bootstrap draws"', '"edited draws"'))
    before = len(finished.jobs())
    finished.finish(finished.start())
    assert list(finished.jobs()["rule"][before:]) == ["transcription_score"]
    assert "edited draws" in (finished.workflow.results / "tables/transcription_provenance.csv").read_text()


def test_a_job_that_cannot_use_its_gpu_fails_and_says_why(finished):
    finished.workflow.config["device"] = "auto"
    finished.workflow.config["speechglue"]["recognizer_sample"] = 3
    finished.finish(finished.start("--retries", "0", "--until", "speechglue_recognize"), code=1)
    logs = finished.workflow.results.glob("logs/speechglue_recognize/*.log")
    assert any("This job was given a GPU, but torch" in log.read_text() for log in logs)


def python_with(package):
    specs = [spec for spec in ENVS.glob("*.yaml") if spec.with_suffix("").is_dir()]
    wanted = next(text for file in HERE.parents[1].glob("envs/*.yaml") if package in (text := file.read_text()))
    return next(spec.with_suffix("") / "bin/python" for spec in specs if spec.read_text() == wanted)


def test_coqui_speaks_in_its_env(finished, root, tmp_path):
    command = [python_with("coqui-tts"), root / "tests/speechglue/coqui_check.py", tmp_path]
    assert subprocess.run(command, env=os.environ | {"PYTHONPATH": str(root / "src")}).returncode == 0


def test_ecapa_agrees_with_speechbrain_in_its_env(finished, root, tmp_path):
    python = python_with("speechbrain")
    subprocess.run([python, "-m", "pip", "install", "--quiet", "--target", tmp_path, "pytest"], check=True)
    command = [python, "-m", "pytest", "-q", "--confcutdir", root / "tests/models", root / "tests/models/test_ecapa.py"]
    env = os.environ | {"PYTHONPATH": f"{root / 'src'}:{tmp_path}"}
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    assert "skipped" not in done.stdout
