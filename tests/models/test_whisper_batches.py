"""The fast Whisper with a GPU's sizes: its transcripts, its counts, and the same on a GPU if there is one."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from whisper.decoding import ApplyTimestampRules, DecodingTask
from whisper.decoding import DecodingOptions as ReferenceOptions
from whisper.model import Whisper

from speechrepro.core.audio import SAMPLE_RATE
from speechrepro.core.counting import Counted
from speechrepro.core.node import SIZED_AS, pick_device
from speechrepro.models.recognizers import DecodingOptions
from speechrepro.models.recognizers.arithmetic import FLOAT16, FLOAT32
from speechrepro.models.recognizers.batch import Batch, Listen, Sizes, Write
from speechrepro.models.recognizers.checkpoint import EMBEDDING
from speechrepro.models.recognizers.fast_whisper import FastWhisper
from speechrepro.models.recognizers.network import Network
from speechrepro.models.recognizers.precision import measure_errors, safe_network
from speechrepro.models.recognizers.random_whisper import decode_noise, random_network, random_whisper
from speechrepro.models.recognizers.rules import TokenRules
from speechrepro.models.recognizers.spectrogram import log_mel
from speechrepro.models.recognizers.tokenizer import load_tokenizer
from speechrepro.models.recognizers.vocabulary import VOCABULARIES

CPU, META, CUDA = map(torch.device, ("cpu", "meta", "cuda"))
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
DEVICES = [CPU, pytest.param(CUDA, marks=needs_gpu)]
# Each window is in doubt, so it is decoded greedily and then sampled. The last temperature keeps the prompt.
OPTIONS = DecodingOptions(None, temperatures=(0.0, 0.4))


@pytest.fixture(scope="module")
def toy():
    """Its weights are large enough for the audio and the prompt to decide what it writes."""
    dimensions, weights = random_whisper(
        "tiny", d_model=64, encoder_layers=1, decoder_layers=2, max_target_positions=40
    )
    weights = {name: each * 10 if each.ndim > 1 else each for name, each in weights.items()}
    weights[EMBEDDING][load_tokenizer(dimensions.n_vocab).eot] *= 3  # so that texts end at unequal lengths
    return dimensions, weights


def tones(*seconds):
    waves = [np.sin(np.arange(int(each * SAMPLE_RATE)) * (0.02 + 0.4 * n)) * 0.1**n for n, each in enumerate(seconds)]
    return [(str(n), wave.astype(np.float32)) for n, wave in enumerate(waves)]


def transcribe(engine, recordings):
    return {key: (each.text, each.language) for key, each in engine.transcribe(recordings)}


@pytest.fixture(autouse=True)
def as_a_job_would():
    pick_device("cuda" if torch.cuda.is_available() else "cpu")  # turns TF32 off


@pytest.mark.parametrize("device", DEVICES)
def test_a_transcript_is_the_same_alone_and_in_any_company(toy, device, monkeypatch):
    network, recordings = Network(*toy, device, FLOAT32), tones(65, 1, 0.001, 35, 2, 33)
    sizes = Sizes(recordings=4, group=4, windows=3, steps=4)
    passes, listen, write = [], Batch.listen, Batch.write
    monkeypatch.setattr(Batch, "listen", lambda batch, asked: passes.append(asked) or listen(batch, asked))
    monkeypatch.setattr(Batch, "write", lambda batch, asked: passes.append(asked) or write(batch, asked))
    together = transcribe(FastWhisper(network, OPTIONS, sizes), recordings)
    writes = [asked for asked in passes if isinstance(next(iter(asked.values())), Write)]
    assert any(len({len(each.opening) for each in asked.values()}) > 1 for asked in writes)
    assert any(len({each.temperature for each in asked.values()}) > 1 for asked in writes)
    assert any(max(asked) - min(asked) >= len(asked) for asked in writes)  # a slot between two others was idle
    assert len({text for text, _ in together.values()}) == len(recordings)
    assert len({language for _, language in together.values()}) > 1
    alone = FastWhisper(network, OPTIONS, sizes)
    assert together == {key: found for one in recordings for key, found in transcribe(alone, [one]).items()}
    if device == CPU:  # a GPU has draws of its own
        reference = Whisper(toy[0])
        reference.load_state_dict(toy[1])
        seeds, (key, wave) = OPTIONS.seeds("3"), recordings[3]
        reference.decode = lambda *given: torch.manual_seed(next(seeds)) and Whisper.decode(reference, *given)
        expected = reference.transcribe(wave, temperature=OPTIONS.temperatures, fp16=False)
        assert together[key] == (expected["text"].strip(), expected["language"])


@pytest.mark.parametrize(("hours", "read"), [(1, 2), (20 / 3600, 1)])
def test_a_recording_is_given_back_as_it_ends_and_the_next_is_read_only_when_there_is_room(toy, hours, read):
    recordings, taken = tones(35, 1, 1), []
    engine = FastWhisper(
        Network(*toy, CPU, FLOAT32), DecodingOptions("es", temperatures=(0,)), Sizes(2, 2, 2, 16, hours)
    )
    key, _ = next(engine.transcribe(taken.append(each) or each for each in recordings))
    assert (key, len(taken)) == (str(read - 1), read)


@pytest.mark.parametrize("vocabulary", VOCABULARIES)
def test_the_rules_leave_the_tokens_that_openai_whispers_do(toy, vocabulary):
    task = DecodingTask(Whisper(replace(toy[0], n_vocab=vocabulary)), ReferenceOptions(language="en"))
    tokenizer, time, random = task.tokenizer, task.tokenizer.timestamp_begin, torch.Generator().manual_seed(0)
    assert isinstance(task.logit_filters[-1], ApplyTimestampRules)
    whole = [time + 5, 400, 500, time + 90, time + 90, 600, time + 1500]
    texts = [whole[:count] for count in range(len(whole) + 1)] * 2
    logits = torch.randn(len(texts), vocabulary, generator=random)
    logits[len(texts) // 2 :, 700] = 12  # outweighs all of the timestamps
    rules = TokenRules(vocabulary, load_tokenizer(vocabulary).non_speech_tokens, CPU)
    assert list(range(vocabulary)[rules.languages]) == sorted(tokenizer.all_language_tokens)
    assert rules.no_speech == tokenizer.no_speech
    states, latest = torch.tensor([(rules.state(text), max(text, default=0)) for text in texts]).T
    found = rules.allowed(logits, states, latest)[:, :vocabulary]
    for row, text in zip(logits, texts, strict=True):
        for rule in task.logit_filters:
            rule.apply(row[None], torch.tensor([[*task.initial_tokens, *text]]))
    assert torch.equal(found, logits)


def test_an_overflow_stops_the_job(toy):
    network = Network(*toy, CPU, FLOAT32)
    network.text_positions[10] = torch.inf
    with pytest.raises(FloatingPointError, match="overflowed"):
        dict(FastWhisper(network, OPTIONS, Sizes.for_gpu(network)).transcribe(tones(1)))


def requests(network, count):
    """Prompts of unequal lengths, and a pass in which every other recording samples."""
    mel = log_mel(tones(1)[0][1], network.dimensions.n_mels, network.device)[:, :3000]
    listens = {slot: Listen(mel, [50] * (3 + 3 * slot), 3 * slot) for slot in range(count)}
    return listens, {slot: Write(each.opening, temperature=slot % 2 * 0.4, seed=slot) for slot, each in listens.items()}


@pytest.mark.parametrize("device", [META, pytest.param(CUDA, marks=needs_gpu)])
def test_a_token_step_takes_as_many_operations_for_32_recordings_as_for_2_and_the_host_waits_once_in_16(device):
    layers = 4
    network = random_network("tiny", device)
    sizes, steps = Sizes.for_network(network), {}
    for count in (2, 8, 32):
        batch, (listens, writes) = Batch(network, sizes), requests(network, count)
        with Counted() as listening:
            batch.listen(listens)
        with Counted() as writing:
            picks = batch.write(writes)
        assert (listening.waits, writing.waits, len(picks[0])) == (1, 1, 16)
        assert listening.operations <= -(-count // 8) * (30 * layers + 40)
        # A recording that samples makes its draws for all 16 steps beforehand.
        assert writing.by_name.pop("exponential_") == writing.by_name.pop("log_") == count // 2
        steps[count] = writing.operations / sizes.steps
    assert steps[2] == steps[8] == steps[32] <= 17 * layers + 45


def test_a_spectrogram_never_makes_the_host_wait():
    wave = tones(65)[0][1]
    log_mel(wave, 80, META)  # sends the filters
    with Counted() as counted:
        log_mel(wave, 80, META)
    assert counted.waits == 0


@pytest.mark.parametrize(("name", "parameters"), [("small", 242e6), ("large-v3", 1543e6), ("large-v3-turbo", 809e6)])
def test_random_weights_have_the_published_sizes(name, parameters):
    assert sum(each.numel() for each in random_whisper(name, META)[1].values()) == pytest.approx(parameters, rel=0.005)


def test_noise_is_decoded_alike_with_a_cpus_sizes_and_a_gpus(toy, monkeypatch):
    found = []
    for kind in ("cpu", "cuda"):
        monkeypatch.setitem(SIZED_AS, "cpu", kind)
        found.append(np.array(decode_noise(Network(*toy, CPU, FLOAT32), recordings=3, tokens=20)))
    assert found[0].shape == (3, 20, 2)
    np.testing.assert_allclose(*found, atol=1e-3, rtol=0)


def test_a_device_can_be_timed_without_openai_whisper():
    program = """if True:
        import sys, torch
        sys.modules.update(whisper=None, numba=None, tiktoken=None, pandas=None)
        from speechrepro.core.counting import Counted
        from speechrepro.models.recognizers.random_whisper import decode_noise, random_network
        with Counted():  # lets the host read from meta
            assert len(decode_noise(random_network("tiny", torch.device("meta")), 2, 3)[1]) == 3
    """
    subprocess.run([sys.executable, "-c", program], check=True)


def test_the_recordings_in_a_pass_fit_in_memory():
    network = random_network("large-v3", META)
    counts = {free: Sizes.for_gpu(network, free * 1e9).recordings for free in (1, 12, 75)}
    assert counts[1] == 1 < counts[12] < counts[75] == 64
    batch = Batch(network, Sizes.for_gpu(network, 12e9))
    with Counted():
        batch.listen(requests(network, 1)[0])
    assert 6e9 < sum(each.nbytes for each in (batch.cache.text, *(audio.held for audio in batch.cache.audio))) < 9e9


@needs_gpu
def test_a_gpu_agrees_with_the_cpus_float32(toy):
    dimensions, weights = random_whisper("small")
    network = safe_network(dimensions, weights, CUDA)
    assert network.arithmetic is FLOAT16
    assert measure_errors(network, Network(dimensions, weights, CPU, FLOAT32, single_use=True)).frames < 0.01
    greedy = DecodingOptions(None, temperatures=(0,))
    found = [transcribe(FastWhisper(Network(*toy, each, FLOAT32), greedy), tones(35, 1, 2)) for each in (CPU, CUDA)]
    assert found[0] == found[1]
