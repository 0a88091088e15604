import shutil

import pandas as pd
import pytest

from speechrepro.core.audio import read_audio, write_wav

TARGET = ["transcription"]
SCORE = {"transcription_score": 1}
BOTH = {"transcription_decode": 1, **SCORE}


@pytest.fixture(scope="module")
def demo(make_workflow, tmp_path_factory):
    workflow = make_workflow(tmp_path_factory.mktemp("demo"), TARGET)
    workflow.run(targets=TARGET)
    return workflow


@pytest.fixture(scope="module")
def finished(demo, make_workflow, tmp_path_factory):
    """A run on a user's own sheet: the demo's recordings, in a folder with a space and an accent."""
    workflow = make_workflow(tmp_path_factory.mktemp("own"), TARGET)
    shutil.copytree(demo.results / "transcription/demo", workflow.folder / "mis soleás")
    workflow.config["transcription"] |= {"sheet": "mis soleás/sheet.csv", "degradations": {}}
    workflow.run(targets=TARGET)
    return workflow


@pytest.fixture
def own(finished, make_workflow, tmp_path):
    """`finished`, put back as it was after each test."""
    shutil.copytree(finished.folder, tmp_path / "saved")
    workflow = make_workflow(finished.folder, TARGET)
    workflow.config["transcription"] = dict(finished.config["transcription"])
    yield workflow
    shutil.rmtree(finished.folder)
    shutil.copytree(tmp_path / "saved", finished.folder)


def table(workflow, name):
    return pd.read_csv(workflow.results / "tables" / f"{name}.csv")


def edit_sheet(workflow, change):
    path = workflow.folder / "mis soleás/sheet.csv"
    change(pd.read_csv(path)).to_csv(path, index=False)


def test_the_demo_hears_its_verses_and_says_that_they_are_synthetic(demo):
    cer = table(demo, "recordings").query("file_name == 'verse-01.wav'").set_index("condition")["cer"]
    assert cer["original"] < min(50, cer["white_noise:10"])
    assert table(demo, "transcription_provenance").set_index("item").at["synthetic", "value"] == "true"
    assert table(demo, "transcription_effects")["note"].str.startswith("too few recordings").all()


def test_a_transcript_is_the_same_in_another_run_with_other_company(demo, finished):
    originals = table(demo, "recordings").query("condition == 'original'")
    assert list(table(finished, "recordings")["hypothesis"]) == list(originals["hypothesis"])


def test_key_order_and_threads_rebuild_nothing(own):
    own.config["transcription"] = dict(reversed(own.config["transcription"].items()))
    assert own.planned("--set-threads", "transcription_decode=2", targets=TARGET) == {}


def test_a_lyric_an_annotation_or_the_row_order_rebuilds_only_scores(own):
    edit_sheet(own, lambda sheet: sheet.assign(transcription="otra letra", region="Jerez")[::-1])
    assert own.planned(targets=TARGET) == SCORE


def test_a_word_list_rebuilds_only_scores(own):
    (own.folder / "words.txt").write_text("pena\n")
    own.config["transcription"]["word_list"] = "words.txt"
    assert own.planned(targets=TARGET) == SCORE


def test_one_more_checkpoint_runs_its_own_job(own):
    own.config["transcription"]["models"] = ["openai/whisper-base", "openai/whisper-tiny"]
    assert own.planned(targets=TARGET) == BOTH


def test_a_new_or_replaced_song_is_decoded_alone(own):
    songs = own.folder / "mis soleás"
    wave = read_audio(songs / "verse-01.wav")
    write_wav(wave[8000:], songs / "new.wav")
    edit_sheet(own, lambda sheet: pd.concat([sheet, sheet[:1].assign(file_name="new.wav")]))
    own.run(targets=TARGET)
    assert "decoding 1 of 3 recordings" in next(own.results.glob("logs/transcription_decode/*/*.log")).read_text()
    assert len(table(own, "recordings")) == 3
    write_wav(wave[16000:], songs / "verse-02.wav")
    assert own.planned(targets=TARGET) == BOTH


def test_problems_in_every_file_stop_the_run_together(own):
    edit_sheet(own, lambda sheet: sheet.assign(AQ=[1, None], file_name=["verse-01.wav", "gone.mp3"]))
    own.config["transcription"] |= {"word_list": "absent.txt", "models": ["openai/whisper-tiny.en"]}
    stopped = own.run(targets=TARGET, check=False)
    assert stopped.returncode != 0 and "Traceback" not in stopped.stdout
    assert all(cause in stopped.stdout for cause in ("row 2: `AQ` is 1", "gone.mp3", "absent.txt", "English-only"))
