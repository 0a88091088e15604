import errno

import numpy as np
import pytest
from speechrepro.core.ownership import check_history, claim
from speechrepro.core.shards import Shard, ShardWriter

from speechrepro.core.errors import InputError
from speechrepro.core.files import atomic
from speechrepro.core.jobs import job

ARRAYS = [np.arange(6).reshape(2, 3), np.zeros(0), np.arange(5)]


def interrupted(path, key):
    with pytest.raises(KeyboardInterrupt), ShardWriter(path, "int16", key) as writer:
        writer.append(ARRAYS[0], note="first")
        raise KeyboardInterrupt
    with path.with_name(f".{path.name}.partial").open("ab") as partial:
        partial.write(b"half an array")
    assert not path.exists()


def test_a_shard_resumes_where_it_stopped(tmp_path):
    interrupted(tmp_path / "shard", "settings")
    with ShardWriter(tmp_path / "shard", "int16", "settings") as writer:
        assert len(writer) == 1
        for array in ARRAYS[1:]:
            writer.append(array)
    shard = Shard(tmp_path / "shard")
    assert [array.tolist() for array in shard] == [array.tolist() for array in ARRAYS]
    assert shard.notes == ["first", None, None]
    assert [path.name for path in tmp_path.iterdir()] == ["shard"]


def test_other_settings_start_afresh_and_a_cut_shard_is_refused(tmp_path):
    interrupted(tmp_path / "shard", "settings")
    with ShardWriter(tmp_path / "shard", "int16", "other settings") as writer:
        writer.append(ARRAYS[2])
    assert [array.tolist() for array in Shard(tmp_path / "shard")] == [ARRAYS[2].tolist()]
    (tmp_path / "shard").write_bytes((tmp_path / "shard").read_bytes()[:-20])
    with pytest.raises(InputError, match="damaged"):
        Shard(tmp_path / "shard")


def test_a_full_disk_is_named_and_leaves_the_old_file(tmp_path):
    table = tmp_path / "table.csv"
    table.write_text("old")
    with pytest.raises(SystemExit, match="the disk is full"), job(tmp_path / "log", 1), atomic(table) as temporary:
        temporary.write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["log", "table.csv"]
    assert table.read_text() == "old"


def test_a_fault_leaves_its_traceback_in_the_log(tmp_path):
    with pytest.raises(SystemExit, match="KeyError") as stopped, job(tmp_path / "log", 1):
        raise KeyError("x")
    assert "Traceback" in (tmp_path / "log").read_text()
    assert "Traceback" not in str(stopped.value)


def test_a_results_folder_has_one_run_and_one_history(tmp_path):
    results, history = str(tmp_path / "results"), tmp_path / "history"
    lock = claim(results, history)
    with pytest.raises(InputError, match="another run"):
        claim(results, history)
    lock.release()
    check_history(results, history)
    with pytest.raises(InputError, match="does not record its settings"):
        check_history(results, tmp_path / "elsewhere")
