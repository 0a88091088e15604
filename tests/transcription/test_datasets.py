"""Datasets as they come, models of every form, seeds and vocals, from the config to the tables."""

import shutil

import numpy as np
import pandas as pd
import pytest

from speechrepro.core.audio import write_wav
from speechrepro.core.config import load_config
from speechrepro.core.errors import InputError
from speechrepro.core.inputs import FileCache
from speechrepro.transcription.imported import read_imported
from speechrepro.transcription.languages import CODES, language_code
from speechrepro.transcription.sheet import read_sheet
from tests.transcription.test_decoding import BOTH, SCORE, edit_sheet, lab, recognizer, run, work  # noqa: F401

# ruff: noqa: F811
LENGTHS = {"songs/a.mp3": 60.0, "songs/b.mp3": 60.0}


def write_songs(folder, lyrics_in, songs):
    for number, (name, text) in enumerate(songs.items(), start=1):
        write_wav(np.full(1600, number / 10), folder / name)
        (file := (lyrics_in / name).with_suffix(".txt")).parent.mkdir(exist_ok=True)
        file.write_text(text, "utf-8")


def test_the_layout_of_jamendolyrics_needs_no_script(lab):
    songs = {"10._Uno_-_a.b.mp3": "tengo 21 años", "Été_[2]_-_Law'.mp3": "21 ans", "Drei.mp3": "drei nüsse"}
    write_songs(lab.folder / "mp3", lab.folder / "lyrics", songs)
    (lab.folder / "lyrics/Drei.words.txt").write_text("not these")
    columns = {"URL": "https://example.org", "Filepath": list(songs), "Language": ["Spanish", "French", "German"]}
    pd.DataFrame(columns | {"Polyphonic": "false"}).to_csv(lab.study["sheet"], index=False)
    lab.study |= {"columns": {"file_name": "Filepath"}, "audio_folder": str(lab.folder / "mp3")}
    lab.study["lyrics_folder"] = str(lab.folder / "lyrics")
    recordings = run(lab)
    assert list(recordings["language"]) == ["es", "fr", "de"]
    assert list(recordings["words"]) == [3, 4, 2]  # veintiuno, but vingt et un
    assert list(run(lab, "transcription_features")["language"]) == columns["Language"]
    edit_sheet(lab, lambda sheet: sheet.replace("German", "nl"))
    assert work(lab) == (BOTH, 1)
    (lab.folder / "lyrics/Drei.txt").write_text("drei")
    assert work(lab) == (SCORE, 0)


def test_a_folder_is_a_sheet(lab):
    folder = lab.folder / "songs"
    write_songs(folder, folder, {"b.wav": "ay pena", "live/b.wav": "otra", "solo.take": ""})
    for name in ("cover.jpg", "b.jpg", "._b.wav", "notes.txt"):
        (folder / name).write_text("not audio")
    lab.study["sheet"] = str(folder)
    assert run(lab)[["file_name", "words"]].to_numpy().tolist() == [["b.wav", 2], ["live/b.wav", 1], ["solo.take", 0]]
    (folder / "b.lrc").write_text("[00:01.00]ay")
    (folder / "live/b.txt").write_text("[Chorus]")
    shutil.copy(folder / "b.wav", folder / "new.wav")
    with pytest.raises(InputError) as caught:
        lab.plan("transcription")
    causes = ("b.wav: its lyrics may be", "new.wav: no lyrics", "live/b.wav: in `transcription`")
    assert [cause for cause in causes if cause not in str(caught.value)] == []


def test_two_songs_never_share_a_lyric_file_by_their_name_alone(tmp_path):
    write_songs(tmp_path / "audio", tmp_path / "audio", {"x/1.wav": "", "y/1.wav": ""})
    write_songs(tmp_path / "other", tmp_path / "lyrics", {"1.wav": "ay"})
    with pytest.raises(InputError, match=r"y/1.wav: .* may be its lyrics or those of x/1"):
        read_sheet(tmp_path / "audio", FileCache(tmp_path), lyrics_folder=tmp_path / "lyrics")


def test_languages_by_code_or_name():
    from whisper.tokenizer import LANGUAGES

    assert set(CODES) == set(LANGUAGES)
    assert {code: language_code(name) for code, name in LANGUAGES.items()} == {code: code for code in LANGUAGES}
    assert set(map(language_code, ["ES", "es-ES", "es_419", "spa", "Spanish", "Español", "castellano"])) == {"es"}
    assert set(map(language_code, ["caló", "es/en", "es, en", "es-en", "Spanish English", ""])) == {None}


def test_an_unknown_language_names_its_row_and_an_empty_one_is_the_configs(lab):
    edit_sheet(lab, lambda sheet: sheet.assign(language=["fr", "", "French", "caló"]))
    with pytest.raises(InputError, match="row 5: `language` 'caló' is not a language"):
        lab.plan("transcription")
    edit_sheet(lab, lambda sheet: sheet[:3])
    lab.study["language"] = "Portuguese"
    assert list(run(lab)["language"]) == ["fr", "pt", "fr"]
    assert list(run(lab, "transcription_features")["language"].fillna("")) == ["fr", "", "fr"]


def test_vocals_are_one_more_condition_paired_with_the_mix(lab):
    lab.study["degradations"] = {"clicks": [5]}
    lab.run("transcription")
    for n in range(4):
        write_wav(np.zeros(160_000 + n), lab.folder / f"stems/{n}.wav")
    edit_sheet(lab, lambda sheet: sheet.assign(stem="stems/" + sheet["file_name"]))
    lab.study["columns"] = {"vocals": "stem"}
    assert work(lab) == (BOTH, 3)  # the first is the same silence as its mix, and none is degraded
    assert set(run(lab).query("condition == 'vocals'")["hypothesis"]) == {""}
    rates = run(lab, "transcription").query("feature == 'all'").set_index(["condition", "metric"])
    assert rates.loc[("vocals", "wer_change"), "value"] == 100 - rates.loc[("original", "wer"), "value"]
    assert rates.loc["vocals", "degradation"].isna().all() and "vocals" not in run(lab, "transcription_features")
    write_wav(np.zeros(16_000), lab.folder / "stems/1.wav")
    edit_sheet(lab, lambda sheet: sheet.replace("stems/2.wav", ""))
    with pytest.raises(InputError, match=r"(?s)row 4: `vocals` is empty.*row 3: `vocals` lasts 1 s and its mix 10"):
        lab.plan("transcription")


def test_a_column_of_that_name_without_audio_is_still_a_feature(lab):
    edit_sheet(lab, lambda sheet: sheet.assign(vocals=["solo", "choir"] * 2))
    assert set(run(lab)["condition"]) == {"original"} and "vocals" in run(lab, "transcription_features")


def test_more_seeds_decode_only_their_own_and_keep_the_first(lab, recognizer):
    lab.study["degradations"] = {"white_noise": [5]}
    first = run(lab)
    lab.study["seed"] = [0]
    assert work(lab) == (SCORE, 0) and run(lab).equals(first)
    lab.study["seed"] = [0, 7]
    assert work(lab) == (BOTH, 8) and recognizer.options.seed == 7
    assert run(lab).query("seed == 0").reset_index(drop=True).equals(first)
    assert run(lab).query("file_name == '1.wav'")["hypothesis"].nunique() == 3  # each seed has its own noise


def test_a_model_that_never_samples_is_decoded_once_for_all_seeds(lab):
    lab.study |= {"seed": [1, 2, 3], "decoding": {"temperatures": [0]}}
    assert work(lab) == (BOTH, 4) and len(run(lab)) == 12


def test_only_the_papers_own_config_has_three_seeds(lab, root):
    assert lab.context().config["transcription"]["seed"] == 0
    for files in ([], [root / "config/config.yaml"], [root / "config/examples/flamenco.yaml"]):
        assert load_config({}, root / "config", ["speechglue", "retrieval", "transcription"], files)["transcription"][
            "seed"
        ] == [0, 1, 2]


def test_each_model_has_its_own_decoding_over_the_studys(lab, recognizer):
    lab.study["decoding"], (folder,) = {"beam_size": 2}, lab.study["models"]
    lab.run("transcription")
    lab.study["models"] += [{"name": "prompted", "model": folder, "decoding": {"initial_prompt": "Soleá."}}]
    assert work(lab) == (BOTH, 4)
    assert (recognizer.options.beam_size, recognizer.options.initial_prompt) == (2, "Soleá.")
    facts = run(lab, "transcription_provenance").set_index("item")["value"]
    assert list(facts[["beam size", "prompted model", "prompted initial prompt"]]) == ["2", folder, "Soleá."]


def test_transcripts_made_elsewhere_are_scored_beside_the_others(lab):
    (file := lab.folder / "api.csv").write_text("file_name,text\n3.wav,\n1.wav,Ay pena\n2.wav,pena\n0.wav,¡Ay! pena\n")
    lab.study["models"].insert(0, {"name": "api", "transcripts": str(file), "columns": {"hypothesis": "text"}})
    lab.study |= {"degradations": {"clicks": [5]}, "seed": [0, 1]}
    assert list(run(lab).query("model == 'api'")["wer"]) == [0, 0, 50, 100] * 2
    (pair,) = run(lab, "transcription_pairs").itertuples()
    assert (pair.model, pair.resampled) == ("api", "recordings")  # its one run says nothing of the noise between runs
    file.write_text(file.read_text().replace("3.wav,", "3.wav,ay pena"))
    assert work(lab) == (SCORE, 0)
    del lab.study["models"][1]
    assert work(lab) == (SCORE, 0) and list(run(lab)["wer"]) == [0, 0, 50, 0] * 2


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"name": "a"}, "a needs `model`"),
        ({"name": "a", "model": "m", "transcripts": "t.csv"}, "a needs `model`"),
        ({"name": "a", "transcripts": "t.csv", "decoding": {}}, "a needs `model`"),
        ({"name": "openai/whisper-tiny", "model": "openai/whisper-base"}, "2 entries named openai/whisper-tiny"),
        ({"model": "m"}, "'name' is a required"),
        ({"name": "a", "model": "m", "decoding": {"beam": 5}}, "did you mean `beam_size`"),
        ({"name": "a", "transcripts": "absent.csv"}, "absent.csv: no such file"),
    ],
)
def test_a_wrong_entry_names_its_cause(lab, entry, cause):
    lab.study["models"] = ["openai/whisper-tiny", entry]
    with pytest.raises(InputError, match=cause):
        lab.plan("transcription")


def test_imported_passages_are_put_in_order_and_found_by_any_tail_of_their_path(tmp_path):
    (file := tmp_path / "t.csv").write_text(
        "file_name,start,end,hypothesis\na.mp3,10,12.5,dos\nC:\\data\\songs\\a.mp3,2,4,uno\n./songs/b.mp3,,,\n"
    )
    expected = {"songs/a.mp3": ("uno dos", [(2, 4, "uno"), (10, 12.5, "dos")]), "songs/b.mp3": ("", [])}
    assert read_imported(file, LENGTHS) == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("file_name,hypothesis\na.mp3,x", "no row for songs/b.mp3"),
        ("file_name,hypothesis\na.mp3,x\nb.mp3,y\nvocals/a.mp3,z", "row 4: `file_name` vocals/a.mp3 is not one"),
        ("file_name,hypothesis\na.mp3,x\nb.mp3,y\nsongs/a.mp3,z", "row 4: .* repeats row 2"),
        ("file_name,hypothesis\na.mp3,a.txt\nb.mp3,y", "row 2: .* write the text itself"),
        ("file_name,hypothesis\na.mp3,ay, pena\nb.mp3,y", "row 2: has a cell under no header"),
        ("file_name,start,end,hypothesis\na.mp3,2000,4000,x\nb.mp3,0,1,y", "row 2: `start` is 2000, but"),
        ("file_name,start,end,hypothesis\na.mp3,4,2,x\nb.mp3,0,1,y", "row 2: `end` is before"),
        ("file_name,start,end,hypothesis\na.mp3,,2,x\nb.mp3,0,1,y", "row 2: needs a `start`"),
        ("file_name,start,end,hypothesis\na.mp3,0,2,x\nb.mp3,0,1,y\na.mp3,0,2,x", "row 4: repeats"),
    ],
)
def test_a_wrong_table_of_transcripts_names_its_row(tmp_path, text, cause):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_imported(tmp_path / "t.csv", LENGTHS)
