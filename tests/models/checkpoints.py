"""Small random checkpoints, and the changes that training tools and copying make to them."""

import json

import numpy as np
import peft
import torch
import transformers
from safetensors.torch import load_file, save_file

WAVE = np.random.default_rng(0).normal(0, 0.1, 8000).astype(np.float32)
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "b", "c"]
BLOCKS = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 24}
WAV2VEC = BLOCKS | {"conv_dim": (8,) * 7, "num_conv_pos_embedding_groups": 2, "tdnn_dim": (8,) * 5}
WHISPER = {"d_model": 64, "max_target_positions": 24} | {
    f"{part}_{key}": size
    for part in ("encoder", "decoder")
    for key, size in {"layers": 1, "attention_heads": 1, "ffn_dim": 256}.items()
}
TEXT = BLOCKS | {"vocab_size": len(WORDS)}
SIZES = {"whisper": WHISPER, "distilbert": TEXT | {"hidden_dim": 24}}
SIZES |= dict.fromkeys(("wav2vec2", "hubert", "wavlm", "data2vec-audio"), WAV2VEC)


def save(folder, name, **settings):
    """A random model of the transformers class with this name, beside its preprocessor or tokenizer."""
    torch.manual_seed(0)
    family = getattr(transformers, name)
    kind = family.config_class.model_type
    model = family(family.config_class(**SIZES.get(kind, TEXT) | settings)).eval()
    model.save_pretrained(folder)
    if kind == "whisper":
        transformers.WhisperFeatureExtractor().save_pretrained(folder)
    elif SIZES.get(kind) is WAV2VEC:
        transformers.Wav2Vec2FeatureExtractor().save_pretrained(folder)
    else:
        transformers.BertTokenizer({word: number for number, word in enumerate(WORDS)}).save_pretrained(folder)
    return model


def adapt(model, base, config):
    """As if trained on the model named `base`."""
    model.name_or_path = str(base)
    adapted = peft.get_peft_model(model, config).eval()
    for parameter in adapted.parameters():
        if parameter.requires_grad:
            parameter.data += 0.2 * torch.randn_like(parameter)
    return adapted


def save_adapter(adapted, folder, embeddings=False):
    adapted.save_pretrained(folder, save_embedding_layers=embeddings)  # by default, PEFT asks the hub whether to
    return folder


def edit_weights(folder, change):
    file = folder / "model.safetensors"
    save_file({name: each.clone() for name, each in change(load_file(file)).items()}, file, {"format": "pt"})


def edit_json(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def states(load, folder, name="", **options):
    is_text = "bert" in name.lower().replace("hubert", "") or name.startswith(("Electra", "Data2VecText"))
    return load(folder, reads="text" if is_text else "speech", **options).encode([["a b c"] if is_text else WAVE])[0]
