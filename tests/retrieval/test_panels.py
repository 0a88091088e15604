"""Corpora in their real layouts, their panels, and what planning says of a bad one."""

import hashlib
import json
import os
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch

from speechrepro.core.downloads import local_folder, marker_path, record_path
from speechrepro.core.errors import InputError
from speechrepro.core.files import write_json
from speechrepro.models.encoders import ecapa
from speechrepro.retrieval.paper import (
    LIBRITTS_AUDIO,
    LIBRITTS_EXCLUDED,
    LIBRITTS_METADATA,
    LIBRITTS_P_SHA256,
    PAPER_GRID,
    find_departures,
    with_defaults,
)
from speechrepro.retrieval.plan import CorpusPlan
from tests.retrieval.layouts import SUBSETS, Layouts, edit_table, small_encoder

PANEL = {"speakers": 4, "utterances": 4, "references": 1}


@pytest.fixture
def layouts(tmp_path):
    return Layouts(tmp_path)


@pytest.fixture
def plan(make_lab, tmp_path):
    lab = make_lab(tmp_path, ["retrieval"])
    lab.config["downloads"] = str(tmp_path / "downloads")

    def checked(given):
        with (context := lab.context()).inputs:
            return CorpusPlan(context, given["format"], {"panel": PANEL} | given)

    return checked


@pytest.fixture
def panel_of(plan):
    return lambda given: plan(given).panel.rows


def first(count, items, *prefix):
    return sorted(
        sorted(items, key=lambda item: hashlib.sha256("\0".join([*prefix, item]).encode()).hexdigest())[:count]
    )


@pytest.mark.parametrize("old", [False, True])
def test_msp_podcast_panel(old, layouts, panel_of):
    panel = panel_of(layouts.msp_podcast(old=old, speakers=6, utterances=5))
    expected = []
    for role, ids in (("atomic_train", range(6)), ("development", range(6, 12))):
        for speaker in first(4, map(str, ids), "2026090305", role, "speaker"):
            names = [f"MSP-PODCAST_{speaker:0>4}_{take:04}.wav" for take in range(5)]
            expected += [(role, speaker, name) for name in first(4, names, "2026090305", role, "uid")]
    assert list(zip(panel.role, panel.speaker, panel.utterance, strict=True)) == expected
    assert panel.label_0.between(0, 1).all()


def test_libritts_p_panel(layouts, panel_of):
    panel = panel_of(layouts.libritts_p(speakers=14, utterances=5))
    unused, expected = {"F": set(map(str, range(0, 14, 2))), "M": set(map(str, range(1, 14, 2)))}, []
    for role in ("atomic_train", "calibration", "evaluation"):
        for gender in "FM":
            for speaker in first(2, unused[gender], "2026090404", role, gender):
                unused[gender].remove(speaker)
                names = [f"librittsp:{speaker}_1_{take:06}_000000" for take in range(5)]
                expected += [(role, gender, name) for name in first(4, names, "2026090404", role, speaker)]
    assert list(zip(panel.role, panel.pool, panel.utterance, strict=True)) == expected


def test_libritts_p_is_read_from_where_its_downloads_land(layouts, plan, panel_of, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    given = layouts.libritts_p(speakers=12, utterances=4)
    expected = panel_of(given).utterance.tolist()
    moves = [(given["metadata"], LIBRITTS_METADATA), (given["excluded_speakers"], LIBRITTS_EXCLUDED)]
    for file, source in moves:
        os.renames(file, local_folder(source, "downloads") / source.url.rpartition("/")[2])
    for subset, source in zip(SUBSETS, LIBRITTS_AUDIO, strict=True):
        os.renames(f"LibriTTS_R/{subset}", local_folder(source, "downloads") / "LibriTTS_R" / subset)
    assert plan({"format": "libritts_p"}).panel is None
    for source in (LIBRITTS_METADATA, LIBRITTS_EXCLUDED, *LIBRITTS_AUDIO):
        marker_path(source, "downloads").touch()
        write_json({"sha256": {}}, record_path(source, "downloads"))
    assert panel_of({"format": "libritts_p"}).utterance.tolist() == expected


def test_a_partial_copy_of_libritts_r_is_a_departure(layouts, plan, tmp_path, monkeypatch):
    monkeypatch.setattr("speechrepro.retrieval.paper.LIBRITTS_SPEAKERS", 15)
    given = layouts.libritts_p(speakers=14, utterances=5)

    def departures(**change):
        return {(each.setting, each.used) for each in plan(given | change).summary().departures}

    whole = departures()
    (tmp_path / "LibriTTS_R/train-clean-100/0/1/0_1_000000_000000.wav").unlink()
    shutil.rmtree(tmp_path / "LibriTTS_R/train-clean-360/1")
    root = (tmp_path / "LibriTTS_R").rename(tmp_path / "LibriTTS")
    expected = {("usable rows without audio", "1"), ("speakers with audio", "14"), ("audio folder", "LibriTTS")}
    assert departures(root=str(root)) - whole == expected


def test_own_audio_is_checked_before_the_metadata_is_downloaded(layouts, plan, tmp_path):
    given = {"format": "libritts_p", "root": str(tmp_path / "LibriTTS_R")}
    with pytest.raises(InputError, match="no LibriTTS-R audio"):
        plan(given)
    layouts.libritts_p(speakers=4, utterances=1)
    wanted = plan(given).jobs()["panel"].outside_inputs
    assert {each.source for each in wanted if not each.present} == {LIBRITTS_METADATA, LIBRITTS_EXCLUDED}


def test_a_remembered_draw_follows_every_file_that_it_read(layouts, panel_of, tmp_path, monkeypatch):
    monkeypatch.setattr("speechrepro.core.inputs.SETTLED_SECONDS", -1)
    given = layouts.libritts_p(speakers=18, utterances=5)
    before = panel_of(given)
    with monkeypatch.context() as patch:
        patch.setattr("speechrepro.retrieval.corpora.read_table", None)
        patch.setattr("speechrepro.core.inputs.file_sha256", None)
        pd.testing.assert_frame_equal(panel_of(given), before)
    Path(before.path.iloc[0]).unlink()
    assert before.path.iloc[0] not in panel_of(given).path.tolist()
    Path(given["excluded_speakers"]).write_text(f"900\n{before.speaker.iloc[-1]}")
    assert before.speaker.iloc[-1] not in panel_of(given).speaker.tolist()
    edit_table(given["metadata"], lambda frame: frame.replace({"gender": {"F": "W"}}, inplace=True))
    assert set(panel_of(given).pool) == {"M", "W"}


def test_libritts_p_with_decimal_commas_gives_the_same_panel(layouts, panel_of):
    given = layouts.libritts_p(speakers=12, utterances=4)
    clean = panel_of(given)
    pd.read_csv(given["metadata"]).to_csv(given["metadata"], sep=";", decimal=",", index=False)
    pd.testing.assert_frame_equal(panel_of(given), clean)


def test_a_recording_copied_into_another_role_is_refused(layouts, panel_of):
    given = layouts.table(speakers=12, utterances=4)
    paths = panel_of(given).groupby("role").path.first()
    shutil.copyfile(paths["atomic_train"], paths["evaluation"])
    with pytest.raises(InputError, match="is a copy of the audio of row"):
        panel_of(given)


def test_planning_knows_ecapa_before_its_download(plan, make_lab, tmp_path, monkeypatch):
    monkeypatch.setattr("speechrepro.models.model.find_spec", lambda name: None)
    lab = make_lab(tmp_path, ["retrieval"])
    assert not lab.plan("retrieval").missing_packages
    lab.config["retrieval"]["corpora"] = {"mine": {"format": "demo"}}
    assert "speechbrain" in lab.plan("retrieval").missing_packages[0]
    with pytest.raises(InputError, match="takes no `layer`"):
        plan({"format": "demo", "speaker_encoder": {"layer": 2}})


def test_planning_knows_ecapa_in_a_folder(plan, tmp_path, monkeypatch):
    monkeypatch.setattr("speechrepro.models.model.find_spec", lambda name: None)
    (folder := tmp_path / "ecapa").mkdir()
    parts = {name: f"!new:{kind}" for name, kind in ecapa.PARTS.items()}
    parts["mean_var_norm"] += " {norm_type: sentence}"
    (folder / "hyperparams.yaml").write_text("".join(f"{name}: {value}\n" for name, value in parts.items()))
    torch.save({"weight": torch.zeros(1)}, folder / "embedding_model.ckpt")
    given = {"format": "demo", "speaker_encoder": {"model": str(folder)}}
    assert "speechbrain" in plan(given).models["speaker"].missing_packages[0]
    given["speaker_encoder"]["layer"] = 2
    with pytest.raises(InputError, match="takes no `layer`"):
        plan(given)


def test_a_folder_does_not_pass_for_the_papers_model(layouts, plan, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    small_encoder(tmp_path / "microsoft/wavlm-base-plus")
    departures = {each.setting: each.used for each in plan(layouts.libritts_p(12, 4)).summary().departures}
    assert departures["attribute encoder"] == "the folder microsoft/wavlm-base-plus"


def test_labels_reach_later_stages_unrounded(layouts, plan):
    given = layouts.msp_podcast(speakers=4, utterances=4)
    ratings = pd.read_csv(f"{given['root']}/Labels/labels_consensus.csv").set_index("FileName").EmoVal
    stored = json.loads(plan(given).panel.content())
    assert [labels[1] for labels in stored["labels"]] == ((ratings[stored["utterance"]] - 1) / 6).tolist()


def test_a_speaker_in_both_msp_splits_is_refused(layouts, plan, tmp_path):
    given = layouts.msp_podcast(speakers=4, utterances=4)
    edit_table(
        tmp_path / "msp/Labels/labels_consensus.csv", lambda frame: frame.replace({"SpkrID": {"5": "0"}}, inplace=True)
    )
    with pytest.raises(InputError, match="speaker 0 is in both atomic_train and development"):
        plan(given)


def test_a_spreadsheets_table_gives_the_same_panel(layouts, panel_of, tmp_path):
    given = layouts.table(speakers=12, utterances=4)
    clean, frame = panel_of(given), pd.read_csv(given["metadata"], dtype=str)
    frame[["f0", "rate"]] = frame[["f0", "rate"]].apply(lambda column: column.str.replace(".", ","))
    frame["path"] = frame.path.str.replace("/", "\\")
    text = frame.rename(columns=lambda name: f" {name.upper()}").to_csv(sep=";", index=False, lineterminator="\r\n")
    (tmp_path / "table/metadata.csv").write_text(f"Mi corpus\r\n\r\n{text}", encoding="utf-16", newline="")
    pd.testing.assert_frame_equal(panel_of(given).reset_index(drop=True), clean.reset_index(drop=True))
    assert "007" in clean.speaker.tolist()


def test_every_problem_of_a_table_is_listed_at_once(layouts, plan, tmp_path):
    given = layouts.table(speakers=12, utterances=4)

    def spoil(frame):
        frame.loc[1, "f0"], frame.loc[2, "rate"], frame.loc[3, "path"] = "high", "NaN", "audio/gone.wav"
        frame.loc[5, "utterance"], frame.loc[9, "path"] = frame.utterance[4], frame.path[8]

    edit_table(given["metadata"], spoil)
    (tmp_path / "table/audio/004_0.wav").write_bytes(b"")
    with pytest.raises(InputError) as raised:
        plan(given)
    causes = [
        "row 3: `f0`.*not a number",
        "row 4: `rate` has no value",
        "row 5: .*no such file",
        "row 7: .*repeats row 6",
    ]
    for cause in [*causes, "also the audio of row", "row 18: .*empty"]:
        assert re.search(cause, str(raised.value)), cause


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"panel": PANEL | {"speakers": 6}}, "too few speakers in the pool f: 6 of 6 have 4 usable .* needs 9"),
        ({"panel": PANEL | {"speakers": 5}}, "must share evenly"),
        ({"panel": PANEL | {"speakers": 10_000}}, "over the limit"),
        (
            {"attributes": {"pitch": {"column": "f0", "threshold": 50}}},
            "no calibration pair is higher or lower in pitch",
        ),
        ({"attributes": {"pitch": {"column": "hertz", "threshold": 1}}}, "hertz"),
        ({"attributes": {"pitch": {"column": "f0"}}}, "row 2: `f0` holds measurements .* needs a `threshold`"),
        ({"resplits": [1]}, "does not apply"),
    ],
)
def test_settings_that_the_table_cannot_meet(change, cause, layouts, plan):
    with pytest.raises(InputError, match=cause):
        plan(layouts.table(speakers=12, utterances=4) | change)


@pytest.mark.parametrize(("value", "cause"), [("m", "speaker 000 is in the pool m here"), ("F", "is spelt 'f'")])
def test_a_stray_pool_is_named_by_its_row(value, cause, layouts, plan):
    given = layouts.table(speakers=12, utterances=4)
    edit_table(given["metadata"], lambda frame: frame.update(pd.DataFrame({"gender": {1: value}})))
    with pytest.raises(InputError, match=f"row 3: .*{cause}"):
        plan(given)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, []),
        (
            {"attributes": {"arousal": {}, "valence": {"threshold": 0.1}, "dominance": {}}},
            [("panel", "valence threshold")],
        ),
        ({"attribute_encoder": {"layer": 9}}, [("encoders", "attribute encoder's layer")]),
        ({"pairs": {"seed": 1}, "seeds": [1]}, [("calibration", "pair seed"), ("composers", "composer seeds")]),
    ],
)
def test_departures_name_the_first_stage_that_a_setting_bears_on(change, expected):
    facts = {"rows": 100_000, "panel distinct recordings": 8192, "panel utterances": 8192}
    settings = with_defaults({"format": "msp_podcast"} | change)
    assert [
        (each.scope["stage"], each.setting) for each in find_departures("msp_podcast", settings, PAPER_GRID, facts)
    ] == expected


def test_libritts_p_departs_unless_its_files_are_the_papers(shared):
    excluded = " ".join(sorted((shared / "data/libritts_p/excluded_spk_list.txt").read_text().split()))
    facts = {"metadata sha256": LIBRITTS_P_SHA256, "excluded speakers": excluded}
    facts |= {"subsets": "train-clean-100, train-clean-360, dev-clean, test-clean"}
    facts |= {"panel distinct recordings": 12_288, "panel utterances": 12_288}
    settings = with_defaults({"format": "libritts_p"})
    assert not find_departures("libritts_p", settings, PAPER_GRID, facts)
    for change in ({"metadata sha256": "0"}, {"subsets": "dev-clean"}, {"panel distinct recordings": 9}):
        assert len(find_departures("libritts_p", settings, PAPER_GRID, facts | change)) == 1
    assert find_departures("msp_podcast", settings, PAPER_GRID, facts)
