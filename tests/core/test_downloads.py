import hashlib
import io
import shutil
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest

from speechrepro.core.downloads import Folder, Hub, Url, marker_path, model_source
from speechrepro.core.downloads import fetch as fetching
from speechrepro.core.downloads.fetch import choose_files, download
from speechrepro.core.errors import InputError

CONTENT = np.random.default_rng(0).bytes(3_500_000)
SHA256 = f"sha256:{hashlib.sha256(CONTENT).hexdigest()}"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        version = f'"{hashlib.md5(server.content).hexdigest()}"'
        resumes = server.ranges and self.headers["If-Range"] == version
        start = int(self.headers["Range"][6:-1]) if resumes else 0
        server.starts.append(start)
        self.send_response(206 if resumes else 200)
        self.send_header("Content-Length", len(server.content) - start)
        self.send_header("ETag", version)
        self.end_headers()
        self.wfile.write(server.content[start : server.cut_at])

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.content, server.cut_at, server.ranges, server.starts = CONTENT, None, True, []
        server.url = f"http://127.0.0.1:{server.server_port}/corpus.bin"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(("ranges", "changed", "start"), [(True, False, 2 << 20), (False, False, 0), (True, True, 0)])
def test_a_download_that_is_cut_off_resumes(tmp_path, server, ranges, changed, start):
    source = Url("corpus", server.url, None if changed else SHA256)
    server.cut_at = 2_500_000
    with pytest.raises(InputError, match="run again to resume"):
        download(source, tmp_path)
    assert not (tmp_path / "corpus").exists()
    server.cut_at, server.ranges, server.content = None, ranges, CONTENT[::-1] if changed else CONTENT
    download(source, tmp_path)
    download(source, tmp_path)
    assert server.starts == [0, start]
    assert (tmp_path / "corpus/corpus.bin").read_bytes() == server.content


def test_a_wrong_checksum_is_refused_and_not_resumed(tmp_path, server):
    source = Url("corpus", server.url, SHA256)
    server.content = CONTENT[::-1]
    with pytest.raises(InputError, match="wrong checksum"):
        download(source, tmp_path)
    assert not marker_path(source, tmp_path).exists()
    server.content = CONTENT
    download(source, tmp_path)
    assert (tmp_path / "corpus/corpus.bin").read_bytes() == CONTENT


def test_a_later_download_is_held_to_the_first(tmp_path, server):
    source = Url("corpus", server.url)
    download(source, tmp_path)
    shutil.rmtree(tmp_path / "corpus")
    server.content = b"another release"
    with pytest.raises(InputError, match="differs from the first download"):
        download(source, tmp_path)
    assert not marker_path(source, tmp_path).exists()


def tar(name, link=""):
    saved = io.BytesIO()
    with tarfile.open(fileobj=saved, mode="w:gz") as archive:
        member = tarfile.TarInfo(name)
        member.size, member.linkname, member.type = (0, link, tarfile.SYMTYPE) if link else (4, "", tarfile.REGTYPE)
        archive.addfile(member, io.BytesIO(b"text"))
    return saved.getvalue()


def test_an_archive_is_unpacked(tmp_path, server):
    server.content = tar("set/a.txt")
    download(Url("corpus", server.url, unpack=True), tmp_path)
    assert (tmp_path / "corpus/set/a.txt").read_text() == "text"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["corpus", "records"]


def test_an_archive_stays_in_its_folder_and_under_the_limit(tmp_path, monkeypatch):
    archive, zipped = tmp_path / "archive", tmp_path / "zipped"
    for content in (tar("../outside"), tar("link", link="../outside"), tar("a")[:40]):
        archive.write_bytes(content)
        with pytest.raises(InputError, match="cannot be unpacked"):
            fetching.unpack(archive, tmp_path / "into")
    with zipfile.ZipFile(zipped, "w") as file:
        file.writestr("../outside", "text")
    fetching.unpack(zipped, tmp_path / "into")
    assert not (tmp_path / "outside").exists()
    monkeypatch.setattr(fetching, "MAX_UNPACKED_BYTES", 3)
    archive.write_bytes(tar("a"))
    for file in (archive, zipped):
        with pytest.raises(InputError, match="past the limit"):
            fetching.unpack(file, tmp_path / "into")


def test_one_copy_of_a_models_weights_is_chosen():
    files = ["config.json", "onnx/config.json", "pytorch_model.bin", "tf_model.h5", "vocab.txt"]
    assert choose_files(files, Hub("a/b")) == ["config.json", "pytorch_model.bin", "vocab.txt"]
    assert choose_files([*files, "model.safetensors"], Hub("a/b")) == ["config.json", "model.safetensors", "vocab.txt"]
    with pytest.raises(InputError, match="has no cola"):
        choose_files(files, Hub("a/b", files=("cola/*",)))


def test_a_model_is_a_folder_or_a_hub_name(tmp_path):
    assert model_source(str(tmp_path)) == Folder(str(tmp_path))
    assert model_source("owner/name@abc") == Hub("owner/name", "abc")
    with pytest.raises(InputError, match="neither a folder"):
        model_source("./absent/folder")
