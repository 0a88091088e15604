import os
import signal

import numpy as np
import pytest
import torch
import transformers

from speechrepro.core.seeds import seed_from
from speechrepro.speechglue import synthesis

WORDS = ["cat", "dog", "rain", "a long way", "no", "summer", "it is", "go on", "the end", "five", "red", "stop", "up"]


class NoiseVoice:
    """Stands in for a voice, which has its own tests."""

    def __init__(self):
        self.spoken, self.dies_at = [], None

    def speak(self, text):
        if len(self.spoken) == self.dies_at:
            os.kill(os.getpid(), signal.SIGKILL)
        self.spoken.append(text)
        return np.random.default_rng(seed_from(text)).uniform(-0.5, 0.5, 2000 + 200 * len(text))

    def phonemes(self, text):
        return list(text.encode())


@pytest.fixture
def voice(monkeypatch):
    voice = NoiseVoice()
    monkeypatch.setattr(synthesis, "load_voice", lambda *_: voice)
    return voice


@pytest.fixture(scope="session")
def save_encoder():
    """Saves a small untrained model. Its weights come from NumPy, whose streams are the same in every release."""

    def save(folder, seed=0, text=False):
        sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
        if text:
            letters = "abcdefghijklmnopqrstuvwxyz"
            vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *(f"##{each}" for each in letters)]
            model = transformers.BertModel(transformers.BertConfig(vocab_size=len(vocabulary), **sizes))
            reader = transformers.BertTokenizer({token: number for number, token in enumerate(vocabulary)})
        else:
            config = transformers.Wav2Vec2Config(conv_dim=(8,) * 7, num_conv_pos_embedding_groups=2, **sizes)
            model, reader = transformers.Wav2Vec2Model(config), transformers.Wav2Vec2FeatureExtractor()
        random = np.random.RandomState(seed)
        for _, weight in sorted(model.named_parameters()):
            weight.data.copy_(torch.from_numpy(random.normal(0, 0.3, weight.shape)))
        model.save_pretrained(folder)
        reader.save_pretrained(folder)
        return str(folder)

    return save


@pytest.fixture(scope="session")
def models(tmp_path_factory, save_encoder):
    return {kind: save_encoder(tmp_path_factory.mktemp(kind), text=kind == "text") for kind in ("speech", "text")}


@pytest.fixture
def lab(make_lab, tmp_path, voice, models):
    """One small speech model on ten training and four dev pairs of MNLI. STS-B has the same 14 sentences."""
    pairs = [f"{WORDS[row]}\t{WORDS[row // 2]}" for row in range(13)] + ["down\tcat"]
    classes = ("entailment", "neutral", "contradiction")
    for name, column, labels, splits in (
        ("MNLI", "gold_label", classes, {"train": range(10), "dev_matched": (10, 11), "dev_mismatched": (12, 13)}),
        ("STS-B", "score", (0.5, 2, 5), {"train": range(10), "dev": range(10, 14)}),
    ):
        (tmp_path / "glue" / name).mkdir(parents=True)
        for split, rows in splits.items():
            lines = "".join(f"{pairs[row]}\t{labels[row % 3]}\n" for row in rows)
            (tmp_path / "glue" / name / f"{split}.tsv").write_text(f"sentence1\tsentence2\t{column}\n{lines}")
    for name in ("voice.onnx", "voice.onnx.json"):
        (tmp_path / name).write_text(name)
    lab = make_lab(tmp_path, ["speechglue"])
    lab.settings = lab.config["speechglue"] = {
        "glue": str(tmp_path / "glue"),
        "tasks": ["mnli"],
        "voice": {"backend": "piper", "model": str(tmp_path / "voice.onnx")},
        "recognizer": None,
        "systems": {"mine": {"kind": "speech", "model": models["speech"]}},
        "probes": ["weighted", "pooled"],
        "probe": {"steps": 9, "evaluate_every": 4, "batch_size": 4, "learning_rate": 0.01, "seeds": [1, 2]},
    }
    return lab


@pytest.fixture
def job(lab):
    """`job("probes")` is the first job that the tables read under that name, and more names go further upstream."""

    def find(*names):
        found = lab.plan("speechglue").tables
        for name in names:
            found = found.upstream(name)[0]
        return found

    return find
