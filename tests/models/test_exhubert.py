"""ExHuBERT against its published forward pass, written with transformers' own modules on a padded, masked batch."""

import json

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import save_file

from speechrepro.core.errors import InputError


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 24, "conv_dim": [8] * 7}
    large = {"feat_extract_norm": "layer", "conv_bias": True, "do_stable_layer_norm": True}
    config = transformers.HubertConfig(num_hidden_layers=48, num_conv_pos_embedding_groups=2, **sizes, **large)
    classifier = transformers.HubertForSequenceClassification(config)
    for layer in classifier.hubert.encoder.layers:
        layer.gate_bb_linear = torch.nn.Linear(16, 16)
        torch.nn.init.orthogonal_(layer.gate_bb_linear.weight, 0.8)
    return classifier.eval().requires_grad_(False)


def save(model, folder, change=lambda weights: weights):
    config = model.config.to_dict() | {"architectures": ["ExHuBERT"], "num_hidden_layers": 24}
    (folder / "config.json").write_text(json.dumps(config))
    save_file(change(dict(model.state_dict())), folder / "model.safetensors")
    return folder


def published_frames(hubert, wave):
    normal = torch.tensor((wave - wave.mean()) / np.sqrt(wave.var() + 1e-7))[:48_000]
    padded = torch.nn.functional.pad(normal, (0, 48_000 - len(normal)))
    frames = hubert.feature_projection(hubert.feature_extractor(padded[None]).transpose(1, 2))
    valid = torch.arange(frames.shape[1]) < hubert._get_feat_extract_output_lengths(len(normal))
    frames = frames * valid[:, None]
    frames = frames + hubert.encoder.pos_conv_embed(frames)
    mask = torch.where(valid, 0, torch.finfo().min).expand(1, 1, len(valid), -1)
    outputs = []
    for number, layer in enumerate(hubert.encoder.layers):
        frames = frames + layer.attention(layer.layer_norm(frames), attention_mask=mask)[0]
        frames = layer.gate_bb_linear(frames + layer.feed_forward(layer.final_layer_norm(frames)))
        frames = frames + outputs[-1] if number % 2 else frames
        outputs.append(frames)
    return outputs[2][0, valid], hubert.encoder.layer_norm(frames)[0, valid]


def test_matches_the_published_forward_pass(load, model, tmp_path):
    waves = [np.random.default_rng(size).normal(0.1, 0.2, size).astype(np.float32) for size in (9000, 48_000, 70_000)]
    save(model, tmp_path)
    whole, early = (load(tmp_path, layer).encode(waves) for layer in (-1, 3))
    for wave, all_layers, first_layers in zip(waves, whole, early, strict=True):
        third, last = published_frames(model.hubert, wave)
        assert (len(all_layers), len(first_layers)) == (49, 4)
        torch.testing.assert_close(all_layers[-1], last, atol=1e-3, rtol=1e-3)
        torch.testing.assert_close(first_layers[-1], third, atol=1e-4, rtol=1e-4)


def test_a_gpus_code_matches_it_too_and_leaves_nothing_on_the_host(load, model, tmp_path, gpu):
    waves = [np.random.default_rng(size).normal(0.1, 0.2, size).astype(np.float32) for size in (9000, 700)]
    found = load(save(model, tmp_path), 3, device=gpu, precision="float32").encode(waves)
    for wave, states in zip(waves, found, strict=True):
        torch.testing.assert_close(states[-1].cpu(), published_frames(model.hubert, wave)[0], atol=1e-4, rtol=1e-4)
    assert load(tmp_path, 3, device="meta").encode(waves)[0].shape == found[0].shape


def test_reads_the_older_names_of_the_weight_norm(load, model, tmp_path):
    def rename(weights):
        prefix = "parametrizations.weight.original"
        return {k.replace(f"{prefix}0", "weight_g").replace(f"{prefix}1", "weight_v"): v for k, v in weights.items()}

    wave = np.random.default_rng(0).normal(size=4000).astype(np.float32)
    (frames,) = load(save(model, tmp_path, rename)).encode([wave])
    torch.testing.assert_close(frames[-1], published_frames(model.hubert, wave)[1], atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda weights: {k: v for k, v in weights.items() if "47.gate" not in k}, "Missing.*47.gate_bb_linear"),
        (lambda weights: weights | {"hubert.encoder.extra": torch.ones(1)}, "Unexpected.*encoder.extra"),
    ],
)
def test_missing_or_unexpected_weights_are_errors(load, change, cause, model, tmp_path):
    with pytest.raises(InputError, match=cause):
        load(save(model, tmp_path, change))


def test_it_cannot_be_loaded_as_a_plain_hubert(load, model, tmp_path):
    model.config.save_pretrained(save(model, tmp_path))
    with pytest.raises(InputError, match="no place for"):
        load(tmp_path, normalize=True)


@pytest.mark.parametrize("options", [{"random_seed": 0}, {"normalize": False}])
def test_options_that_it_would_ignore_are_refused(load, model, tmp_path, options):
    with pytest.raises(InputError, match="only as it was trained"):
        load(save(model, tmp_path), **options)
