from dataclasses import replace

import numpy as np
import piper_tts
import pytest

from speechrepro.core.audio import resample
from speechrepro.core.errors import InputError
from speechrepro.core.inputs import Inputs
from speechrepro.core.jobs import key_of
from speechrepro.models import voices
from speechrepro.models.voices import VOICES, Backend, find_voice, load_voice, weights_and_settings

NAME = "en_US-ljspeech-medium"


@pytest.fixture(scope="module")
def find(fetch, root, tmp_path_factory):
    inputs = Inputs(tmp_path_factory.mktemp("results"), root / "downloads")
    fetch(find_voice("piper", NAME, inputs).files.source)
    return lambda **options: find_voice("piper", NAME, inputs, **options)


@pytest.fixture(scope="module")
def voice(find):
    return load_voice(find(), "cpu", 1)


def test_a_sentence_sounds_the_same_whatever_came_before(find, voice):
    first = voice.speak("it rains.")
    voice.speak("something else entirely.")
    assert first.dtype == np.float32
    assert 0.5 < np.abs(first).max() <= 1
    np.testing.assert_array_equal(voice.speak("it rains."), first)
    np.testing.assert_array_equal(load_voice(find(), "cpu", 2).speak("it rains."), first)
    assert not np.array_equal(voice.speak("It rains."), first)  # the same phonemes, with other noise


def test_without_noise_the_voice_sounds_as_piper_does(find, voice, monkeypatch):
    monkeypatch.setattr(voice._config, "noise_scale", 0)
    monkeypatch.setattr(voice._config, "noise_w_scale", 0)
    plain = piper_tts.PiperVoice.load(next(find().folder.rglob(f"{NAME}.onnx")))
    chunks = plain.synthesize("It rains. We stay in.", piper_tts.SynthesisConfig(noise_scale=0, noise_w_scale=0))
    expected = resample(np.concatenate([chunk.audio_float_array for chunk in chunks]), 22_050).clip(-1, 1)
    np.testing.assert_allclose(voice.speak("it rains. we stay in."), expected, atol=1e-4)


def test_language_and_length_scale(find, voice):
    spanish = load_voice(find(language="es", length_scale=2), "cpu", 1)
    assert key_of(find(length_scale=2)) != key_of(find())
    assert spanish.phonemes("jamón") != voice.phonemes("jamón")
    assert len(spanish.speak("buenos días")) > 1.3 * len(spanish.speak("buenos días", length_scale=1))


def test_voice_names(tmp_path, inputs):
    for backend, model in (("piper", "ljspeech"), ("coqui", NAME), ("festival", NAME)):
        with pytest.raises(InputError, match=r"neither|not one of"):
            find_voice(backend, model, inputs)
    (tmp_path / "mine.onnx").touch()
    with pytest.raises(InputError, match=r"and its mine\.onnx\.json"):
        find_voice("piper", str(tmp_path / "mine.onnx"), inputs)
    coqui, usual = find_voice("coqui", voices.COQUI_MODEL, inputs), find_voice("piper", NAME, inputs)
    assert (coqui.folder.name, usual.folder.name) == ("coqui-ljspeech-vits", "rhasspy--piper-voices-9933df1b")


def test_a_backends_version_is_in_the_key_of_its_own_speech_alone(inputs, monkeypatch):
    def keys():
        return key_of(find_voice("coqui", voices.COQUI_MODEL, inputs)), key_of(find_voice("piper", NAME, inputs))

    before = keys()
    monkeypatch.setitem(VOICES._entries, "coqui", replace(VOICES["coqui"], version=VOICES["coqui"].version + 1))
    assert [old == new for old, new in zip(before, keys(), strict=True)] == [False, True]
    assert find_voice("piper", NAME, inputs).options == {}


@pytest.mark.parametrize(
    ("backend", "name", "files"),
    [("piper", "mine.onnx", ["mine.onnx", "mine.onnx.json"]), ("coqui", "", ["run/best.pth", "run/config.json"])],
)
def test_ones_own_voice_is_its_two_files_and_no_others(tmp_path, inputs, backend, name, files):
    weights, settings = paths = tuple(tmp_path / file for file in files)
    weights.parent.mkdir(exist_ok=True)
    weights.write_text("weights")
    settings.write_text("settings")
    first = find_voice(backend, str(tmp_path / name), inputs)
    weights.with_name("another.onnx").write_text("a neighbour")
    assert find_voice(backend, str(tmp_path / name), inputs) == first
    weights.with_name("later.pth").touch()
    assert weights_and_settings(first, in_download=None) == paths
    weights.with_name("later.pth").unlink()
    keys = {key_of(first)}
    for path in paths:
        path.write_text("changed")
        keys.add(key_of(find_voice(backend, str(tmp_path / name), inputs)))
    assert len(keys) == 3


def test_a_copy_of_a_piper_voice_speaks_alike_under_any_name(find, voice, tmp_path, inputs):
    network, copies = next(find().folder.rglob("*.onnx")), []
    for name in ("one.onnx", "other.onnx"):
        (tmp_path / name).symlink_to(network)
        (tmp_path / f"{name}.json").symlink_to(f"{network}.json")
        copies.append(find_voice("piper", str(tmp_path / name), inputs))
    assert key_of(copies[0]) == key_of(copies[1])
    np.testing.assert_array_equal(load_voice(copies[1], "cpu", 1).speak("rain."), voice.speak("rain."))


class Hum:
    def __init__(self, model, device_setting, threads):
        self.step = 0.1 if model.files else float(model.options["voice"])

    def speak(self, text):
        return np.sin(self.step * np.arange(800 * len(text), dtype=np.float32))

    def phonemes(self, text):
        return list(text.encode())


def test_a_new_backend_is_one_class_and_one_line_with_files_or_without(tmp_path, inputs, monkeypatch):
    monkeypatch.setitem(VOICES._entries, "hum", Backend(f"{__name__}:Hum"))
    low, high = (find_voice("hum", name, inputs) for name in ("0.1", "0.2"))
    assert (low.files, low.from_hub, low.missing_packages) == (None, False, ())
    assert key_of(low) != key_of(high)
    assert len(load_voice(low, "auto", 1).speak("hm")) == 1600
    assert VOICES["hum"].cpu_speed > 0
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner/weights").write_text("first")
    own = find_voice("hum", str(tmp_path), inputs)
    (tmp_path / "inner/weights").write_text("second")
    assert key_of(own) != key_of(find_voice("hum", str(tmp_path), inputs))
    assert find_voice("hum", "owner/voice", inputs).from_hub
