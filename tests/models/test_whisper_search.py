"""Beams, several samples, prompts and times: the fast engine against openai-whisper's own search."""

# ruff: noqa: F811

from dataclasses import replace

import pytest
import torch
from whisper.model import Whisper

from speechrepro.core.audio import SAMPLE_RATE
from speechrepro.core.counting import Counted
from speechrepro.core.errors import InputError
from speechrepro.models.model import Model
from speechrepro.models.recognizers import DecodingOptions, options_for, segments_within
from speechrepro.models.recognizers.arithmetic import FLOAT16, FLOAT32
from speechrepro.models.recognizers.batch import Batch, Sizes, Write
from speechrepro.models.recognizers.fast_whisper import FastWhisper
from speechrepro.models.recognizers.network import Network
from speechrepro.models.recognizers.random_whisper import random_network, random_whisper
from speechrepro.models.recognizers.texts import Texts
from tests.models.test_whisper import in_float32, load_engine, song, tiny  # noqa: F401
from tests.models.test_whisper_batches import CPU, CUDA, META, needs_gpu, requests, tones, toy  # noqa: F401

# The toy doubts every window, so the last temperature is the one that is kept.
SEARCHES = {
    "a beam": DecodingOptions("es", temperatures=(0,), beam_size=5),
    "a beam of one": DecodingOptions("es", temperatures=(0,), beam_size=1),
    "a prompted beam": DecodingOptions(None, temperatures=(0,), beam_size=3, initial_prompt=" Soleá, ay. "),
    "a prompt past the context": DecodingOptions("es", temperatures=(0,), initial_prompt="pena y olé " * 12),
    "a prompt for one window": DecodingOptions("es", 0, (0,), condition_on_previous_text=False, initial_prompt=""),
    "more samples than the beam": DecodingOptions("es", 1, (0, 0.4), beam_size=2, best_of=4),
    "one sample after a beam": DecodingOptions("es", 2, (0, 0.4), beam_size=4),
}


def reference(toy, options, key, wave):
    model, seeds = Whisper(toy[0]), options.seeds(key)
    model.load_state_dict(toy[1])
    model.decode = lambda *given: torch.manual_seed(next(seeds)) and Whisper.decode(model, *given)
    names = ("language", "beam_size", "best_of", "initial_prompt", "condition_on_previous_text")
    settings = {name: getattr(options, name) for name in names}
    result = model.transcribe(wave, temperature=options.temperatures, fp16=False, **settings)
    spans = [(each["start"], each["end"], each["text"]) for each in result["segments"]]
    return result["text"].strip(), result["language"], segments_within(len(wave), spans)


@pytest.mark.parametrize("options", SEARCHES.values(), ids=SEARCHES)
def test_a_search_writes_what_openai_whispers_does_alone_and_in_company(toy, options):
    network, recordings = Network(*toy, CPU, FLOAT32), tones(40, 1, 33)
    expected = {key: reference(toy, options, key, wave) for key, wave in recordings}
    assert len({text for text, _, _ in expected.values()}) == len(recordings)
    # A CPU's sizes in float32, those in 8 bits, and a GPU's.
    for sizes in (Sizes(1), Sizes(6), Sizes(recordings=3, group=3, windows=2, steps=7)):
        found = FastWhisper(network, options, sizes).transcribe(recordings)
        assert {key: (each.text, each.language, each.segments) for key, each in found} == expected


def test_whisper_tiny_with_a_beam_and_a_prompt_writes_the_references_words_and_times(tiny, song):
    options = DecodingOptions("es", beam_size=5, best_of=2, initial_prompt="Letra de la canción.")
    recordings = [("song", song[15 * SAMPLE_RATE : 55 * SAMPLE_RATE])]
    expected = dict(load_engine("openai", tiny, CPU, options).transcribe(recordings))
    assert list(in_float32(tiny, options, recordings)) == [expected] * 2
    heard, greedy = expected["song"], load_engine("fast", tiny, CPU, DecodingOptions("es"))
    assert heard.text != dict(greedy.transcribe(recordings))["song"].text
    assert " ".join(segment.text for segment in heard.segments).split() == heard.text.split()
    times = [time for segment in heard.segments for time in segment[:2]]
    assert times == sorted(times)
    assert 30 < times[-1] <= 40


def test_a_recording_may_have_its_own_language(toy):
    network, options, recordings = Network(*toy, CPU, FLOAT32), SEARCHES["a beam of one"], tones(1, 1, 1)
    found = dict(FastWhisper(network, options).transcribe(recordings, {"0": "fr", "1": None}))
    for (key, wave), language in zip(recordings, ("fr", None, "es"), strict=True):
        assert (found[key].text, found[key].language) == reference(toy, replace(options, language=language), key, wave)[
            :2
        ]


@pytest.mark.parametrize("device", [META, pytest.param(CUDA, marks=needs_gpu)])
def test_a_beam_waits_once_in_a_pass_and_adds_no_work_for_each_layer_or_recording(device, monkeypatch):
    """So no layer's keys and values are copied or reordered."""
    monkeypatch.setattr(Batch, "_answer", lambda *_: [])  # on `meta` there are no picks to make sense of

    def operations(layers, count, width):
        dimensions, weights = random_whisper("tiny", device, encoder_layers=1, decoder_layers=layers)
        network = Network(dimensions, weights, device, FLOAT16)
        batch, (listens, _) = Batch(network, Sizes(8, 8, 8, steps=4), beam_size=width), requests(network, count)
        with Counted():
            batch.listen(listens)
        with Counted() as writing:
            batch.write({slot: Write(each.opening, Texts(width, True, -1).live) for slot, each in listens.items()})
        assert writing.waits == 1
        return writing.operations

    assert operations(1, 2, 5) == operations(1, 8, 5)
    assert operations(3, 2, 5) - operations(1, 2, 5) <= 2 * 4 * 18  # a greedy search's, and two reshapes


def test_a_wide_beam_leaves_room_for_fewer_recordings():
    network = random_network("large-v3", META)
    sizes = Sizes.for_gpu(network, 12e9, texts=10)
    batch = Batch(network, sizes, beam_size=10, best_of=10)
    with Counted():
        batch.listen(requests(network, 1)[0])
    held = (batch.cache.text, batch.draws.ring, *(audio.held for audio in batch.cache.audio))
    assert 6e9 < sum(each.nbytes for each in held) < 9e9


def test_an_overflow_in_a_beam_stops_the_job(toy):
    network = Network(*toy, CPU, FLOAT32)
    network.text_positions[6] = torch.inf
    with pytest.raises(FloatingPointError, match="overflowed"):
        dict(FastWhisper(network, SEARCHES["a beam"], Sizes.for_gpu(network)).transcribe(tones(1)))


@pytest.mark.parametrize("wrong", [{"beam_size": 0}, {"best_of": 51}, {"initial_prompt": "ay <|endoftext|>"}])
def test_options_that_no_engine_can_follow_are_refused_while_planning(wrong):
    with pytest.raises(InputError, match=next(iter(wrong))):
        options_for(Model(None, "fast"), DecodingOptions("es", **wrong))
