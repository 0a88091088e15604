import numpy as np
import piper
import pytest

from speechrepro.core.audio import resample
from speechrepro.core.downloads import Folder
from speechrepro.core.errors import InputError
from speechrepro.models.piper_voice import PiperVoice
from speechrepro.models.voices import load_voice, missing_programs, voice_source

NAME = "en_US-ljspeech-medium"


@pytest.fixture(scope="module")
def folder(fetch):
    return fetch(voice_source("piper", NAME))


@pytest.fixture(scope="module")
def voice(folder):
    return load_voice("piper", folder, NAME, "cpu", 1)


def test_a_sentence_sounds_the_same_whatever_came_before(folder, voice):
    first = voice.speak("it rains.")
    voice.speak("something else entirely.")
    assert first.dtype == np.float32
    assert 0.5 < np.abs(first).max() <= 1
    np.testing.assert_array_equal(voice.speak("it rains."), first)
    np.testing.assert_array_equal(PiperVoice(folder, NAME, threads=2).speak("it rains."), first)
    assert not np.array_equal(voice.speak("It rains."), first)  # the same phonemes, with other noise


def test_without_noise_the_rewritten_graph_sounds_as_piper_does(folder, voice, monkeypatch):
    monkeypatch.setattr(voice._config, "noise_scale", 0)
    monkeypatch.setattr(voice._config, "noise_w_scale", 0)
    plain = piper.PiperVoice.load(next(folder.rglob(f"{NAME}.onnx")))
    chunks = plain.synthesize("It rains. We stay in.", piper.SynthesisConfig(noise_scale=0, noise_w_scale=0))
    expected = resample(np.concatenate([chunk.audio_float_array for chunk in chunks]), 22_050).clip(-1, 1)
    np.testing.assert_allclose(voice.speak("it rains. we stay in."), expected, atol=1e-4)


def test_language_and_length_scale(folder, voice):
    spanish = PiperVoice(folder, NAME, language="es", length_scale=2)
    assert spanish.phonemes("jamón") != voice.phonemes("jamón")
    assert len(spanish.speak("buenos días")) > 1.3 * len(spanish.speak("buenos días", length_scale=1))


def test_voice_names(tmp_path, monkeypatch):
    (tmp_path / "mine.onnx").touch()
    assert voice_source("piper", str(tmp_path / "mine.onnx")) == Folder(str(tmp_path))
    for backend, model in (("piper", "ljspeech"), ("coqui", NAME), ("festival", NAME)):
        with pytest.raises(InputError, match=r"neither|not one of"):
            voice_source(backend, model)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert (missing_programs("coqui"), missing_programs("piper")) == (["espeak-ng"], [])
