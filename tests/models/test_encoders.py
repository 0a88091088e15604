import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from speechrepro.core.errors import InputError
from speechrepro.models.encoders.batching import spans
from speechrepro.models.kernels.integer import Int16Dense
from speechrepro.models.kernels.vnni import can_compile

needs_vnni = pytest.mark.skipif(not can_compile(), reason="this CPU lacks AVX-512 VNNI")
SMALL = {
    "hidden_size": 32,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "intermediate_size": 48,
    "conv_dim": (16,) * 7,
    "num_conv_pos_embedding_groups": 4,
}
BASE = {"feat_extract_norm": "group"}
LARGE = {"feat_extract_norm": "layer", "do_stable_layer_norm": True, "conv_bias": True}
VARIANTS = {
    "wav2vec2 group": ("wav2vec2", BASE),
    "wav2vec2 group with bias": ("wav2vec2", BASE | {"conv_bias": True}),
    "wav2vec2 layer": ("wav2vec2", LARGE),
    "wav2vec2 with adapters": ("wav2vec2", LARGE | {"adapter_attn_dim": 8}),
    "hubert group": ("hubert", BASE | {"feat_proj_layer_norm": False}),
    "hubert layer": ("hubert", LARGE | {"conv_pos_batch_norm": True}),
    "wavlm group": ("wavlm", BASE),
    "wavlm layer": ("wavlm", LARGE),
    "data2vec layer": ("data2vec-audio", {}),
}


def save_model(folder, kind="wav2vec2", options=BASE, auto=transformers.AutoModel):
    torch.manual_seed(0)
    model = auto.from_config(transformers.AutoConfig.for_model(kind, **SMALL | options)).eval().requires_grad_(False)
    for parameter in model.parameters():  # so that no bias is 0 and no gain is 1
        parameter += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(folder)
    return model


def noise(*lengths):
    random = np.random.default_rng(0)
    return [(0.05 + 0.2 * random.standard_normal(length)).astype(np.float32) for length in lengths]


def alone(model, wave, normalize=True):
    extractor = transformers.Wav2Vec2FeatureExtractor(do_normalize=normalize)
    output = model(extractor(wave, sampling_rate=16000, return_tensors="pt").input_values, output_hidden_states=True)
    return torch.cat([*output.hidden_states[:-1], output.last_hidden_state])


def assert_close(ours, expected):
    torch.testing.assert_close(ours, expected, atol=2e-4, rtol=1e-4)


@pytest.mark.parametrize("variant", VARIANTS)
def test_features_are_those_of_the_example_alone_in_any_batch(load, tmp_path, variant):
    model, waves = save_model(tmp_path, *VARIANTS[variant]), noise(9000, 720, 50_000, 20_560, 20_880)
    encoder = load(tmp_path)
    assert (encoder.layers, encoder.width) == (4, 32)
    for order in ([0, 1, 2, 3, 4], [4, 2, 1], [0]):
        for index, states in zip(order, encoder.encode([waves[index] for index in order]), strict=True):
            assert_close(states, alone(model, waves[index]))


@pytest.mark.parametrize("precision", ["float32", "auto"])
@pytest.mark.parametrize("variant", VARIANTS)
def test_a_gpus_code_agrees_with_transformers_on_very_unequal_lengths(load, tmp_path, gpu, variant, precision):
    kind, options = VARIANTS[variant]
    model = save_model(tmp_path, kind, options | {"num_attention_heads": 2, "max_bucket_distance": 100})
    waves = noise(9000, 400, 110_000, 20_560, 720, 41_040, 3000)
    encoder = load(tmp_path, device=gpu, precision=precision)
    assert encoder.arithmetic == {"auto": "float16"}.get(precision, precision)
    for wave, states in zip(waves, encoder.encode(waves), strict=True):
        expected = alone(model, wave)
        errors = (states.cpu() - expected).norm(dim=2) / expected.norm(dim=2)
        assert errors.max() < (2e-4 if precision == "float32" else 1e-2)


def test_the_fused_kernels_compile_for_ampere_and_hopper_and_fit_the_smallest_of_them():
    pytest.importorskip("triton")
    env = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    printed = subprocess.check_output([sys.executable, Path(__file__).with_name("compile_kernels.py")], env=env)
    shared_bytes = list(map(int, printed.split()))
    assert len(shared_bytes) == 8
    assert max(shared_bytes) <= 99 * 1024


def test_a_part_that_16_bits_would_spoil_is_widened_and_named(load, tmp_path, gpu):
    model, [wave] = save_model(tmp_path, options=LARGE | {"num_attention_heads": 2}), noise(9000)
    attention = model.encoder.layers[1].attention
    attention.v_proj.bias += 3000  # which rounds the values to whole numbers, and which the output takes off again
    attention.out_proj.bias -= 3000 * attention.out_proj.weight.sum(1)
    model.save_pretrained(tmp_path)
    expected, states = alone(model, wave), {}
    for precision in ("float16", "auto"):
        encoder = load(tmp_path, device=gpu, precision=precision)
        states[precision] = (encoder.encode([wave])[0].cpu() - expected).norm() / expected.norm()
    assert states["auto"] < 0.01 < states["float16"]
    assert encoder.precision.widened == {"layer 2 attention", "layer 2 output"}
    assert encoder.arithmetic.startswith("float16-2-in-float32")


@needs_vnni
@pytest.mark.parametrize("variant", VARIANTS)
def test_integer_products_stay_close_in_any_batch(load, tmp_path, variant):
    model, waves = save_model(tmp_path, *VARIANTS[variant]), noise(9000, 720, 50_000)
    encoder = load(tmp_path, dense=Int16Dense)
    for wave, states in zip(waves, encoder.encode(waves), strict=True):
        assert 1e-5 < (states - alone(model, wave)).norm() / states.norm() < 2e-3
        assert_close(encoder.encode([wave])[0], states)
    exact = load(tmp_path, precision="float32", dense=Int16Dense)
    assert_close(exact.encode(waves)[0], alone(model, waves[0]))


@needs_vnni
@pytest.mark.parametrize(("count", "depth", "width"), [(1, 1, 1), (7, 33, 65), (200, 7680, 64), (97, 512, 130)])
def test_integer_sums_never_overflow_and_threads_change_nothing(count, depth, width):
    torch.manual_seed(0)
    rows, weight = torch.randn(count, depth) * torch.logspace(-12, 12, count)[:, None], torch.randn(width, depth)
    rows[0], weight[0] = 3.0, -2.0  # parallel vectors have the largest sum
    rows[1:2], weight[1:2] = 0, torch.eye(depth)[0]
    dense, threads = Int16Dense(weight, None), torch.get_num_threads()
    try:
        torch.set_num_threads(1)
        product = dense(rows)
        torch.set_num_threads(3)
        assert torch.equal(dense(rows), product)
    finally:
        torch.set_num_threads(threads)
    bound = 3e-3 * rows.double().norm(dim=1)[:, None] * weight.norm(dim=1)
    assert ((product - rows.double() @ weight.double().T).abs() <= bound).all()


@needs_vnni
def test_integer_products_do_not_hide_damaged_weights_or_input():
    weight, rows = torch.ones(2, 64), torch.ones(3, 64)
    weight[0, 5], rows[0, 5], rows[1, 5] = torch.nan, torch.nan, torch.inf
    assert Int16Dense(weight, None)(rows).isfinite().tolist() == [[False, False], [False, False], [False, True]]


@pytest.mark.parametrize(("last_layer", "count"), [(0, 1), (2, 3), (3, 4), (-1, 4)])
def test_stops_after_the_last_layer_asked_for(load, tmp_path, last_layer, count):
    model, [wave] = save_model(tmp_path, "wavlm", LARGE), noise(5000)
    [states] = load(tmp_path, last_layer=last_layer, normalize=False).encode([wave])
    assert_close(states, alone(model, wave, normalize=False)[:count])


def test_the_preprocessor_decides_on_normalising(load, tmp_path):
    model, [wave] = save_model(tmp_path, options=LARGE), noise(5000)
    (tmp_path / "preprocessor_config.json").write_text(json.dumps({"do_normalize": False}))
    assert_close(load(tmp_path).encode([wave])[0], alone(model, wave, normalize=False))
    (tmp_path / "preprocessor_config.json").unlink()
    with pytest.raises(InputError, match="set `normalize`"):
        load(tmp_path)


def test_audio_shorter_than_the_window_gives_one_frame(load, tmp_path):
    save_model(tmp_path)
    for states in load(tmp_path).encode([*noise(0, 1, 399), np.zeros(400, np.float32)]):
        assert states.shape == (4, 1, 32)
        assert states.isfinite().all()


def test_untrained_models_follow_their_seed(load, tmp_path):
    save_model(tmp_path)
    one, again, other = (load(tmp_path, random_seed=n).encode(noise(900))[0] for n in (1, 1, 2))
    assert torch.equal(one, again)
    assert not torch.allclose(one, other, atol=0.1)


@pytest.mark.parametrize("fault", ["lacks", "has no place for"])
def test_heads_are_ignored_and_wrong_encoder_weights_are_refused(load, tmp_path, fault):
    save_model(tmp_path, auto=transformers.AutoModelForPreTraining)
    load(tmp_path)
    weights, key = load_file(tmp_path / "model.safetensors"), "wav2vec2.encoder.layers.1.layer_norm.bias"
    if fault == "lacks":
        del weights[key]
    else:
        weights[key.replace("layer_norm", "gate")] = torch.zeros(3)
    save_file(weights, tmp_path / "model.safetensors", {"format": "pt"})
    with pytest.raises(InputError, match=f"{fault} 1 of the encoder's weights"):
        load(tmp_path)


def test_whisper_gives_the_frames_that_cover_the_speech(load, tmp_path):
    sizes = {"d_model": 16, "encoder_layers": 2, "decoder_layers": 1, "encoder_ffn_dim": 16, "decoder_ffn_dim": 16}
    config = transformers.WhisperConfig(encoder_attention_heads=2, decoder_attention_heads=2, **sizes)
    model = transformers.WhisperForConditionalGeneration(config).eval().requires_grad_(False)
    model.save_pretrained(tmp_path)
    (extractor := transformers.WhisperFeatureExtractor()).save_pretrained(tmp_path)
    short, long = noise(16_000, 31 * 16_000)
    mel = extractor(short, sampling_rate=16000, return_tensors="pt").input_features
    expected = torch.cat(model.model.encoder(mel, output_hidden_states=True).hidden_states)[:, :50]
    states = load(tmp_path).encode([long, short])
    assert states[0].shape == (3, 1550, 16)
    assert_close(states[1], expected)
    assert_close(load(tmp_path, last_layer=1).encode([short])[0], expected[:2])
    assert load(tmp_path, device="meta", precision="float32").encode([long, short])[0].shape == (3, 1550, 16)


def test_float16_overflow_is_redone_in_float32(load, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "speechrepro.models.kernels.dense.uses_onednn", lambda device: False
    )  # the products that a GPU runs
    model, waves = save_model(tmp_path, options=LARGE), noise(3000, 5000)
    for wave, states in zip(waves, load(tmp_path, precision="float16").encode(waves), strict=True):
        torch.testing.assert_close(states, alone(model, wave), atol=0.05, rtol=0.01)
    model.encoder.layers[1].feed_forward.intermediate_dense.bias += 1e5
    model.save_pretrained(tmp_path)
    for wave, states in zip(waves, load(tmp_path, precision="float16").encode(waves), strict=True):
        torch.testing.assert_close(states, alone(model, wave), atol=0.05, rtol=1e-4)


def test_running_out_of_memory_splits_a_batch_and_an_example_that_cannot_be_encoded_is_an_error(load, tmp_path):
    model, waves, encoder = save_model(tmp_path), noise(800, 900, 1000, 1100, 1200), load(tmp_path)
    forward, most = encoder.forward, 2

    def cramped(batch, *rest):
        if len(batch) > most:
            raise torch.OutOfMemoryError
        forward(batch, *rest)

    encoder.forward = cramped
    for wave, states in zip(waves, encoder.encode(waves), strict=True):
        assert_close(states, alone(model, wave))
    with pytest.raises(FloatingPointError):
        encoder.encode([np.full(800, np.nan, np.float32)])
    most = 0
    with pytest.raises(torch.OutOfMemoryError):
        encoder.encode(waves)


def test_spans_cover_everything_within_the_capacity():
    assert list(spans([3, 3, 9, 1, 2, 4], 6)) == [slice(0, 2), slice(2, 3), slice(3, 5), slice(5, 6)]
    assert list(spans([], 6)) == []
