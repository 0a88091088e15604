"""The shipped profile on a real SLURM with accounting. One disturbed run serves most tests; the last add to it."""

import signal
import time
from copy import deepcopy
from types import SimpleNamespace

import pandas as pd
import pytest

pytestmark = pytest.mark.cluster

GPU_RULES = {"speechglue_encode", "speechglue_probe", "speechglue_recognize", "retrieval_embed", "transcription_decode"}
TABLES = ("speechglue", "speechglue_layers", "retrieval", "relations", "transcription", "recordings")
TRAINING, SCORING = "src/speechrepro/speechglue/training.py", "src/speechrepro/transcription/provenance.py"


def running(slurm):
    """Jobs that load torch, and so last long enough to be caught."""
    return [job for job in slurm.queue().itertuples() if job.state == "RUNNING" and job.rule in GPU_RULES]


def at_work(slurm, project, spared):
    """A job that has opened its log, and whose key is not `spared`."""
    jobs = (job for job in running(slurm) if job.key not in spared)
    return next((job for job in jobs if (project.results / f"logs/{job.rule}/{job.key}.log").exists()), None)


def edit(file, change):
    file.write_text(change(file.read_text()))


@pytest.fixture(scope="module")
def disturbed(make_project, slurm):
    """A run of the tiny config that meets every mishap, beside one on the login node that meets none."""
    project, calm = make_project("disturbed"), make_project("calm")
    project.download()
    calm_run = calm.start_here()

    run = project.start_on_slurm()
    run.until(lambda: running(slurm))
    run.kill()
    left_behind = slurm.queue()
    run, restarted = project.start_on_slurm(), pd.Timestamp.now()

    # Once it has queued a job, the second run has read all that it goes by.
    run.until(lambda: set(slurm.queue()["id"]) - set(left_behind["id"]))
    training = (project.folder / TRAINING).read_text()
    edit(project.folder / "config.yaml", lambda text: text.replace("device: auto", "device: abacus"))
    edit(project.folder / TRAINING, lambda text: text + "\nraise RuntimeError('edited during the run')\n")
    edit(project.folder / SCORING, lambda text: text.replace('"bootstrap draws"', '"edited draws"'))

    survivors = left_behind.query("state == 'RUNNING'")
    spared, victims = set(survivors["key"]), {}
    for mishap in (slurm.cancel, slurm.preempt, slurm.preempt_finally):
        victims[mishap.__name__] = job = run.until(lambda: at_work(slurm, project, spared))
        mishap(job)
        spared.add(job.key)
    run.finish()
    calm_run.finish()
    (project.folder / TRAINING).write_text(training)
    return SimpleNamespace(
        project=project, calm=calm, jobs=slurm.history(), survivors=survivors, restarted=restarted, victims=victims
    )


def test_the_user_has_no_root_no_espeak_and_no_torch(user):
    assert user.run("id", "--user").strip() != "0"
    assert not user.run("sh", "-c", "command -v espeak-ng || command -v espeak", codes=(1, 127))
    assert "No module named 'torch'" in user.run("python", "-c", "import torch", codes=(1,))
    assert "plan" in user.run("speechrepro", "--help")


def test_the_tables_equal_an_undisturbed_runs(disturbed):
    for name in (*TABLES, "transcription_provenance"):
        expected, found = disturbed.calm.table(name), disturbed.project.table(name)
        pd.testing.assert_frame_equal(expected, found, rtol=0, atol=1e-6, obj=name)
    assert "torch,2.16" in (disturbed.project.results / "tables/provenance.csv").read_text()


def test_the_jobs_that_outlived_snakemake_keep_their_work(disturbed):
    ran = disturbed.jobs.dropna(subset="start")
    survivors = ran[ran["key"].isin(disturbed.survivors["key"])]
    assert sorted(survivors["id"]) == sorted(disturbed.survivors["id"])
    assert set(survivors["state"]) == {"COMPLETED"}
    assert survivors["end"].max() > disturbed.restarted


def test_no_job_is_paid_for_twice(disturbed):
    for key, tries in disturbed.jobs.dropna(subset="start").sort_values("start").groupby("key"):
        assert not (tries["start"] < tries["end"].shift()).any(), f"{key} ran in two jobs at once:\n{tries}"
        assert list(tries["state"]).count("COMPLETED") == 1, tries


def test_cancelled_and_preempted_jobs_run_again(disturbed):
    def tries(mishap):
        job = disturbed.victims[mishap]
        rows = disturbed.jobs[disturbed.jobs["key"] == job.key].dropna(subset="start").sort_values("start")
        return [(row.state, "same job" if row.id == job.id else "new job") for row in rows.itertuples()]

    assert tries("cancel") == [("CANCELLED", "same job"), ("COMPLETED", "new job")]
    assert tries("preempt") == [("PREEMPTED", "same job"), ("COMPLETED", "same job")]
    assert tries("preempt_finally") == [("PREEMPTED", "same job"), ("COMPLETED", "new job")]


def test_gpu_jobs_get_one_gpu_and_no_other_job_gets_any(disturbed):
    asked = set(disturbed.jobs[["rule", "partition", "gpus"]].itertuples(index=False, name=None))
    others = set(disturbed.jobs["rule"]) - GPU_RULES
    assert "speechglue_synthesize" in others  # Piper's
    assert asked == {(rule, "gpu", 1) for rule in GPU_RULES} | {(rule, "cpu", 0) for rule in others}
    assert set(disturbed.jobs["user"]) == {"nobody"}
    assert {"node1", "node2"} <= set(disturbed.jobs["node"])


def test_without_the_profile_or_its_envs_only_the_edit_is_redone(disturbed):
    printed = disturbed.project.start("--dry-run", "--cores", "1").finish()
    assert {rule for rule in disturbed.jobs["rule"] if f"rule {rule}:" in printed or f"\n{rule} " in printed} == {
        "transcription_score"
    }


@pytest.fixture
def project(disturbed):
    """The finished project, whose config is put back after the test."""
    config = deepcopy(disturbed.project.config)
    yield disturbed.project
    disturbed.project.config.update(config)


# It passes its trial, and fails in every job.
DAMAGED = """
import os
import torch

class Encoder(torch.nn.Module):
    def forward(self, audio):
        if "SLURM_JOB_ID" in os.environ:
            raise FloatingPointError("not finite")
        return audio.unfold(1, 8, 320)
"""


def test_a_system_that_always_fails_leaves_the_others_scores(project, disturbed, user):
    (project.folder / "damaged.py").write_text(DAMAGED)
    project.config["speechglue"]["systems"]["damaged"] = {"kind": "speech", "model": "damaged.py:Encoder"}
    project.start_on_slurm("--retries", "0").finish(code=1)

    scores, expected = project.table("speechglue"), disturbed.calm.table("speechglue")
    assert set(scores.query("system == 'damaged'")["status"]) == {"failed"}
    kept = expected.merge(scores, on=["task", "split", "system", "metric"], how="left")
    assert list(kept["value_y"]) == pytest.approx(list(kept["value_x"]), abs=1e-6, nan_ok=True)
    report = (project.results / "report.html").read_text()
    assert all(words in report for words in ("wav2vec2", "fbank", "damaged", "not finite"))
    status = user.run("speechrepro", "status", "results", cwd=project.folder, codes=(0, 1))
    assert all(words in status for words in ("damaged", "not finite"))
    # This run began after the edit to the source, and so goes by it.
    assert "edited draws" in (project.results / "tables/transcription_provenance.csv").read_text()


def test_a_job_that_cannot_use_its_gpu_fails_and_says_why(project):
    project.config["speechglue"]["recognizer_sample"] = 3
    flags = ["--retries", "0", "--until", "speechglue_recognize"]
    project.start_on_slurm(*flags, env={"SHOW_PRETEND_GPUS": "1"}).finish(code=1)
    logs = project.results.glob("logs/speechglue_recognize/*.log")
    assert any("This job was given a GPU, but torch" in log.read_text() for log in logs)


def test_ctrl_c_cancels_the_runs_jobs(project, slurm):
    project.config["speechglue"]["probe"]["steps"] = 10**5
    run = project.start_on_slurm()
    run.until(lambda: running(slurm))
    run.process.send_signal(signal.SIGINT)
    assert run.process.wait(120) != 0
    time.sleep(2)
    assert set(slurm.queue()["state"]) <= {"COMPLETING", "CANCELLED"}
