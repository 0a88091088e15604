"""Check the Coqui backend on an untrained VITS. Run it with the synthesis env's Python, which has no pytest."""

import sys
from pathlib import Path

import numpy as np
import torch
from speechrepro.core.shards import Shard
from TTS.tts.configs.vits_config import VitsConfig
from TTS.tts.models.vits import Vits, VitsArgs

from speechrepro.speechglue.examples import Examples
from speechrepro.speechglue.synthesis import synthesize

folder = Path(sys.argv[1])
voice = folder / "voice" / "unpacked"
voice.mkdir(parents=True)
sizes = VitsArgs(upsample_initial_channel_decoder=32, num_layers_text_encoder=1, num_layers_posterior_encoder=1)
sizes.init_discriminator = False
config = VitsConfig(model_args=sizes, use_phonemes=True, phoneme_language="en-us", text_cleaner="english_cleaners")
model = Vits(config)
torch.save({"model": model.state_dict()}, voice / "model_file.pth")
model.config.save_json(voice / "config.json")

sentences = ["rain", "something else.", "it rains, and we stay in."]
Examples(sentences, np.arange(3)[:, None], np.zeros(3), {"train": range(3)}).save(folder / "examples.npz")
for name, part, parts in (("whole", 0, 1), ("last", 2, 3)):
    settings = {"backend": "coqui", "model": "untrained", "folder": str(voice.parent), "part": part, "parts": parts}
    synthesize(folder / "examples.npz", folder / name, "code", "cpu", 1, **settings)
whole, last = Shard(folder / "whole"), Shard(folder / "last")
np.testing.assert_array_equal(whole[2], last[0])
assert len(whole[2]) > len(whole[0]) > 1000
assert whole[2].std() > 0
assert len(whole.notes[0]) == len("ɹˈeɪn")
print("the Coqui backend speaks, and a sentence is the same in any shard")
