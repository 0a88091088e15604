"""A results folder and downloads that the first release really made, opened and run again by this one."""

import io
import shutil
import subprocess

import pandas as pd
import pytest

from speechrepro.core.files import file_sha256

RELEASE = "5c976d3"
SEARCH = ["search", "results", "f020-00", "speaker=same", "pitch=higher", "--csv"]


@pytest.fixture(scope="module")
def released(tmp_path_factory, make_workflow, root):
    archive = subprocess.run(["git", "-C", root, "archive", RELEASE], capture_output=True)
    if archive.returncode:
        pytest.skip("this checkout lacks the first release's commit")
    project = tmp_path_factory.mktemp("released")
    subprocess.run(["tar", "-x", "-C", project], input=archive.stdout, check=True)
    for file in project.glob("src/**/*.py"):  # PyAV has since dropped this argument
        file.write_text(file.read_text().replace(', metadata_errors="ignore"', ""))
    workflow = make_workflow(tmp_path_factory.mktemp("work"), root=project)
    workflow.config["retrieval"]["experiments"] = ["scales"]
    workflow.config["retrieval"]["corpora"]["msp_podcast"] = {"format": "msp_podcast"}
    workflow.config["speechglue"] |= {"systems": {"phonemes": {"kind": "phonemes"}}, "recognizer": None}
    workflow.config["transcription"] |= {"demo_recordings": 1, "degradations": {}}
    workflow.run(env={"PYTHONPATH": str(project / "src")})
    return workflow


@pytest.fixture
def workflow(released, make_workflow, tmp_path):
    shutil.copytree(released.results, tmp_path / "results")
    workflow = make_workflow(tmp_path)
    workflow.config = released.config
    return workflow


def contents(folder):
    kept = ("report.html", "tables", "figures", "latex", "speechglue", "retrieval", "transcription")
    files = (file for name in kept for file in (folder / name, *(folder / name).rglob("*")) if file.is_file())
    return {file.relative_to(folder): file_sha256(file) for file in files}


def ranking(done):
    assert done.returncode == 0, done.stderr
    rows = pd.read_csv(io.StringIO(done.stdout)).drop(columns="seen", errors="ignore")
    return rows.iloc[:, :-1].to_numpy().tolist()


def test_it_opens_whole_in_check_search_and_report(released, workflow):
    checked = workflow.speechrepro("check")
    assert checked.returncode == 0
    verdicts = [line for line in released.speechrepro("check").stdout.splitlines() if line.startswith(" ")]
    assert len(verdicts) > 10
    assert all(line in checked.stdout for line in verdicts)
    assert ranking(workflow.speechrepro(*SEARCH, "--unseen")) == ranking(released.speechrepro(*SEARCH))
    for name in ("figures", "latex"):
        shutil.rmtree(workflow.results / name)
    assert workflow.speechrepro("report").returncode == 0
    lost = contents(released.results).keys() - contents(workflow.results).keys()
    assert {file.name for file in lost} == {".snakemake_timestamp"}
    for file in released.results.glob("latex/*.tex"):
        new, old = (
            each.read_text().partition(r"\begin{tabular}") for each in (workflow.results / "latex" / file.name, file)
        )
        assert new[1:] == old[1:] and old[1]
    assert "Left out. retrieval: msp_podcast" in (workflow.results / "report.html").read_text()


def test_running_it_again_keeps_all_of_it_and_downloads_nothing(released, workflow):
    before, offline = contents(workflow.results), {"HF_HUB_OFFLINE": "1"}
    workflow.run("--omit-from", "transcription_decode", env=offline)
    assert contents(workflow.results) == before
    assert "version-1" in workflow.speechrepro("check").stderr

    workflow.run(env=offline)
    assert contents(workflow.results / "version-1") == before
    assert not (workflow.results / "speechglue").exists()
    assert [workflow.speechrepro("check", folder).returncode for folder in ("results", "results/version-1")] == [0, 0]
    # Not transcription: its demo's audio has moved by rounding, and Whisper's sampling is seeded by the audio's hash.
    for name in ("speechglue", "retrieval", "relations"):
        old, new = (pd.read_csv(run.results / f"tables/{name}.csv") for run in (released, workflow))
        pd.testing.assert_frame_equal(new[old.columns], old, rtol=0, atol=0.05, obj=name)
