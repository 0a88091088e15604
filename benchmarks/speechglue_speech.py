"""The normaliser on a million sentences, and synthesis beside a plain Piper loop."""

from harness import note  # isort: skip

from functools import partial

import onnxruntime
import piper_tts
from speechglue_inputs import VOICE, seconds, sentences, voice

from speechrepro.core.audio import resample
from speechrepro.core.files import read_json
from speechrepro.models.voices import load_voice
from speechrepro.speechglue.text import normalize


def speak_plainly(speaker, text):
    return [resample(chunk.audio_float_array, chunk.sample_rate) for chunk in speaker.synthesize(text)]


short = list(sentences(1_000_000))
took = seconds(lambda: [normalize(text) for text in short])
note(
    "normalising a million sentences",
    f"{took:.0f} s at {sum(map(len, short)) / len(short):.0f} characters each (goal: under 120 s)",
)

model = voice()
path = next(model.folder.rglob(f"{VOICE}.onnx"))
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
plain = piper_tts.PiperVoice(
    onnxruntime.InferenceSession(path, options), piper_tts.PiperConfig.from_dict(read_json(f"{path}.json"))
)
speakers = partial(speak_plainly, plain), load_voice(model, "cpu", 1).speak
# In turns, so that both meet the same load on the machine. The first sentence warms up.
times = [[seconds(partial(speak, normalize(text))) for speak in speakers] for text in sentences(81)][1:]
baseline, ours = map(sum, zip(*times, strict=True))
note("synthesis of 80 sentences", f"a plain Piper loop {baseline:.1f} s, ours {ours:.1f} s: {baseline / ours:.2f}x")
