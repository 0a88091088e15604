"""Piper's VITS voices, on the CPU."""

import re
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import piper

from speechrepro.core.audio import resample
from speechrepro.core.errors import InputError
from speechrepro.core.files import read_json
from speechrepro.core.seeds import seed_from
from speechrepro.models.piper_graph import NOISE_INPUTS, speed_up_vocoder, take_noise_as_input
from speechrepro.models.voices import voice_files

# Noise values drawn for each phoneme id: 2 for its duration, and 192 channels for 8 frames (it averages about 3).
NOISE_PER_ID = (2, 192 * 8)
# espeak-ng takes a full stop before a small letter for an abbreviation's, and would not pause there.
SENTENCE_START = re.compile(r"(?<=\w\w\. )[a-z]")


class PiperVoice:
    """`model` is a voice's name, such as en_US-ljspeech-medium, or the path of its .onnx file.

    `language` is an espeak-ng voice to read the text with in place of the model's own.
    `length_scale` above 1 slows the speech down; `speak` can override it.
    """

    device = "cpu"

    def __init__(
        self, folder: Path, model: str, threads: int = 1, language: str | None = None, length_scale: float | None = None
    ) -> None:
        path, settings = voice_files("piper", folder, model)
        self._config = piper.PiperConfig.from_dict(read_json(settings))
        self._config.espeak_voice = language or self._config.espeak_voice
        self._length_scale = length_scale or self._config.length_scale
        network = onnx.load(path)
        take_noise_as_input(network.graph)
        speed_up_vocoder(network.graph)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.enable_mem_pattern = False  # Every sentence has its own shapes, so no pattern is ever reused.
        self._session = onnxruntime.InferenceSession(network.SerializeToString(), options, ["CPUExecutionProvider"])
        self._reader = piper.PiperVoice(self._session, self._config)

    def phonemes(self, text: str) -> list[int]:
        ids = self._config.phoneme_id_map
        return [ids[symbol][0] for sentence in self._sentences(text) for symbol in sentence if symbol in ids]

    def speak(self, text: str, length_scale: float | None = None) -> np.ndarray:
        random = np.random.default_rng(seed_from("voice", text))
        sentences = [self._reader.phonemes_to_ids(sentence) for sentence in self._sentences(text)]
        if not sentences:
            raise InputError(f"the voice finds nothing to say in {text!r}")
        pieces = [self._synthesize(ids, length_scale or self._length_scale, random) for ids in sentences]
        return np.clip(resample(np.concatenate(pieces), self._config.sample_rate), -1, 1)

    def _sentences(self, text: str) -> list[list[str]]:
        cased = SENTENCE_START.sub(lambda letter: letter[0].upper(), text)
        return [sentence for sentence in self._reader.phonemize(cased) if sentence]

    def _synthesize(self, ids: list[int], length_scale: float, random: np.random.Generator) -> np.ndarray:
        config = self._config
        inputs = {
            "input": np.array([ids], dtype=np.int64),
            "input_lengths": np.array([len(ids)], dtype=np.int64),
            "scales": np.array([config.noise_scale, length_scale, config.noise_w_scale], dtype=np.float32),
        }
        for name, count in zip(NOISE_INPUTS, NOISE_PER_ID, strict=True):
            inputs[name] = random.standard_normal(count * len(ids), dtype=np.float32)
        if config.num_speakers > 1:
            inputs["sid"] = np.array([config.default_speaker_id], dtype=np.int64)
        wave: np.ndarray = self._session.run(None, inputs)[0].ravel()
        return wave / max(float(np.abs(wave).max()), 1e-8)
