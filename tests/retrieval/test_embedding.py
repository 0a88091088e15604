import numpy as np
import pandas as pd
import pytest
import torch
import transformers

from speechrepro.core.audio import inspect_recording, read_audio, write_wav
from speechrepro.core.errors import InputError
from speechrepro.core.outputs import write_table
from speechrepro.retrieval import embedding
from speechrepro.retrieval.journal import read_arrays
from speechrepro.retrieval.readouts import fit_readouts
from speechrepro.retrieval.sides import read_out


@pytest.fixture
def model(tmp_path):
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "num_attention_heads": 2, "intermediate_size": 32, "conv_dim": [16] * 7}
    wavlm = transformers.WavLMModel(transformers.WavLMConfig(num_hidden_layers=3, **sizes)).eval()
    wavlm.save_pretrained(tmp_path / "model")
    transformers.Wav2Vec2FeatureExtractor(do_normalize=False).save_pretrained(tmp_path / "model")
    return wavlm


@pytest.fixture
def embed(model, tmp_path, monkeypatch):
    """Embeds six recordings, the last shorter than the model's window, in several batches."""
    monkeypatch.setitem(embedding.SECONDS_PER_BATCH, "cpu", 0.6)
    paths = [tmp_path / f"{number}.wav" for number in range(6)]
    for path, samples in zip(paths, (4000, 9000, 3000, 5000, 8000, 100), strict=True):
        write_wav(np.random.default_rng(samples).normal(0, 0.1, samples), path)
    write_table(pd.DataFrame(vars(inspect_recording(path)) | {"path": path} for path in paths), tmp_path / "panel.csv")

    def run(name, threads=1):
        step = {"settings": {"folder": str(tmp_path / "model"), "layers": [-1, 1]}, "code": ""}
        embedding.embed_panel(step, tmp_path / "panel.csv", tmp_path / name, "cpu", threads)
        return read_arrays(tmp_path / name)["vectors"]

    return run


def test_vectors_are_the_means_of_transformers_frames(embed, model, tmp_path):
    vectors = embed("out.npz", threads=2)
    for number in range(5):
        with torch.no_grad():
            output = model(torch.tensor(read_audio(tmp_path / f"{number}.wav"))[None], output_hidden_states=True)
        expected = torch.cat([output.last_hidden_state, output.hidden_states[1]]).mean(dim=1)
        np.testing.assert_allclose(vectors[number], expected, atol=1e-4)
    assert np.isfinite(vectors[5]).all()


def test_an_early_layer_stops_the_model_there(model, tmp_path):
    assert embedding.Embedder(tmp_path / "model", [0, 1], torch.device("cpu")).encoder.layers == 2


@pytest.mark.parametrize("layers", [[4], [-1, 4]])
def test_a_layer_that_the_model_lacks_is_named(layers, model, tmp_path):
    with pytest.raises(InputError, match="no layer 4; this model has layers 0 to 3"):
        embedding.Embedder(tmp_path / "model", layers, torch.device("cpu"))


def test_an_interrupted_job_resumes_to_the_same_vectors(embed, monkeypatch, capsys):
    def interrupted(path):
        if path.endswith("4.wav"):
            raise InterruptedError
        return read_audio(path)

    with monkeypatch.context() as patch, pytest.raises(InterruptedError):
        patch.setattr(embedding, "read_audio", interrupted)
        embed("resumed.npz")
    np.testing.assert_array_equal(embed("resumed.npz"), embed("unbroken.npz", threads=2))
    assert "embedding 2 of 6" in capsys.readouterr().out


@pytest.mark.parametrize("attributes", [1, 3])
def test_readouts_solve_the_ridge_equations(attributes):
    generator = np.random.default_rng(0)
    features, labels = generator.normal(2, 3, (40, 8)).astype(np.float32), generator.normal(size=(40, attributes))
    voices, predicted = read_out(fit_readouts(features, features, labels, standardize=True), features, features)
    centred = features - features.mean(axis=0)
    weights = np.linalg.solve(centred.T @ centred + 10 * np.eye(8), centred.T @ labels)
    np.testing.assert_allclose(predicted, centred @ weights + labels.mean(axis=0), atol=1e-5)
    scaled = centred / features.std(axis=0)
    np.testing.assert_allclose(voices, scaled / np.linalg.norm(scaled, axis=1, keepdims=True), atol=1e-6)
