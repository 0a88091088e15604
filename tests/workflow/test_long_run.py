"""What a run does about failures and edits while it goes, and what it tells the user."""

import os
import re
import subprocess
import time

import pandas as pd
import pytest

from speechrepro import __version__
from speechrepro.core.jobs import CUDA_MEGABYTES


@pytest.fixture
def workflow(tmp_path, copy_project, make_workflow):
    workflow = make_workflow(tmp_path, ["speechglue"], copy_project(tmp_path))
    systems = {"fbank": {"kind": "fbank"}, "phonemes": {"kind": "phonemes"}}
    workflow.config["speechglue"] |= {"systems": systems, "recognizer": None, "probes": ["weighted"]}
    return workflow


def test_a_run_goes_by_what_it_started_with_and_publishes_what_finished(workflow):
    source = workflow.root / "src/speechrepro"
    fbank = source / "models/encoders/fbank.py"
    whole = fbank.read_text()
    fbank.write_text(whole + '\n\ndef Fbank(*arguments, **options):\n    raise ValueError("<no> frames")\n')
    published = workflow.root / "config/published/speechglue.csv"
    edited = [workflow.folder / "config.yaml", workflow.root / "scripts/run_job.py", published]
    edited += [source / "speechglue/tables.py", source / "speechglue/report.py", source / "core/worker.py"]

    workflow.command()
    kept = {file: file.read_text() for file in edited}
    env = os.environ | {"PYTHONPATH": str(workflow.root / "src")}
    command = workflow.speechrepro_command("run", "config.yaml", "--cores", "1")
    with subprocess.Popen(command, cwd=workflow.folder, env=env, stderr=subprocess.PIPE, text=True) as run:
        while not any(workflow.results.glob("logs/*/*.log")) and run.poll() is None:
            time.sleep(0.1)
        assert "has been going for" in workflow.speechrepro("status").stdout
        for file in edited:
            file.write_text("[ broken")
        printed = run.communicate()[1]
    for file, text in kept.items():
        file.write_text(text)

    assert run.returncode == 1
    assert len(printed.splitlines()) < 40, printed
    assert re.search(r"\d+ of \d+ jobs done.*; about \d+ \w+ left", printed)
    failure = r"Failed: speechglue_\w+ sst2 fbank\n  ValueError: <no> frames\n  log: (\S+)\n"
    assert (ending := re.search(failure + r"\nThe report with what did finish", printed)), printed
    assert "Traceback" in (workflow.folder / ending[1]).read_text()
    status = workflow.speechrepro("status", "results").stdout
    assert re.search(failure, status)
    assert "has failed in part" in status
    partial = pd.read_csv(workflow.results / "tables/speechglue.csv").query("headline").set_index("system")["value"]
    assert partial.isna().to_dict() == {"fbank": True, "phonemes": False, "chance": False}
    assert re.search(rf"phonemes +{partial['phonemes']:.1f}", printed)
    assert "&lt;no&gt; frames" in (workflow.results / "report.html").read_text()
    assert workflow.speechrepro("check").returncode == 2
    assert "failures.csv" in (workflow.results / "UNFINISHED.txt").read_text()

    fbank.write_text(whole)
    assert workflow.planned()["speechglue_probe"] == 1
    assert workflow.speechrepro("run", "config.yaml").returncode == 0
    mended = pd.read_csv(workflow.results / "tables/speechglue.csv").query("headline").set_index("system")["value"]
    assert (mended["phonemes"], mended.isna().any()) == (partial["phonemes"], False)
    assert not [*workflow.results.glob("UNFINISHED.txt"), *workflow.results.glob("tables/failures.csv")]
    assert "has finished" in workflow.speechrepro("status").stdout
    assert len([*workflow.results.glob(".snapshots/*")]) == 1


def asked_for(workflow, device):
    """Each rule's resources under the shipped profile."""
    workflow.config["device"] = device
    flags = ["--profile", str(workflow.root / "profiles/slurm"), "--executor", "local", "--sdm", "env-modules"]
    for rule in workflow.root.glob("rules/*.smk"):  # a message takes the place of a job's description
        rule.write_text(rule.read_text().replace('    message:\n        "{params.job}"\n', ""))
    jobs = re.findall(r"(?ms)^(?:local)?rule (\w+):.*?resources: (.*?)$", workflow.run("-n", *flags).stdout)
    return {rule: dict(re.findall(r"(\w+)=([^,]+)", resources)) for rule, resources in jobs}


def test_only_jobs_that_compute_on_a_gpu_hold_one_and_they_get_memory_for_cuda(tmp_path, copy_project, make_workflow):
    workflow = make_workflow(tmp_path, root=copy_project(tmp_path))
    auto, cpu = asked_for(workflow, "auto"), asked_for(workflow, "cpu")
    on_gpu = {rule for rule in auto if "gpu" in auto[rule]}
    assert on_gpu >= {"speechglue_probe", "speechglue_recognize", "retrieval_embed", "transcription_decode"}
    assert {auto[rule]["slurm_partition"] for rule in on_gpu} == {"gpu"}
    assert auto["speechglue_synthesize"] == cpu["speechglue_synthesize"], "Piper computes on the CPU"
    assert {(each.get("gpu"), each["slurm_partition"]) for each in cpu.values()} == {(None, "cpu")}
    for rule in ("retrieval_embed", "transcription_decode"):
        assert int(auto[rule]["mem_mb"]) == pytest.approx(int(cpu[rule]["mem_mb"]) + CUDA_MEGABYTES, abs=2)


def test_the_version(workflow):
    assert workflow.speechrepro("--version").stdout == f"speechrepro {__version__}\n"
