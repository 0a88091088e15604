"""ECAPA-TDNN on random weights, against speechbrain's own inference class where speechbrain is installed."""

import numpy as np
import pytest
import torch

from speechrepro.core import node
from speechrepro.core.errors import InputError
from speechrepro.models.encoders import check_layer, find_encoder
from speechrepro.models.encoders.ecapa import read_arguments
from speechrepro.models.encoders.untrained import untrained_ecapa

SETTINGS = """
n_mels: 80
compute_features: !new:speechbrain.lobes.features.Fbank
    n_mels: !ref <n_mels>
mean_var_norm: !new:speechbrain.processing.features.InputNormalization
    norm_type: sentence
    std_norm: False
embedding_model: !new:speechbrain.lobes.models.ECAPA_TDNN.ECAPA_TDNN
    input_size: !ref <n_mels>
    channels: [32, 32, 32, 32, 96]
    kernel_sizes: [5, 3, 3, 3, 1]
    dilations: [1, 2, 3, 4, 1]
    attention_channels: 16
    lin_neurons: 24
label_encoder: !new:speechbrain.dataio.encoder.CategoricalEncoder
modules:
    compute_features: !ref <compute_features>
    mean_var_norm: !ref <mean_var_norm>
    embedding_model: !ref <embedding_model>
pretrainer: !new:speechbrain.utils.parameter_transfer.Pretrainer
    loadables:
        embedding_model: !ref <embedding_model>
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "hyperparams.yaml").write_text(SETTINGS)
    return tmp_path


@pytest.fixture
def weights(folder):
    torch.manual_seed(0)
    ecapa = pytest.importorskip("speechbrain.lobes.models.ECAPA_TDNN").ECAPA_TDNN
    state = ecapa(**read_arguments(folder / "hyperparams.yaml")[2]).state_dict()
    torch.save(state, folder / "embedding_model.ckpt")
    return state


def test_settings_are_read_as_data(folder):
    features, norm, model = read_arguments(folder / "hyperparams.yaml")
    assert (features, norm["std_norm"], model["input_size"]) == ({"n_mels": 80}, False, 80)
    (folder / "hyperparams.yaml").write_text(SETTINGS.replace("ECAPA_TDNN.ECAPA_TDNN", "ResNet.ResNet"))
    with pytest.raises(InputError, match="`embedding_model` must be"):
        read_arguments(folder / "hyperparams.yaml")


def test_it_is_known_by_its_files_or_its_hub_name_and_takes_no_layer(folder, inputs):
    (folder / "embedding_model.ckpt").write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(InputError, match="git-lfs"):
        find_encoder(str(folder), inputs)
    torch.save({"weight": torch.ones(1)}, folder / "embedding_model.ckpt")
    own, hub = (find_encoder(name, inputs) for name in (str(folder), "speechbrain/spkrec-ecapa-voxceleb"))
    assert (own.kind, own.width, hub.kind, hub.width) == ("ecapa", 24, "ecapa", 192)
    assert hub.files.source.files == ("hyperparams.yaml", "embedding_model.ckpt")
    for model in (own, hub):
        check_layer(model, -1)
        with pytest.raises(InputError, match="takes no `layer`"):
            check_layer(model, 3)


def test_matches_speechbrains_classifier(load, folder, weights):
    from speechbrain.inference.classifiers import EncoderClassifier

    waves = [np.random.default_rng(size).normal(0, 0.1, size).astype(np.float32) for size in (8000, 30_000, 100)]
    encoder, classifier = load(folder), EncoderClassifier.from_hparams(str(folder))
    *found, tiny = encoder.encode(waves)
    for wave, embedding in zip(waves, found, strict=False):
        torch.testing.assert_close(embedding, classifier.encode_batch(torch.tensor(wave)[None]))
    assert tiny.shape == (1, 1, encoder.width) == (1, 1, 24)
    assert tiny.isfinite().all()


def test_a_gpus_convolutions_give_the_same_embedding(load, folder, weights, monkeypatch):
    wave = np.random.default_rng(0).normal(0, 0.1, 8000).astype(np.float32)
    [expected] = load(folder).encode([wave])
    monkeypatch.setitem(node.SIZED_AS, "cpu", "cuda")
    torch.testing.assert_close(load(folder).encode([wave])[0], expected, atol=1e-4, rtol=1e-4)
    assert untrained_ecapa(torch.device("cpu")).encode([wave])[0].shape == (1, 1, 192)


def test_a_missing_weight_is_an_error(load, folder, weights):
    del weights["fc.conv.bias"]
    torch.save(weights, folder / "embedding_model.ckpt")
    with pytest.raises(InputError, match=r"Missing.*fc\.conv\.bias"):
        load(folder)
