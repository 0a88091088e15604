"""Folders as people save and copy them: each gives what a clean one gives, or is refused before any job."""

import shutil
import subprocess
import sys

import peft
import pytest
import torch
import transformers

from speechrepro.core.errors import InputError
from speechrepro.models.encoders import find_encoder
from speechrepro.models.recognizers import find_recognizer
from speechrepro.models.recognizers.checkpoint import read_whisper_weights
from speechrepro.models.voices import find_voice
from tests.models.checkpoints import adapt, edit_json, edit_weights, save, save_adapter, states

POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 151061672\n"
WHISPER = "WhisperForConditionalGeneration"
FINDERS = {
    WHISPER: find_recognizer,
    "WavLMModel": find_encoder,
    "BertModel": lambda name, inputs: find_encoder(name, inputs, reads="text"),
}
each_use = pytest.mark.parametrize("name", FINDERS)


def as_bin(folder, model, **options):
    (folder / "model.safetensors").unlink()
    torch.save(model.state_dict(), folder / "pytorch_model.bin", **options)


def as_shards(folder, model):
    (folder / "model.safetensors").unlink()
    model.save_pretrained(folder, max_shard_size="10KB")


def renamed(rename):
    return lambda folder, _: edit_weights(folder, lambda saved: {rename(name): each for name, each in saved.items()})


FORMS = {
    "compiled": renamed(lambda name: f"_orig_mod.{name}"),
    "parallel": renamed(lambda name: f"module.{name}"),
    "compiled in parts": renamed(lambda name: name.replace("encoder.", "encoder._orig_mod.")),
    "in a module of one's own": renamed(lambda name: f"module.backbone.{name}"),
    "older names": renamed(
        lambda name: name.replace("LayerNorm.bias", "LayerNorm.beta").replace(
            "parametrizations.weight.original0", "weight_g"
        )
    ),
    "bin": as_bin,
    "older bin": lambda folder, model: as_bin(folder, model, _use_new_zipfile_serialization=False),
    "shards": as_shards,
}


def outputs(load, inputs, folder, name):
    if name != WHISPER:
        return states(load, folder, name)
    find_recognizer(str(folder), inputs)
    return [states(load, folder), {key: each.float().clone() for key, each in read_whisper_weights(folder).items()}]


@each_use
@pytest.mark.parametrize("form", FORMS)
def test_the_form_of_the_weights_changes_nothing(load, inputs, tmp_path, name, form):
    save(tmp_path / "clean", name)
    FORMS[form](tmp_path / "other", save(tmp_path / "other", name))
    found, expected = (outputs(load, inputs, tmp_path / each, name) for each in ("other", "clean"))
    torch.testing.assert_close(found, expected, atol=0, rtol=0)


@each_use
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_weights_are_computed_with_in_float32(load, inputs, tmp_path, name, dtype):
    save(tmp_path / "clean", name).to(dtype).float().save_pretrained(tmp_path / "clean")
    save(tmp_path / "half", name).to(dtype).save_pretrained(tmp_path / "half")
    found, expected = (outputs(load, inputs, tmp_path / each, name) for each in ("half", "clean"))
    torch.testing.assert_close(found, expected, atol=0, rtol=0)


@pytest.mark.parametrize(
    "name",
    [
        *("WavLMForXVector", "Wav2Vec2ForXVector", "Data2VecAudioForXVector", "HubertForCTC", "Wav2Vec2ForPreTraining"),
        *("BertForPreTraining", "RobertaForSequenceClassification", "DistilBertForMaskedLM", "ElectraForPreTraining"),
        *("XLMRobertaForMaskedLM", "CamembertForMaskedLM", "Data2VecTextForMaskedLM", "AlbertForMaskedLM"),
    ],
)
def test_a_head_changes_nothing(load, tmp_path, name):
    model = save(tmp_path / "head", name)
    shutil.copytree(tmp_path / "head", tmp_path / "bare")
    model.base_model.save_pretrained(tmp_path / "bare")
    assert torch.equal(states(load, tmp_path / "head", name), states(load, tmp_path / "bare", name))


def test_a_whisper_classifier_is_an_encoder_and_no_recognizer(load, inputs, tmp_path):
    classifier, whole = save(tmp_path / "head", "WhisperForAudioClassification"), save(tmp_path / "whole", WHISPER)
    whole.model.encoder.load_state_dict(classifier.encoder.state_dict())
    whole.save_pretrained(tmp_path / "whole")
    assert torch.equal(states(load, tmp_path / "head"), states(load, tmp_path / "whole"))
    with pytest.raises(InputError, match="Missing: decoder"):
        find_recognizer(str(tmp_path / "head"), inputs)


@each_use
@pytest.mark.parametrize("form", [None, "bin", "older bin", "shards"])
def test_weights_that_are_not_whole_are_refused(inputs, tmp_path, name, form):
    model = save(tmp_path, name)
    if form:
        FORMS[form](tmp_path, model)
    file = max([*tmp_path.glob("*.safetensors"), *tmp_path.glob("*.bin")])
    whole = file.read_bytes()
    for content in (whole[:-1], whole[: len(whole) // 2], whole[:40], b"", b"<!DOCTYPE html>", POINTER.encode()):
        file.write_bytes(content)
        cause = "a git-lfs pointer" if content.startswith(b"version") else "cut off"
        with pytest.raises(InputError, match=f"{file.name}: {cause}"):
            FINDERS[name](str(tmp_path), inputs)


def test_pointers_in_place_of_a_voice_or_a_tokenizer_are_refused(inputs, tmp_path):
    save(tmp_path, "BertModel")
    for name in ("tokenizer.json", "voice.onnx", "voice.onnx.json"):
        (tmp_path / name).write_text(POINTER)
    with pytest.raises(InputError, match="git-lfs"):
        find_encoder(str(tmp_path), inputs, reads="text")
    with pytest.raises(InputError, match="git-lfs"):
        find_voice("piper", str(tmp_path / "voice.onnx"), inputs)


@each_use
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda saved: {name: each for name, each in saved.items() if ".0." not in name}, "lacks"),
        (lambda saved: saved | {name.replace(".0.", ".9."): each for name, each in saved.items()}, "no place for"),
        (lambda saved: {name: each[:1] for name, each in saved.items()}, "another shape"),
        (lambda saved: {f"{who}.{name}": each for name, each in saved.items() for who in "ab"}, "another under"),
    ],
)
def test_weights_that_do_not_fit_the_config_are_refused(inputs, tmp_path, name, change, cause):
    save(tmp_path, name)
    edit_weights(tmp_path, change)
    with pytest.raises(InputError, match=cause):
        FINDERS[name](str(tmp_path), inputs)


@each_use
def test_lora_left_in_the_weights_is_refused(inputs, tmp_path, name):
    as_bin(tmp_path, adapt(save(tmp_path, name), tmp_path, peft.LoraConfig(target_modules=["q_proj", "query"])))
    with pytest.raises(InputError, match="left unmerged"):
        FINDERS[name](str(tmp_path), inputs)


def test_a_pickled_model_is_refused_and_not_run(inputs, tmp_path):
    save(tmp_path, "WavLMModel")
    (tmp_path / "model.safetensors").unlink()
    torch.save(torch.nn.Linear(1, 1), tmp_path / "pytorch_model.bin")
    with pytest.raises(InputError, match="holds only tensors"):
        find_encoder(str(tmp_path), inputs)


def test_models_of_other_families_are_refused(inputs, tmp_path):
    save(tmp_path / "bare", "Wav2Vec2Model")
    with pytest.raises(InputError, match="wav2vec2 model is not a recogniser"):
        find_recognizer(str(tmp_path / "bare"), inputs)
    save(text := tmp_path / "text", "BertModel")
    for config in (transformers.T5Config(), transformers.BartConfig(), transformers.Wav2Vec2BertConfig()):
        config.save_pretrained(text)
        with pytest.raises(InputError, match="not a BERT-like text encoder"):
            find_encoder(str(text), inputs, reads="text")
        with pytest.raises(InputError, match="needs its audio preprocessor"):
            find_encoder(str(text), inputs)
    save(text, "BertModel")
    edit_json(text / "config.json", quantization_config={"load_in_8bit": True})
    with pytest.raises(InputError, match="quantised"):
        find_encoder(str(text), inputs, reads="text")
    edit_json(text / "config.json", model_type="mine", auto_map={"AutoModel": "mine.Model"})
    with pytest.raises(InputError, match="code from its own folder"):
        find_encoder(str(text), inputs, reads="text")


def test_checking_weights_and_adapters_loads_no_torch(tmp_path):
    model = save(tmp_path / "base", WHISPER)
    as_bin(tmp_path / "base", model)
    save_adapter(adapt(model, "base", peft.LoraConfig(target_modules=["q_proj"])), tmp_path / "adapter")
    script = """
import sys
from speechrepro.core.inputs import Inputs
from speechrepro.models import encoders, recognizers
inputs = Inputs("results", "downloads")
assert encoders.find_encoder("adapter", inputs).base and recognizers.find_recognizer("adapter", inputs).base
assert not {"torch", "transformers", "peft"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
