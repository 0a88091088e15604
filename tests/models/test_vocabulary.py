"""Whispers whose vocabulary is not quite one of the three that OpenAI published."""

import json
import shutil

import pytest
import torch
import transformers

from speechrepro.core.errors import InputError
from speechrepro.models.recognizers import WHISPER_ENGINES, DecodingOptions, find_recognizer, load_recognizer
from speechrepro.models.recognizers.checkpoint import read_dimensions
from tests.models.checkpoints import WAVE, edit_json, edit_weights, save

WHISPER = "WhisperForConditionalGeneration"


@pytest.fixture
def tiny(fetch, tmp_path):
    return shutil.copytree(fetch("openai/whisper-tiny"), tmp_path / "tiny")


def add_tokens(folder, tokens):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.WhisperForConditionalGeneration.from_pretrained(folder)
    tokenizer.add_tokens(tokens)
    model.resize_token_embeddings(len(tokenizer))
    for each in (tokenizer, model):
        each.save_pretrained(folder)


def transcribe(folder, inputs, engine):
    model = find_recognizer(str(folder), inputs, engine, "es")
    options = DecodingOptions("es", temperatures=(0.2,), no_speech_threshold=1)
    return dict(load_recognizer(model, torch.device("cpu"), options).transcribe([("a", WAVE)]))["a"].text


@pytest.mark.parametrize("tokens", [["<|cante|>"], ["soleá", "[ay]", "seguiriya"]])
def test_added_tokens_leave_the_base_models_transcripts(tiny, inputs, tokens):
    expected = [transcribe(tiny, inputs, engine) for engine in WHISPER_ENGINES]
    add_tokens(tiny, tokens)
    assert all(expected)
    assert [transcribe(tiny, inputs, engine) for engine in WHISPER_ENGINES] == expected
    assert find_recognizer(str(tiny), inputs).options == {"vocabulary": 51865}
    with pytest.raises(InputError, match="only large-v3"):
        find_recognizer(str(tiny), inputs, language="yue")


def test_a_whisper_that_writes_an_added_word_gets_no_transcript_without_it(tiny, inputs):
    def favour(saved):
        rows = saved["model.decoder.embed_tokens.weight"]
        rows[-2], rows[-1] = 1000 * rows[0], -1000 * rows[0]
        return saved

    add_tokens(tiny, ["soleá", "seguiriya"])
    edit_weights(tiny, favour)
    for engine in WHISPER_ENGINES:
        with pytest.raises(InputError, match="writes words that were added"):
            transcribe(tiny, inputs, engine)


@pytest.mark.parametrize(
    ("settings", "no_timestamps", "own"),
    [
        ({"vocab_size": 51866}, None, 51865),
        ({"vocab_size": 51904}, 50363, 51865),
        ({"vocab_size": 51866}, 50364, 51866),
        ({"vocab_size": 51867, "num_mel_bins": 128}, None, 51866),
        ({"vocab_size": 51865}, 50362, 51864),
        ({"vocab_size": 51866, "suppress_tokens": [1, 2]}, None, 51864),
    ],
)
def test_without_a_tokenizer_the_settings_tell_the_vocabulary(tmp_path, settings, no_timestamps, own):
    transformers.WhisperConfig().save_pretrained(tmp_path)
    edit_json(tmp_path / "config.json", **settings)
    (tmp_path / "generation_config.json").write_text(json.dumps({"no_timestamps_token_id": no_timestamps}))
    assert read_dimensions(tmp_path, "en").n_vocab == own


@pytest.mark.parametrize(
    ("one", "other"),
    [("Ġla", "Ġel"), ("<|es|>", "<|fr|>"), ("<|translate|>", "<|transcribe|>"), ("<|notimestamps|>", "<|1.00|>")],
)
def test_reordered_tokens_are_refused(tiny, inputs, one, other):
    (tiny / "tokenizer.json").unlink()
    find_recognizer(str(tiny), inputs)
    file = tiny / ("added_tokens.json" if one.startswith("<") else "vocab.json")
    tokens = json.loads(file.read_bytes())
    edit_json(file, **{one: tokens[other], other: tokens[one]})
    with pytest.raises(InputError, match=r"reorders Whisper's tokens|Whisper's own vocabularies"):
        find_recognizer(str(tiny), inputs)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"vocab_size": 50365}, "Whisper's own vocabularies"),
        ({"activation_function": "relu"}, "only gelu"),
        ({"max_source_positions": 500}, "only 1500"),
        ({"decoder_ffn_dim": 64}, "use `fast`"),
    ],
)
def test_a_whisper_that_an_engine_cannot_run_is_refused(tmp_path, inputs, settings, cause):
    save(tmp_path, WHISPER, **settings)
    with pytest.raises(InputError, match=cause):
        find_recognizer(str(tmp_path), inputs, "openai")
