import time

import pytest

from speechrepro.core.progress import progress
from speechrepro.core.worker import logged
from speechrepro.launch.journal import JOURNAL, START_SECONDS, Entry, Journal
from speechrepro.launch.status import status
from speechrepro.report.manifest import mark_unfinished


def journal(folder, cores=2, **jobs):
    """Each job is its stage, its estimate with its start, and the keys that it reads."""
    entries = {
        key: Entry(key, stage, f"{stage} {key}", seconds - START_SECONDS, reads, f"store/{key}/result.json")
        for key, (stage, seconds, *reads) in jobs.items()
    }
    (made := Journal(folder, entries, cores)).save()
    return made


def test_the_time_left_is_the_longest_chain_or_the_work_shared_among_the_cores(tmp_path):
    assert journal(tmp_path, a=("speak", 100), b=("train", 50, "a"), c=("train", 10)).seconds_left() == 150
    assert journal(tmp_path, **dict.fromkeys("abcde", ("train", 100))).seconds_left() == 250


def test_a_stage_is_paced_by_its_own_finished_jobs(tmp_path):
    run = journal(tmp_path, 1, a=("train", 100), b=("train", 200), c=("score", 30))
    run.note("a", state="done", took=25)
    assert run.seconds_left() == 50 + 30


def test_a_running_job_counts_for_what_its_own_bar_says(tmp_path, monkeypatch):
    run = journal(tmp_path, a=("train", 1000))
    run.note("a", state="running", since=time.time() - 400)
    assert run.seconds_left() == pytest.approx(600, abs=30)
    (log := run.log_of(run.entries["a"])).parent.mkdir(parents=True)
    now = [0]
    monkeypatch.setattr("tqdm.std.time", lambda: now[0])
    monkeypatch.setattr("speechrepro.core.worker.limit_threads", lambda threads: None)
    with logged(log, 1, watched=True):
        for step in progress(range(4), "training"):
            if step == 1:  # one step took 2,000 s, and three are left
                seen = run.progress_of(run.entries["a"]), run.seconds_left()
            now[0] += 2000
    assert seen == (("training 25%", 6000), 6000)


def test_what_a_failure_blocks_takes_no_time(tmp_path):
    run = journal(tmp_path, a=("speak", 100), b=("train", 50, "a"), c=("score", 5, "b", "d"), d=("train", 10))
    run.note("a", state="failed")
    assert [entry.key for entry in run.by_state()["blocked"]] == ["b", "c"]
    assert run.seconds_left() == 10


def test_status_after_a_kill_goes_by_the_store(tmp_path):
    run = journal(tmp_path, a=("speak", 100), b=("speak", 100), c=("train", 50), d=("score", 5, "c"))
    mark_unfinished(tmp_path, ["all"])
    run.note("a", state="running")
    run.note("b", state="running")
    run.note("c", state="failed", cause="the probe diverged")
    with (tmp_path / JOURNAL).open("a") as file:
        file.write('{"key": "a", "sta')
    (tmp_path / "store/a").mkdir(parents=True)
    (tmp_path / "store/a/result.json").write_text('{"seconds": 20}')
    lines = status(tmp_path)
    assert "is unfinished" in lines[0]
    assert lines[-3:] == [
        "1 of 4 jobs done, 1 failed, 1 blocked; about 20 s left.",
        "Failed: train c",
        "  the probe diverged",
    ]
