import numpy as np
import pytest
import torch
import transformers

from speechrepro.core.audio import write_wav
from speechrepro.core.audio.reading import read_audio
from speechrepro.core.errors import InputError
from speechrepro.core.files import file_sha256
from speechrepro.core.inputs import FileCache
from speechrepro.core.items import Items
from speechrepro.core.worker import Work
from speechrepro.models.encoders import find_encoder
from speechrepro.retrieval import embedding
from speechrepro.retrieval.plan import EMBED


@pytest.fixture
def model(tmp_path):
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "num_attention_heads": 2, "intermediate_size": 32, "conv_dim": [16] * 7}
    wavlm = transformers.WavLMModel(transformers.WavLMConfig(num_hidden_layers=3, **sizes)).eval()
    wavlm.save_pretrained(tmp_path / "model")
    transformers.Wav2Vec2FeatureExtractor(do_normalize=False).save_pretrained(tmp_path / "model")
    return wavlm


@pytest.fixture
def embed(model, make_lab, tmp_path):
    """[recording, layer, width] from the store of this `name`. The last of six is shorter than the model's window."""
    paths = [tmp_path / f"{number}.wav" for number in range(6)]
    for path, samples in zip(paths, (4000, 9000, 3000, 5000, 8000, 100), strict=True):
        write_wav(np.random.default_rng(samples).normal(0, 0.1, samples), path)

    def run(name, chosen=range(6), layers=(1, 3), threads=1, parts=1, folder=tmp_path / "model"):
        (tmp_path / name).mkdir(exist_ok=True)
        context = make_lab(tmp_path / name, ["retrieval"]).context()
        encoder, files = find_encoder(str(folder), context.inputs), [paths[number] for number in chosen]
        settings = {"model": encoder, "layers": layers, "audio": context.inputs.files(tmp_path, files)}
        job = context.job(EMBED, settings=settings, uses=encoder.code, items=encoder).in_parts(parts)
        for each in (*job.upstream(), job):
            Work(each, context.stores, FileCache(tmp_path), "cpu", threads).run()
        items = Items(context.stores.result(job).folder)
        return np.array([[items[items.notes.index([file_sha256(file), layer])] for layer in layers] for file in files])

    return run


def test_vectors_are_the_means_of_transformers_frames(embed, model, tmp_path):
    vectors = embed("lab", threads=2)
    for number in range(5):
        with torch.no_grad():
            output = model(torch.tensor(read_audio(tmp_path / f"{number}.wav"))[None], output_hidden_states=True)
        expected = torch.cat([output.hidden_states[1], output.last_hidden_state]).mean(dim=1)
        np.testing.assert_allclose(vectors[number], expected, atol=1e-4)
    assert np.isfinite(vectors[5]).all()


@pytest.mark.parametrize("real", [False, True])
def test_a_vector_is_the_same_whatever_else_its_job_embeds(real, embed, fetch, tmp_path):
    folder = fetch("facebook/wav2vec2-base-960h") if real else tmp_path / "model"
    whole = embed("whole", folder=folder, threads=2)
    np.testing.assert_array_equal(embed("alone", [3], [1], folder=folder), whole[3:4, :1])
    np.testing.assert_array_equal(embed("alone", parts=5, folder=folder), whole)


def test_an_early_layer_stops_the_model_there(model, make_lab, tmp_path):
    encoder = find_encoder(str(tmp_path / "model"), make_lab(tmp_path, ["retrieval"]).context().inputs)
    assert embedding.Embedder(encoder, [0, 1], torch.device("cpu")).encoder.layers == 2


@pytest.mark.parametrize("use", ["speaker", "attribute"])
def test_a_layer_that_the_model_lacks_is_named_before_any_job(use, lab):
    lab.corpus[f"{use}_encoder"]["layer"] = 3
    with pytest.raises(InputError, match="no layer 3; this model has layers 0 to 2"):
        lab.plan("retrieval")


def test_an_interrupted_job_resumes_to_the_same_vectors(embed, monkeypatch, capsys):
    heard = []

    def interrupted(path):
        heard.append(path)
        if len(heard) == 5:
            raise InterruptedError
        return read_audio(path)

    with monkeypatch.context() as patch, pytest.raises(InterruptedError):
        patch.setattr(embedding, "read_audio", interrupted)
        embed("resumed")
    np.testing.assert_array_equal(embed("resumed"), embed("unbroken", threads=2))
    assert "making 4 of 12 items" in capsys.readouterr().out
