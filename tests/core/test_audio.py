import io
import re

import av
import numpy as np
import pytest
from scipy.signal import correlate

from speechrepro.core.audio import reading, write_wav
from speechrepro.core.audio.reading import check_recording, read_audio
from speechrepro.core.errors import InputError
from speechrepro.core.inputs import FileCache

# Container, codec, sample rate and channels.
FORMS = [
    ("wav", "pcm_s16le", 16000, "mono"),
    ("wav", "pcm_u8", 8000, "mono"),
    ("wav", "pcm_s24le", 96000, "5.1"),
    ("wav", "pcm_f32le", 44100, "stereo"),
    ("flac", "flac", 22050, "stereo"),
    ("mp3", "libmp3lame", 32000, "stereo"),
    ("mp4", "aac", 44100, "stereo"),
    ("adts", "aac", 48000, "mono"),
    ("ogg", "libopus", 48000, "stereo"),
    ("webm", "libopus", 48000, "mono"),
    ("w64", "pcm_s16le", 16000, "mono"),
    ("aiff", "pcm_s16be", 16000, "stereo"),
    ("au", "pcm_s16be", 16000, "mono"),
    ("caf", "pcm_s16le", 16000, "7.1"),
    ("avi", "pcm_s16le", 16000, "mono"),
    ("avi", "libmp3lame", 32000, "stereo"),
    ("flv", "aac", 44100, "stereo"),
    ("wv", "wavpack", 16000, "mono"),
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
    assert len(wave) / 16000 == pytest.approx(SECONDS, abs=0.07)
    assert check_recording(file, FileCache(tmp_path)).seconds == pytest.approx(SECONDS, abs=0.08)
    spectrum = np.abs(np.fft.rfft(wave[16000:32000])) / 8000
    assert spectrum.argmax() == 440
    assert spectrum.max() == pytest.approx(0.4, rel=0.06)


@pytest.mark.parametrize("form", FORMS, ids=str)
def test_a_cut_off_file_is_refused(tmp_path, form):
    file = save_tone(tmp_path / "song", *form)
    file.write_bytes(file.read_bytes()[: file.stat().st_size * 2 // 3 + 20])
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
    monkeypatch.setattr(reading, "MAX_HOURS", 1 / 3600)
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
        patched.setattr(reading, "_measure", None)
        patched.setattr("speechrepro.core.inputs.file_sha256", None)
        assert check_recording(file, FileCache(tmp_path)) == first
    write_wav(np.full(3200, 0.5), file)
    np.testing.assert_array_equal(read_audio(file), 0.5)
    second = check_recording(file, FileCache(tmp_path))
    assert (second.seconds, second.file == first.file) == (pytest.approx(0.2), False)


def voice(rate=16000, seconds=SECONDS):
    time = np.arange(seconds * rate) / rate
    return (0.4 * np.sin(2 * np.pi * (200 + 50 * time) * time)).astype(np.float32)


def encoded(container, codec, tracks=None, layout="mono", default=None, video_seconds=0, file=None, **options):
    """`tracks` has the channels of each track, at 16 kHz."""
    file = file or io.BytesIO()
    with av.open(file, "w", format=container, options=options) as output:
        output.metadata["comment"] = "field data from Jerez"
        streams = [output.add_stream(codec, 16000, layout=layout) for _ in tracks or [0]]
        if default is not None:
            streams[default].disposition = av.stream.Disposition.default
        packets = []
        if video_seconds:
            video = output.add_stream("flv" if container == "flv" else "mpeg4", 5, width=32, height=32)
            for number in range(5 * video_seconds):
                picture = av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), np.uint8), "rgb24")
                picture.pts = number
                packets += video.encode(picture)
            packets += video.encode()
        for stream, channels in zip(streams, tracks or [[voice()]], strict=True):
            samples = np.array(channels, np.float32).T
            for start in range(0, len(samples), 1600):
                frame = av.AudioFrame.from_ndarray(samples[start : start + 1600].reshape(1, -1).copy(), "flt", layout)
                frame.sample_rate, frame.pts = 16000, start
                packets += stream.encode(frame)
            packets += stream.encode()
        output.mux(packets)
    return file.getvalue()


class Pipe(io.BytesIO):
    def seekable(self):
        return False


def id3(body):
    return b"ID3\x03\0\0" + bytes(len(body) >> shift & 127 for shift in (21, 14, 7, 0)) + body


def ape(body):
    header = b"APETAGEX" + (2000).to_bytes(4, "little") + (len(body) + 32).to_bytes(4, "little") + bytes(16)
    return header + body + header


def sized(content, marker, size, order="little"):
    at = content.rindex(marker, 0, 200) + 4
    return content[:at] + size.to_bytes(4, order) + content[at + 4 :]


def overwritten(content, filler):
    third = len(content) // 3
    return content[:third] + filler[:third] + content[2 * third :]


def cut(content):
    return content[: len(content) * 2 // 3 + 1]


PICTURE = np.random.default_rng(0).bytes(60_000)


def encoded_with_title(title):
    text = title + bytes(2 - len(title) % 2)
    info = b"INFOINAM" + len(text).to_bytes(4, "little") + text
    body = WAV[8:] + b"LIST" + len(info).to_bytes(4, "little") + info
    return b"RIFF" + len(body).to_bytes(4, "little") + body


ID3V1 = b"TAG" + b"title".ljust(125, b"\0")
MP3, BARE_MP3 = encoded("mp3", "libmp3lame"), encoded("mp3", "libmp3lame", write_xing="0")
WAV, FLAC, OPUS = encoded("wav", "pcm_s16le"), encoded("flac", "flac"), encoded("ogg", "libopus")
VOICE, SILENCE = voice(), 0 * voice()
LIVE = encoded("webm", "libopus", live="1")
# A browser leaves the size of each cluster unknown too.
BROWSER = re.sub(rb"(?s)(\x1f\x43\xb6\x75)(?:[\x40-\x7f].|[\x20-\x3f]..)", b"\\1\x01" + b"\xff" * 7, LIVE)
VIDEOS = [("matroska", "libopus"), ("mp4", "aac"), ("avi", "libmp3lame"), ("asf", "libmp3lame"), ("flv", "aac")]
ORDINARY = {
    "mp3 padded with zeros": MP3 + bytes(3000),
    "mp3 with Lyrics3": MP3 + b"LYRICSBEGININD0000210LYR00400" + b"la " * 140 + b"LYRICS200" + ID3V1,
    "mp3 with a cover in an APE tag": MP3 + ape(PICTURE) + ID3V1,
    "mp3 with a cover at its end": MP3 + id3(PICTURE),
    "mp3 with two tags": id3(b"Info" * 9) + id3(PICTURE) + BARE_MP3,
    "mp3 without a length": BARE_MP3,
    "mp3 without a length, padded": BARE_MP3 + bytes(3000),
    "mp3 trimmed and then tagged": BARE_MP3[:-50] + ID3V1,
    "wav with `data` in a comment": WAV,
    "wav with notes after the sound": WAV + b"id3 " + len(PICTURE).to_bytes(4, "little") + PICTURE,
    "wav with a title in Latin-1": encoded_with_title(b"Sole\xe1"),
    "wav with a tag": WAV + id3(PICTURE),
    "wav padded with zeros": WAV + bytes(30_000),
    "wav from a pipe": encoded("wav", "pcm_s16le", file=Pipe()),
    "wav from sox's pipe": sized(WAV, b"data", 0x7FFFF000),
    "wav whose size was never written": sized(WAV, b"data", 0),
    "rf64": encoded("wav", "pcm_s16le", rf64="always"),
    "flac with tags": id3(PICTURE) + FLAC + ID3V1,
    "flac from a pipe": encoded("flac", "flac", file=Pipe()),
    "opus with a tag": OPUS + ID3V1,
    "aac with a tag": encoded("adts", "aac") + ID3V1,
    "webm from a pipe": encoded("webm", "libopus", file=Pipe()),
    "live webm": LIVE,
    "live webm with a tag": LIVE + ID3V1,
    "live webm padded with zeros": LIVE + bytes(3000),
    "webm from a browser": BROWSER,
    "transport stream": encoded("mpegts", "aac", video_seconds=5),
    "program stream": encoded("mpeg", "mp2"),
    "avi from a pipe": encoded("avi", "pcm_s16le", file=Pipe()),
    "au from a pipe": encoded("au", "pcm_s16be", file=Pipe()),
    "caf from a pipe": encoded("caf", "pcm_s16le", file=Pipe()),
    "alac in caf": encoded("caf", "alac"),
    "adpcm": encoded("wav", "adpcm_ima_wav"),
    "mp3 in wav": encoded("wav", "libmp3lame"),
    "opposite phase": encoded("wav", "pcm_s16le", [[VOICE, -VOICE]], "stereo"),
    "opposite phase, lossy and uneven": encoded("mp3", "libmp3lame", [[VOICE * 1.1, VOICE * -0.9]], "stereo"),
    "opposite phase in four channels": encoded("flac", "flac", [[VOICE, -VOICE, -VOICE, VOICE]], "quad"),
    "opposite offsets": encoded("wav", "pcm_s16le", [[VOICE + 0.55, VOICE - 0.55]], "stereo"),
    "sixteen channels": encoded("wav", "pcm_s16le", [[VOICE] * 16], "hexadecagonal"),
    "second track of mkv": encoded("matroska", "flac", [[SILENCE], [VOICE]], default=1),
    "third track of mp4": encoded("mp4", "aac", [[SILENCE], [SILENCE], [VOICE]], default=2),
    **{f"floats of {n} bits": encoded("wav", "pcm_f32le", [[VOICE * 2.0 ** (n - 1)]]) for n in (16, 24, 32)},
    **{f"{form[0]} with longer video": encoded(*form, video_seconds=5) for form in VIDEOS},
}
JOINED = {
    "mp3": MP3 + MP3,
    "mp3 with covers": 2 * (id3(PICTURE) + MP3 + ID3V1),
    "opus": OPUS + encoded("ogg", "libopus"),
    "aac": 2 * encoded("adts", "aac"),
}
REFUSED = {
    "rf64": (cut(ORDINARY["rf64"]), "cut off"),
    "mp3 without a length": (cut(BARE_MP3), "cut off"),
    "mp3 between two frames": (MP3[: -30 * 108], "cut off"),
    "second of two mp3s": (cut(MP3 + MP3), "cut off"),
    "second of two oggs": (cut(JOINED["opus"]), "cut off"),
    "mp3 whose download left zeros": (cut(MP3).ljust(len(MP3), b"\0"), "cut off"),
    **{f"{name} video": (cut(encoded(name, "libmp3lame", video_seconds=3)), "cut off") for name in ("avi", "asf")},
    "mkv video": (cut(encoded("matroska", "flac", video_seconds=3)), "cut off"),
    "live webm": (cut(LIVE), "cut off"),
    "live webm in a cluster's name": (LIVE + b"\x1f\x43", "cut off"),
    "webm from a browser": (cut(BROWSER), "cut off"),
    "live mkv video": (cut(encoded("matroska", "flac", video_seconds=3, live="1")), "cut off"),
    "transport stream": (cut(ORDINARY["transport stream"]), "cut off"),
    "program stream": (cut(ORDINARY["program stream"]), "cut off"),
    "short wav header": (sized(WAV, b"data", 32000), "goes on after the 1.0 s"),
    "short aiff header": (sized(encoded("aiff", "pcm_s16be"), b"SSND", 32008, "big"), "goes on after"),
    "joined wavs": (WAV + WAV, "goes on after the 3.0 s"),
    "mp3 with a hole": (overwritten(BARE_MP3, bytes(len(MP3))), "damaged"),
    "mp3 with noise": (overwritten(MP3, PICTURE), "damaged"),
    "flac with noise": (overwritten(FLAC, PICTURE), "damaged"),
    "opus with noise": (overwritten(encoded("ogg", "libopus", page_duration="200000"), PICTURE), "damaged"),
    "m4a with noise": (overwritten(encoded("mp4", "aac"), PICTURE), "damaged"),
    "floats that are not numbers": (encoded("wav", "pcm_f32le", [[VOICE * np.nan]]), "not numbers"),
    "silent first track": (encoded("matroska", "flac", [[SILENCE], [VOICE]]), "tracks is silent"),
}


def checked(tmp_path, content):
    (tmp_path / "song").write_bytes(content)
    return check_recording(tmp_path / "song", FileCache(tmp_path)).seconds, read_audio(tmp_path / "song")


def assert_holds(wave, sound):
    """Somewhere in `wave`, at the same level and with the same sign."""
    start = correlate(wave, sound[1600:-1600], "valid").argmax()
    found = wave[start : start + len(sound) - 3200]
    assert np.std(found - sound[1600:-1600]) < 0.3 * np.std(sound)


@pytest.mark.parametrize("name", ORDINARY)
def test_a_file_as_people_have_it_gives_its_sound(tmp_path, name):
    seconds, wave = checked(tmp_path, ORDINARY[name])
    assert [seconds, len(wave) / 16000] == pytest.approx([SECONDS] * 2, abs=0.15)
    assert_holds(wave, VOICE)


@pytest.mark.parametrize("name", JOINED)
def test_joined_files_give_both_parts(tmp_path, name):
    seconds, wave = checked(tmp_path, JOINED[name])
    assert [seconds, len(wave) / 16000] == pytest.approx([2 * SECONDS] * 2, abs=0.3)
    for half in np.array_split(wave, 2):
        assert_holds(half, VOICE[1600:-1600])


@pytest.mark.parametrize("name", REFUSED)
def test_a_file_that_would_lose_sound_is_refused(tmp_path, name):
    (tmp_path / "song").write_bytes(REFUSED[name][0])
    assert REFUSED[name][1] in problem(tmp_path / "song")


def test_unrelated_channels_and_loud_floats_are_left_as_they_are(tmp_path):
    channels = np.random.default_rng(0).normal(0, 1, (2, 16000)).astype(np.float32)
    _, wave = checked(tmp_path, encoded("wav", "pcm_f32le", [channels], "stereo"))
    np.testing.assert_array_equal(wave, channels.mean(axis=0))


@pytest.mark.parametrize("form", FORMS, ids=str)
def test_whatever_passes_the_check_decodes(tmp_path, form):
    whole, random = save_tone(tmp_path / "whole", *form).read_bytes(), np.random.default_rng(0)
    for size in (1, 8, 64, 500, 2000):
        for at in random.integers(0, len(whole) - size, 3):
            (file := tmp_path / "song").write_bytes(whole[:at] + random.bytes(size) + whole[at + size :])
            try:
                check_recording(file, FileCache(tmp_path))
            except InputError:
                continue
            # An Ogg file without its first second is like the recording of a broadcast.
            assert len(read_audio(file)) / 16000 > SECONDS - (1.1 if form[0] == "ogg" else 0.5)


def test_the_collected_cases(shared, tmp_path):
    refused = {"short-header.wav": "goes on after", "cut-rf64.wav": "cut off"}
    plain = read_audio(shared / "cases/audio/plain.wav")
    for file in (shared / "cases/audio").iterdir():
        if file.name in refused:
            assert refused[file.name] in problem(file)
            continue
        times = 2 if file.name == "joined.mp3" else 1
        seconds, wave = checked(tmp_path, file.read_bytes())
        assert [seconds, len(wave) / 16000] == pytest.approx([times * len(plain) / 16000] * 2, abs=0.15)
        for part in np.array_split(wave, times):
            assert_holds(part, plain)


def test_a_pause_in_the_recording_of_a_call_is_not_damage(tmp_path):
    with av.open(io.BytesIO(OPUS)) as call, av.open(str(tmp_path / "call"), "w", "ogg") as paused:
        stream = paused.add_stream_from_template(call.streams.audio[0])
        for number, packet in enumerate(each for each in call.demux() if each.size):
            packet.pts = packet.dts = packet.pts + (96000 if number > 75 else 0)
            packet.stream = stream
            paused.mux(packet)
    seconds, wave = checked(tmp_path, (tmp_path / "call").read_bytes())
    assert [seconds, len(wave) / 16000] == pytest.approx([SECONDS + 2, SECONDS], abs=0.1)
