"""Each versioned stage's output on a tiny input, with the real voice and whisper-tiny."""

from collections import Counter

import numpy as np
import pytest

from speechrepro.core.audio import write_wav
from speechrepro.core.audio.reading import read_audio
from speechrepro.core.errors import InputError
from speechrepro.core.items import Items
from speechrepro.core.outputs import read_output
from speechrepro.models.voices import find_voice, load_voice
from speechrepro.report.results import Results
from speechrepro.transcription.decoding import read_transcripts
from speechrepro.transcription.degradation import degrade
from speechrepro.transcription.demo import VOICE
from speechrepro.transcription.plan import DECODE, DEMO
from speechrepro.transcription.report import section


@pytest.fixture(scope="module")
def lab(make_lab, tmp_path_factory):
    lab = make_lab(tmp_path_factory.mktemp("demo"), ["transcription"])
    lab.tables = Results(lab.run("transcription").glob("tables/*.csv"))
    return lab


@pytest.fixture(scope="module")
def demo(lab):
    return lab.make(lab.plan("transcription").tables.inputs["demo"])


def test_the_demo_hears_its_verses_and_says_that_they_are_synthetic(lab, make_lab, tmp_path):
    greedy = make_lab(tmp_path, ["transcription"])  # whisper-tiny doubts this accent, and then samples at random
    greedy.config |= {"store": str(lab.results / "store")}
    greedy.config["transcription"]["decoding"] = {"temperatures": [0]}
    recordings = read_output(greedy.run("transcription") / "tables/recordings.csv")
    cer = recordings.query("file_name == 'verse-01.wav'").set_index("condition")["cer"]
    assert cer["original"] < min(50, cer["white_noise:10"])
    assert section(lab.tables).synthetic
    assert lab.tables["transcription_effects"]["note"].str.startswith("too few recordings").all()


def test_a_transcript_is_the_same_in_another_run_with_other_company(lab, demo, make_lab, tmp_path):
    own = make_lab(tmp_path, ["transcription"])
    own.config["transcription"] |= {"sheet": str(demo / "sheet.csv"), "degradations": {}}
    alone = read_output(own.run("transcription") / "tables/recordings.csv")
    assert list(alone["hypothesis"]) == list(lab.tables["recordings"].query("condition == 'original'")["hypothesis"])


def test_demo(demo, golden):
    waves = [read_audio(file) for file in sorted(demo.glob("*.wav"))]
    sounds = [[len(wave), np.std(wave), np.std(np.diff(wave))] for wave in waves]
    rows = (demo / "sheet.csv").read_text("utf-8").splitlines()[1:]
    golden(DEMO, dict(zip(rows, sounds, strict=True)), rtol=0.02)


@pytest.mark.usefixtures("demo")  # which downloads the voice and the model
def test_decode(make_lab, tmp_path, golden):
    """Clear English, which is heard alike in any arithmetic. The degradations share this stage's version."""
    lab = make_lab(tmp_path, ["transcription"])
    voice = load_voice(find_voice("piper", VOICE, lab.context().inputs), "cpu", 1)
    write_wav(voice.speak("The old man walked slowly down to the river."), tmp_path / "one.wav")
    (sheet := tmp_path / "sheet.csv").write_text("file_name,transcription\none.wav,river\n")
    lab.config["transcription"] |= {"sheet": str(sheet), "language": "en", "degradations": {"white_noise": [40]}}
    items = Items(lab.make(*lab.plan("transcription").tables.upstream("transcripts")))
    wave = (0.1 * np.sin(np.arange(16_000) ** 1.1)).astype(np.float32)
    degraded = {name: degrade(wave, f"{name}:5", 0) for name in ("white_noise", "clicks", "background", "clipping")}
    summaries = {name: [np.std(each - wave), each @ np.linspace(0, 1, len(each))] for name, each in degraded.items()}
    golden(DECODE, {**Counter(read_transcripts(items)["hypothesis"]), **summaries})


@pytest.mark.usefixtures("demo")
@pytest.mark.parametrize("engine", ["fast", "openai"])
def test_numbers_are_read_in_the_language_that_whisper_detects(make_lab, tmp_path, engine):
    lab = make_lab(tmp_path, ["transcription"])
    voice = load_voice(find_voice("piper", VOICE, lab.context().inputs), "cpu", 1)
    write_wav(voice.speak(said := "The old man was born in nineteen eighty four."), tmp_path / "one.wav")
    (sheet := tmp_path / "sheet.csv").write_text(f"file_name,transcription\none.wav,{said}\n")
    lab.config["transcription"] |= {"sheet": str(sheet), "detect_language": True, "engine": engine, "degradations": {}}
    (row,) = read_output(lab.run("transcription") / "tables/recordings.csv").itertuples()
    assert "1984" in row.hypothesis
    assert (row.language, row.wer) == ("en", 0)


@pytest.mark.usefixtures("demo")
def test_a_ctc_model_is_scored_with_its_times_and_takes_no_decoding(make_lab, tmp_path):
    lab = make_lab(tmp_path, ["transcription"])
    voice = load_voice(find_voice("piper", VOICE, lab.context().inputs), "cpu", 1)
    write_wav(voice.speak(said := "The old man walked slowly down to the river."), tmp_path / "songs/one.wav")
    (tmp_path / "songs/one.txt").write_text(said)
    entry, study = {"name": "ctc", "model": "facebook/wav2vec2-base-960h"}, lab.config["transcription"]
    study |= {"sheet": str(tmp_path / "songs"), "language": "English", "models": [entry], "seed": [0, 1]}
    study |= {"degradations": {}, "decoding": {"beam_size": 5}}
    tables = Results(lab.run("transcription").glob("tables/*.csv"))
    assert list(tables["recordings"]["wer"]) == [0, 0] and lab.items["transcription_decode"] == 1
    assert tables["transcription_segments"]["end"].max() > 1
    entry["decoding"] = {"beam_size": 5}
    with pytest.raises(InputError, match="ctc is not a Whisper"):
        lab.plan("transcription")
