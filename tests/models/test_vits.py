"""The batched VITS on transformers' layers. tests/speechglue/coqui_check.py holds it to Coqui's own."""

from unittest import mock

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from speechrepro.core.audio import resample
from speechrepro.core.counting import Counted
from speechrepro.core.errors import InputError
from speechrepro.core.node import pick_device
from speechrepro.core.seeds import seed_from
from speechrepro.models.voices import arithmetic_of, speak_all
from speechrepro.models.voices.batched import VitsVoice
from speechrepro.models.voices.stand_in import as_coqui, letter_ids, random_vits, random_voice
from speechrepro.models.voices.vits import SIZES, TOLERANCE, Sentence, Sizes, batches

SMALL = {"hidden_size": 16, "flow_size": 16, "ffn_dim": 16, "num_hidden_layers": 2, "upsample_initial_channel": 16}
SMALL |= {"upsample_rates": (4, 2), "upsample_kernel_sizes": (8, 4), "prior_encoder_num_wavenet_layers": 2}
SMALL |= {"noise_scale_duration": 2.5}  # some of it then falls outside the splines
TEXTS = ["rain", "it rains, and we stay in for four more days.", "a", "something else.", "no?", "and then, snow!", "up"]
CPU, META, GPU_SIZES = torch.device("cpu"), torch.device("meta"), SIZES["cuda"]


def alone(model, text):
    """transformers' own method on this text, given our noise in place of its own."""
    sentence = Sentence(letter_ids(text), seed_from("voice", text))
    with (
        mock.patch("torch.randn", lambda *_: torch.from_numpy(sentence.duration_noise())[None]),
        mock.patch("torch.randn_like", lambda like: torch.from_numpy(sentence.frame_noise(*like.shape[:0:-1]).T)),
        torch.inference_mode(),
    ):
        return resample(model(torch.tensor([sentence.ids])).waveform[0].numpy(), 22_050).clip(-1, 1)


def assert_speaks(voice, expected):
    spoken = sorted(speak_all(voice, TEXTS), key=lambda each: each.place)
    assert [each.place for each in spoken] == list(range(len(TEXTS)))
    for each, text, wave in zip(spoken, TEXTS, expected, strict=True):
        assert wave.std() > 0.01
        assert (each.wave.dtype, each.wave.shape, len(each.phonemes)) == (np.float32, wave.shape, len(text))
        allowed = TOLERANCE if voice.arithmetic == "float16" else 2e-5
        assert np.linalg.norm(each.wave - wave) < allowed * np.linalg.norm(wave)


@pytest.fixture(scope="module")
def expected():
    model = random_vits(**SMALL)
    return [alone(model, text) for text in TEXTS]


@pytest.mark.parametrize("sizes", [None, GPU_SIZES._replace(float16=False), Sizes(3, 150, 1, 2)])
def test_a_sentence_in_any_batch_is_what_transformers_gives_alone(expected, sizes):
    voice = random_voice(CPU, sizes, **SMALL)
    assert arithmetic_of(voice) == "float32"
    assert_speaks(voice, expected)
    assert list(speak_all(voice, [])) == []


def test_float16_is_taken_where_it_agrees(expected, capsys):
    voice = random_voice(CPU, GPU_SIZES, **SMALL)
    assert arithmetic_of(voice) == "float16"
    assert "so it speaks in float16" in capsys.readouterr().out
    assert_speaks(voice, expected)


@pytest.mark.parametrize(("scale", "stays_finite"), [(1e6, False), (1e-5, True)])
def test_a_voice_that_float16_moves_is_widened(scale, stays_finite, capsys):
    model = random_vits(**SMALL)
    for weights in model.decoder.conv_pre.parameters():
        weights.data *= scale
    model.decoder.upsampler[0].weight.data /= scale
    expected = [alone(model, text) for text in TEXTS]
    voice = VitsVoice(as_coqui(model), CPU, GPU_SIZES)
    assert arithmetic_of(voice) == "float32"
    assert ("nan%" not in capsys.readouterr().out) == stays_finite
    assert_speaks(voice, expected)


def test_a_sentence_that_overflows_later_is_spoken_again_in_float32(expected, capsys):
    model, overflowing = random_vits(**SMALL), []

    def overflow(layer, inputs, output):
        if overflowing and output.dtype == torch.float16:
            output[0] = torch.inf

    model.decoder.conv_pre.register_forward_hook(overflow)
    voice = VitsVoice(as_coqui(model), CPU, GPU_SIZES)
    overflowing.append(True)
    assert_speaks(voice, expected)
    assert capsys.readouterr().out.count("float16 overflows on") == 1


@pytest.mark.parametrize(("part", "message"), [("duration_predictor", "durations"), ("decoder", "samples")])
def test_damaged_weights_are_refused(part, message):
    model = random_vits(**SMALL)
    layer = model.decoder.conv_pre.bias if part == "decoder" else model.duration_predictor.flows[0].translate
    layer.data.fill_(torch.nan)
    with pytest.raises(InputError, match=f"{message} that are not finite"):
        VitsVoice(as_coqui(model), CPU).speak("rain")


def test_a_text_without_symbols_is_refused():
    with pytest.raises(InputError, match="nothing to say"):
        random_voice(CPU, **SMALL).speak("")


def test_batches_hold_each_sentence_once_in_few_shapes_with_little_padding():
    random, shapes, used, padded = np.random.default_rng(0), set(), 0, 0
    for _ in range(50):
        lengths = [*np.ceil(random.lognormal(6, 0.6, GPU_SIZES.window - 1)).astype(int).tolist(), 9000]
        made = list(batches(lengths, GPU_SIZES.room, GPU_SIZES.frame_bits))
        assert sorted(each for batch in made for each in batch.members) == list(range(len(lengths)))
        for members, rows, length in made:
            assert len(members) <= rows and max(lengths[each] for each in members) <= length
            assert rows == 1 or rows * length <= GPU_SIZES.room
            shapes.add((rows, length))
            used, padded = used + sum(lengths[each] for each in members), padded + rows * length
    assert len(shapes) < 100
    assert padded < 1.15 * used


class OnOneDevice(TorchDispatchMode):
    """`meta` lets a convolution's weight stay on the CPU, and a GPU would not."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if "conv" in func.__name__:
            assert all(each.is_meta for each in args if isinstance(each, torch.Tensor))
        return func(*args, **kwargs or {})


def test_a_batch_at_the_real_sizes_costs_the_same_operations_and_two_waits_whatever_its_size():
    with Counted():  # which lets `meta` be read
        voice, counts = random_voice(META), []
    for sentences in (8, 32):
        with OnOneDevice(), Counted() as counted:
            assert len(list(voice.speak_all(["it rains."] * sentences))) == sentences
        assert not any("weight_norm" in name for name in counted.by_name)
        counts.append((counted.operations, counted.waits))
    assert counts[0] == counts[1]
    assert counts[0][0] < 1400 and counts[0][1] == 2


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("arithmetic", ["float16", "float32"])
def test_a_gpu_speaks_as_transformers_does_on_a_cpu(arithmetic):
    model = random_vits()
    voice = random_voice(pick_device("cuda"), GPU_SIZES._replace(float16=arithmetic == "float16"))
    assert voice.arithmetic == arithmetic
    assert_speaks(voice, [alone(model, text) for text in TEXTS])
