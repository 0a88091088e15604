import numpy as np
import pytest
import soxr
import torch

from speechrepro.core.errors import InputError
from speechrepro.core.jobs import key_of
from speechrepro.models.checkpoints import expand
from speechrepro.models.encoders import find_encoder, load_encoder, sample
from speechrepro.models.encoders.trying import try_encoders

CPU, WAVE = torch.device("cpu"), sample.waves()[0]
SOURCE = """
import types
import torch
from .parts import HOP
import helpers

class Encoder(torch.nn.Module):
    def __init__(self, weights=None, gives="frames"):
        super().__init__()
        self.sampling_rate, self.output_dim, self.hop_size_in_ms, self.gives = 8000, 6, 10, gives
        self.conv, self.dropout = torch.nn.Conv1d(1, 6, HOP, HOP), torch.nn.Dropout(0.5)
        if weights:
            self.load_state_dict(torch.load(weights))

    def forward(self, audio):
        frames = helpers.squash(self.dropout(self.conv(audio[:, None]))).mT
        return eval(self.gives)

if __name__ == "__main__":
    raise SystemExit("a script's own check is not run")
"""


@pytest.fixture
def tried(tmp_path, inputs):
    (tmp_path / "mine.py").write_text(SOURCE)
    (tmp_path / "parts.py").write_text("HOP = 80")
    (tmp_path / "helpers.py").write_text("def squash(x): return x.tanh()")

    def tried(**options):
        try_encoders([find_encoder(f"{tmp_path}/mine.py:Encoder", inputs, options=options)])
        return find_encoder(f"{tmp_path}/mine.py:Encoder", inputs, options=options)

    return tried


def save_weights(file, seed):
    torch.manual_seed(seed)
    conv = torch.nn.Conv1d(1, 6, 80, 80)
    torch.save({f"conv.{name}": each for name, each in conv.state_dict().items()}, file)
    return conv


@pytest.mark.parametrize(
    ("gives", "factors"),
    [
        ("frames", [1]),
        ("[frames, 2 * frames]", [1, 2]),
        ("{'hidden_states': (frames, -frames)}", [1, -1]),
        ("types.SimpleNamespace(hidden_states=[frames[..., :2], frames, 3 * frames])", [1, 3]),
    ],
)
def test_it_hears_speech_at_its_own_rate_and_may_answer_in_three_ways(tried, tmp_path, gives, factors):
    conv = save_weights(tmp_path / "best.pt", 3)
    model = tried(weights=str(tmp_path / "best.pt"), gives=gives)
    assert (model.layers, model.width, model.parameters) == (len(factors), 6, 6 * 81)
    assert model.frames_per_second == pytest.approx(100, rel=0.01)
    frames = conv(torch.from_numpy(soxr.resample(WAVE, 16_000, 8000))[None]).tanh().T
    torch.testing.assert_close(load_encoder(model, CPU).encode([WAVE])[0], torch.stack([n * frames for n in factors]))


def test_its_key_follows_its_file_its_imports_and_the_weights_that_it_loads(tried, tmp_path):
    def key():
        return key_of(tried(weights=str(tmp_path / "best.pt")))

    save_weights(tmp_path / "best.pt", 1)
    keys = [key(), key()]
    planned = tried(weights=str(tmp_path / "best.pt"))
    save_weights(tmp_path / "best.pt", 2)
    with pytest.raises(InputError, match="have changed"):
        load_encoder(planned, CPU)
    keys.append(key())
    (tmp_path / "helpers.py").write_text("def squash(x): return x.tanh() if x.numel() < 10**6 else x")
    keys.append(key())
    (tmp_path / "mine.py").write_text(SOURCE.replace("Dropout(0.5)", "Dropout(0.4)"))
    keys.append(key())
    assert keys[0] == keys[1] and len(set(keys)) == 4


def test_untrained_weights_are_the_same_in_every_job(tried):
    model = tried()
    assert load_encoder(model, CPU).encode([WAVE])[0].equal(load_encoder(model, CPU).encode([WAVE])[0])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"gives": "frames.mT"}, "transpose it"),
        ({"gives": "frames.mean(1)"}, r"it gives \[\[1, 6\]\]"),
        ({"gives": "None"}, "NoneType"),
        ({"gives": "frames * float('nan')"}, "not finite"),
        ({"gives": "1 / 0"}, r"ZeroDivisionError.*\(line 17\)"),
        ({"size": 3}, "unexpected keyword argument 'size'"),
    ],
)
def test_the_trial_says_what_is_wrong(tried, options, cause):
    with pytest.raises(InputError, match=f"mine.py:Encoder fails on one example: .*{cause}"):
        tried(**options)


def test_a_name_without_its_class_or_file_is_refused(tried, tmp_path, inputs):
    for name, cause in (("mine.py", "name the class"), ("gone.py:Encoder", "no such file")):
        with pytest.raises(InputError, match=cause):
            find_encoder(f"{tmp_path}/{name}", inputs)
    with pytest.raises(InputError, match="defines no class `Other`"):
        try_encoders([find_encoder(f"{tmp_path}/mine.py:Other", inputs)])


def test_a_pattern_gives_checkpoints_in_numeric_order(tmp_path):
    steps = np.random.default_rng(0).permutation([5, 50, 1000, 200, 12_000]).tolist()
    run = tmp_path / "run [v2]"
    for step in steps:
        (run / f"checkpoint-{step}" / "fp16").mkdir(parents=True)
    (run / "checkpoint-log.txt").touch()
    for pattern in ("checkpoint-*", "*", "checkpoint-*/fp16"):
        found = expand(f"{run}/{pattern}")
        assert [(each.step, each.name) for each in found] == [(step, f"checkpoint-{step}") for step in sorted(steps)]
    assert [each.step for each in expand(f"{run}/checkpoint-*000")] == [1000, 12_000]
    assert expand(str(run)) == []
    (run / "checkpoint-best").mkdir()
    for pattern, cause in (("checkpoint-*", "no step"), ("step-*", "no folder matches"), ("*/*", "one `")):
        with pytest.raises(InputError, match=cause):
            expand(f"{run}/{pattern}")
