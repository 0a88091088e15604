"""Keys, results, items and checkpoints, on stages that count their work."""

import errno
import os
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from speechrepro.core import items as items_module
from speechrepro.core.downloads import Folder, Hub, marker_path, record_path
from speechrepro.core.errors import InputError
from speechrepro.core.files import atomic, write_json, write_text
from speechrepro.core.inputs import FileCache, Inputs
from speechrepro.core.items import Item, Items
from speechrepro.core.jobs import Cost, Stage, key_of, walk
from speechrepro.core.registry import Code
from speechrepro.core.store import Usage
from speechrepro.core.study import Context
from speechrepro.core.worker import Work, logged
from speechrepro.launch.watcher import cause_in

# Any function of the package gives it a fingerprint. Each test supplies the work itself.
STAGE = Stage("spell", "speechrepro.core.seeds:seed_from", version=1)


class Speller:
    """Its items are the bytes of words."""

    def __init__(self, folder, monkeypatch, results="results"):
        names = {"results": results, "store": "store", "scratch": "scratch", "downloads": "downloads", "rates": "rates"}
        self.config = {key: str(folder / name) for key, name in names.items()}
        self.context, self.monkeypatch = Context(self.config), monkeypatch
        self.arithmetic, self.fail_at, self.made, self.during = "float32", None, [], lambda: None

    def job(self, words, **more):
        return self.context.job(STAGE, settings={"words": list(words), **more}, items="spelling")

    def spell(self, work, words, **_):
        def make(numbers):
            for number in numbers:
                self.during()
                if words[number] == self.fail_at:
                    raise KeyboardInterrupt
                self.made.append(words[number])
                yield Item(number, np.frombuffer(words[number].encode(), np.uint8), self.arithmetic)

        work.keep_items(words, lambda: self.arithmetic, make)

    def work(self, job):
        return Work(job, self.context.stores, FileCache(self.config["results"]))

    def run(self, job):
        self.monkeypatch.setattr(Code, "load", lambda code: self.spell)
        for each in (*job.upstream(), job):
            self.work(each).run()
        return Items(self.result(job).checked())

    def result(self, job):
        return self.context.stores.result(job)

    def usage(self, *jobs):
        return Usage(self.context.stores.store, Path(self.config["results"]), jobs, self.context.stores)


@pytest.fixture
def speller(tmp_path, monkeypatch):
    return Speller(tmp_path, monkeypatch)


def words(items):
    return [array.tobytes().decode() for array in items]


@given(st.lists(st.tuples(st.lists(st.text("abñ", max_size=2), min_size=1, max_size=9), st.integers(1, 4)), max_size=4))
def test_each_item_is_made_once_however_the_work_is_cut(tmp_path_factory, requests):
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(Work, "check", lambda work: None)
        speller = Speller(tmp_path_factory.mktemp("cut"), monkeypatch)
        for wanted, parts in requests:
            assert words(speller.run(speller.job(wanted).in_parts(parts))) == wanted
        assert sorted(speller.made) == sorted({word for wanted, _ in requests for word in wanted})


def test_an_interrupted_job_keeps_its_items_and_leaves_no_result(speller):
    job, speller.fail_at = speller.job("abcd"), "c"
    with pytest.raises(KeyboardInterrupt):
        speller.run(job)
    assert speller.result(job).record() is None
    speller.fail_at = None
    assert words(speller.run(job)) == list("abcd")
    assert speller.made == list("abcd")
    assert not speller.context.stores.partial(job).exists()


def test_a_long_job_closes_shards_as_it_goes(speller, monkeypatch):
    monkeypatch.setattr(items_module, "FIRST_SHARD_SECONDS", 0)
    closed = []
    speller.during = lambda: closed.append(len(list(speller.context.stores.store.rglob("*.shard"))))
    assert words(speller.run(speller.job("abc"))) == list("abc")
    assert closed == [0, 1, 2]


def test_arithmetics_are_never_mixed_and_a_whole_set_is_never_redone(speller):
    speller.arithmetic = "int8"
    speller.run(speller.job("ab"))
    speller.arithmetic = "float16"
    assert speller.run(speller.job("ba")).notes == ["int8", "int8"]
    mixed = speller.run(speller.job("abc"))
    assert (mixed.arithmetic, mixed.notes) == ("float16", ["float16"] * 3)


def test_parts_that_ran_on_unlike_nodes_end_in_one_arithmetic(speller, monkeypatch):
    job = speller.job("abcd").in_parts(2)
    monkeypatch.setattr(Code, "load", lambda code: speller.spell)
    for part, speller.arithmetic in zip(job.upstream(), ("int8", "float32"), strict=True):
        speller.work(part).run()
    assert speller.run(job).notes == ["float32"] * 4
    assert speller.made == list("abcdab")


@pytest.mark.parametrize("damage", [lambda file: file.write_bytes(file.read_bytes()[:-20]), Path.unlink])
def test_a_result_with_a_cut_or_lost_shard_is_remade(speller, damage):
    job = speller.job("ab")
    damage(speller.run(job).shards[0])
    assert speller.result(job).record() is None
    assert words(speller.run(job)) == ["a", "b"]


def test_a_flipped_byte_is_refused_and_then_remade(speller):
    job = speller.job("ab")
    items = speller.run(job)
    items.shards[0].write_bytes(b"x" + items.shards[0].read_bytes()[1:])
    with pytest.raises(InputError, match="damaged"):
        items[0]
    assert words(speller.run(job)) == ["a", "b"]
    index = speller.result(job).folder / "items.npz"
    index.write_bytes(index.read_bytes()[::-1])
    with pytest.raises(InputError, match="damaged"):
        speller.result(job).checked()
    assert words(speller.run(job)) == ["a", "b"]


def test_the_first_of_two_copies_of_a_job_stands(speller, tmp_path):
    result = speller.result(speller.job("a"))
    result.folder.mkdir(parents=True)  # as Snakemake does
    for copy in ("first", "second"):
        write_text(copy, tmp_path / copy / "value")
        result.commit(tmp_path / copy, {"shards": {}})
    assert (result.checked() / "value").read_text() == "first"


def test_nothing_is_kept_from_an_input_that_changes_under_a_job(speller, tmp_path):
    write_text("first", file := tmp_path / "input")
    job = speller.job("ab", file=speller.context.inputs.file(file))
    speller.during = lambda: file.write_text("other")
    with pytest.raises(InputError, match="has changed since this run began"):
        speller.run(job)
    assert not list(speller.context.stores.store.rglob("*.shard"))


def test_nothing_is_kept_from_code_other_than_the_planned(speller):
    with pytest.raises(InputError, match="code of spell has changed"):
        speller.run(replace(speller.job("ab"), code={STAGE.function: "as it was planned"}))


def test_a_checkpoint_is_shared_by_a_sequence_in_one_arithmetic(speller):
    last = speller.job("a").in_sequence(3)
    first = walk([last])[-1]
    assert [speller.work(job).share(9) for job in walk([last])] == [range(9), range(3, 6), range(3)]
    checkpoint = speller.work(first).checkpoint("int16", seconds=0)
    checkpoint.record({"step": np.array(3)})
    assert speller.work(speller.job("a").in_sequence(2)).checkpoint("int16").arrays == {"step": 3}
    assert speller.work(last).checkpoint("float16").arrays == {}
    (file,) = speller.context.stores.partial(last).glob("*.npz")
    file.write_bytes(file.read_bytes()[:30])
    assert speller.work(last).checkpoint("int16").arrays == {}


def test_what_is_in_a_key(speller):
    def key(stage=STAGE, **arguments):
        return speller.context.job(stage, **{"settings": {"a": 1, "b": 2}} | arguments).key

    other = speller.job("a")
    same = [{"settings": {"b": 2, "a": 1}}, {"hints": {"c": 3}}, {"cost": Cost(threads=4)}, {"caches": {"c": other}}]
    assert {key(**arguments) for arguments in same} == {key(label="named")}
    different = [{}, {"settings": {"a": 2, "b": 1}}, {"inputs": {"c": other}}, {"stage": replace(STAGE, version=2)}]
    different += [{"uses": [Code("voice", STAGE.function)]}, {"items": "voice"}]
    assert len({key(**arguments) for arguments in different}) == len(different)
    assert other.in_parts(3).key == other.in_sequence(2).key == other.key
    with pytest.raises(TypeError):
        key_of(Path("a/path"))


def test_a_file_is_known_by_its_bytes_whatever_its_dates_or_place(tmp_path, monkeypatch):
    monkeypatch.setattr("speechrepro.core.inputs.SETTLED_SECONDS", -1)

    def identity(folder):
        with Inputs(tmp_path / "results", tmp_path) as inputs:
            return inputs.source(Folder(str(tmp_path / folder))).identity

    write_text("first", weights := tmp_path / "model/model.safetensors")
    first, dates = identity("model"), weights.stat()
    shutil.copytree(tmp_path / "model", tmp_path / "copy")
    for beside in ("README.md", "optimizer.pt", "eval_results.json", "config.json~"):
        write_text("never loaded", tmp_path / "copy" / beside)
    assert identity("copy") == first
    while weights.stat().st_ctime_ns == dates.st_ctime_ns:
        weights.write_text("other")
    os.utime(weights, ns=(dates.st_atime_ns, dates.st_mtime_ns))
    assert identity("model") != first
    (tmp_path / "results/.file-cache.json").write_text('{"cut')
    assert identity("copy") == first


def test_a_results_folder_keeps_the_revision_that_it_first_used(tmp_path):
    hub = Hub("owner/model")

    def found(results, downloads, revision=None):
        if revision:
            write_json({"revision": revision, "sha256": {}}, record_path(hub, tmp_path / downloads))
            write_text("", marker_path(hub, tmp_path / downloads))
        inputs = Inputs(tmp_path / results, tmp_path / downloads)
        model = inputs.source(hub)
        inputs.save_pins()
        return model

    first = found("mine", "january", "aaa")
    assert first.present
    assert found("theirs", "june", "bbb") != first
    for later in (found("mine", "june"), found("mine", "empty")):
        assert (later, later.present, later.source) == (first, False, Hub("owner/model", "aaa"))


def test_leftovers_are_what_this_run_used_and_no_run_uses(speller, tmp_path, monkeypatch):
    other = Speller(tmp_path, monkeypatch, "other")
    old, shared, new, theirs = (speller.job(text) for text in ("a", "b", "c", "d"))
    for owner, jobs in ((other, [theirs]), (other, [shared]), (speller, [old, shared])):
        owner.usage(*jobs).register(finished=True)
        for job in jobs:
            owner.run(job)
    speller.usage(new).register()
    assert speller.usage(new).leftovers()[0] == [], "the published tables still rest on the old results"
    speller.usage(new).register(finished=True)
    paths, holders = speller.usage(new).leftovers()
    assert (paths, list(holders.values())) == ([speller.result(old).folder], [tmp_path / "other"])
    assert speller.context.stores.items(old) not in speller.usage().leftovers()[0]

    shutil.copytree(tmp_path / "results", tmp_path / "copy")
    copy = Speller(tmp_path, monkeypatch, "copy")
    copy.usage(old).register(finished=True)
    assert speller.usage(new).leftovers()[0] == []


def test_a_full_disk_is_named_and_leaves_the_old_file(tmp_path):
    table = tmp_path / "table.csv"
    table.write_text("old")
    with pytest.raises(SystemExit, match="the disk is full"), logged(tmp_path / "log", 1), atomic(table) as temporary:
        temporary.write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["log", "table.csv"]
    assert table.read_text() == "old"


def test_a_fault_leaves_its_traceback_in_the_log(tmp_path):
    with pytest.raises(SystemExit, match="KeyError") as stopped, logged(tmp_path / "log", 1):
        raise KeyError("x")
    assert "Traceback" in (tmp_path / "log").read_text()
    assert "Traceback" not in str(stopped.value)
    assert cause_in(tmp_path / "log") == "KeyError: 'x'"
