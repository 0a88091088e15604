"""Each versioned stage's output on a tiny input. If one moves, raise that stage's version."""

import zlib
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from speechrepro.core.audio import write_wav
from speechrepro.core.files import read_arrays, read_json
from speechrepro.core.items import Items
from speechrepro.speechglue import frames, plan
from speechrepro.speechglue.examples import Examples
from speechrepro.speechglue.recognition import word_error_rate


@pytest.fixture
def stsb(lab, models):
    """In float32, which every CPU has."""
    lab.settings |= {"tasks": ["stsb"], "precision": "float32"}
    lab.settings["systems"] |= {
        "random": {"kind": "random", "model": models["speech"]},
        "text": {"kind": "text", "model": models["text"]},
        "fbank": {"kind": "fbank"},
        "phonemes": {"kind": "phonemes"},
    }
    return lab.plan("speechglue").tables.inputs


def test_demo_and_prepare(make_lab, tmp_path, golden):
    lab = make_lab(tmp_path, ["speechglue"])
    job = lab.plan("speechglue").tables.inputs["examples"]["sst2"]
    files = sorted(lab.make(job.inputs["demo"]).rglob("*.tsv"))
    golden(plan.DEMO, {file.name: zlib.crc32(file.read_bytes()) for file in files}, rtol=0)
    examples = Examples.load(lab.make(job))
    golden(plan.PREPARE, [{examples.texts(row)[0]: label} for row, label in enumerate(examples.labels)])


def test_synthesize_measure_and_recognize(make_lab, tmp_path, golden):
    lab = make_lab(tmp_path, ["speechglue"])
    lab.config["speechglue"] |= {"limit": {"train": 1, "dev": 2}, "systems": {"phonemes": {"kind": "phonemes"}}}
    lab.run("speechglue")
    read = lab.plan("speechglue").tables.inputs
    speech = Items(lab.make(read["measures"]["sst2"].inputs["speech"]))
    summaries = [
        [len(wave), wave.std(), sum(map(ord, note["phonemes"]))]
        for wave, note in zip(speech, speech.notes, strict=True)
    ]
    golden(plan.SYNTHESIZE, summaries, rtol=0.02)
    golden(plan.MEASURE, read_json(lab.make(read["measures"]["sst2"]) / "speech.json")["hours"], rtol=0.02)
    heard = read_json(lab.make(read["recognitions"]["sst2"]) / "recognition.json")["splits"]["dev"]
    golden(
        plan.RECOGNIZE,
        {text: word_error_rate([text], [transcript]) for text, transcript in heard["transcripts"].items()}
        | {"all": heard["wer"]},
        atol=0.25,
    )  # a word may go either way in another arithmetic


def test_load(lab, golden):
    for split, hertz in (("train", (200, 400)), ("dev", (300,))):
        for each in hertz:
            write_wav(np.sin(np.arange(10 * each) * each / 2500) * each / 500, lab.folder / f"{each}.wav")
        rows = "".join(f"{each}.wav,{'low' if each < 350 else 'high'}\n" for each in hertz)
        (lab.folder / f"{split}.csv").write_text(f"audio,label\n{rows}")
    files = {split: str(lab.folder / f"{split}.csv") for split in ("train", "dev")}
    lab.settings |= {"tasks": ["tones"], "own_tasks": {"tones": files}}
    loaded = Items(lab.make(lab.plan("speechglue").tables.inputs["measures"]["tones"].inputs["speech"]))
    golden(plan.LOAD, [[len(wave), wave.std()] for wave in loaded])


def test_encode(lab, stsb, golden):
    encoded = {name: Items(lab.make(job.inputs["frames"]))[3] for name, job in stsb["pooled"].items()}
    golden(plan.ENCODE, {name: [states.shape, states[:, -1, :2]] for name, states in encoded.items()}, atol=5e-3)


def test_probe(lab, stsb, golden):
    probes = {name: read_arrays(lab.make(job) / "probe.npz") for name, job in stsb["probes"].items()}
    last = {
        name: [probe["predictions"][-1, 0], probe["layer_weights"][-1, 1], probe["losses"]]
        for name, probe in probes.items()
    }
    golden(plan.PROBE, last, atol=0.01)


def test_pool(lab, stsb, golden, monkeypatch):
    def encode(waves):
        """The same on every CPU: a fit to ten rows would magnify an encoder's last bits."""
        return [torch.from_numpy(np.resize(wave, (2, 50, 3))) for wave in waves]

    monkeypatch.setattr(frames, "load_encoder", lambda *_, **__: SimpleNamespace(encode=encode, arithmetic="float32"))
    golden(plan.POOL, read_arrays(lab.make(stsb["pooled"]["stsb/mine"]) / "pooled.npz")["predictions"])
