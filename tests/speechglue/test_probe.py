"""A training step as a GPU runs it: its values on the CPU, and its counts on `meta`."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from speechrepro.core import node
from speechrepro.core.counting import Counted
from speechrepro.models.encoders.batching import Packed
from speechrepro.models.encoders.untrained import SHAPES, untrained_encoder
from speechrepro.speechglue import dropout, frames, packing, probe
from speechrepro.speechglue.holdings import Holdings
from speechrepro.speechglue.packing import Frames, to_half
from speechrepro.speechglue.probe import Probe, summed_loss
from speechrepro.speechglue.rehearsal import MadeUpTask, RandomFrames, made_up_trainer

CPU, META = torch.device("cpu"), torch.device("meta")
LENGTHS = [1, 40, 3, 17, 2, 29, 8, 11]
needs_a_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(params=["cpu", "sized as a GPU", pytest.param("cuda", marks=needs_a_gpu)])
def device(request, monkeypatch):
    monkeypatch.setitem(packing.VALUES_PER_TILE, "cpu", 1000)
    if request.param == "sized as a GPU":
        monkeypatch.setitem(node.SIZED_AS, "cpu", "cuda")
    return torch.device("cuda") if request.param == "cuda" else CPU


def streams(seeds, step=1):
    return [np.random.PCG64([seed, step]) for seed in seeds]


def test_random_words_are_numpys_however_they_are_cut(device):
    ours, numpys = streams(range(4)), streams(range(4))
    for count in (1, 64, dropout.BLOCK, 2 * dropout.BLOCK + 7, 300):
        words = dropout.random_words(ours, count, device).cpu().numpy().view(np.uint64)
        np.testing.assert_array_equal(words, [stream.random_raw(count) for stream in numpys])


def test_dropout_drops_a_tenth(device):
    kept = dropout.kept_units(streams([0]), 2000, 256, device).cpu().numpy()
    assert kept.mean() == pytest.approx(0.9, abs=0.002)
    np.testing.assert_array_equal(kept.ravel(), streams([0])[0].random_raw(128_000).view(np.uint16) >= 6554)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.float16, 3e-3)])
@pytest.mark.parametrize("size_of_loss", [1e-9, 1e6])
def test_gradients_are_autograds_on_each_example_in_float64(device, dtype, tolerance, size_of_loss):
    source, labels = RandomFrames(5, 24, LENGTHS, device, ""), torch.arange(8) % 3
    given = source.compute(range(8))._replace(scales=torch.tensor([1.0, 4] * 4, device=device))
    probe = Probe(5, 24, 0, 3, [1, 2], device)
    probe.parameters.data[:, :5] = torch.linspace(-2, 2, 10).view(2, 5)
    (size_of_loss * summed_loss(probe(given, streams([1, 2]), dtype), labels.to(device))).sum().backward()
    for seed, stream in enumerate(streams([1, 2])):
        plain = {name: value[seed].detach().cpu().double().requires_grad_() for name, value in probe.named().items()}
        for values, scale, label in zip(given.examples(), given.scales.tolist(), labels, strict=True):
            mixed = (plain["layers"].softmax(0)[:, None] * scale * values.cpu().double()).sum(1)
            hidden = functional.linear(mixed, plain["weight"], plain["bias"]).tanh()
            kept = torch.from_numpy(stream.random_raw(hidden.numel() // 4).view(np.uint16) >= 6554).view_as(hidden)
            logits = functional.linear((hidden * kept / 0.9).mean(0), plain["head_weight"], plain["head_bias"])
            functional.cross_entropy(logits, label).backward()
        pieces = probe.parameters.grad[seed].cpu().split([value.numel() for value in plain.values()])
        for (name, value), ours in zip(plain.items(), pieces, strict=True):
            if name != "embedding":
                assert (ours / size_of_loss - value.grad.flatten()).norm() < tolerance * value.grad.norm(), name


def test_states_past_the_range_of_float16_survive_and_those_not_finite_stay_so(device):
    states = torch.tensor([[[-3e5, 1.5], [1e-4, 2], [0, 0], [1, torch.inf]], [[7e4, 0.25], [3, 4], [0, 0], [1, 1]]])
    kept = to_half(Packed(states.to(device), [1, 2, 1]))
    assert kept.scales[:2].tolist() == [8, 1]
    restored = torch.cat([values.float() * scale for values, scale in zip(kept.examples(), kept.scales, strict=True)])
    torch.testing.assert_close(restored[:3].cpu(), states.transpose(0, 1)[:3], rtol=1e-3, atol=0)
    assert not restored[3].isfinite().any()


def trained(device, arithmetic="float16", steps=4, **options):
    trainer = made_up_trainer(RandomFrames(5, 24, LENGTHS, device, arithmetic), 3, dev=2, **options)
    list(trainer.steps(steps))
    trainer.evaluate()
    return trainer.state()


def test_a_seed_trains_alike_alone_and_beside_others(device):
    beside, alone = trained(device, seeds=[5, 2, 7]), trained(device, seeds=[2])
    np.testing.assert_allclose(beside["parameters"][1], alone["parameters"][0], rtol=0, atol=1e-5)


@pytest.mark.parametrize("arithmetic", ["float32", "float16"])
def test_every_device_trains_the_cpus_probe(device, arithmetic, monkeypatch):
    ours = trained(device, arithmetic, held=True)
    monkeypatch.setitem(node.SIZED_AS, "cpu", "cpu")
    plain, start = trained(CPU), trained(CPU, steps=0)
    error = np.linalg.norm(ours["parameters"] - plain["parameters"])
    assert error < {"float32": 1e-3, "float16": 0.03}[arithmetic] * np.linalg.norm(
        plain["parameters"] - start["parameters"]
    )


@pytest.mark.parametrize("rooms", [(), (45,), (111,), (5, 60), (44, 67)])
def test_held_frames_are_the_sources_and_are_made_once(device, rooms):
    source, made = RandomFrames(2, 4, LENGTHS, device, ""), []
    compute = source.compute
    source.compute = lambda group: made.extend(group) or compute(group)._replace(scales=scales[list(group)])
    scales, places = 2.0 ** torch.arange(8, device=device), zip(rooms, (device, CPU), strict=False)
    holdings = Holdings(source, [torch.empty(room, 2, 4, dtype=torch.float16, device=each) for room, each in places])
    for wanted in ([[0, 1, 2], [3, 4], [5, 6, 7]], [[7, 0, 3, 1], [2], [6, 5, 4]]):
        for group, given in zip(wanted, holdings.stream(wanted), strict=True):
            assert given.scales.tolist() == [2**example for example in group]
            assert given.lengths == [LENGTHS[example] for example in group]
            assert torch.equal(torch.cat(list(given.pieces)), torch.cat(compute(group).pieces))
    assert len(made) == 16 - len(holdings)
    assert len(holdings) == {0: 0, 45: 3, 111: 8, 65: 4}[sum(rooms)]


def test_reading_ahead_keeps_the_order():
    assert list(frames.read_ahead(sum, ([number, 1] for number in range(7)))) == list(range(1, 8))


def test_a_cpus_products_get_dense_factors_also_from_one_short_example(monkeypatch):
    factors, linear = [], probe.linear
    monkeypatch.setattr(probe, "linear", lambda *pair: factors.extend(pair) or linear(*pair))
    list(made_up_trainer(RandomFrames(2, 24, [5], CPU, "float32"), 1).steps(1))
    assert factors
    assert all(each.is_contiguous() or each.detach().T.is_contiguous() for each in factors)


class FreeEncoder:
    """A Large model's states for no operations, so that what is counted is the rest of the step."""

    layers, width, arithmetic = 25, 1024, "float16"

    def encode_packed(self, waves):
        lengths = [len(wave) // 320 for wave in waves]
        return Packed(torch.empty(self.layers, sum(lengths), self.width, device=META), lengths)


def counted_step(folder, encoder, batch_size, held=False, seconds=3, reads_text=False):
    trainer = made_up_trainer(
        MadeUpTask(folder, batch_size, seconds).frames(encoder, META, reads_text), batch_size, held=held
    )
    steps = trainer.steps(2)
    next(steps)
    with Counted() as counted:
        next(steps)
    return counted


@pytest.mark.parametrize(("held", "most_bytes"), [(False, 550_000), (True, 400_000)])
def test_the_probes_operations_do_not_grow_with_the_batch_and_it_moves_few_bytes(tmp_path, held, most_bytes):
    few, many = (counted_step(tmp_path, FreeEncoder(), batch_size, held, seconds=22) for batch_size in (8, 32))
    assert few.operations == many.operations <= 150
    assert few.waits == many.waits == 0
    assert many.bytes / (32 * 22 * 50) < most_bytes  # a frame has 51,200 in float16


@pytest.mark.parametrize("shape", SHAPES)
def test_a_whole_step_takes_few_operations_whatever_its_batch_and_no_wait(tmp_path, shape):
    encoder = untrained_encoder(shape, META)
    few, many = (counted_step(tmp_path, encoder, size, reads_text=shape.startswith("bert")) for size in (8, 32))
    assert few.operations == many.operations <= 1000
    assert few.waits == many.waits == 0


def test_the_host_waits_only_for_a_checkpoint(tmp_path):
    source = MadeUpTask(tmp_path, 12, 1).frames(FreeEncoder(), META)
    trainer = made_up_trainer(source, 4, dev=3)
    rooms = [torch.empty(200, 25, 1024, dtype=torch.float16, device=each) for each in (META, CPU)]
    trainer.holdings = Holdings(source, rooms)
    with Counted() as counted:
        for step in trainer.steps(6):
            if step % 3 == 0:
                trainer.evaluate()
        assert counted.waits == 0
        state = trainer.state()
    assert counted.waits == 1
    assert 4 < len(trainer.holdings) < 12
    assert (state["predictions"].shape, state["layer_weights"].shape) == ((2, 3, 3), (2, 3, 25))


def test_phonemes_train_with_nothing_left_on_the_host():
    probe, ids = Probe(1, 128, 50, 1, [1, 2], META), torch.zeros(9, dtype=torch.long, device=META)
    with Counted() as counted:
        outputs = probe(Frames([ids], torch.ones(2, device=META), [4, 5]), streams([1, 2]))
        summed_loss(outputs, torch.ones(2, device=META)).sum().backward()
    assert (counted.waits, probe.parameters.grad.shape) == (0, probe.parameters.shape)


@needs_a_gpu
def test_cuda_itself_sees_no_wait_in_a_step():
    trainer = made_up_trainer(RandomFrames(25, 1024, LENGTHS, torch.device("cuda"), "float16"), 4, dev=2, held=True)
    torch.cuda.set_sync_debug_mode("error")
    try:
        assert len(list(trainer.steps(50))) == 50
        trainer.evaluate()
    finally:
        torch.cuda.set_sync_debug_mode("default")
