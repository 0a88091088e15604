"""What is decoded and when, with a recogniser that only counts what it is asked to do."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from speechrepro.core.audio import write_wav
from speechrepro.core.errors import InputError
from speechrepro.core.files import file_sha256
from speechrepro.core.outputs import read_output
from speechrepro.models.recognizers import Segment, Transcript
from speechrepro.models.weights import weight_files
from speechrepro.report.results import Results
from speechrepro.transcription import decoding
from speechrepro.transcription.report import section
from speechrepro.transcription.text import SHIPPED_SPELLINGS

SCORE = {"transcription_score": 1}
BOTH = {"transcription_decode": 1, **SCORE}
MEDIUM = {"model_type": "whisper", "vocab_size": 51865, "d_model": 1024, "encoder_layers": 24, "decoder_layers": 24}
MEDIUM |= {"encoder_attention_heads": 16, "decoder_attention_heads": 16, "num_mel_bins": 80}
MEDIUM |= {"encoder_ffn_dim": 4096, "decoder_ffn_dim": 4096, "max_source_positions": 1500, "max_target_positions": 448}


class Recognizer:
    def __init__(self):
        self.loads, self.keys, self.dies_after, self.arithmetic = 0, [], None, "int8"

    def load(self, model, device, options):
        self.loads, self.options = self.loads + 1, options
        return self

    def transcribe(self, recordings, languages):
        for key, wave in reversed(list(recordings)):
            if len(self.keys) == self.dies_after:
                raise KeyboardInterrupt
            self.keys.append(key)
            text = f"={wave.sum():.3f} {self.arithmetic} ñ" if wave.any() else ""
            yield key, Transcript(text, languages[key], [Segment(0.0, 1.0, text)] if text else [])


@pytest.fixture
def recognizer(monkeypatch):
    counter = Recognizer()
    monkeypatch.setattr(decoding, "load_recognizer", counter.load)
    # Its weights are a few words of text. tests/models/test_folders.py checks real ones.
    monkeypatch.setattr("speechrepro.models.recognizers.check_folders", lambda folder, *_: weight_files(folder))
    return counter


def write_model(folder, files=None, **changes):
    folder.mkdir(exist_ok=True)
    for name, content in {
        "config.json": MEDIUM | changes,
        **({"model.safetensors": ""} if files is None else files),
    }.items():
        (folder / name).write_text(json.dumps(content))
    return str(folder)


@pytest.fixture
def lab(make_lab, tmp_path, sheet_file, recognizer):
    """A sheet of four songs, of which the first is silent."""
    lab = make_lab(tmp_path, ["transcription"])
    lab.study = lab.config["transcription"]
    lab.study |= {"sheet": str(sheet_file({}, {}, {}, {})), "degradations": {}}
    lab.study["models"] = [write_model(tmp_path / "tiny-dataset")]
    return lab


def run(lab, name="recordings"):
    return read_output(lab.run("transcription") / "tables" / f"{name}.csv", ["hypothesis"])


def work(lab):
    """The jobs that a run makes, and the count of transcripts."""
    lab.run("transcription")
    return dict(lab.made), lab.items["transcription_decode"]


def edit_sheet(lab, change):
    change(pd.read_csv(lab.study["sheet"])).to_csv(lab.study["sheet"], index=False)


def add_song(lab):
    write_wav(np.full(100, 0.5), lab.folder / "new.wav")
    edit_sheet(lab, lambda sheet: pd.concat([sheet, sheet[:1].assign(file_name="new.wav")]))


def replace_by_older(path, write):
    write(path)
    os.utime(path, (0, 0))


def test_sampling_is_seeded_by_the_audio_and_the_condition(lab, recognizer):
    lab.study["degradations"] = {"white_noise": [-5]}
    assert run(lab)["hypothesis"][0] == ""
    start = file_sha256(lab.folder / "1.wav")[:32]
    assert {f"{start}-original", f"{start}-white_noise-5"} < set(recognizer.keys)


def test_a_run_scores_by_the_sheet_and_lists_that_it_started_with(lab):
    words, spellings = lab.folder / "words.txt", lab.folder / "spellings.csv"
    words.write_text("olé\n")
    spellings.write_bytes(SHIPPED_SPELLINGS.read_bytes())
    lab.study |= {"word_list": str(words), "spellings": str(spellings)}
    planned = lab.plan("transcription").tables
    expected = (lab.make(planned) / "tables/recordings.csv").read_text()
    shutil.rmtree(lab.results / "store")
    for file in (words, spellings, Path(lab.study["sheet"])):
        file.write_text('half an edit,"')
    assert (lab.make(planned) / "tables/recordings.csv").read_text() == expected


def test_a_lyric_an_annotation_a_name_or_an_order_redoes_only_scores(lab):
    before = run(lab)
    assert work(lab) == ({}, 0)
    edit_sheet(lab, lambda sheet: sheet.assign(transcription="otra letra", region="Jerez")[::-1])
    assert work(lab) == (SCORE, 0)
    (lab.folder / "1.wav").rename(lab.folder / "9.wav")
    edit_sheet(lab, lambda sheet: sheet.replace("1.wav", "9.wav"))
    assert work(lab) == (SCORE, 0)
    lab.study["models"] = [str((lab.folder / "tiny-dataset").rename(lab.folder / "renamed"))]
    assert work(lab) == (SCORE, 0)
    assert list(run(lab)["hypothesis"]) == list(before["hypothesis"][::-1])


def test_two_files_that_swap_names_swap_transcripts(lab):
    before = run(lab)["hypothesis"]
    for old, new in ("19", "21", "92"):
        (lab.folder / f"{old}.wav").rename(lab.folder / f"{new}.wav")
    assert work(lab) == (SCORE, 0)
    assert list(run(lab)["hypothesis"]) == list(before[[0, 2, 1, 3]])


def test_a_new_or_replaced_song_is_decoded_alone(lab, recognizer):
    assert work(lab) == (BOTH, 4)
    edit_sheet(lab, lambda sheet: sheet[1:])
    assert (work(lab), recognizer.loads) == ((BOTH, 0), 1)
    add_song(lab)
    assert work(lab) == (BOTH, 1)
    replace_by_older(lab.folder / "1.wav", lambda path: write_wav(np.ones(100), path))
    assert work(lab) == (BOTH, 1)
    assert run(lab)["hypothesis"][0] == "=99.997 int8 ñ"


def test_two_files_with_the_same_content_are_decoded_once(lab):
    (lab.folder / "2.wav").write_bytes((lab.folder / "1.wav").read_bytes())
    assert work(lab) == (BOTH, 3)
    assert len(run(lab)) == 4


@pytest.mark.parametrize(
    ("name", "first", "second"),
    [
        ("word_list", "pena\n", "ay\npena\n"),
        ("spellings", "written,standard\nay,\n", "written,standard\npa,para\n"),
        ("quejios_labels", "0\t8\tvoz\n0\t2\tay\n", "0\t8\tvoz\n0\t4\tay\n"),
    ],
)
def test_the_files_that_scoring_reads_count_by_content(lab, name, first, second):
    (file := lab.folder / "mine.txt").write_text(first)
    if name == "quejios_labels":
        edit_sheet(lab, lambda sheet: sheet.assign(quejios_labels=file.name))
    else:
        lab.study[name] = str(file)
    table = "recordings" if name == "spellings" else "transcription_features"
    before = run(lab, table)
    replace_by_older(file, lambda path: path.write_text(second))
    assert work(lab) == (SCORE, 0)
    assert not run(lab, table).equals(before)


def test_other_settings_or_weights_decode_again(lab):
    lab.run("transcription")
    for change in ({"seed": 1}, {"language": "pt"}, {"engine": "openai"}, {"decoding": {"temperatures": [0]}}):
        lab.study |= change
        assert work(lab) == (BOTH, 4)
    replace_by_older(lab.folder / "tiny-dataset/model.safetensors", lambda path: path.write_text("fine-tuned"))
    assert work(lab) == (BOTH, 4)


def test_one_more_model_or_strength_decodes_its_own(lab):
    lab.run("transcription")
    lab.study["models"].insert(0, write_model(lab.folder / "other", {"pytorch_model.bin": "other"}))
    assert work(lab) == (BOTH, 4)
    lab.study["degradations"] = {"clicks": [5]}
    assert work(lab) == (BOTH | {"transcription_decode": 2}, 8)


def test_a_model_never_mixes_arithmetics(lab, recognizer):
    lab.run("transcription")
    recognizer.arithmetic = "float16"
    assert work(lab) == ({}, 0)
    add_song(lab)
    assert work(lab) == (BOTH, 5)
    assert run(lab)["hypothesis"][1:].str.contains("float16").all()
    facts, (name,) = run(lab, "transcription_provenance").set_index("item")["value"], lab.study["models"]
    assert facts[f"{name} arithmetic"] == "float16"
    assert facts[f"{name} identity"] == lab.plan("transcription").tables.upstream()[0].settings["model"].files.identity


def test_a_killed_job_resumes(lab, recognizer):
    lab.study["degradations"], recognizer.dies_after = {"white_noise": [5]}, 3
    with pytest.raises(KeyboardInterrupt):
        lab.run("transcription")
    recognizer.dies_after = None
    resumed = run(lab)
    assert len(recognizer.keys) == 8
    lab.config["store"] = str(lab.folder / "unbroken")
    assert resumed.equals(run(lab))


def test_a_large_sheet_is_cut_into_parts_and_one_more_song_is_one_job(lab, sheet_file):
    sheet_file(*[{}] * 60)
    lab.config["longest_job_minutes"] = 30
    assert work(lab) == ({"transcription_decode": 6, **SCORE}, 60)
    in_parts = run(lab)
    lab.config["longest_job_minutes"] = 240
    assert work(lab) == ({}, 0)
    lab.config["longest_job_minutes"] = 30
    add_song(lab)
    assert work(lab) == (BOTH, 1)
    lab.config |= {"store": str(lab.folder / "uncut"), "longest_job_minutes": 240}
    assert run(lab)[:-1].equals(in_parts)


def test_a_folder_is_sized_by_its_config_and_an_unknown_hub_name_as_the_largest(lab):
    lab.study["models"] += ["base/whisper-database"]
    sizes = [job.settings["model"].parameters for job in lab.plan("transcription").tables.upstream()]
    assert sizes == pytest.approx([769e6, 1550e6], rel=0.02)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"model_type": "wavlm"}, "not a recogniser"),
        ({"vocab_size": 51864}, "English-only"),
        ({"vocab_size": 51000}, "51,000 tokens"),
        ({"decoder_attention_heads": 8}, "heads"),
        ({"language": "yue"}, "large-v3"),
        ({"files": {}}, "no model.safetensors"),
        ({"files": {"model.safetensors.index.json": {"weight_map": {"a": "shard"}}}}, "shard: no such file"),
    ],
)
def test_an_unusable_folder_stops_the_plan(lab, changes, cause):
    lab.study |= {"models": [write_model(lab.folder / "bad", **changes)], "language": changes.get("language", "es")}
    with pytest.raises(InputError, match=cause):
        lab.plan("transcription")


def test_problems_in_every_file_stop_the_plan_together(lab):
    edit_sheet(lab, lambda sheet: sheet[:2].assign(AQ=[9, None], file_name=["0.wav", "gone.mp3"]))
    lab.study |= {"word_list": "absent.txt", "models": ["openai/whisper-tiny.en"], "degradations": {"clics": [1]}}
    with pytest.raises(InputError) as caught:
        lab.plan("transcription")
    causes = ("row 2: `AQ`", "gone.mp3", "absent.txt", "English-only", "`clics` is not one of white_noise, clicks")
    assert [cause for cause in causes if cause not in str(caught.value)] == []


def test_without_a_sheet_the_study_is_left_out(lab):
    lab.study["sheet"] = None
    plan = lab.plan("transcription")
    assert plan.tables is None and "set `transcription.sheet`" in plan.left_out[0]


def test_each_recording_is_scored_in_its_detected_language(lab, recognizer, monkeypatch):
    songs = {
        "fr": ("j'ai vingt et un ans", "J'ai 21 ans"),
        "es": ("tengo veintiún años", "Tengo 21 años"),
        "tr": ("2 ırmak", "İki Irmak"),
        "zh": ("我们去海边", "我们去山边"),
    }
    by_audio = {file_sha256(lab.folder / f"{n}.wav")[:32]: language for n, language in enumerate(songs)}

    def transcribe(recordings, _):
        languages = {key: by_audio[key[:32]] for key, _ in recordings}
        return [(key, Transcript(songs[language][1], language, [])) for key, language in languages.items()]

    monkeypatch.setattr(recognizer, "transcribe", transcribe)
    edit_sheet(lab, lambda sheet: sheet.assign(transcription=[f"[Verse]\n{lyrics}" for lyrics, _ in songs.values()]))
    lab.study["detect_language"] = True
    recordings = run(lab)
    assert list(recordings["wer"]) == [0, 0, 0, 20]
    assert list(recordings["language"]) == list(songs)
    assert list(recordings["scored_by"]) == ["word", "word", "word", "character"]
    results = Results(lab.run("transcription").glob("tables/*.csv"))
    assert set(results["transcription"]["scored_by"]) == {"character and word"}
    assert any("scored by character" in getattr(block, "caption", "") for block in section(results).blocks)


def test_an_unsure_repeat_is_refused_with_its_row_before_any_job(lab):
    edit_sheet(lab, lambda sheet: sheet.assign(transcription=["ay", "ay\npena (x2)", "ay", "ay"]))
    with pytest.raises(InputError, match=r"sheet.csv, row 3: .*\(x2\)"):
        lab.plan("transcription")
