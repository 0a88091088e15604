import multiprocessing
import os
import shutil
import signal
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from speechrepro.core import items, node, staging
from speechrepro.core.errors import InputError
from speechrepro.core.files import read_arrays
from speechrepro.core.items import Items
from speechrepro.models.encoders import FBANK
from speechrepro.models.encoders.batching import Packed
from speechrepro.speechglue import cache, frames, placement, training
from speechrepro.speechglue.examples import Examples
from speechrepro.speechglue.plan import _TaskPlan
from speechrepro.speechglue.probe import Probe
from speechrepro.speechglue.synthesis import BURST, Speech

CPU = torch.device("cpu")


def killed(work):
    def on_one_thread():
        torch.set_num_threads(1)  # a forked process cannot use its parent's thread pool
        work()

    process = multiprocessing.get_context("fork").Process(target=on_one_thread)
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL


def train(lab, job):
    return read_arrays(lab.make(job) / "probe.npz")


def train_afresh(lab, job):
    shutil.rmtree(lab.results / "store/speechglue_probe")
    return train(lab, job)


def assert_same(one, other, tolerance=0):
    assert one["evaluated_at"].tolist() == other["evaluated_at"].tolist() == [4, 8, 9]
    np.testing.assert_allclose(one["parameters"], other["parameters"], atol=tolerance, rtol=0)
    np.testing.assert_array_equal(one["predictions"], other["predictions"])


def test_speech_is_gathered_from_parts_and_pairs_are_joined_by_the_burst(lab, job, voice):
    examples, folder = Examples.load(lab.make(job("examples"))), lab.make(job("measures", "speech").in_parts(3))
    assert voice.spoken == examples.sentences
    speech, spoken = Speech(examples, folder), list(map(voice.speak, examples.sentences))
    for example, (first, second) in enumerate(examples.parts):
        expected = np.concatenate([spoken[first], BURST, spoken[second]])
        np.testing.assert_allclose(speech.wave(example), expected, atol=1 / 32768, rtol=0)
        assert speech.samples[example] == len(expected)
    assert (len(BURST), np.abs(BURST).max()) == (800, pytest.approx(0.99))
    [ids] = frames.PhonemeFrames(None, examples, folder, CPU).fetch([1])
    assert ids.tolist() == [*(c + 1 for c in b"dog"), 0, *(c + 1 for c in b"cat")]


@pytest.mark.parametrize(("weights", "first_respoken"), [("voice.onnx", 9), ("another", 0)])
def test_killed_synthesis_resumes_unless_the_voice_changed(lab, job, voice, monkeypatch, weights, first_respoken):
    monkeypatch.setattr(items, "FIRST_SHARD_SECONDS", 0)
    sentences, voice.dies_at = Examples.load(lab.make(job("examples"))).sentences, 9
    killed(lambda: lab.make(job("measures", "speech")))
    (lab.folder / "voice.onnx").write_text(weights)
    voice.dies_at = None
    resumed = Items(lab.make(job("measures", "speech")))
    assert voice.spoken == sentences[first_respoken:]
    assert [note["phonemes"] for note in resumed.notes] == sentences
    for wave, sentence in zip(resumed, sentences, strict=True):
        np.testing.assert_allclose(wave / 32768, voice.speak(sentence), atol=1 / 32768, rtol=0)


@pytest.mark.parametrize("kind", ["speech", "text"])
def test_cached_and_on_the_fly_training_agree_however_batches_are_grouped(lab, job, models, monkeypatch, kind):
    lab.settings["systems"]["mine"] = {"kind": kind, "model": models[kind]}
    in_one_group = train(lab, job("probes"))
    monkeypatch.setitem(frames.FRAMES_PER_GROUP, "cpu", {"speech": 45, "text": 12}[kind])
    cached = train_afresh(lab, job("probes"))
    assert_same(in_one_group, cached, 2e-3)
    lab.settings["cache"] = {"budget_gb": 0}
    assert_same(cached, train_afresh(lab, job("probes")))
    for room in (0, 5000):  # for none of the frames, and for some
        monkeypatch.setattr(placement, "spare_host_bytes", lambda _, room=room: placement.HOST_RESERVE_BYTES + room)
        assert_same(cached, train_afresh(lab, job("probes")))


def test_a_chain_of_jobs_ends_where_one_job_does(lab, job, capsys):
    chained = train(lab, job("probes").in_sequence(3))
    assert "from step 6 to step 9" in capsys.readouterr().out
    assert_same(chained, train_afresh(lab, job("probes")))


def test_a_chain_carries_on_when_it_is_cut_anew_or_loses_its_cache(lab, job, capsys):
    lab.make(job("probes").in_sequence(3).inputs["earlier"])
    shutil.rmtree(lab.folder / "scratch")
    lab.settings["cache"] = {"budget_gb": 0}
    capsys.readouterr()
    chained = train(lab, job("probes").in_sequence(2))
    printed = capsys.readouterr().out
    assert (printed.count("from step"), printed.count("from step 6 to step 9")) == (1, 1)
    assert_same(chained, train_afresh(lab, job("probes")))


def test_a_chain_never_mixes_arithmetics(lab, job, monkeypatch, capsys):
    lab.settings |= {"cache": {"budget_gb": 0}, "precision": "float32"}
    chain = job("probes").in_sequence(2)
    with monkeypatch.context() as another_node:
        another_node.setattr(frames.EncodedFrames, "arithmetic", "int16")
        lab.make(chain.inputs["earlier"])
    assert train(lab, chain)["arithmetic"] == "float32"
    assert "from step 0 to step 9" in capsys.readouterr().out


@pytest.mark.parametrize(("changes", "resumes_from"), [({}, 5), ({"learning_rate": 0.02}, 0)])
def test_a_killed_probe_resumes_unless_its_settings_changed(lab, job, monkeypatch, capsys, changes, resumes_from):
    def die_in_step_six():
        update = training.Trainer._update
        training.Trainer._update = lambda self, step: update(self, step) if step < 6 else os.kill(os.getpid(), 9)
        train(lab, job("probes"))

    monkeypatch.setattr(training, "CHECKPOINT_SECONDS", 0)
    lab.make(job("probes", "frames"))
    killed(die_in_step_six)
    lab.settings["probe"] |= changes
    resumed = train(lab, job("probes"))
    assert f"from step {resumes_from} " in capsys.readouterr().out
    assert_same(resumed, train_afresh(lab, job("probes")), 1e-6)


@pytest.mark.parametrize("kind", ["speech", "fbank", "phonemes"])
@pytest.mark.parametrize("outputs", [3, 1])
def test_each_seed_trains_as_plain_torch_modules_do(lab, job, kind, outputs):
    examples, speech = Examples.load(lab.make(job("examples"))), lab.make(job("measures", "speech"))
    labels = examples.labels if outputs > 1 else 2 * examples.labels.astype(np.float32)
    examples = replace(examples, labels=labels)
    source = {
        "speech": lambda: cache.CachedFrames(lab.make(job("probes", "frames")), CPU),
        "fbank": lambda: frames.WaveFrames(FBANK, examples, speech, CPU),
        "phonemes": lambda: frames.PhonemeFrames(None, examples, speech, CPU),
    }[kind]()
    trainer = training.Trainer(source, examples, outputs, training.Schedule(**lab.settings["probe"]))
    assert list(trainer.steps(5)) == [1, 2, 3, 4, 5]
    start = Probe(*source.shape, source.symbols, outputs, [2], CPU).named()
    plain = {name: nn.Parameter(value[0].detach().clone()) for name, value in start.items()}
    adam = torch.optim.Adam(plain.values(), 0.01)
    for step, batch in enumerate(training.batches(10, 4, range(1, 6)), 1):
        stream, logits = np.random.PCG64([2, step]), []
        for values in source.compute(source.fetch(batch)).examples():
            states = plain["embedding"][values][None] if kind == "phonemes" else values.float().transpose(0, 1)
            mixed = (plain["layers"].softmax(0)[:, None, None] * states).sum(0)
            hidden = nn.functional.linear(mixed, plain["weight"], plain["bias"]).tanh()
            kept = stream.random_raw(hidden.numel() // 4).view(np.uint16) >= 6554
            hidden = hidden * torch.from_numpy(kept).view_as(hidden) / 0.9
            logits.append(nn.functional.linear(hidden.mean(0), plain["head_weight"], plain["head_bias"]))
        loss = nn.CrossEntropyLoss() if outputs > 1 else nn.MSELoss()
        adam.zero_grad()
        loss(torch.stack(logits).squeeze(1), torch.from_numpy(labels[batch])).backward()
        nn.utils.clip_grad_norm_(plain.values(), 1)
        adam.step()
    for name, value in trainer.probe.named().items():
        torch.testing.assert_close(value[1], plain[name], atol=1e-3, rtol=0)


def test_each_pass_sees_every_row_once():
    rows = [row for batch in training.batches(10, 4, range(1, 7)) for row in batch]
    assert sorted(rows[:10]) == sorted(rows[10:]) == list(range(10))
    assert rows[:10] != rows[10:]


def test_a_probe_that_diverges_is_an_error(lab, job):
    lab.settings["probe"]["learning_rate"] = 1e37
    with pytest.raises(InputError, match="diverged"):
        train(lab, job("probes"))


def test_means_are_the_mean_of_the_frames(lab, job):
    whole = Items(lab.make(job("pooled", "frames")))
    lab.settings["probes"] = ["pooled"]
    means = Items(lab.make(job("pooled", "frames").in_parts(2)))
    np.testing.assert_array_equal(means[3], whole[3].mean(1, keepdims=True, dtype=float).astype(np.float32))


@pytest.fixture
def as_a_gpu(lab, monkeypatch):
    """Gives a function that sets the node's room for frames and its rates, in bytes."""
    monkeypatch.setitem(node.SIZED_AS, "cpu", "cuda")
    monkeypatch.setattr(placement, "SMALLEST_PINNED_BYTES", 1024)
    monkeypatch.setattr(placement, "TIMED_BATCHES", 1)
    monkeypatch.setattr(placement, "TIMED_BYTES", 1024)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    lab.config["device"], timed = "auto", placement.source_rate

    def have(device=0, host=0, encoder=1, disk=2, copy=3):
        def rate(source, batch_size):
            assert timed(source, batch_size) > 0
            return disk if isinstance(source, cache.CachedFrames) else encoder

        monkeypatch.setattr(placement, "spare_device_bytes", lambda *_: device)
        monkeypatch.setattr(placement, "spare_host_bytes", lambda _: placement.HOST_RESERVE_BYTES + host)
        monkeypatch.setattr(placement, "source_rate", rate)
        monkeypatch.setattr(placement, "copy_rate", lambda _: copy)

    return have


def test_a_gpu_takes_frames_from_the_quickest_place_and_trains_the_same_probe(lab, job, as_a_gpu, monkeypatch, capsys):
    made, trainer = [], training.Trainer
    monkeypatch.setattr(training, "Trainer", lambda *arguments: made.append(trainer(*arguments)) or made[-1])
    as_a_gpu()
    from_disk = train(lab, job("probes"))
    assert (type(made[-1].source), len(made[-1].holdings)) == (cache.CachedFrames, 0)
    for offered, fewest, most in (
        ({}, 0, 0),
        ({"device": 10**6}, 14, 14),
        ({"device": 70_000}, 1, 13),
        ({"device": 70_000, "host": 10**6}, 14, 14),
        ({"host": 10**6, "copy": 1}, 0, 0),
    ):
        as_a_gpu(encoder=2.5, **offered)
        assert_same(from_disk, train_afresh(lab, job("probes")), 2e-3)
        assert isinstance(made[-1].source, frames.WaveFrames)
        assert fewest <= len(made[-1].holdings) <= most


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("kind", ["speech", "text", "fbank", "phonemes"])
def test_a_real_gpus_jobs_train_the_cpus_probe_wherever_the_frames_are(lab, job, models, monkeypatch, kind):
    lab.settings["systems"]["mine"] = {"kind": kind} | ({"model": models[kind]} if kind in models else {})
    lab.settings["precision"] = "float32"
    on_cpu = train(lab, job("probes"))
    shutil.rmtree(lab.folder / "scratch", ignore_errors=True)
    lab.config["device"] = "cuda"
    monkeypatch.setattr(_TaskPlan, "wants_cache", lambda _, system: system.has_layers)
    monkeypatch.setattr(placement, "SMALLEST_PINNED_BYTES", 1024)
    monkeypatch.setattr(placement, "spare_host_bytes", lambda _: 2 * placement.HOST_RESERVE_BYTES)
    for budget, room in ((500, None), (0, None), (0, 70_000), (0, 0)):
        lab.settings["cache"] = {"budget_gb": budget}
        if room is not None:
            monkeypatch.setattr(placement, "spare_device_bytes", lambda _, room=room: room)
        on_gpu = train_afresh(lab, job("probes"))
        assert on_gpu["devices"].tolist() == ["cuda"]
        assert_same(on_cpu, on_gpu, 2e-3)


def test_a_gpu_does_not_have_speech_remade_for_a_probe_that_has_its_cache(lab, job):
    lab.config["device"] = "auto"
    lab.make(job("probes", "frames"))
    assert "speech" in job("probes").inputs
    shutil.rmtree(lab.results / "store/speechglue_synthesize")
    assert set(job("probes").inputs) == {"examples", "frames"}


@pytest.mark.parametrize("mended", [True, False])
def test_an_overflow_is_redone_with_checks_and_damaged_weights_stop_the_job(lab, job, monkeypatch, capsys, mended):
    lab.settings["cache"] = {"budget_gb": 0}
    clean, load = train(lab, job("probes")), frames.load_encoder

    class Overflowing:
        def __init__(self, *arguments, **options):
            self.sound, self.calls = load(*arguments, **options), 0
            self.layers, self.width, self.arithmetic = self.sound.layers, self.sound.width, self.sound.arithmetic

        def encode_packed(self, waves):
            packed, self.calls = self.sound.encode_packed(waves), self.calls + 1
            return Packed(packed.states / (self.calls != 3), packed.lengths)

        def encode(self, waves):
            if not mended:
                raise FloatingPointError("not finite in float32")
            return self.sound.encode(waves)

    monkeypatch.setattr(frames, "load_encoder", Overflowing)
    monkeypatch.setattr(training, "CHECKPOINT_SECONDS", 0)
    if mended:
        assert_same(clean, train_afresh(lab, job("probes")))
        assert "checking each batch for overflow" in capsys.readouterr().out
    else:
        with pytest.raises(FloatingPointError, match="not finite"):
            train_afresh(lab, job("probes"))


@pytest.fixture
def on_a_node(monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "1")
    monkeypatch.setattr(staging, "_same_disk", lambda *_: False)
    monkeypatch.setattr(staging, "file_system", lambda _: "ext4")


@pytest.mark.parametrize(("budget", "stage"), [(1, "speechglue_encode"), (0, "speechglue_synthesize")])
def test_a_cluster_job_reads_its_frames_or_speech_from_a_local_copy(lab, job, on_a_node, monkeypatch, budget, stage):
    lab.settings["cache"], copied, copy = {"budget_gb": budget}, [], Items.copied_to
    monkeypatch.setattr(Items, "copied_to", lambda self, file: copied.append(self.shards[0]) or copy(self, file))
    staged = train(lab, job("probes"))
    assert [stage in shard.parts for shard in copied] == [True]
    monkeypatch.delenv("SLURM_JOB_ID")
    assert_same(staged, train_afresh(lab, job("probes")))


def test_a_damaged_cache_is_remade_though_it_was_being_copied(lab, job, on_a_node):
    [shard] = Items(lab.make(job("probes", "frames"))).shards
    shard.write_bytes(b"damage" + shard.read_bytes()[6:])
    with pytest.raises(InputError, match="damaged"):
        train(lab, job("probes"))
    train(lab, job("probes"))
    assert lab.made["speechglue_encode"] == 2
