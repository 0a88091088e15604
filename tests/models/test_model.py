"""What a model says of itself, and what its identity and its code's fingerprint rest on."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers

from speechrepro.core.downloads import marker_path, record_path
from speechrepro.core.errors import InputError
from speechrepro.core.files import write_json
from speechrepro.core.fingerprint import PACKAGE, Source
from speechrepro.core.jobs import key_of
from speechrepro.models.encoders import ENCODERS, check_layer, find_encoder, load_encoder
from speechrepro.models.encoders.precision import narrowest
from speechrepro.models.kernels.integer import Int16Dense
from speechrepro.models.recognizers import RECOGNIZERS, find_recognizer
from speechrepro.models.voices import VOICES

CPU, CUDA = torch.device("cpu"), torch.device("cuda")


def write(folder, **config):
    sizes = {"hidden_size": 8, "num_attention_heads": 2, "intermediate_size": 8, "conv_dim": [8] * 7}
    torch.manual_seed(0)
    config = transformers.HubertConfig(num_conv_pos_embedding_groups=2, **sizes | config)
    transformers.HubertModel(config).save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(json.dumps({"do_normalize": True}))
    return str(folder)


def test_sizes_come_from_the_files(tmp_path, inputs):
    front = {"conv_dim": [16] * 3, "conv_kernel": [10, 4, 4], "conv_stride": [10, 4, 4], "num_conv_pos_embeddings": 2}
    sizes = {"hidden_size": 64, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 96}
    network = transformers.HubertModel(transformers.HubertConfig(**front, **sizes))
    network.save_pretrained(tmp_path / "xlarge")
    model = find_encoder(str(tmp_path / "xlarge"), inputs, normalize=True)
    [states] = load_encoder(model, CPU).encode([np.ones(16_000, np.float32)])
    assert states.shape == (model.layers, model.frames_per_second, model.width) == (4, 100, 64)
    assert model.parameters == pytest.approx(network.num_parameters(), rel=0.1)


@pytest.mark.parametrize(
    ("name", "layers", "width", "window"),
    [
        ("facebook/wav2vec2-base", 13, 768, 0),
        ("facebook/hubert-xlarge-ll60k", 49, 1280, 0),
        ("facebook/wav2vec2-xls-r-2b@main", 49, 1920, 0),
        ("amiriparian/ExHuBERT", 49, 1024, 0),
        ("openai/whisper-base", 7, 512, 30),
        ("someone/unheard-of", 25, 1024, 0),
    ],
)
def test_an_encoder_that_is_not_downloaded_is_guessed_and_no_layer_is_refused(inputs, name, layers, width, window):
    model = find_encoder(name, inputs)
    assert (model.layers, model.width, model.window_seconds, model.frames_per_second) == (layers, width, window, 50)
    assert model.from_hub
    check_layer(model, 99)


def test_costs_are_near_the_published_sizes(inputs):
    base = find_encoder("facebook/wav2vec2-base", inputs)
    assert base.flops_per_second == pytest.approx(50 * (24 * 12 * 768**2 + 1e8), rel=0.01)
    millions = {"whisper-tiny": 39, "whisper-small": 244, "whisper-large-v3-turbo": 809, "unheard-of": 1550}
    for name, size in millions.items():
        assert find_recognizer(f"someone/{name}", inputs).parameters == pytest.approx(size * 1e6, rel=0.07)


def test_a_downloaded_model_is_read_and_checked_like_a_folder(inputs):
    name = "someone/hubert-large"
    files = find_encoder(name, inputs).files
    write(files.path, num_hidden_layers=2, hidden_size=8)
    marker_path(files.source, inputs.downloads).touch()
    write_json({"revision": "abc", "sha256": {}}, record_path(files.source, inputs.downloads))
    model = find_encoder(name, inputs)
    assert (model.layers, model.width) == (3, 8)
    with pytest.raises(InputError, match="no layer 3; this model has layers 0 to 2"):
        check_layer(model, 3)
    with pytest.raises(InputError, match="no layer -4"):
        load_encoder(model, CPU, last_layer=-4)
    with pytest.raises(InputError, match="reads speech, and not text"):
        find_encoder(name, inputs, reads="text")
    with pytest.raises(InputError, match="not a recogniser"):
        find_recognizer(name, inputs)


def test_a_key_holds_content_and_options_and_no_name(tmp_path, inputs):
    one, copy = write(tmp_path / "one"), write(tmp_path / "copy")
    assert key_of(find_encoder(one, inputs)) == key_of(find_encoder(copy, inputs, normalize=True))
    choices = ({}, {"normalize": False}, {"random_seed": 0}, {"precision": "float32"})
    assert len({key_of(find_encoder(one, inputs, **options)) for options in choices}) == len(choices)


@pytest.mark.parametrize("shard", ["inner/weights.safetensors", "../weights.safetensors", ".weights.safetensors"])
def test_weights_that_would_not_be_hashed_are_refused(tmp_path, inputs, shard):
    folder = tmp_path / "model"
    write(folder)
    (folder / "model.safetensors").unlink()
    (folder / "inner").mkdir()
    (folder / shard).touch()
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": {"bias": shard}}))
    for find in (find_encoder, find_recognizer):
        with pytest.raises(InputError, match="would go unnoticed"):
            find(str(folder), inputs)
    (folder / "model.safetensors.index.json").unlink()
    (folder / "config.json").write_text(json.dumps({"model_type": "hubert", "transformers_weights": shard}))
    with pytest.raises(InputError, match="would go unnoticed"):
        find_encoder(str(folder), inputs)


def test_auto_is_the_quickest_arithmetic_of_each_device():
    assert [narrowest("auto", device, Int16Dense).name for device in (CPU, CUDA)] == ["int16", "float16"]
    assert narrowest("auto", CPU).name == "float32"
    assert {narrowest("float32", device, Int16Dense).name for device in (CPU, CUDA)} == {"float32"}


def test_planning_loads_no_torch_and_encoding_no_numba(tmp_path):
    script = """
import sys
from speechrepro.core.inputs import Inputs
from speechrepro.models import encoders, recognizers, voices
inputs = Inputs("results", "downloads")
encoders.find_encoder("speechbrain/ecapa", inputs), recognizers.find_recognizer("a/b", inputs)
voices.find_voice("coqui", voices.COQUI_MODEL, inputs)
assert "torch" not in sys.modules
[encoders.ENCODERS.load(name) for name in encoders.ENCODERS]
assert "numba" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


@pytest.mark.parametrize(
    ("file", "old", "new", "changed"),
    [
        ("kernels/vnni.py", "MIXING_STAGES = 4", "MIXING_STAGES = 3", {"fast"}),
        ("kernels/integer.py", "min=1e-8", "min=1e-7", {"fast"}),
        ("kernels/vnni.py", "32_000, 65_000", "31_000, 65_000", {"fastest_dense"}),
        ("encoders/exhubert.py", "48_000", "64_000", {"exhubert"}),
        ("encoders/frontend.py", "1e-7", "1e-6", {"wav2vec", "exhubert"}),
        ("encoders/__init__.py", "default=768", "default=512", set()),
        ("voices/coqui.py", "eval=True", "eval=False", {"coqui"}),
        ("voices/__init__.py", "cpu_speed=15", "cpu_speed=16", set()),
    ],
)
def test_an_edit_changes_only_the_fingerprints_of_what_computes_with_it(tmp_path, file, old, new, changed):
    targets = {name: each.code(name).target for each in (ENCODERS, RECOGNIZERS, VOICES) for name in each}
    for target in (
        "encoders:load_encoder",
        "recognizers:load_recognizer",
        "voices:load_voice",
        "kernels:fastest_dense",
    ):
        targets[target.partition(":")[2]] = f"speechrepro.models.{target}"
    copy = shutil.copytree(PACKAGE, tmp_path / PACKAGE.name, ignore=shutil.ignore_patterns("__pycache__"))
    text = (copy / "models" / file).read_text()
    assert old in text
    (copy / "models" / file).write_text(text.replace(old, new))
    before, after = Source(), Source(copy)
    assert {name for name, code in targets.items() if before.fingerprint(code) != after.fingerprint(code)} == changed
