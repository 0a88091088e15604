"""LibriTTS-R from a loopback server: only the panel's recordings are unpacked, and the panel is the whole corpus's."""

import shutil
import tarfile
import threading
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest

from speechrepro.core import room
from speechrepro.core.downloads.fetch import download_all
from speechrepro.core.errors import InputError
from speechrepro.retrieval import paper
from speechrepro.retrieval.plan import CorpusPlan
from tests.retrieval.layouts import SUBSETS, Layouts, edit_table

PANEL = {"speakers": 4, "utterances": 4, "references": 1}
LARGER = {"speakers": 6, "utterances": 4, "references": 1, "seed": 7}
DOWNLOADS = Path("downloads")


class Handler(SimpleHTTPRequestHandler):
    def log_request(self, *_):
        self.server.asked.append(self.path)


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    """The config of an unpacked copy, beside which lie the files that are served."""
    folder = tmp_path_factory.mktemp("corpus")
    given = Layouts(folder).libritts_p(speakers=18, utterances=5)
    for recording in list(folder.rglob("*.wav")):
        recording.with_suffix(".normalized.txt").write_text("Words.")
    for subset, source in zip(SUBSETS, paper.LIBRITTS_AUDIO, strict=True):
        with tarfile.open(folder / source.file_name, "w:gz", compresslevel=1) as archive:
            start = "./" if subset == "dev-clean" else ""
            archive.add(folder / "LibriTTS_R" / subset, f"{start}LibriTTS_R/{subset}")
    return given


@pytest.fixture
def server(corpus, tmp_path, monkeypatch):
    folder = shutil.copytree(Path(corpus["root"]).parent, tmp_path / "served", ignore=lambda *_: ["LibriTTS_R"])
    with HTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        server.asked, server.folder = [], folder

        def served(source, name):
            return replace(source, url=f"http://127.0.0.1:{server.server_port}/{name}", checksum=None)

        monkeypatch.setattr(paper, "LIBRITTS_AUDIO", [served(each, each.file_name) for each in paper.LIBRITTS_AUDIO])
        monkeypatch.setattr(paper, "LIBRITTS_METADATA", served(paper.LIBRITTS_METADATA, "libritts-p.csv"))
        monkeypatch.setattr(paper, "LIBRITTS_EXCLUDED", served(paper.LIBRITTS_EXCLUDED, "excluded_spk_list.txt"))
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def plan(server, make_lab, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("speechrepro.core.inputs.SETTLED_SECONDS", -1)
    lab = make_lab(tmp_path, ["retrieval"])
    lab.config["downloads"] = str(DOWNLOADS)
    context = lab.context()
    return lambda panel=PANEL, **given: CorpusPlan(context, "corpus", {"format": "libritts_p", "panel": panel} | given)


def absent(planned):
    return [each.source for each in planned.jobs()["panel"].outside_inputs if not each.present]


def fetched(plan, panel=PANEL):
    """The panel after a run's two rounds of downloads."""
    for _ in range(2):
        download_all(absent(plan(panel)), DOWNLOADS)
    return plan(panel).panel


def assert_same(found, expected):
    assert (found.content(), found.audio) == (expected.content(), expected.audio)
    assert list(found.facts.items()) == list(expected.facts.items())


def unpacked():
    return {str(file) for file in DOWNLOADS.glob("*/LibriTTS_R/**/*") if file.is_file()}


def test_each_panel_is_that_of_the_whole_corpus_and_nothing_else_is_unpacked(plan, corpus, server):
    small = fetched(plan)
    assert_same(small, plan(**corpus).panel)
    assert unpacked() == set(small.rows.path)
    assert not list(DOWNLOADS.glob("libritts-r-*/.complete"))  # an earlier version would draw from what is there

    assert plan(LARGER).panel is None
    config = {"store": "store", "scratch": "scratch", "downloads": DOWNLOADS}
    (need,) = room.needs([], absent(plan(LARGER)), config)
    larger = fetched(plan, LARGER)
    assert_same(larger, plan(LARGER, **corpus).panel)
    assert_same(plan().panel, small)
    assert unpacked() == {*small.rows.path, *larger.rows.path}
    assert need.estimate == sum(Path(path).stat().st_size for path in unpacked() - set(small.rows.path))
    assert len(server.asked) == len(set(server.asked)) == 6


@pytest.mark.parametrize("whole", [4, 2])
def test_archives_that_were_unpacked_whole_are_used_as_they_are(whole, plan, corpus, server):
    download_all(paper.LIBRITTS_AUDIO[:whole], DOWNLOADS)
    before, server.asked = unpacked(), []
    assert_same(panel := fetched(plan), plan(**corpus).panel)
    assert unpacked() == before | set(panel.rows.path)
    assert len(server.asked) == 6 - whole


def test_lost_and_cut_off_files_are_unpacked_again_without_a_download(plan, server):
    panel, server.asked = fetched(plan), []
    Path(panel.rows.path.iloc[0]).unlink()
    Path(panel.rows.path.iloc[-1]).write_bytes(Path(panel.rows.path.iloc[-1]).read_bytes()[:2000])
    assert sum(len(source.members) for source in absent(plan())) == 2
    assert_same(fetched(plan), panel)
    (DOWNLOADS / paper.LIBRITTS_AUDIO[0].name / ".listing.json").unlink()
    assert_same(fetched(plan), panel)
    assert server.asked == []


def test_a_deleted_or_damaged_archive_is_fetched_only_for_another_panel_and_held_to_its_record(plan, corpus, server):
    panel, server.asked = fetched(plan), []
    first, *others = sorted(DOWNLOADS.glob("*/*.tar.gz"))
    content = first.read_bytes()
    first.write_bytes(content[::-1])
    for archive in others:
        archive.unlink()
    assert_same(plan().panel, panel)

    (server.folder / first.name).write_bytes(content + bytes(16))
    with pytest.raises(InputError, match="differs from the first download"):
        fetched(plan, LARGER)
    (server.folder / first.name).write_bytes(content)
    assert_same(fetched(plan, LARGER), plan(LARGER, **corpus).panel)
    assert len(server.asked) == 5


def test_a_bad_row_is_not_buried_under_audio_that_is_yet_to_be_unpacked(plan, server):
    edit_table(server.folder / "libritts-p.csv", lambda frame: frame.update({"invalid": {0: "perhaps"}}))
    with pytest.raises(InputError, match="row 2: `invalid`") as raised:
        fetched(plan)
    assert len(raised.value.problems) == 1
