"""Hub models, adapters and folders with misleading names, as a study's plan meets them."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import peft
import pytest

from speechrepro.core.errors import InputError
from speechrepro.speechglue import paper
from speechrepro.speechglue.glue import OFFICIAL
from tests.models.checkpoints import adapt, save, save_adapter

REVISION = "1" * 40
START = """
import sys
from pathlib import Path
from speechrepro.core.config import load_config, read_yaml
from speechrepro.core.errors import InputError
from speechrepro.run import Run
from speechrepro.studies import STUDIES
root, file = Path(sys.argv[1]), Path("config.yaml")
try:
    Run(dict(load_config(read_yaml(file), root / "config", STUDIES, [file])), root).start("all", True, len)
except InputError as error:
    sys.exit(f"Error: {error}")
"""


class Handler(BaseHTTPRequestHandler):
    """Serves the folders `owner/name` under the server's own, as the hub does."""

    def do_GET(self):
        parts = self.path.partition("?")[0].strip("/").split("/")
        if parts[0] == "api":
            files = [{"rfilename": file.name} for file in self.server.folder.joinpath(*parts[2:4]).glob("*")]
            content = json.dumps({"id": "/".join(parts[2:4]), "sha": REVISION, "siblings": files}).encode()
        else:
            content = self.server.folder.joinpath(*parts[:2], parts[-1]).read_bytes()
            self.server.fetched += [f"{parts[1]}/{parts[-1]}"] * (self.command == "GET")
        self.send_response(200)
        self.send_header("Content-Length", len(content))
        self.send_header("ETag", f'"{hashlib.sha256(content).hexdigest()}"')
        self.send_header("X-Repo-Commit", REVISION)
        self.end_headers()
        self.wfile.write(content * (self.command == "GET"))

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.folder, server.fetched = tmp_path / "hub", []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def lab(make_lab, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lab = make_lab(tmp_path, [])
    lab.config |= {"downloads": str(tmp_path / "downloads"), "speechglue": {}}
    return lab


@pytest.fixture
def start(lab, hub, root):
    """All that a run does before its first job, with this system. Gives its error, or nothing."""

    def run(system):
        for name in ("voice.onnx", "voice.onnx.json"):
            (lab.folder / name).write_text(name)
        voice = {"backend": "piper", "model": "voice.onnx"}
        study = {"glue": "demo", "tasks": ["sst2"], "voice": voice, "recognizer": None, "systems": {"mine": system}}
        lab.config["speechglue"] = study
        lab.context()
        hub.fetched.clear()
        env = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        env |= {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": str(lab.folder / "home")}
        env |= {"NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1", "PYTHONPATH": str(root / "src")}
        done = subprocess.run([sys.executable, "-c", START, root], env=env, capture_output=True, text=True)
        return done.stderr if done.returncode else ""

    return run


def test_a_hubs_adapter_brings_its_base_and_a_damaged_file_is_fetched_again(lab, hub, start):
    adapted = adapt(save(hub.folder / "a/base", "HubertModel"), "a/base", peft.LoraConfig(target_modules=["q_proj"]))
    save_adapter(adapted, hub.folder / "a/tuned")
    system = {"kind": "speech", "model": "a/tuned"}
    assert start(system) == ""
    assert json.loads((lab.results / "revisions.json").read_text()) == {"a--base": REVISION, "a--tuned": REVISION}
    assert (start(system), hub.fetched) == ("", [])
    weights, settings = (lab.folder / "downloads/a--base" / name for name in ("model.safetensors", "config.json"))
    whole = weights.read_bytes()
    weights.write_bytes(whole[:-4] + b"oops")
    settings.unlink()
    (lab.folder / "downloads/a--tuned/adapter_model.safetensors").write_bytes(b"")
    assert start(system) == ""
    assert {"base/config.json", "base/model.safetensors", "tuned/adapter_model.safetensors"} == set(hub.fetched)
    assert weights.read_bytes() == whole


def test_an_unsupported_hub_model_is_refused_before_any_job(hub, start):
    save(hub.folder / "a/text", "BertModel")
    assert "a bert model needs its audio preprocessor" in start({"kind": "speech", "model": "a/text"})


def departures(lab, **settings):
    lab.config["speechglue"] = {"tasks": ["rte"], **settings}
    counts = {"rte": {split: {"used": used} for split, used in OFFICIAL["rte"][0].items()}}
    found = paper.departures(lab.plan("speechglue").tables.settings["config"], counts)
    return {(each.scope["system"], each.setting) for each in found}


@pytest.mark.parametrize(
    ("name", "family"), [("bert-base", "BertModel"), ("wavlm-base", "WavLMModel"), ("random-large", "Wav2Vec2Model")]
)
def test_a_folder_is_never_the_papers_model(lab, name, family):
    systems = dict.fromkeys((name, "renamed"), paper.SYSTEMS[name])
    assert departures(lab, systems=systems) == set()
    save(lab.folder / paper.SYSTEMS[name]["model"], family)
    assert departures(lab, systems=systems) == {(name, "model"), ("renamed", "model")}


@pytest.mark.parametrize(
    ("backend", "model", "files"),
    [
        ("piper", "ljspeech/mine.onnx", ["ljspeech/mine.onnx", "ljspeech/mine.onnx.json"]),
        ("piper", "en_US-ljspeech-medium.onnx", ["en_US-ljspeech-medium.onnx", "en_US-ljspeech-medium.onnx.json"]),
        ("piper", "en_US-notljspeech-medium", []),
        (
            "coqui",
            "tts_models/en/ljspeech/vits",
            [f"tts_models/en/ljspeech/vits/{n}" for n in ("a.pth", "config.json")],
        ),
    ],
)
def test_a_voice_is_not_the_papers_for_its_name_alone(lab, backend, model, files):
    for file in (lab.folder / name for name in files):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(file.name)
    voice = {"backend": backend, "model": model}
    assert departures(lab, voice=voice, systems={"fbank": {"kind": "fbank"}}) == {("fbank", "voice")}


def test_a_mistyped_folder_is_no_download_and_a_known_hub_name_is_no_mistake(lab):
    def plan(model):
        return departures(lab, systems={"mine": {"kind": "speech", "model": model}})

    (lab.folder / "run/checkpoint-300").mkdir(parents=True)
    for name in ("run/checkpoint-3000", "./run/checkpoint-3000", "run/checkpoint-3000/", "run/old/checkpoint-3"):
        with pytest.raises(InputError, match="no such folder"):
            plan(name)
    assert plan("run/checkpoint-3000@main")
    (lab.folder / "downloads/records").mkdir(parents=True)
    (lab.folder / "downloads/records/run--fetched.json").write_text(json.dumps({"revision": REVISION, "sha256": {}}))
    assert plan("run/fetched")
    shutil.rmtree(lab.folder / "downloads")
    lab.results.mkdir(exist_ok=True)
    (lab.results / "revisions.json").write_text(json.dumps({"run--pinned": REVISION}))
    assert plan("run/pinned")
