"""Reading items: from files that stay open, from a copy on the node's disk, and the room in memory to hold them."""

import errno
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from speechrepro.core import items, memory, staging
from speechrepro.core.errors import InputError
from speechrepro.core.items import Item, Items, Locations, hashed, write_items

ARRAYS = [np.arange(number * 700, dtype=np.int16).reshape(-1, 2) for number in range(12)]


@pytest.fixture
def result(tmp_path, monkeypatch):
    """A shard for each array."""
    monkeypatch.setattr(items, "FIRST_SHARD_SECONDS", 0)
    names, folder = hashed(map(str, range(len(ARRAYS)))), tmp_path / "store"
    write_items(folder / "float32", names, (Item(*pair) for pair in enumerate(ARRAYS)), lambda: None)
    Locations.find(folder / "float32", names).save(folder / "result", folder)
    return folder / "result"


@pytest.fixture
def disk(tmp_path, monkeypatch):
    """A node's own, which the mount table says is of the type `disk.kind(...)`."""

    def kind(name):
        device = f"{os.major(tmp_path.stat().st_dev)}:{os.minor(tmp_path.stat().st_dev)}"
        staging.MOUNTS.write_text(f"1 0 999:1 / / rw - xfs a rw\n2 1 {device} / /tmp rw shared:5 - {name} b rw\n")

    monkeypatch.setenv("SLURM_JOB_ID", "1")
    monkeypatch.setattr(staging, "_same_disk", lambda *_: False)
    monkeypatch.setattr(staging, "MOUNTS", tmp_path / "mountinfo")
    (tmp_path / "disk").mkdir()
    kind("ext4")
    return SimpleNamespace(path=tmp_path / "disk", kind=kind)


def open_under(folder):
    return sum(link.resolve().is_relative_to(folder) for link in Path("/proc/self/fd").iterdir())


def assert_whole(stored):
    for number, array in enumerate(ARRAYS):
        np.testing.assert_array_equal(stored[number], array)
        if number:
            np.testing.assert_array_equal(stored.mapped(number), array)


def test_a_shard_is_opened_once_and_closed_with_its_items(result):
    stored = Items(result)
    assert_whole(stored)
    assert open_under(result.parent) == 12
    shutil.rmtree(result.parent)
    assert_whole(stored)
    del stored
    assert open_under(result.parent) == 0


def test_threads_share_a_bounded_number_of_open_shards(result, monkeypatch):
    monkeypatch.setattr(items, "OPEN_SHARDS", 3)
    stored = Items(result)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(assert_whole, [stored] * 20))
    assert open_under(result.parent) == 3


def test_a_shard_that_is_cut_while_open_is_found_damaged(result):
    stored = Items(result)
    assert_whole(stored)
    for shard in stored.shards:
        os.truncate(shard, 10)
    with pytest.raises(InputError, match="damaged"):
        stored[5]


def test_a_copy_is_what_is_read_and_has_no_name_for_a_kill_to_leave(result, disk):
    stored = Items(result)
    with staging.staged(stored, disk.path, passes=2):
        for shard in stored.shards:
            os.truncate(shard, 0)
        assert_whole(stored)
        assert (open_under(disk.path), list(disk.path.iterdir())) == (1, [])
    assert open_under(disk.path) == 0


@pytest.mark.parametrize(
    ("case", "said"),
    [("tmpfs", "in memory"), ("lustre", ""), ("small", "not enough room"), ("fills up", "No space"), ("one pass", "")],
)
def test_items_are_read_in_place_where_a_copy_would_not_help(result, disk, monkeypatch, capsys, case, said):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    stored = Items(result)
    if case == "small":
        monkeypatch.setattr(staging, "disk_usage", lambda _: SimpleNamespace(free=stored.nbytes))
    elif case == "fills up":
        monkeypatch.setattr(os, "posix_fallocate", full)
    else:
        disk.kind(case)
    with staging.staged(stored, disk.path, passes=1 if case == "one pass" else 9):
        assert open_under(disk.path) == 0
        assert_whole(stored)
    printed = capsys.readouterr().out
    assert said in printed if said else not printed


@pytest.mark.skipif(not Path("/dev/shm").is_dir(), reason="no /dev/shm")
def test_a_link_to_a_folder_in_memory_is_seen_through(tmp_path):
    (tmp_path / "link").symlink_to("/dev/shm")
    assert staging.file_system(tmp_path / "link") in staging.IN_MEMORY


@pytest.mark.parametrize(
    ("slurm", "cgroup", "megabytes"),
    [
        ({}, "", 400),
        ({"MEM_PER_NODE": 700}, "", 600),
        ({"MEM_PER_CPU": 100, "CPUS_ON_NODE": 3}, "", 200),
        ({"MEM_PER_NODE": 5000}, "", 1000),
        ({}, "0::/job/step", 250),
        ({}, "3:cpu:/other\n4:memory:/job", 150),
    ],
)
def test_spare_memory_is_the_least_that_any_limit_leaves(tmp_path, monkeypatch, slurm, cgroup, megabytes):
    files = {"meminfo": "MemTotal: 9999999 kB\nMemAvailable: 1024000 kB", "self/cgroup": cgroup}
    files |= {"job/step/memory.max": "max", "job/memory.max": 300 << 20, "job/memory.stat": f"anon {50 << 20}\nfile 9"}
    files |= {"memory/job/memory.limit_in_bytes": 200 << 20, "memory/job/memory.stat": f"total_rss {50 << 20}"}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(str(text))
    for name in ("MEM_PER_NODE", "MEM_PER_CPU", "CPUS_ON_NODE"):
        monkeypatch.setenv(f"SLURM_{name}", str(slurm.get(name, 0)))
    monkeypatch.setattr(memory, "PROC", tmp_path)
    monkeypatch.setattr(memory, "CGROUPS", tmp_path)
    monkeypatch.setattr(memory, "peak_megabytes", lambda: 100)
    assert memory.spare_host_bytes(500) == megabytes << 20
