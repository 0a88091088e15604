"""Adapters against PEFT's own forward pass, and the base that each names."""

import shutil

import peft
import pytest
import torch

from speechrepro.core.downloads import Hub
from speechrepro.core.errors import InputError
from speechrepro.core.inputs import Input
from speechrepro.core.jobs import find, key_of
from speechrepro.models.encoders import find_encoder
from speechrepro.models.recognizers import DecodingOptions, find_recognizer, load_recognizer
from speechrepro.models.recognizers.arithmetic import FLOAT32, Slots
from speechrepro.models.recognizers.checkpoint import read_dimensions, read_whisper_weights
from speechrepro.models.recognizers.network import Network
from tests.models.checkpoints import WAVE, adapt, edit_json, save, save_adapter, states

CPU, WHISPER = torch.device("cpu"), "WhisperForConditionalGeneration"
ATTENTION = ["q_proj", "v_proj"]


def lora(targets=ATTENTION, **settings):
    return peft.LoraConfig(target_modules=targets, r=2, lora_alpha=6, **settings)


@pytest.mark.parametrize(
    ("name", "config", "beside"),
    [
        (WHISPER, lora(), True),
        (WHISPER, lora(), False),
        (WHISPER, lora(r".*decoder.*(q_proj|fc1)", use_dora=True), False),
        (WHISPER, lora(["proj_out", "fc2"], use_rslora=True, bias="all"), False),
        (WHISPER, lora(["embed_tokens"]), False),
        (WHISPER, lora(modules_to_save=["proj_out"]), False),
        (WHISPER, peft.AdaLoraConfig(target_modules=ATTENTION, total_step=9), False),
        ("WhisperModel", lora(), False),
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_both_engines_give_the_logits_of_the_adapted_whisper(inputs, tmp_path, name, config, beside):
    model, mel, tokens = save(tmp_path / "base", WHISPER), torch.randn(1, 80, 3000), torch.arange(100, 108)[None]
    plain = model(mel, decoder_input_ids=tokens).logits[0]
    adapted = adapt(model if name == WHISPER else model.model, tmp_path / "base", config)
    folder = save_adapter(adapted, tmp_path / ("base" if beside else "adapter"))
    expected = model(mel, decoder_input_ids=tokens).logits[0]
    assert not torch.allclose(plain, expected, atol=1e-2)
    found, options = find_recognizer(str(folder), inputs, "openai"), DecodingOptions("es")
    with torch.inference_mode():
        reference = load_recognizer(found, CPU, options).model(mel, tokens)[0]
        base = found.base_folder
        network = Network(read_dimensions(folder, "es", base), read_whisper_weights(folder, base), CPU, FLOAT32)
        cache, slot = network.new_cache(1), Slots([0], CPU)
        network.encode(cache, slot, mel)
        fast = network.logits(network.read(cache, slot, tokens.tolist())[0])
    for logits in (reference, fast):
        torch.testing.assert_close(logits, expected, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(
    ("name", "config"),
    [
        ("Wav2Vec2Model", lora()),
        ("Wav2Vec2ForCTC", lora(r"wav2vec2\.encoder.*_proj", modules_to_save=["lm_head", "feature_projection"])),
        ("HubertForSequenceClassification", lora("all-linear", layers_to_transform=None)),
        ("HubertModel", lora(layers_to_transform=[1], init_lora_weights="pissa")),
        ("Wav2Vec2Model", peft.LoHaConfig(target_modules=ATTENTION)),
        ("Wav2Vec2Model", peft.LoKrConfig(target_modules=ATTENTION)),
        ("Wav2Vec2Model", peft.OFTConfig(target_modules=ATTENTION, oft_block_size=4)),
        ("WhisperForAudioClassification", lora(modules_to_save=["classifier"])),
        (WHISPER, lora()),
        ("BertForSequenceClassification", lora(["query", "dense"], task_type="SEQ_CLS")),
        (
            "RobertaForMaskedLM",
            peft.IA3Config(target_modules=["value", "output.dense"], feedforward_modules=["output.dense"]),
        ),
        ("DistilBertModel", lora(["q_lin"])),
        ("ElectraForPreTraining", lora(["value"])),
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_an_encoders_adapter_gives_the_states_of_the_merged_model(load, tmp_path, name, config):
    adapted = adapt(save(tmp_path / "base", name), tmp_path / "base", config)
    for copy in ("beside", "merged"):
        shutil.copytree(tmp_path / "base", tmp_path / copy)
    for folder in ("beside", "alone"):
        save_adapter(adapted, tmp_path / folder)
    adapted.merge_and_unload().save_pretrained(tmp_path / "merged")
    base, merged, *found = (states(load, tmp_path / each, name) for each in ("base", "merged", "beside", "alone"))
    assert not torch.allclose(base, merged, atol=1e-4)
    torch.testing.assert_close(found, [merged, merged], atol=1e-5, rtol=1e-5)


def test_an_adapter_of_whispers_decoder_leaves_its_encoder_as_it_is(load, tmp_path):
    adapted = adapt(save(tmp_path / "base", WHISPER), tmp_path / "base", lora(".*decoder.*q_proj"))
    assert torch.equal(states(load, save_adapter(adapted, tmp_path / "adapter")), states(load, tmp_path / "base"))


def test_an_adapter_may_bring_a_larger_vocabulary(inputs, tmp_path):
    model = save(tmp_path / "base", WHISPER)
    model.resize_token_embeddings(51867, mean_resizing=False)
    adapted = adapt(model, tmp_path / "base", lora())
    save_adapter(adapted, tmp_path / "adapter", embeddings=True)
    adapted.merge_and_unload().save_pretrained(tmp_path / "merged")
    models = (find_recognizer(str(tmp_path / each), inputs, "openai") for each in ("adapter", "merged"))
    options = DecodingOptions("es", temperatures=(0.0,))
    alone, merged = (dict(load_recognizer(each, CPU, options).transcribe([("a", WAVE)])) for each in models)
    assert alone == merged


@pytest.fixture
def adapter(tmp_path):
    return save_adapter(adapt(save(tmp_path / "base", "HubertModel"), tmp_path / "base", lora()), tmp_path / "adapter")


def test_the_base_is_part_of_the_key(inputs, tmp_path, adapter):
    before = find_encoder(str(adapter), inputs)
    assert {each.path.name for each in find(before, Input)} == {"adapter", "base"}
    save(tmp_path / "base", "HubertModel", initializer_range=0.1)
    assert key_of(find_encoder(str(adapter), inputs)) != key_of(before)


@pytest.mark.parametrize(
    ("settings", "source"),
    [
        ({"base_model_name_or_path": "a/b", "revision": "v2"}, Hub("a/b", "v2")),
        ({"base_model_name_or_path": "bert-base-uncased"}, Hub("google-bert/bert-base-uncased")),
        ({"base_model_name_or_path": f"/gone/hub/models--a--b/snapshots/{'0' * 40}"}, Hub("a/b", "0" * 40)),
    ],
)
def test_a_base_on_the_hub_is_a_download(inputs, adapter, settings, source):
    edit_json(adapter / "adapter_config.json", **settings)
    model = find_encoder(str(adapter), inputs)
    assert (model.base.source, model.present, model.from_hub) == (source, False, False)


@pytest.mark.parametrize(
    ("settings", "base", "cause"),
    [
        ({"base_model_name_or_path": "/gone/base"}, {}, "set base_model_name_or_path"),
        ({"base_model_name_or_path": None}, {}, "set base_model_name_or_path"),
        ({"peft_type": "PREFIX_TUNING"}, {}, "cannot be applied"),
        ({"layer_replication": [[0, 2]]}, {}, "cannot be merged"),
        ({}, {"hidden_size": 32}, "another base"),
        ({}, {"num_hidden_layers": 1}, "another base"),
        ({}, {"num_hidden_layers": 3}, "lacks weights for encoder.layers.2"),
    ],
)
def test_an_adapter_that_cannot_be_applied_is_refused(inputs, tmp_path, adapter, settings, base, cause):
    edit_json(adapter / "adapter_config.json", **settings)
    save(tmp_path / "base", "HubertModel", **base)
    with pytest.raises(InputError, match=cause):
        find_encoder(str(adapter), inputs)


def test_half_of_an_adapter_is_refused(inputs, tmp_path, adapter):
    for name, cause in (("adapter_config.json", "has no adapter_model"), ("adapter_model.safetensors", "but not the")):
        shutil.copy(adapter / name, tmp_path / "base")
        with pytest.raises(InputError, match=cause):
            find_encoder(str(tmp_path / "base"), inputs)
        (tmp_path / "base" / name).unlink()
    (adapter / name).write_bytes((adapter / name).read_bytes()[:-4])
    with pytest.raises(InputError, match="cut off"):
        find_encoder(str(adapter), inputs)
