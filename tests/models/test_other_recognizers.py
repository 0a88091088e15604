"""CTC and sequence-to-sequence recognisers, against transformers' own pipeline and forward pass."""

import json
import subprocess
import sys

import jiwer
import numpy as np
import pandas as pd
import pytest
import tokenizers
import torch
import transformers

from speechrepro.core.audio import SAMPLE_RATE
from speechrepro.core.audio.reading import read_audio
from speechrepro.core.errors import InputError
from speechrepro.models.recognizers import DecodingOptions, find_recognizer, load_recognizer, options_for
from speechrepro.models.recognizers.ctc import seam
from speechrepro.models.recognizers.pretrained import CHUNK
from speechrepro.models.recognizers.seq2seq import join
from tests.models.checkpoints import BLOCKS, WAV2VEC, edit_json, edit_weights

LETTERS = {token: number for number, token in enumerate(["<pad>", "<s>", "</s>", "<unk>", "|", *"aeioulñ"])}
WORDS = {token: number for number, token in enumerate(["<unk>", "<s>", "</s>", *(f"w{n}" for n in range(20)), "<pad>"])}
PAD = WORDS["<pad>"]
WAVEFORM = WAV2VEC | {"vocab_size": len(LETTERS), "initializer_range": 0.5}
CONFORMER = {"encoder_config": BLOCKS | {"subsampling_conv_channels": 4, "initializer_range": 0.5}}
CONFORMER |= {"vocab_size": len(WORDS), "pad_token_id": PAD, "initializer_range": 0.5}
TRANSDUCER = CONFORMER | {"blank_token_id": PAD, "decoder_hidden_size": 16, "max_symbols_per_step": 2}
HEADS = {f"{part}_num_{size}": 2 for part in ("encoder", "decoder") for size in ("hidden_layers", "attention_heads")}
DECODER = BLOCKS | {"model_type": "bert", "vocab_size": len(WORDS), "is_decoder": True, "add_cross_attention": True}
CTC = dict.fromkeys(("Wav2Vec2", "Hubert", "WavLM", "UniSpeechSat", "Wav2Vec2Conformer"), WAVEFORM)
SETTINGS = {f"{name}ForCTC": settings for name, settings in CTC.items()} | {
    "Wav2Vec2BertForCTC": BLOCKS | {"vocab_size": len(LETTERS), "add_adapter": True, "initializer_range": 0.5},
    "Data2VecAudioForCTC": WAVEFORM | {"initializer_range": 0.02, "num_conv_pos_embeddings": 1},
    "ParakeetForCTC": CONFORMER,
    "ParakeetForTDT": TRANSDUCER,
    "ParakeetForRNNT": TRANSDUCER,
    "MoonshineForConditionalGeneration": HEADS
    | {"hidden_size": 32, "intermediate_size": 24, "vocab_size": len(WORDS), "initializer_range": 0.5},
    "SpeechEncoderDecoderModel": {
        "encoder": WAVEFORM | {"model_type": "wav2vec2"},
        "decoder": DECODER | {"initializer_range": 0.5},
        "decoder_start_token_id": 1,
        "pad_token_id": PAD,
    },
}


def save(folder, name="Wav2Vec2ForCTC"):
    torch.manual_seed(0)
    family, settings = getattr(transformers, name), json.loads(json.dumps(SETTINGS[name]))
    model = family(family.config_class(**settings)).eval()
    if "blank_token_id" in settings:
        model.generation_config.decoder_start_token_id = PAD
        model.generation_config.suppress_tokens = list(range(len(WORDS), model.joint.head.out_features)) or None
    elif name.startswith("Moonshine"):  # with tied embeddings, it would say its first token again and again
        model.generation_config.update(suppress_tokens=[0, 1, 2], no_repeat_ngram_size=3, max_length=5)
    model.save_pretrained(folder)
    extractor = "Parakeet" if "Parakeet" in name else "SeamlessM4T" if "Bert" in name else "Wav2Vec2"
    getattr(transformers, f"{extractor}FeatureExtractor")().save_pretrained(folder)
    if settings.get("vocab_size") == len(LETTERS):
        (folder / "vocab.json").write_text(json.dumps(LETTERS))
        transformers.Wav2Vec2CTCTokenizer(str(folder / "vocab.json")).save_pretrained(folder)
    else:
        words = tokenizers.Tokenizer(tokenizers.models.WordLevel(WORDS, "<unk>"))
        kind = transformers.ParakeetTokenizer if "Parakeet" in name else transformers.PreTrainedTokenizerFast
        marks = {"pad_token": "<pad>", "bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
        kind(tokenizer_object=words, **marks).save_pretrained(folder)
    return str(folder)


def noise(seconds):
    return np.random.default_rng(0).normal(0, 0.1, int(seconds * SAMPLE_RATE)).astype(np.float32)


def load(folder, inputs, language="es"):
    model = find_recognizer(str(folder), inputs, "fast", language)
    return load_recognizer(model, torch.device("cpu"), options_for(model, DecodingOptions(language)))


def hear(recognizer, wave):
    ((_, transcript),) = recognizer.transcribe([("a", wave)])
    times = [time for segment in transcript.segments for time in segment[:2]]
    assert times == sorted(times)
    assert all(0 <= time <= len(wave) / SAMPLE_RATE + 0.005 for time in times)
    assert "".join(each.text for each in transcript.segments).replace(" ", "") == transcript.text.replace(" ", "")
    return transcript


@pytest.mark.parametrize("name", SETTINGS)
def test_a_short_recording_is_heard_as_by_transformers_and_a_long_one_in_chunks(tmp_path, inputs, name):
    recognizer, wave = load(save(tmp_path, name), inputs), noise(2)
    limit = {"max_new_tokens": 40, "num_beams": 1} if name.endswith(("Generation", "Model")) else {}
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    pipeline = transformers.pipeline("automatic-speech-recognition", str(tmp_path), tokenizer=tokenizer, device="cpu")
    expected = pipeline(wave, **limit)["text"]
    if name == "ParakeetForCTC":  # the pipeline reads a frame of padding, which the model's own method leaves out
        features = pipeline.feature_extractor(wave, sampling_rate=SAMPLE_RATE, return_tensors="pt")
        expected = tokenizer.decode(pipeline.model.generate(**features)[0])
    for markup in ("<s>", "</s>", "<unk>"):  # which would be scored as words
        expected = expected.replace(markup, "")
    assert len(expected) > 10
    assert hear(recognizer, wave).text.split() == expected.split()
    assert hear(recognizer, wave[:1]).language == "es"
    lengths, features = [], recognizer.features
    recognizer.features = lambda chunk: lengths.append(len(chunk)) or features(chunk)
    assert hear(recognizer, noise(21)).segments[-1].end > 20
    assert len(lengths) == 2
    assert max(lengths) == CHUNK


@pytest.mark.parametrize("seconds", [20, 20.001, 36, 36.01, 53.3])
def test_chunks_lose_and_repeat_no_frame(tmp_path, inputs, seconds):
    """With no blocks and no norm over time, a frame depends on the audio near it alone, so chunks change nothing."""
    save(tmp_path)
    torch.manual_seed(0)
    local = {"num_hidden_layers": 0, "feat_extract_norm": "layer", "num_conv_pos_embeddings": 16}
    model = transformers.Wav2Vec2ForCTC(transformers.Wav2Vec2Config(**WAVEFORM | local)).eval()
    model.save_pretrained(tmp_path)
    edit_json(tmp_path / "preprocessor_config.json", do_normalize=False)
    wave, tokenizer = noise(seconds), transformers.AutoTokenizer.from_pretrained(tmp_path)
    expected = tokenizer.decode(model(torch.from_numpy(wave)[None]).logits[0].argmax(1))
    for markup in ("<s>", "</s>", "<unk>"):
        expected = expected.replace(markup, "")
    assert len(expected) > 10 * seconds
    assert hear(load(tmp_path, inputs), wave).text.split() == expected.split()


def test_a_seam_avoids_a_token_that_two_chunks_place_differently():
    ending, beginning = np.zeros((2, 40), int)
    ending[19], beginning[20] = 7, 7  # a cut at 20 would write it twice
    cut = seam(ending, beginning, 0)
    assert np.count_nonzero([*ending[:cut], *beginning[cut:]]) == 1


@pytest.mark.parametrize(
    ("before", "after", "joined"),
    [
        ("por la calle abajo", "Calle abajo, va quien", "por la calle abajo va quien"),
        ("por la calle aba", "ya calle abajo va", "por la calle abajo va"),
        ("ay pena ay pena mía", "pena mía ay pena", "ay pena ay pena mía ay pena"),
        ("canto y me voy", "luego ella y yo", "canto y me voy luego ella y yo"),
        ("", "sola", "sola"),
        ("sola", "", "sola"),
    ],
)
def test_chunks_are_joined_at_the_words_that_they_share(before, after, joined):
    kept, dropped = join(before.split(), after.split())
    assert before.split()[:kept] + after.split()[dropped:] == joined.split()


def test_wav2vec2_hears_a_long_recording_as_it_does_each_sentence_and_says_when(fetch, shared, inputs):
    folder, rows = fetch("facebook/wav2vec2-base-960h"), pd.read_csv(shared / "data/emotions/metadata.csv")
    rows = rows[rows["emotion"] == "neutral"].head(7)
    waves = [read_audio(shared / "data/emotions" / path) for path in rows["path"]]
    said = [
        {"kids": "KIDS ARE TALKING BY THE DOOR", "dogs": "DOGS ARE SITTING BY THE DOOR"}[n] for n in rows["statement"]
    ]
    heard, edges = hear(load(folder, inputs, "en"), np.concatenate(waves)), np.cumsum([len(each) for each in waves])
    assert edges[-1] > CHUNK
    assert jiwer.wer(" ".join(said), heard.text) < 0.1
    # Each sentence has a second of silence at either end.
    places = np.searchsorted(edges / SAMPLE_RATE, [segment[:2] for segment in heard.segments])
    assert places.tolist() == [[number, number] for number in range(len(waves))]


def without(part):
    return lambda folder: edit_weights(folder, lambda saved: {name: saved[name] for name in saved if part not in name})


def multilingual(target):
    def change(folder):
        (folder / "vocab.json").write_text(json.dumps({"eng": LETTERS, "spa": LETTERS, "spa-x": {"a": 0}}))
        edit_json(folder / "tokenizer_config.json", target_lang=target)

    return change


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (without("lm_head"), "lack the CTC head"),
        (without("layers.1.attention"), "lacks 8 of"),
        (lambda folder: edit_json(folder / "config.json", auto_map={"AutoModel": "mine.Model"}), "never run"),
        (lambda folder: edit_json(folder / "preprocessor_config.json", sampling_rate=8000), "8000 Hz"),
        (lambda folder: (folder / "preprocessor_config.json").unlink(), "no preprocessor_config.json"),
        (lambda folder: (folder / "vocab.json").unlink(), "no tokenizer"),
        (lambda folder: (folder / "adapter_config.json").write_text("{}"), "merge this one"),
        (multilingual("eng"), "set to write 'eng', and not 'es'"),
        (multilingual("spa-x"), "does not fit its vocabulary"),
    ],
)
def test_an_unusable_folder_is_refused_while_planning(tmp_path, inputs, change, cause):
    save(tmp_path)
    change(tmp_path)
    with pytest.raises(InputError, match=cause):
        find_recognizer(str(tmp_path), inputs, "fast", "es")


def test_a_multilingual_model_that_is_set_to_the_language_is_taken(tmp_path, inputs):
    expected = hear(load(save(tmp_path), inputs), noise(1))
    multilingual("spa")(tmp_path)
    assert hear(load(tmp_path, inputs), noise(1)) == expected


@pytest.mark.parametrize("name", ["Wav2Vec2ConformerForCTC", "MoonshineForConditionalGeneration"])
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (without("layers.1."), "lacks"),
        (lambda folder: edit_json(folder / "config.json", num_hidden_layers=1, decoder_num_hidden_layers=1), "place"),
        (lambda folder: edit_json(folder / "config.json", vocab_size=50), "another shape"),
    ],
)
def test_weights_that_do_not_fit_are_refused_as_they_load(tmp_path, inputs, name, change, cause):
    save(tmp_path, name)
    change(tmp_path)
    with pytest.raises(InputError, match=cause):
        load(tmp_path, inputs)


@pytest.mark.parametrize("name", ["Wav2Vec2ForCTC", "MoonshineForConditionalGeneration", "ParakeetForTDT"])
def test_scores_that_are_not_finite_stop_the_job(tmp_path, inputs, name):
    save(tmp_path, name)
    edit_weights(
        tmp_path, lambda saved: {key: each * np.nan if "layers.1." in key else each for key, each in saved.items()}
    )
    with pytest.raises(FloatingPointError):
        hear(load(tmp_path, inputs), noise(1))


def test_a_folder_chooses_no_code(tmp_path, inputs):
    save(tmp_path)
    (tmp_path / "mine.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    edit_json(tmp_path / "config.json", attn_implementation="mine")
    edit_json(tmp_path / "tokenizer_config.json", auto_map={"AutoTokenizer": ["mine.Tokenizer", None]})
    edit_json(tmp_path / "preprocessor_config.json", auto_map={"AutoFeatureExtractor": "mine.Extractor"})
    assert hear(load(tmp_path, inputs), noise(1)).text
    assert not (tmp_path / "ran").exists()


def test_planning_loads_no_torch_and_keys_no_work_by_whispers_options(tmp_path):
    save(tmp_path / "ctc")
    program = """if True:
        import sys
        from speechrepro.core.inputs import Inputs
        from speechrepro.models.recognizers import DecodingOptions, find_recognizer, options_for
        one, other = (find_recognizer("ctc", Inputs("r", "d"), each) for each in ("fast", "openai"))
        assert one == other and one.kind == "ctc" and one.parameters > 1000
        assert options_for(one, DecodingOptions("es", seed=3, beam_size=5)) == DecodingOptions("es")
        assert "torch" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
