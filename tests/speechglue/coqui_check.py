"""Check the Coqui backend on an untrained VITS. Run it with the synthesis env's Python, which has no pytest.

Its arguments are an empty folder and, to check a GPU, `cuda`.
"""

import os
import sys
from pathlib import Path
from unittest import TestCase, mock

import numpy as np
import torch
from TTS.tts.configs.vits_config import VitsArgs, VitsConfig
from TTS.tts.models.vits import Vits

from speechrepro.core.audio import resample
from speechrepro.core.counting import Counted
from speechrepro.core.errors import InputError
from speechrepro.core.inputs import Inputs
from speechrepro.core.node import pick_device
from speechrepro.core.seeds import seed_from
from speechrepro.models.voices import find_voice, load_voice, speak_all
from speechrepro.models.voices.batched import VitsVoice
from speechrepro.models.voices.coqui import InProcessESpeak
from speechrepro.models.voices.stand_in import letter_ids, random_voice, redraw_convolutions
from speechrepro.models.voices.vits import TOLERANCE, Sentence, Sizes

SMALL = {"hidden_channels": 16, "hidden_channels_ffn_text_encoder": 16, "num_layers_text_encoder": 2}
SMALL |= {"upsample_initial_channel_decoder": 32, "num_layers_flow": 2}
TEXTS = ["rain", "it rains, and we stay in for four more days.", "a", "something else.", "no?", "and then, snow!", "up"]
CPU, META = torch.device("cpu"), torch.device("meta")
raises = TestCase().assertRaisesRegex


def random_network(**arguments):
    """`arguments` replace those of `VitsArgs`, whose defaults are the sizes of the LJSpeech voice."""
    sizes = VitsArgs(init_discriminator=False, num_layers_posterior_encoder=1, **arguments)  # neither part speaks
    config = VitsConfig(model_args=sizes, use_phonemes=True, phoneme_language="en-us", text_cleaner="phoneme_cleaners")
    config.phonemizer = InProcessESpeak.name()
    torch.manual_seed(0)
    with torch.no_grad():
        network = redraw_convolutions(Vits(config)).eval()
        if sizes.use_sdp:
            for weights in network.duration_predictor.flows[0].parameters():
                weights.uniform_(0, 0.5)
    return network


def saved(network, folder):
    (unpacked := folder / "voice" / "unpacked").mkdir(parents=True)
    torch.save({"model": network.state_dict()}, unpacked / "model_file.pth")
    network.config.phonemizer = "espeak"
    network.config.save_json(unpacked / "config.json")
    return find_voice("coqui", str(unpacked.parent), Inputs(folder / "results", folder / "downloads"))


def by_coqui(network, text):
    """`Vits.inference` on this text alone, given our noise in place of its own."""
    sentence = Sentence(network.tokenizer.text_to_ids(text), seed_from("voice", text))
    with (
        mock.patch("torch.randn", lambda *_: torch.from_numpy(sentence.duration_noise())[None]),
        mock.patch("torch.randn_like", lambda like: torch.from_numpy(sentence.frame_noise(*like.shape[:0:-1]).T)),
        torch.inference_mode(),
    ):
        wave = network.inference(torch.tensor([sentence.ids]))["model_outputs"].flatten().numpy()
    return resample(wave, network.config.audio.sample_rate).clip(-1, 1)


def assert_speaks(voice, texts, expected):
    spoken = sorted(speak_all(voice, texts), key=lambda each: each.place)
    assert [each.place for each in spoken] == list(range(len(texts)))
    for each, text, wave in zip(spoken, texts, expected, strict=True):
        assert wave.std() > 0.01
        if voice.arithmetic == "float16":
            assert np.linalg.norm(each.wave - wave) < TOLERANCE * np.linalg.norm(wave)
        else:
            np.testing.assert_allclose(each.wave, wave, atol=2e-5, rtol=0, strict=True)
        assert each.phonemes == voice.phonemes(text)


def check_any_batch_agrees_with_coqui(device):
    variants = [
        {},
        {"inference_noise_scale_dp": 1.3, "length_scale": 0.7, "resblock_type_decoder": "2"},
        {"use_sdp": False, "encoder_sample_rate": 11025},
    ]
    for variant in variants:
        network = random_network(**SMALL, **variant)
        expected = [by_coqui(network, text) for text in TEXTS]
        for sizes in (None, Sizes(8, 2000, 2, 4), Sizes(3, 150, 1, 2)):
            assert_speaks(VitsVoice(random_network(**SMALL, **variant), device, sizes), TEXTS, expected)


def check_the_real_sizes_agree_with_coqui(device):
    texts = TEXTS[:1] if device == CPU else TEXTS
    network = random_network()
    assert_speaks(VitsVoice(random_network(), device), texts, [by_coqui(network, text) for text in texts])


def check_a_saved_voice_speaks_without_the_program(folder, device):
    network = random_network(**SMALL)
    found = saved(network, folder / "one")
    with mock.patch.dict(os.environ, PATH=""):
        voice = load_voice(found, device.type, 1)
        assert_speaks(voice, TEXTS[3:4], [by_coqui(network, TEXTS[3])])
        assert network.tokenizer.decode(voice.phonemes("and, four more!")) == "ˈænd, fˈoːɹ mˈoːɹ!"
    assert list(speak_all(voice, [])) == []


def check_a_voice_of_several_speakers_is_refused(folder, device):
    found = saved(random_network(**SMALL, use_d_vector_file=True, d_vector_dim=8), folder / "several")
    with raises(InputError, "several speakers"):
        load_voice(found, device.type, 1)


def count(make_voice, sentences):
    with Counted():  # which lets `meta` be read
        voice = make_voice()
    with Counted() as counted:
        assert len(list(voice.speak_all(["one"] * sentences))) == sentences
    assert not any("weight_norm" in name for name in counted.by_name)
    return counted


def check_a_batch_costs_the_same_operations_and_two_waits_whatever_its_size():
    few, many = (count(lambda: VitsVoice(random_network(), META), sentences) for sentences in (8, 32))
    assert few.operations == many.operations < 1400, (few.operations, many.operations)
    assert few.waits == many.waits == 2


def check_the_stand_in_does_the_same_arithmetic():
    network = random_network()
    network.tokenizer.text_to_ids = letter_ids
    coqui, stand_in = count(lambda: VitsVoice(network, META), 8), count(lambda: random_voice(META), 8)
    assert coqui.flops == stand_in.flops, (coqui.flops, stand_in.flops)


def main(folder, device_setting="cpu"):
    device = pick_device(device_setting)
    check_any_batch_agrees_with_coqui(device)
    check_the_real_sizes_agree_with_coqui(device)
    check_a_saved_voice_speaks_without_the_program(Path(folder), device)
    check_a_voice_of_several_speakers_is_refused(Path(folder), device)
    check_a_batch_costs_the_same_operations_and_two_waits_whatever_its_size()
    check_the_stand_in_does_the_same_arithmetic()
    print("the Coqui backend speaks as Coqui does, in any batch")


if __name__ == "__main__":
    main(*sys.argv[1:])
