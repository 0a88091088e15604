import math
import shutil
from types import SimpleNamespace

import pytest

from speechrepro.core import room
from speechrepro.core.downloads import Hub, Url, staging_folder
from speechrepro.core.errors import InputError
from speechrepro.core.files import write_json
from speechrepro.core.inputs import Input
from speechrepro.core.jobs import Cost, Job, Stage, walk
from speechrepro.core.store import Stores
from speechrepro.models.model import Model

GB = 10**9
SPEAK, ENCODE = Stage("speak", ""), Stage("encode", "", scratch=True)


def job(stage, key, gigabytes, items=None, **settings):
    return Job(stage, key, key, items, settings, {}, {}, {}, Cost(disk_bytes=gigabytes * GB))


def sparse(file, gigabytes):
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("wb") as opened:
        opened.truncate(gigabytes * GB)


@pytest.fixture
def config(tmp_path):
    return {"store": None} | {key: str(tmp_path / "new" / key) for key in ("results", "scratch", "downloads")}


@pytest.fixture
def set_free(monkeypatch):
    return lambda gigabytes, total=1e15: monkeypatch.setattr(
        shutil, "disk_usage", lambda _: SimpleNamespace(total=total, free=gigabytes * GB)
    )


def amounts(needs):
    return {each.key: (each.estimate / GB, each.least / GB) for need in needs for each in need.writes}


def test_folders_on_one_disk_share_its_room(config, set_free, tmp_path):
    jobs = walk([job(SPEAK, "a", 300, "voice").in_parts(7), job(ENCODE, "b", 100, "frames").in_sequence(3)])
    set_free(199)
    (need,) = room.needs(jobs, [], config)
    assert amounts([need]) == {"store": (300, 150), "scratch": (100, 50)}
    assert not list(tmp_path.iterdir())
    with pytest.raises(InputError, match=r"300 GB in .*new/results/store .* 199 GB free.* `store` or `scratch`"):
        room.check_room([need])
    set_free(201)
    room.check_room(needs := room.needs(jobs, [], config))
    assert room.describe(needs) == [
        f"Still to be written: about 300 GB in {tmp_path}/new/results/store (`store`), "
        f"about 100 GB in {tmp_path}/new/scratch (`scratch`). That disk has 201 GB free, which may be too little."
    ]


def test_a_link_to_another_disk_has_that_disks_room(config, tmp_path):
    (tmp_path / "fast").symlink_to("/dev")
    jobs = [job(SPEAK, "a", 3), job(ENCODE, "b", 1)]
    needs = room.needs(jobs, [], config | {"scratch": str(tmp_path / "fast/not/made")})
    assert [[each.key for each in need.writes] for need in needs] == [["store"], ["scratch"]]


def test_a_resumed_run_is_not_refused_for_what_it_has_stored(config, set_free):
    jobs = [job(SPEAK, "a", 60, "voice"), job(SPEAK, "b", 40, "voice")]
    set_free(2)
    sparse(Stores.of(config).items(jobs[0]) / "float32/one.shard", 55)
    room.check_room(needs := room.needs(jobs, [], config))
    assert amounts(needs) == {"store": (45, 0)}


def test_a_finished_results_items_do_not_hide_a_new_task(config):
    done, new = job(SPEAK, "a", 100, "voice"), job(SPEAK, "b", 40, "voice")
    stores = Stores.of(config)
    sparse(stores.items(done) / "float32/one.shard", 100)
    write_json({"shards": {"voice.items/float32/one.shard": 100 * GB}}, stores.result(done).folder / "result.json")
    assert amounts(room.needs([new], [], config)) == {"store": (40, 0)}


def test_downloads_count_archives_their_files_and_weights(config, tmp_path):
    archive = Url("corpus", "corpus.tar", unpack=True, size=30 * GB, unpacked_size=50 * GB)
    model = Model(Input("", tmp_path, source=Hub("a/b"), present=False), "whisper", parameters=GB)
    jobs = [job(SPEAK, key, 0, model=model) for key in "ab"]
    sparse(staging_folder(archive, config["downloads"]) / "corpus.tar", 10)
    needs = room.needs(jobs, [archive, Hub("a/b"), Hub("size/unknown")], config)
    assert amounts(needs) == {"downloads": (70 + 4, 30 + 2)}


def test_a_trifle_is_not_announced_and_a_disk_without_sizes_is_not_full(config, set_free):
    assert room.describe(room.needs([job(SPEAK, "a", 0.9)], [], config)) == []
    set_free(0, total=0)
    room.check_room(needs := room.needs([job(SPEAK, "a", 5)], [], config))
    assert needs[0].free == math.inf
    assert room.describe(needs)[0].endswith("(`store`).")


def test_a_cache_that_cannot_be_written_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    room.check_caches(on_cluster=False)
    (tmp_path / "snakemake").touch()  # a file in a folder's place stops root too
    with pytest.raises(InputError, match=r"Snakemake cannot write .* XDG_CACHE_HOME to a folder that every node"):
        room.check_caches(on_cluster=True)
