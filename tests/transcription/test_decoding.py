"""The store and the plan, with an engine that only counts what it is asked to do."""

import json

import numpy as np
import pytest
import yaml

from speechrepro.core.audio import write_wav
from speechrepro.core.errors import InputError
from speechrepro.core.outputs import read_output
from speechrepro.models.whisper import ENGINES
from speechrepro.transcription.batches import Item, million_parameters, share_out
from speechrepro.transcription.decoding import decode_batch
from speechrepro.transcription.plan import plan_study


class Counter:
    precision = "none"

    def __init__(self):
        self.loads, self.decoded, self.dies_after = 0, 0, None

    def load(self, *_):
        self.loads += 1
        return self

    def transcribe(self, recordings):
        for key, wave in recordings:
            if self.decoded == self.dies_after:
                raise KeyboardInterrupt
            self.decoded += 1
            yield key, f"={wave.sum():.3f}"


@pytest.fixture
def engine(monkeypatch):
    counter = Counter()
    monkeypatch.setitem(ENGINES, "fast", counter.load)
    return counter


@pytest.fixture
def decode(tmp_path, sheet_file):
    sheet_file({}, {}, {}, {})
    (tmp_path / "config.json").write_text("{}")
    (tmp_path / "pytorch_model.bin").write_text("pre-trained")

    def run(numbers, condition="original", code="", store="store", **options):
        items = [{"path": str(tmp_path / f"{n}.wav"), "condition": condition} for n in numbers]
        settings = {"engine": "fast", "options": {"language": "es", **options}, "items": items}
        settings |= {"folder": tmp_path, "store": tmp_path / store}
        decode_batch({"settings": settings, "code": code}, "cpu", tmp_path / "out.csv")
        return read_output(tmp_path / "out.csv")

    return run


def test_nothing_is_decoded_twice(decode, engine, tmp_path):
    decode([0, 1, 2])
    decode([2, 1])
    assert (engine.loads, engine.decoded) == (1, 3)
    decode([0, 1, 2, 3])
    assert engine.decoded == 4
    (tmp_path / "1.wav").rename(tmp_path / "9.wav")
    write_wav(np.ones(100), tmp_path / "0.wav")
    assert decode([0, 9])["hypothesis"][0] == "=99.997"
    assert engine.decoded == 5


def test_other_settings_code_or_weights_decode_again(decode, engine, tmp_path):
    for change in ({}, {"seed": 1}, {"language": "pt"}, {"code": "new"}, {"condition": "clicks:5"}):
        decode([1], **change)
    for weights in ("pytorch_model.bin", "model.safetensors"):
        (tmp_path / weights).write_text(f"fine-tuned {weights}")
        decode([1])
    assert engine.decoded == 7


def test_a_killed_job_resumes(decode, engine, tmp_path):
    engine.dies_after = 2
    with pytest.raises(KeyboardInterrupt):
        decode(range(4), "white_noise:5")
    assert not (tmp_path / "out.csv").exists()
    engine.dies_after = None
    resumed = decode(range(4), "white_noise:5")
    assert engine.decoded == 4
    assert resumed.equals(decode(range(4), "white_noise:5", store="unbroken"))


def test_one_more_song_changes_one_batch_of_a_large_sheet():
    items = [Item(f"{n}.mp3", f"hash{n}", "original", 200) for n in range(1001)]
    before, after = share_out(items[:-1]), share_out(items[::-1])
    assert len(before) == 64 and sum(map(len, after.values())) == 1001
    assert sum(before[name] != after[name] for name in after) == 1


def test_an_unknown_checkpoint_is_planned_as_the_largest():
    assert [million_parameters(name) for name in ("openai/whisper-tiny", "base/whisper-database")] == [39, 1550]


@pytest.fixture
def plan_folder(tmp_path, root):
    """Plans the demo for a folder that holds whisper-medium's config, with changes, and the named files."""

    def plan(files, language="es", **changes):
        (folder := tmp_path / "tiny-dataset").mkdir()
        medium = {"model_type": "whisper", "vocab_size": 51865, "d_model": 1024, "encoder_layers": 24}
        medium |= {"decoder_layers": 24, "encoder_attention_heads": 16, "decoder_attention_heads": 16}
        for name, content in {"config.json": medium | changes, **files}.items():
            (folder / name).write_text(json.dumps(content))
        config = yaml.safe_load((root / "config/config.yaml").read_text("utf-8"))
        config["transcription"] |= {"sheet": "demo", "models": [str(folder)], "language": language}
        return plan_study(config)

    return plan


def test_a_folder_is_sized_by_its_config_and_not_its_name(plan_folder):
    (model,) = plan_folder({"model.safetensors": ""}).models.values()
    assert model.million_parameters == pytest.approx(769, rel=0.02)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"model_type": "wavlm"}, "needs a Whisper config"),
        ({"vocab_size": 51864}, "English-only"),
        ({"vocab_size": 51900}, "51,900 tokens"),
        ({"decoder_attention_heads": 8}, "heads"),
        ({"language": "yue"}, "large-v3"),
        ({"files": {}}, "no model.safetensors"),
        ({"files": {"model.safetensors.index.json": {"weight_map": {"a": "shard"}}}}, "shard: no such file"),
    ],
)
def test_an_unusable_folder_stops_the_plan(plan_folder, changes, cause):
    with pytest.raises(InputError, match=cause):
        plan_folder(**{"files": {"model.safetensors": ""}, **changes})
