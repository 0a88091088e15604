import av
import numpy as np
import pytest

from speechrepro.core import audio
from speechrepro.core.audio import check_recording, read_audio, write_wav
from speechrepro.core.errors import InputError
from speechrepro.core.inputs import FileCache

# Container, codec, sample rate and channels.
FORMS = [
    ("wav", "pcm_s16le", 16000, "mono"),
    ("wav", "pcm_u8", 8000, "mono"),
    ("wav", "pcm_s24le", 96000, "5.1"),
    ("wav", "pcm_f32le", 44100, "stereo"),
    ("flac", "flac", 22050, "stereo"),
    ("mp3", "libmp3lame", 44100, "stereo"),
    ("mp4", "aac", 44100, "stereo"),
    ("adts", "aac", 48000, "mono"),
    ("ogg", "libopus", 48000, "stereo"),
    ("webm", "libopus", 48000, "mono"),
]
SECONDS = 3


def problem(file):
    with pytest.raises(InputError) as error:
        check_recording(file, FileCache(file.parent))
    return str(error.value)


def save_tone(path, container, codec, rate, layout):
    tone = 0.4 * np.sin(2 * np.pi * 440 * np.arange(SECONDS * rate) / rate)
    channels = np.tile(tone.astype(np.float32), (av.AudioLayout(layout).nb_channels, 1))
    frame = av.AudioFrame.from_ndarray(channels, "fltp", layout)
    frame.sample_rate, frame.pts = rate, 0
    with av.open(str(path), "w", format=container) as file:
        stream = file.add_stream(codec, rate, layout=layout)
        file.mux([*stream.encode(frame), *stream.encode()])
    return path


@pytest.mark.parametrize("name", ["canción 1.mp3", "song.raw"])
@pytest.mark.parametrize("form", FORMS, ids=str)
def test_any_format_under_any_name_gives_the_same_sound(tmp_path, form, name):
    file = save_tone(tmp_path / name, *form)
    wave = read_audio(file)
    assert wave.dtype == np.float32
    assert len(wave) / 16000 == pytest.approx(SECONDS, abs=0.06)
    assert check_recording(file, FileCache(tmp_path)).seconds == pytest.approx(SECONDS, abs=0.08)
    spectrum = np.abs(np.fft.rfft(wave[16000:32000])) / 8000
    assert spectrum.argmax() == 440
    assert spectrum.max() == pytest.approx(0.4, rel=0.06)


@pytest.mark.parametrize("form", FORMS, ids=str)
def test_a_cut_off_file_is_refused(tmp_path, form):
    file = save_tone(tmp_path / "song", *form)
    file.write_bytes(file.read_bytes()[: file.stat().st_size * 2 // 3])
    assert "cut off" in problem(file)


def test_files_without_sound_name_their_cause(tmp_path):
    (tmp_path / "empty.wav").touch()
    (tmp_path / "page.mp3").write_text("<html>Not found</html>" * 20)
    write_wav(np.zeros(0), tmp_path / "header.wav")
    write_wav(np.zeros(1600), tmp_path / "other.wav")
    (tmp_path / "list.wav").write_text("ffconcat version 1.0\nfile other.wav\n")
    causes = {"absent": "no such file", "empty.wav": "is empty", "page.mp3": "not audio", "header.wav": "no sound"}
    for name, cause in (causes | {"list.wav": "not audio"}).items():
        assert cause in problem(tmp_path / name)
        with pytest.raises(InputError, match=f"{name}.*{cause}"):
            read_audio(tmp_path / name)


def test_a_recording_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(audio, "MAX_HOURS", 1 / 3600)
    file = save_tone(tmp_path / "long.flac", *FORMS[4])
    assert "limit" in problem(file)
    with pytest.raises(InputError, match="limit"):
        read_audio(file)


def test_a_checked_file_is_not_read_again_until_it_changes(tmp_path, monkeypatch):
    monkeypatch.setattr("speechrepro.core.inputs.SETTLED_SECONDS", -1)
    write_wav(np.zeros(1600), file := tmp_path / "song.wav")
    with FileCache(tmp_path) as files:
        first = check_recording(file, files)
    with monkeypatch.context() as patched:
        patched.setattr(audio, "_measure", None)
        patched.setattr("speechrepro.core.inputs.file_sha256", None)
        assert check_recording(file, FileCache(tmp_path)) == first
    write_wav(np.full(3200, 0.5), file)
    np.testing.assert_array_equal(read_audio(file), 0.5)
    second = check_recording(file, FileCache(tmp_path))
    assert (second.seconds, second.file == first.file) == (pytest.approx(0.2), False)
