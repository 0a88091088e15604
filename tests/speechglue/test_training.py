import errno
import multiprocessing
import os
import signal
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers
from speechrepro.core.shards import Shard
from torch import nn

from speechrepro.core import shards
from speechrepro.core.errors import InputError
from speechrepro.core.seeds import seed_from
from speechrepro.speechglue import frames, staging, synthesis, training
from speechrepro.speechglue.examples import Examples
from speechrepro.speechglue.extraction import extract
from speechrepro.speechglue.history import History
from speechrepro.speechglue.probe import Probe, kept_units
from speechrepro.speechglue.speech import BURST, Speech

CPU = torch.device("cpu")
SCHEDULE = {"steps": 9, "evaluate_every": 4, "batch_size": 4, "learning_rate": 0.01, "seeds": [1, 2]}
SENTENCES = [f"sentence {letter * count}" for count, letter in enumerate("abcdefghijklmn", 1)]


class NoiseVoice:
    """Stands in for a voice, which has its own tests."""

    device = "cpu"

    def __init__(self, dies_at=None):
        self.spoken, self._dies_at = [], dies_at

    def speak(self, text):
        if text == self._dies_at:
            os.kill(os.getpid(), signal.SIGKILL)
        self.spoken.append(text)
        return np.random.default_rng(seed_from(text)).uniform(-0.5, 0.5, 200 * len(text))

    def phonemes(self, text):
        return list(text.encode())


def speak(folder, name, voice, part=0, parts=1, model="noise"):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(synthesis, "load_voice", lambda *_: voice)
        patch.setattr(synthesis, "voice_files", lambda *_: [folder / "model/config.json"])
        settings = {"backend": "piper", "model": model, "folder": str(folder / "model"), "part": part, "parts": parts}
        synthesis.synthesize(folder / "examples.npz", folder / name, "code", "cpu", 1, **settings)
    return folder / name


def killed(work):
    def on_one_thread():
        torch.set_num_threads(1)  # a forked process cannot use its parent's thread pool
        work()

    process = multiprocessing.get_context("fork").Process(target=on_one_thread)
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    folder = tmp_path_factory.mktemp("task")
    parts, splits = np.stack([np.arange(14), np.arange(14) // 2], axis=1), {"train": range(10), "dev": range(10, 14)}
    (examples := Examples(SENTENCES, parts, np.arange(14) % 3, splits)).save(folder / "examples.npz")
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
    config = transformers.Wav2Vec2Config(conv_dim=(8,) * 7, num_conv_pos_embedding_groups=2, **sizes)
    transformers.Wav2Vec2Model(config).save_pretrained(folder / "model")
    audio = [speak(folder, f"audio{part}", NoiseVoice(), part, 3) for part in range(3)]
    system, cache = {"kind": "speech", "folder": str(folder / "model"), "normalize": True}, []
    for part in range(2):
        cache.append(folder / f"frames{part}")
        extract(
            folder / "examples.npz", audio, cache[-1], "code", "cpu", system=system, form="frames", part=part, parts=2
        )
    return SimpleNamespace(folder=folder, examples=examples, audio=audio, system=system, cache=cache)


def train(task, output, *, cached=True, earlier=(), until=9, system=None, **changes):
    inputs = {"examples": task.folder / "examples.npz", "audio": task.audio, "earlier": earlier}
    inputs["frames"] = task.cache if cached else []
    settings = {"system": system or task.system, "outputs": 3, "schedule": SCHEDULE | changes, "until": until}
    training.train(inputs, output, "code", "cpu", output.parent, **settings)
    return History.load(output)


def assert_same(one, other, tolerance=0):
    assert one.evaluated_at == other.evaluated_at == [4, 8, 9]
    np.testing.assert_allclose(one.state, other.state, atol=tolerance, rtol=0)
    np.testing.assert_array_equal(one.predictions, other.predictions)


def test_audio_is_the_same_in_any_shard_and_pairs_are_joined_by_the_burst(task):
    whole, speech = Shard(speak(task.folder, "whole", NoiseVoice())), Speech(task.examples, task.audio)
    for example, (first, second) in enumerate(task.examples.parts):
        expected = np.concatenate([whole[first] / 32768, BURST, whole[second] / 32768])
        np.testing.assert_array_equal(speech.wave(example), expected)
        assert speech.samples[example] == len(expected)
    assert (len(BURST), np.abs(BURST).max()) == (800, pytest.approx(0.99))
    assert speech.phonemes(1).tolist() == [*(c + 1 for c in b"sentence bb"), 0, *(c + 1 for c in b"sentence a")]


@pytest.mark.parametrize(("model", "first_respoken"), [("noise", 9), ("another", 0)])
def test_killed_synthesis_resumes_unless_the_voice_changed(task, monkeypatch, model, first_respoken):
    monkeypatch.setattr(shards, "CHECKPOINT_SECONDS", 0)
    killed(lambda: speak(task.folder, model, NoiseVoice(dies_at=SENTENCES[9])))
    assert not (task.folder / model).exists()
    resumed = Shard(speak(task.folder, model, voice := NoiseVoice(), model=model))
    assert voice.spoken == SENTENCES[first_respoken:]
    unbroken = Speech(task.examples, task.audio).sentences
    assert resumed.notes == unbroken.notes
    assert all(np.array_equal(resumed[index], unbroken.read(index)) for index in range(14))


def test_cached_and_on_the_fly_training_agree_however_batches_are_grouped(task, tmp_path, monkeypatch):
    cached = train(task, tmp_path / "cached.npz")
    monkeypatch.setitem(frames.FRAMES_PER_GROUP, "cpu", 45)
    assert_same(cached, train(task, tmp_path / "live.npz", cached=False), 2e-3)


def test_a_chain_of_jobs_ends_where_one_job_does(task, tmp_path):
    train(task, tmp_path / "3.npz", until=3)
    train(task, tmp_path / "5.npz", until=5, earlier=[tmp_path / "3.npz"])
    assert_same(train(task, tmp_path / "9.npz", earlier=[tmp_path / "5.npz"]), train(task, tmp_path / "one.npz"))


@pytest.mark.parametrize(("changes", "resumes_from"), [({}, 5), ({"learning_rate": 0.02}, 0)])
def test_a_killed_probe_resumes_unless_its_settings_changed(task, tmp_path, monkeypatch, capsys, changes, resumes_from):
    def die_in_step_six():
        update = training.Trainer._update
        training.Trainer._update = lambda self, step: update(self, step) if step < 6 else os.kill(os.getpid(), 9)
        train(task, tmp_path / "broken.npz")

    monkeypatch.setattr(training, "CHECKPOINT_SECONDS", 0)
    killed(die_in_step_six)
    assert not (tmp_path / "broken.npz").exists()
    resumed = train(task, tmp_path / "broken.npz", **changes)
    assert f"from step {resumes_from} " in capsys.readouterr().out
    assert_same(resumed, train(task, tmp_path / "unbroken.npz", **changes), 1e-6)


@pytest.mark.parametrize("kind", ["speech", "fbank", "phonemes"])
@pytest.mark.parametrize("outputs", [3, 1])
def test_each_seed_trains_as_plain_torch_modules_do(task, kind, outputs):
    labels = task.examples.labels if outputs > 1 else 2 * task.examples.labels.astype(np.float32)
    examples = Examples(SENTENCES, task.examples.parts, labels, task.examples.splits)
    source = {
        "speech": lambda: frames.CachedFrames(task.cache, CPU),
        "fbank": lambda: frames.EncodedFrames(frames.System("fbank"), examples, task.audio, CPU),
        "phonemes": lambda: frames.PhonemeFrames(examples, task.audio, CPU),
    }[kind]()
    trainer = training.Trainer(source, examples, outputs, training.Schedule(**SCHEDULE), History())
    assert list(trainer.steps(5)) == [1, 2, 3, 4, 5]
    start = Probe(source.layers, source.width, source.symbols, outputs, [2], CPU).named()
    plain = {name: nn.Parameter(value[0].detach().clone()) for name, value in start.items()}
    adam = torch.optim.Adam(plain.values(), 0.01)
    for step, batch in enumerate(training.batches(10, 4, range(1, 6)), 1):
        stream, logits = np.random.PCG64([2, step]), []
        for values, _ in source.compute(source.fetch(batch)):
            states = plain["embedding"][values] if kind == "phonemes" else values.float()
            mixed = (plain["layers"].softmax(0)[:, None, None] * states).sum(0)
            hidden = nn.functional.linear(mixed, plain["weight"], plain["bias"]).tanh()
            hidden = hidden * torch.from_numpy(kept_units([stream], len(hidden))[0]) / 0.9
            logits.append(nn.functional.linear(hidden.mean(0), plain["head_weight"], plain["head_bias"]))
        loss = nn.CrossEntropyLoss() if outputs > 1 else nn.MSELoss()
        adam.zero_grad()
        loss(torch.stack(logits).squeeze(1), torch.from_numpy(labels[batch])).backward()
        nn.utils.clip_grad_norm_(plain.values(), 1)
        adam.step()
    for name, value in trainer.probe.named().items():
        torch.testing.assert_close(value[1], plain[name], atol=1e-3, rtol=0)


def test_dropout_drops_a_tenth_and_each_pass_sees_every_row_once():
    assert kept_units([np.random.PCG64(0)], 2000).mean() == pytest.approx(0.9, abs=0.002)
    rows = [row for batch in training.batches(10, 4, range(1, 7)) for row in batch]
    assert sorted(rows[:10]) == sorted(rows[10:]) == list(range(10))
    assert rows[:10] != rows[10:]


def test_states_past_the_range_of_float16_survive():
    states = torch.tensor([[[-3e5, 1.5]], [[70_000.0, 0.25]]])
    [kept] = frames.to_half([states])
    torch.testing.assert_close(kept.values.float() * kept.scale, states, rtol=1e-3, atol=0)
    probe, small = Probe(2, 2, 0, 2, [1], CPU), torch.rand(2, 3, 2).half()
    torch.testing.assert_close(probe([frames.Frames(small, 4.0)]), probe([frames.Frames(small * 4)]))


def test_a_probe_that_diverges_is_an_error(task, tmp_path):
    with pytest.raises(InputError, match="diverged"):
        train(task, tmp_path / "out.npz", learning_rate=1e37)


def test_means_are_the_mean_of_the_frames(task, tmp_path):
    settings = {"system": task.system, "form": "means", "part": 0, "parts": 2}
    extract(task.folder / "examples.npz", task.audio, tmp_path / "means", "code", "cpu", **settings)
    expected = Shard(task.cache[0])[3].mean(1, keepdims=True, dtype=np.float32)
    np.testing.assert_allclose(Shard(tmp_path / "means")[3], expected, atol=2e-3)


def test_reading_ahead_keeps_the_order():
    source = SimpleNamespace(fetch=sum)
    assert list(frames.read_ahead(source, ([number, 1] for number in range(7)))) == list(range(1, 8))


@pytest.fixture
def on_a_node(monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "1")
    monkeypatch.setattr(staging, "_same_disk", lambda *_: False)


def test_a_cluster_job_reads_a_local_copy_that_a_kill_cannot_leave_behind(task, tmp_path, on_a_node):
    with staging.on_local_disk(task.cache, tmp_path) as copies:
        assert all(copy.readlink().is_relative_to(tmp_path) for copy in copies)
        assert not list(tmp_path.iterdir())
    staged = train(task, tmp_path / "staged.npz")
    del os.environ["SLURM_JOB_ID"]
    assert_same(staged, train(task, tmp_path / "in place.npz"))


def test_a_local_disk_that_fills_up_meanwhile_is_done_without(task, tmp_path, on_a_node, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(staging.shutil, "copyfile", full)
    with staging.on_local_disk(task.cache, tmp_path) as files:
        assert files == task.cache
