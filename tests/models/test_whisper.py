import shutil
from unittest import mock

import numba
import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from whisper.audio import N_SAMPLES, log_mel_spectrogram

from speechrepro.core.audio import SAMPLE_RATE
from speechrepro.core.audio.reading import read_audio
from speechrepro.core.errors import InputError
from speechrepro.core.inputs import Input
from speechrepro.core.node import SIZED_AS
from speechrepro.models.kernels import dense
from speechrepro.models.model import Model
from speechrepro.models.recognizers import (
    RECOGNIZERS,
    WHISPER_ENGINES,
    DecodingOptions,
    find_recognizer,
    load_recognizer,
)
from speechrepro.models.recognizers.arithmetic import FLOAT16, FLOAT32, FloatLinear, Slots, fastest_arithmetic
from speechrepro.models.recognizers.checkpoint import read_dimensions, read_whisper_weights
from speechrepro.models.recognizers.fast_whisper import FastWhisper
from speechrepro.models.recognizers.network import Group, Network
from speechrepro.models.recognizers.precision import respond, safe_network
from speechrepro.models.recognizers.spectrogram import log_mel

CPU, SPANISH = torch.device("cpu"), DecodingOptions("es")
needs_int8 = pytest.mark.skipif(fastest_arithmetic(CPU).name != "int8", reason="this CPU has no AVX-512 VNNI")


@pytest.fixture(scope="module")
def tiny(fetch):
    return fetch("openai/whisper-tiny")


@pytest.fixture
def song(shared):
    return read_audio(shared / "data/songs/Yuanan_-_Miedo_-_Yuanan.mp3")


def load_engine(engine, folder, device, options):
    return load_recognizer(Model(Input("", folder), engine), device, options)


def load_network(folder, arithmetic=FLOAT32):
    return Network(read_dimensions(folder, None), read_whisper_weights(folder), CPU, arithmetic)


def in_float32(folder, options, recordings):
    """The fast engine's transcripts, with a CPU's sizes and with a GPU's."""
    for kind, steps in (("cpu", 1), ("cuda", 16)):
        with mock.patch.dict(SIZED_AS, cpu=kind):
            engine = FastWhisper(load_network(folder), options)
            assert engine.sizes.steps == steps
            yield dict(engine.transcribe(recordings))


def noise(seconds, seed=0):
    return np.random.default_rng(seed).normal(0, 0.1, int(seconds * SAMPLE_RATE)).astype(np.float32)


def random_checkpoint(folder, **sizes):
    torch.manual_seed(0)
    layers = {"encoder_layers": 1, "decoder_layers": 2, "encoder_attention_heads": 2, "decoder_attention_heads": 2}
    config = transformers.WhisperConfig(d_model=128, encoder_ffn_dim=512, decoder_ffn_dim=512, **layers, **sizes)
    model = transformers.WhisperForConditionalGeneration(config).eval()
    model.save_pretrained(folder, max_shard_size="20MB")
    return model


@pytest.mark.parametrize("seconds", [0.005, 0.2, 30, 30.011, 65.3])
def test_the_spectrogram_in_pieces_is_whispers(seconds):
    wave = noise(seconds) * np.linspace(1e-5, 1, int(seconds * SAMPLE_RATE), dtype=np.float32) ** 4
    torch.testing.assert_close(log_mel(wave, 80, CPU), log_mel_spectrogram(wave, padding=N_SAMPLES), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("precision", "tolerance"), [("float32", 1e-4), ("float16", 5e-3), pytest.param("int8", 3e-2, marks=needs_int8)]
)
@torch.inference_mode()
def test_logits_match_transformers_on_a_sharded_checkpoint_shaped_like_large_v3(
    tmp_path, monkeypatch, precision, tolerance
):
    model = random_checkpoint(tmp_path, num_mel_bins=128, vocab_size=51866)
    monkeypatch.setattr(dense, "uses_onednn", lambda device: precision == "float32")  # float16 goes as on CUDA
    network = load_network(tmp_path, {"float32": FLOAT32, "float16": FLOAT16}.get(precision) or fastest_arithmetic(CPU))
    mel, tokens, cache, slot = torch.randn(128, 3000), list(range(100, 120)), network.new_cache(2), Slots([1], CPU)
    network.encode(cache, slot, mel[None])
    states = [network.read(cache, slot, [[*tokens[:12], 7, 8]])[0, :12]]  # 7 and 8 are wrong guesses
    for start, end in ((12, 13), (13, 20)):
        rows = torch.tensor([(1, position, tokens[position]) for position in range(start, end)])
        states.append(network.decode(cache, [Group(slot, end - start, end)], *rows.T))
    expected = model(mel[None], decoder_input_ids=torch.tensor([tokens])).logits[0]
    torch.testing.assert_close(network.logits(torch.cat(states)), expected, atol=tolerance, rtol=tolerance)


@needs_int8
@pytest.mark.parametrize("options", [{}, {"gelu": True}, {"norm": (torch.linspace(-2, 2, 384), torch.ones(384))}])
def test_an_integer_layer_is_close_despite_outliers_and_ignores_the_other_rows(options):
    torch.manual_seed(0)
    rows, weight, bias = torch.randn(101, 384), torch.randn(70, 384), torch.randn(70)
    rows[:, 5] *= 50
    layer, expected = (
        fastest_arithmetic(CPU).linear(weight, bias, **options),
        FloatLinear(weight, bias, **options)(rows),
    )
    assert (layer(rows) - expected).norm() < 0.02 * expected.norm()
    assert torch.equal(layer(rows)[97:98], layer(rows[97:98]))


@needs_int8
def test_integer_attention_keeps_a_long_tail():
    torch.manual_seed(0)
    queries, keys, values = torch.ones(1, 64), torch.zeros(1500, 64), torch.randn(1500, 64)
    keys[0], values[0] = 0.9, 5  # half of the weight goes to the other 1,499, each too small for one byte
    held, slot = fastest_arithmetic(CPU).key_values(1, 1), Slots([0], CPU)
    held.store(slot, torch.cat([keys, values], dim=1))
    found = held.attend(slot, queries)
    torch.testing.assert_close(found, functional.scaled_dot_product_attention(queries, keys, values), atol=0.05, rtol=0)


@pytest.mark.parametrize("options", [SPANISH, DecodingOptions(None, 1, (0.4, 0.8), condition_on_previous_text=False)])
def test_in_floating_point_the_fast_engine_writes_what_the_reference_does(tiny, song, options):
    recordings = [("short", song[-3200:]), ("song", song[: 50 * SAMPLE_RATE])]
    reference = load_engine("openai", tiny, CPU, options)
    expected = dict(reference.transcribe(recordings))
    assert len(expected["song"].text.split()) > 10
    assert list(in_float32(tiny, options, recordings)) == [expected] * 2


def test_a_transcript_does_not_depend_on_its_company(tiny):
    always_samples = DecodingOptions("es", temperatures=(1.0,), no_speech_threshold=1)
    engine = load_engine("fast", tiny, CPU, always_samples)
    recordings = [(str(n), noise(1 + n, n)) for n in range(7)]
    together = dict(engine.transcribe(recordings))
    assert len({each.text for each in together.values()}) > 3
    assert together == {key: text for one in reversed(recordings) for key, text in engine.transcribe([one])}


def test_silence_and_a_blip_give_next_to_nothing(tiny):
    recordings = {"silence": np.zeros(40 * SAMPLE_RATE, np.float32), "blip": noise(0.2), "sample": noise(0.0001)}
    transcripts = dict(load_engine("fast", tiny, CPU, SPANISH).transcribe(recordings.items()))
    assert transcripts.keys() == recordings.keys()
    assert all(len(each.text.split()) <= 20 for each in transcripts.values())


def test_pytorch_weights_load_as_safetensors_do(tmp_path):
    model = random_checkpoint(tmp_path / "new")
    model.config.save_pretrained(tmp_path)
    torch.save(model.state_dict(), tmp_path / "pytorch_model.bin")
    torch.testing.assert_close(read_whisper_weights(tmp_path), read_whisper_weights(tmp_path / "new"), atol=0, rtol=0)
    assert all(load_engine(name, tmp_path, CPU, SPANISH) for name in WHISPER_ENGINES)


def test_integer_kernels_are_not_chosen_when_numba_compiles_for_a_generic_cpu(monkeypatch):
    monkeypatch.setattr(numba.config, "CPU_FEATURES", "")
    assert fastest_arithmetic(CPU) is FLOAT32


def test_a_published_checkpoint_keeps_the_fastest_arithmetic(tiny):
    found = [load_engine(engine, tiny, CPU, SPANISH).arithmetic for engine in ("fast", "openai")]
    assert found == [fastest_arithmetic(CPU).name, "float32"]
    assert fastest_arithmetic(torch.device("cuda")) is FLOAT16


@pytest.mark.parametrize("part", ["encoder", "decoder"])
@pytest.mark.parametrize("precision", ["float16", pytest.param("int8", marks=needs_int8)])
def test_a_checkpoint_that_reduced_precision_would_spoil_is_widened(tiny, monkeypatch, capsys, precision, part):
    """Two huge channels cancel in float32. They overflow float16, and leave 8 bits no room for the others."""
    monkeypatch.setitem(SIZED_AS, "cpu", "cuda" if precision == "float16" else "cpu")
    dimensions, weights, mlp = read_dimensions(tiny, "es"), read_whisper_weights(tiny), f"{part}.blocks.1.mlp"
    weights |= {name: each.clone() for name, each in weights.items() if name.startswith(mlp)}
    up, bias, down = (weights[f"{mlp}.{name}"] for name in ("0.weight", "0.bias", "2.weight"))
    up[:2], bias[:2], down[:, 0], down[:, 1] = 0, 1e5, 1e-3, -1e-3
    network = safe_network(dimensions, weights, CPU)
    assert FastWhisper(network, SPANISH).arithmetic == "float32"
    assert f"{precision} moves" in capsys.readouterr().out
    assert all(each.isfinite().all() for each in respond(network, 1))


@pytest.mark.parametrize("engine", WHISPER_ENGINES)
@pytest.mark.parametrize(("bias", "arithmetic"), [(0, "float16"), (1e5, "float32")])
def test_both_engines_keep_float16_unless_it_overflows(tmp_path, monkeypatch, engine, bias, arithmetic):
    monkeypatch.setitem(SIZED_AS, "cpu", "cuda")
    model = random_checkpoint(tmp_path / "random")
    model.model.decoder.layers[0].fc1.bias.data[0] = bias
    model.save_pretrained(tmp_path / "edited")
    assert load_engine(engine, tmp_path / "edited", CPU, SPANISH).arithmetic == arithmetic


def test_a_checkpoint_gives_its_size_and_is_checked_before_any_job(tmp_path, inputs):
    network = random_checkpoint(tmp_path)
    model = find_recognizer(str(tmp_path), inputs, "fast", "es")
    assert model.parameters == pytest.approx(network.num_parameters(), rel=0.06)
    with pytest.raises(InputError, match="only large-v3"):
        find_recognizer(str(tmp_path), inputs, "fast", "yue")
    next(tmp_path.glob("model-*.safetensors")).unlink()
    with pytest.raises(InputError, match="no such file"):
        find_recognizer(str(tmp_path), inputs, "fast", "es")
    with pytest.raises(InputError, match="English-only"):
        find_recognizer("openai/whisper-tiny.en", inputs, "fast", "es")


def test_cuda_decodes_without_cudnns_attention(monkeypatch, tmp_path):
    monkeypatch.setattr(RECOGNIZERS, "load", lambda name: lambda *_, base: torch.backends.cuda.cudnn_sdp_enabled())
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):  # puts the setting back afterwards
        assert load_engine("fast", tmp_path, torch.device("cuda"), SPANISH) is False


@pytest.mark.parametrize("engine", ["openai", "fast"])
def test_an_english_only_checkpoint_refuses_spanish(tmp_path, engine):
    random_checkpoint(tmp_path, vocab_size=51864)
    with pytest.raises(InputError, match="English-only"):
        load_engine(engine, tmp_path, CPU, SPANISH)


@pytest.mark.parametrize(("bands", "vocabulary", "language"), [(80, 51864, "en"), (128, 51866, None)])
def test_the_engines_agree_on_the_english_only_and_large_v3_layouts(tmp_path, bands, vocabulary, language):
    random_checkpoint(tmp_path, num_mel_bins=bands, vocab_size=vocabulary, max_target_positions=48)
    options, recordings = DecodingOptions(language, temperatures=(0.0, 0.4)), [("noise", noise(40))]
    expected = dict(load_engine("openai", tmp_path, CPU, options).transcribe(recordings))
    assert expected["noise"].text
    assert list(in_float32(tmp_path, options, recordings)) == [expected] * 2


def test_the_logits_do_not_depend_on_where_the_weights_lie_in_their_file(tiny, tmp_path):
    weights, found = load_file(tiny / "model.safetensors"), []
    for padding in (0, 8, 24):
        folder = shutil.copytree(tiny, tmp_path / str(padding), ignore=shutil.ignore_patterns("*.safetensors"))
        save_file(weights, folder / "model.safetensors", {"format": "pt", "note": "x" * padding})
        found.append(respond(load_network(folder, fastest_arithmetic(CPU)), 2)[1])
    assert all(torch.equal(found[0], logits) for logits in found[1:])
