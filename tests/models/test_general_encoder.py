import numpy as np
import peft
import pytest
import soxr
import torch

from speechrepro.core.errors import InputError
from speechrepro.models.encoders import find_encoder, sample
from speechrepro.models.encoders.precision import deviation
from speechrepro.models.encoders.trying import try_encoders
from tests.models.audio_models import FAMILIES, save_family
from tests.models.checkpoints import adapt, edit_json, edit_weights, save_adapter

SPEECH = np.concatenate(sample.waves())
WAVES = [SPEECH[:16_000], SPEECH[5000:9100], SPEECH[20_000:45_555]]


@torch.no_grad()
def plainly(name, model, extractor, wave):
    """[layers, frames, width], as each family's own documentation gets them."""
    rate = extractor.sampling_rate
    inputs = extractor(soxr.resample(wave, 16_000, rate), sampling_rate=rate, return_tensors="pt")
    if name in ("mimi", "encodec", "dac"):
        latents = model.encoder(torch.as_tensor(inputs.input_values))
        return getattr(latents, "latents", latents).mT
    if name in ("qwen2_audio", "voxtral"):
        output = model.model.audio_tower(inputs.input_features, output_hidden_states=True)
        layers = [each.repeat_interleave(100 // each.shape[1], 1) for each in output.hidden_states]
        return torch.cat(layers)[:, : -(-len(wave) // 320)]
    output = (model.get_encoder() if name == "moonshine" else model.base_model)(**inputs, output_hidden_states=True)
    return torch.cat([*output.hidden_states[:-1], output.last_hidden_state])


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("instructions", ["AVX2", "AVX512"])
def test_each_familys_states_are_transformers_own(load, tmp_path, monkeypatch, name, instructions):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: instructions)
    model, extractor = save_family(name, tmp_path)
    for wave, found in zip(WAVES, load(tmp_path, precision="float32").encode(WAVES), strict=True):
        expected = plainly(name, model, extractor, wave)
        torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4 * float(expected.abs().max()))


@pytest.mark.parametrize("gpu", ["torch's kernels"], indirect=True)
@pytest.mark.parametrize("name", ["w2v_bert", "conformer", "relu_at_8_khz", "ast", "qwen2_audio", "encodec"])
def test_a_gpus_batches_and_16_bits_change_little(load, tmp_path, gpu, name):
    model, extractor = save_family(name, tmp_path)
    for precision, limit in (("float32", 1e-3), ("auto", 0.02)):
        encoder, passes = load(tmp_path, device=gpu, precision=precision), []
        encoder.network.register_forward_pre_hook(lambda *_, passes=passes: passes.append(1))
        for wave, found in zip(WAVES, encoder.encode(WAVES), strict=True):
            assert deviation(found.cpu(), plainly(name, model, extractor, wave))[0] < limit
        assert len(passes) == 1 or name not in ("w2v_bert", "ast", "qwen2_audio")


@pytest.mark.parametrize(("name", "window"), [("qwen2_audio", 32_000), ("ast", 32_320)])
def test_speech_past_a_models_window_is_heard_too(load, tmp_path, name, window):
    model, extractor = save_family(name, tmp_path)
    wave = SPEECH[: window + 9000]
    (found,) = load(tmp_path, precision="float32").encode([wave])
    expected = torch.cat([plainly(name, model, extractor, piece) for piece in np.split(wave, [window])], dim=1)
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", ["w2v_bert", "ast", "dac", "voxtral"])
def test_a_click_still_gives_frames(load, tmp_path, name):
    save_family(name, tmp_path)
    assert all(states.isfinite().all() and states.numel() for states in load(tmp_path).encode([SPEECH[3000:3020]]))


@pytest.mark.parametrize(
    ("name", "layers", "rate"), [("w2v_bert", 3, 50), ("mimi", 1, 12.5), ("dac", 1, 86), ("voxtral", 3, 50)]
)
def test_the_trial_gives_its_size_and_frame_rate(inputs, tmp_path, name, layers, rate):
    network, _ = save_family(name, tmp_path)
    try_encoders([find_encoder(str(tmp_path), inputs)])
    model = find_encoder(str(tmp_path), inputs)
    assert (model.layers, model.frames_per_second) == (layers, pytest.approx(rate, rel=0.04))
    assert model.window_seconds == 2 * (name == "voxtral")
    assert 0 < model.parameters <= sum(each.numel() for each in network.parameters())
    assert model.flops_per_second > rate * 16 * 16


@pytest.mark.parametrize("name", ["w2v_bert", "qwen2_audio", "dac"])
def test_a_missing_weight_fails_the_trial(inputs, tmp_path, name):
    save_family(name, tmp_path)

    def without_one(weights):
        del weights[next(key for key in weights if key.startswith(("encoder.", "audio_tower.")))]
        return weights

    edit_weights(tmp_path, without_one)
    with pytest.raises(InputError, match=r"fails on one example: .* lacks 1 of the encoder's weights"):
        try_encoders([find_encoder(str(tmp_path), inputs)])


def test_an_adapter_is_merged_and_an_untrained_copy_is_seeded(load, tmp_path):
    model, extractor = save_family("w2v_bert", base := tmp_path / "base")
    untrained = [load(base, random_seed=seed).encode(WAVES[:1])[0] for seed in (1, 1, 2)]
    assert untrained[0].equal(untrained[1]) and not untrained[0].allclose(untrained[2])
    adapted = adapt(model, base, peft.LoraConfig(target_modules=["linear_v"]))
    (found,) = load(save_adapter(adapted, tmp_path / "adapter")).encode(WAVES[:1])
    torch.testing.assert_close(found, plainly("w2v_bert", model, extractor, WAVES[0]), rtol=1e-3, atol=1e-4)


def test_code_that_comes_with_a_model_is_never_run(inputs, tmp_path):
    save_family("w2v_bert", tmp_path)
    (tmp_path / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    code = dict.fromkeys(("AutoConfig", "AutoModel", "AutoFeatureExtractor"), "custom.Custom")
    for file in ("config.json", "preprocessor_config.json"):
        edit_json(tmp_path / file, auto_map=code)
    edit_json(tmp_path / "preprocessor_config.json", feature_extractor_type="Custom")
    with pytest.raises(InputError, match="fails on one example"):
        try_encoders([find_encoder(str(tmp_path), inputs)])
    edit_json(tmp_path / "config.json", model_type="custom")
    with pytest.raises(InputError, match="never run"):
        find_encoder(str(tmp_path), inputs)
    assert not (tmp_path / "ran").exists()
