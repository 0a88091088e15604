import shutil

import numba
import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from whisper.audio import N_SAMPLES, log_mel_spectrogram

from speechrepro.core.audio import SAMPLE_RATE, read_audio
from speechrepro.core.errors import InputError
from speechrepro.core.inputs import Input
from speechrepro.models.kernels import dense
from speechrepro.models.model import Model
from speechrepro.models.recognizers import RECOGNIZERS, DecodingOptions, arithmetic, find_recognizer, load_recognizer
from speechrepro.models.recognizers.checkpoint import read_whisper_weights
from speechrepro.models.recognizers.fast_whisper import FastWhisper, fastest_arithmetic, float_arithmetic
from speechrepro.models.recognizers.network import Arithmetic, FloatKeyValues, FloatLinear, Step
from speechrepro.models.recognizers.search import log_mel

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
    torch.testing.assert_close(log_mel(wave, 80), log_mel_spectrogram(wave, padding=N_SAMPLES), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("precision", "tolerance"), [("float32", 1e-4), ("float16", 5e-3), pytest.param("int8", 3e-2, marks=needs_int8)]
)
@torch.inference_mode()
def test_logits_match_transformers_on_a_sharded_checkpoint_shaped_like_large_v3(
    tmp_path, monkeypatch, precision, tolerance
):
    model = random_checkpoint(tmp_path, num_mel_bins=128, vocab_size=51866)
    monkeypatch.setattr(dense, "uses_onednn", lambda device: precision == "float32")  # float16 goes as on CUDA
    floats = Arithmetic(precision, getattr(torch, precision), FloatLinear, FloatKeyValues, 1)
    network = FastWhisper(tmp_path, CPU, SPANISH, None if precision == "int8" else floats).network
    mel, tokens = torch.randn(128, 3000), list(range(100, 120))
    window = network.encode(mel)
    steps = [(0, [*tokens[:12], 7, 8], 14), (12, tokens[12:13], 1), (13, tokens[13:], 7)]  # 7 and 8 are wrong guesses
    first, *rest = (network.decode([Step(window, *step)])[0] for step in steps)
    expected = model(mel[None], decoder_input_ids=torch.tensor([tokens])).logits[0]
    torch.testing.assert_close(torch.cat([first[:12], *rest]), expected, atol=tolerance, rtol=tolerance)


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
    found = fastest_arithmetic(CPU).key_values(torch.cat([keys, values], dim=1), 1).attend(queries)
    torch.testing.assert_close(found, functional.scaled_dot_product_attention(queries, keys, values), atol=0.05, rtol=0)


@pytest.mark.parametrize("options", [SPANISH, DecodingOptions(None, 1, (0.4, 0.8), condition_on_previous_text=False)])
def test_in_floating_point_the_fast_engine_writes_what_the_reference_does(tiny, song, options):
    recordings = [("song", song[: 50 * SAMPLE_RATE]), ("short", song[-3200:])]
    expected = dict(load_engine("openai", tiny, CPU, options).transcribe(recordings))
    assert len(expected["song"].split()) > 10
    assert dict(FastWhisper(tiny, CPU, options, float_arithmetic(CPU)).transcribe(recordings)) == expected


def test_a_transcript_does_not_depend_on_its_company(tiny):
    always_samples = DecodingOptions("es", temperatures=(1.0,), no_speech_threshold=1)
    engine = load_engine("fast", tiny, CPU, always_samples)
    recordings = [(str(n), noise(1 + n, n)) for n in range(7)]
    together = dict(engine.transcribe(recordings))
    assert len(set(together.values())) > 3
    assert together == {key: text for one in reversed(recordings) for key, text in engine.transcribe([one])}


def test_silence_and_a_blip_give_next_to_nothing(tiny):
    recordings = {"silence": np.zeros(40 * SAMPLE_RATE, np.float32), "blip": noise(0.2), "sample": noise(0.0001)}
    transcripts = dict(load_engine("fast", tiny, CPU, SPANISH).transcribe(recordings.items()))
    assert transcripts.keys() == recordings.keys()
    assert all(len(text.split()) <= 20 for text in transcripts.values())


def test_pytorch_weights_load_as_safetensors_do(tmp_path):
    model = random_checkpoint(tmp_path / "new")
    model.config.save_pretrained(tmp_path)
    torch.save(model.state_dict(), tmp_path / "pytorch_model.bin")
    torch.testing.assert_close(read_whisper_weights(tmp_path), read_whisper_weights(tmp_path / "new"), atol=0, rtol=0)
    assert all(load_engine(name, tmp_path, CPU, SPANISH) for name in RECOGNIZERS)


def test_integer_kernels_are_not_chosen_when_numba_compiles_for_a_generic_cpu(monkeypatch):
    monkeypatch.setattr(numba.config, "CPU_FEATURES", "")
    assert fastest_arithmetic(CPU).name == arithmetic(Model(None, "fast"), CPU) == "float32"


def test_the_arithmetic_is_known_without_the_weights():
    fast, reference, cuda = Model(None, "fast"), Model(None, "openai"), torch.device("cuda")
    assert (arithmetic(fast, CPU), arithmetic(reference, CPU)) == (fastest_arithmetic(CPU).name, "float32")
    assert arithmetic(fast, cuda) == arithmetic(reference, cuda) == fastest_arithmetic(cuda).name == "float16"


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
    assert expected["noise"]
    assert dict(FastWhisper(tmp_path, CPU, options, float_arithmetic(CPU)).transcribe(recordings)) == expected


def test_the_logits_do_not_depend_on_where_the_weights_lie_in_their_file(tiny, tmp_path):
    weights, found = load_file(tiny / "model.safetensors"), []
    for padding in (0, 8, 24):
        folder = shutil.copytree(tiny, tmp_path / str(padding), ignore=shutil.ignore_patterns("*.safetensors"))
        save_file(weights, folder / "model.safetensors", {"format": "pt", "note": "x" * padding})
        network = load_engine("fast", folder, CPU, SPANISH).network
        with torch.inference_mode():
            found += network.decode([Step(network.encode(log_mel(noise(2), 80)[:, :3000]), 0, [50258], 1)])
    assert all(torch.equal(found[0], logits) for logits in found[1:])
