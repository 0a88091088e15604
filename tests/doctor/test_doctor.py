"""The command on small models. On a GPU, the last test runs its checks at the real sizes."""

import json
from dataclasses import replace

import pytest
import torch

from speechrepro.core.errors import InputError
from speechrepro.core.jobs import walk
from speechrepro.core.node import pick_device
from speechrepro.core.rates import ASSUMED, read_rates, store_rates
from speechrepro.doctor import checks, command, timing
from speechrepro.models.encoders import untrained
from speechrepro.models.recognizers.random_whisper import random_network
from speechrepro.models.voices.stand_in import random_voice

CPU = torch.device("cpu")
ON_A_GPU = checks.checks_for(torch.device("cuda"))
SMALL = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}
QUICK = replace(ASSUMED["cuda"], flops=4e14, device_room=6e10, voices={"coqui": 900}, measured_on="a quick card")


@pytest.fixture
def small(monkeypatch):
    monkeypatch.setitem(untrained.SHAPES, timing.TIMED_SHAPE, ("wavlm", SMALL | {"conv_dim": (16,) * 7}))
    steps = {name: ON_A_GPU[name] for name in ("encoder wavlm-large", "probe training")}
    monkeypatch.setattr(command, "checks_for", lambda _: steps)
    monkeypatch.setattr(command, "limit_threads", lambda _: None)
    monkeypatch.setattr(timing, "random_voice", lambda device: random_voice(device, upsample_initial_channel=32))
    monkeypatch.setattr(timing, "random_network", lambda _, device: random_network("tiny", device))
    monkeypatch.setattr(timing, "TOKENS_PER_WINDOW", 2)
    monkeypatch.setattr(timing, "READ_BYTES", timing.PIECE_BYTES)
    return steps


def test_a_sound_node_has_its_rates_stored_beside_those_of_a_gpu(small, tmp_path, capsys):
    store_rates(QUICK, "cuda", file := tmp_path / "rates.json")
    assert command.doctor("cpu", file, tmp_path / "scratch") == 0
    rates = read_rates(file)
    assert rates["cuda"] == QUICK
    assert rates["cpu"].measured_on in capsys.readouterr().out
    assert rates["cpu"].flops != ASSUMED["cpu"].flops
    assert not list((tmp_path / "scratch").iterdir())


def test_each_step_that_is_wrong_or_breaks_is_named_and_nothing_is_stored(small, tmp_path, monkeypatch, capsys):
    def faulty(shape, device, precision="auto", **options):
        encoder = untrained.untrained_encoder(shape, device, precision, **options)
        if precision == "auto":
            encoder._encoder.layer_norm.bias += 0.1
        return encoder

    monkeypatch.setattr(checks, "untrained_encoder", faulty)
    small["voice"] = lambda device: torch.ones(2) @ torch.ones(3)
    assert command.doctor("cpu", tmp_path / "rates.json", tmp_path) == 1
    assert "Failed: encoder wavlm-large, voice." in capsys.readouterr().out
    assert not (tmp_path / "rates.json").exists()


@pytest.mark.parametrize(
    "change",
    [
        {"flops": 0},
        {"flops": float("inf")},
        {"steps": 1e-320},
        {"flops": "fast"},
        {"steps": None},
        {"speed": 1},
        {"voices": 3},
    ],
)
def test_other_files_are_refused_by_name(tmp_path, change):
    store_rates(QUICK, "cuda", file := tmp_path / "rates.json")
    for text in (json.dumps({"cuda": json.loads(file.read_text())["cuda"] | change}), "[1]", '{"cuda": {'):
        file.write_text(text)
        with pytest.raises(InputError, match=r"rates\.json: these are not rates"):
            read_rates(file)


def test_rates_change_time_limits_and_memory_but_no_key(make_lab, tmp_path):
    lab = make_lab(tmp_path, [])
    lab.config |= {"downloads": str(tmp_path), "device": "cuda", "rates": str(tmp_path / "rates.json")}
    lab.config["speechglue"] = {"tasks": ["rte"]}
    assumed = lab.plan("speechglue")
    store_rates(replace(QUICK, host_room=5e10, copy_bytes=5e10), "cuda", lab.config["rates"])
    measured = lab.plan("speechglue")
    assert measured.tables.key == assumed.tables.key
    assert "a quick card" in measured.basis
    slow, quick = (plan.tables.inputs["probes"]["rte/wavlm-large"] for plan in (assumed, measured))
    assert 5 * quick.parts * quick.minutes("cuda") < slow.parts * slow.minutes("cuda")
    for attempt in (1, 3):  # more at each retry could be more than a node has
        more = quick.cost.host_megabytes("cuda", attempt) - quick.cost.megabytes * 1.5 ** (attempt - 1)
        assert 5e10 / 2**20 < more < 6e10 / 2**20
    [speech] = (job for job in walk([quick]) if job.stage.name == "speechglue_synthesize")
    assert speech.cost.gpu_seconds == pytest.approx(measured.speech_hours * 3600 / 900)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("step", ON_A_GPU)
def test_each_step_on_a_gpu_agrees_with_the_cpu(step):
    outcome = ON_A_GPU[step](pick_device("cuda"))
    assert outcome.passed, outcome
