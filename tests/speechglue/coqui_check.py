"""Check the Coqui backend on an untrained VITS. Run it with the synthesis env's Python, which has no pytest."""

import sys
from pathlib import Path

import numpy as np
import torch
from TTS.tts.configs.vits_config import VitsConfig
from TTS.tts.models.vits import Vits, VitsArgs

from speechrepro.core.inputs import Inputs
from speechrepro.models.voices import find_voice, load_voice
from speechrepro.models.voices.coqui import InProcessESpeak

folder = Path(sys.argv[1])
voice = folder / "voice" / "unpacked"
voice.mkdir(parents=True)
sizes = VitsArgs(upsample_initial_channel_decoder=32, num_layers_text_encoder=1, num_layers_posterior_encoder=1)
sizes.init_discriminator = False
config = VitsConfig(model_args=sizes, use_phonemes=True, phoneme_language="en-us", text_cleaner="english_cleaners")
config.phonemizer = InProcessESpeak.name()
model = Vits(config)
model.config.phonemizer = "espeak"
torch.save({"model": model.state_dict()}, voice / "model_file.pth")
model.config.save_json(voice / "config.json")

found = find_voice("coqui", str(voice.parent), Inputs(folder / "results", folder / "downloads"))
first, second = (load_voice(found, "cpu", 1) for _ in range(2))
sentences = ["rain", "something else.", "it rains, and we stay in."]
waves = [first.speak(sentence) for sentence in sentences]
np.testing.assert_array_equal(second.speak(sentences[2]), waves[2])
assert len(waves[2]) > len(waves[0]) > 1000
assert waves[2].std() > 0
assert len(first.phonemes("rain")) == len("ɹˈeɪn")
print("the Coqui backend speaks, and a sentence is the same whatever came before")
