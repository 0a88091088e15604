"""Tasks from a user's tables, from the files to the predictions."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import pearsonr
from sklearn.metrics import accuracy_score, f1_score

from speechrepro.core.audio import write_wav
from speechrepro.core.errors import InputError
from speechrepro.core.outputs import read_output

ANIMALS = ["a cat", "the dog", "my horse", "=one hen"]


@pytest.fixture
def own(lab):
    def own(train, dev, name="mine", **settings):
        files = {"train": lab.folder / f"{name}-train.csv", "dev": lab.folder / f"{name}-dev.csv"}
        for file, rows in zip(files.values(), (train, dev), strict=True):
            file.write_text(rows if isinstance(rows, str) else pd.DataFrame(rows).to_csv(index=False))
        lab.settings.setdefault("own_tasks", {})[name] = {split: str(file) for split, file in files.items()} | settings
        lab.settings["tasks"] = list(lab.settings["own_tasks"])
        return lab

    return own


def tones(folder, hertz):
    for each in hertz:
        beeps = np.sin(2 * np.pi * np.arange(6000) * each / 16_000) * (np.arange(6000) % 2000 < 1000)
        write_wav(0.3 * beeps, folder / f"{each}.wav")
    return [f"{each}.wav" for each in hertz]


def test_named_classes_of_pairs_are_scored_as_scikit_learn_scores_the_predictions(own):
    rows = {"Premise": ANIMALS * 3, "Reply": ["yes", "no", "so"] * 4, "Mood": ["Calm", "angry", "calm ", "007"] * 3}
    lab = own(rows, {name: cells[:5] for name, cells in rows.items()})
    lab.settings["own_tasks"]["mine"]["columns"] = {"text": "premise", "text2": "Reply", "label": "Mood"}
    folder = lab.run("speechglue")
    found = read_output(folder / "predictions/mine.csv", ["label", "mine seed 1", "mine seed 2"])
    assert list(found) == ["split", "row", "text", "text2", "label", "mine seed 1", "mine seed 2"]
    assert found[["row", "text", "label"]].to_numpy().tolist()[2:4] == [[4, "my horse", "Calm"], [5, "=one hen", "007"]]
    assert "'=one hen" in (folder / "predictions/mine.csv").read_text()
    scores = read_output(folder / "tables/speechglue.csv").query("system == 'mine'").set_index("metric")["value"]
    by_seed = [found[f"mine seed {seed}"] for seed in (1, 2)]
    assert scores["accuracy"] == pytest.approx(
        100 * np.mean([accuracy_score(found["label"], each) for each in by_seed])
    )
    macro = [f1_score(found["label"], each, average="macro") for each in by_seed]
    assert scores["f1"] == pytest.approx(100 * np.mean(macro))
    curves = read_output(folder / "tables/speechglue_curves.csv")
    assert curves.groupby("seed")["value"].max().mean() == pytest.approx(scores["accuracy"])
    assert curves["step"].tolist() == [4, 8, 9] * 2 and curves["loss"].iloc[0] == pytest.approx(np.log(3), rel=0.4)
    clips = read_output(folder / "tables/speechglue_examples.csv")
    assert clips["text"].tolist() == ["a cat | yes", "the dog | no", "my horse | so"]
    assert all((folder / file).stat().st_size > 1000 for file in clips["file"])


def test_a_number_is_learned_from_recordings_in_its_own_units_with_no_voice(own, lab, models):
    train, dev = list(range(300, 1500, 50)), list(range(325, 1400, 50))
    own(*({"audio": tones(lab.folder, hertz), "label": hertz} for hertz in (train, dev)), predict="number")
    lab.settings |= {"voice": {"backend": "piper", "model": "absent.onnx"}, "probes": ["weighted"]}
    lab.settings["systems"] = {"fbank": {"kind": "fbank"}, "bert": {"kind": "text", "model": models["text"]}}
    lab.settings["probe"] |= {"steps": 150, "evaluate_every": 50, "batch_size": 24}
    assert lab.plan("speechglue").left_out == ["SpeechGLUE: mine has no text for bert."]
    found = read_output((folder := lab.run("speechglue")) / "predictions/mine.csv")
    assert list(found) == ["split", "row", "audio", "label", "fbank seed 1", "fbank seed 2"]
    assert found["label"].tolist() == dev and (found["fbank seed 1"] - dev).abs().median() < 100
    scores = read_output(folder / "tables/speechglue.csv").query("system == 'fbank' and headline")
    expected = np.mean([pearsonr(dev, found[f"fbank seed {seed}"]).statistic for seed in (1, 2)])
    assert scores["value"].item() == pytest.approx(100 * expected, abs=1e-3)
    assert not list(folder.glob("examples/*"))

    (lab.folder / "325.wav").write_bytes((lab.folder / tones(lab.folder, [1490])[0]).read_bytes())
    lab.run("speechglue")
    assert (lab.items["speechglue_load"], lab.made["speechglue_probe"]) == (1, 1)


def test_more_classes_than_a_byte_holds(own):
    words = [f"{first} {second}" for first in "abcdefghijklm" for second in "nopqrstuvwx"]
    lab = own({"text": words, "label": words}, {"text": words[-12:], "label": words[-12:]})
    lab.settings |= {"systems": {"phonemes": {"kind": "phonemes"}}, "probes": ["weighted"]}
    lab.settings["probe"] |= {"steps": 60, "evaluate_every": 60, "batch_size": 143}
    found = read_output(lab.run("speechglue") / "predictions/mine.csv")
    assert found["phonemes seed 1"].tolist() == words[-12:]


def test_a_table_saved_in_another_way_redoes_nothing(own):
    lab = own("text,label\na cat,1\nthe dog,0\n", "text,label\nno,0\n")
    lab.run("speechglue")
    own("\ufeffLabel;notes; Text\r\n1.0;x;a cat \r\n0.0;;the dog\r\n", "label\ttext\n0\tno").run("speechglue")
    assert not lab.made


@pytest.mark.parametrize(
    ("labels", "classes"),
    [("0 1 2 1", ("0", "1", "2")), ("-1 1 1 1", ("-1", "1")), ("0,5 2 3 1", ()), ("No yes no no", ("no", "yes"))],
)
def test_labels_say_whether_they_are_classes(own, labels, classes):
    rows = {"text": ANIMALS, "label": labels.split()}
    assert own(rows, rows).plan("speechglue").tables.settings["tasks"]["mine"].classes == classes


@pytest.mark.parametrize(
    ("train", "dev", "cause"),
    [
        ("text,label\na,1\nb,3\nc,5", "text,label\na,1", "could be classes or amounts"),
        ("text,label\na,x\nb,y", "text,label\na,x\nb,z", "dev.csv, row 3: the class 'z' is not in mine-train.csv"),
        ("text,label\na,x\nb,\nc,y", "text,label\na,x", "train.csv, row 3: `label` is empty"),
        ("text,label\na,x\n,y", "text,label\na,x", "train.csv, row 3: `text` is empty"),
        ("text,label\na,0.5\nb,high\nc,1", "text,label\na,1", "row 3: `label` value 'high' is not a number"),
        ("text,label\na,0.5\nb,1\nTotal,1.5", "text,label\na,1", "row 4: seems to sum up the rows above"),
        ("text,label\na,S\nb,s", "text,label\na,s", "may be one class or two"),
        ("text,label\na,x\nb,x", "text,label\na,x", "classes, and `label` has 1"),
        ("sentence,label\na,x\nb,y", "text,label\na,x", "no column `text` or `audio`"),
        ("text,text2,label\na,b,x\nb,c,y", "text,label\na,x", "give both the same columns"),
        ("text,label\na,x\n***,y", "text,label\na,x", "row 3: the text has nothing to say"),
        ("audio,label\n200.wav,x\ngone.wav,y", "audio,label\n400.wav,x", r"row 3: \S+gone.wav: no such file"),
        ("audio,label\n200.wav,x\n400.wav,y", "audio,label\n./400.wav,x", "row 2: the probe would be trained on this"),
    ],
)
def test_bad_tables_are_refused_with_their_rows(own, lab, train, dev, cause):
    tones(lab.folder, [200, 400])
    with pytest.raises(InputError, match=cause):
        own(train, dev).run("speechglue")


def test_a_task_that_is_misnamed_or_not_listed_is_pointed_out(own):
    lab = own("text,label\na,x\nb,y", "text,label\na,x")
    lab.settings["tasks"] = ["stsb"]
    assert "mine is not listed" in lab.plan("speechglue").left_out[0]
    del lab.settings["tasks"]
    with pytest.raises(InputError, match=r"as in `tasks: \[mine\]`"):
        lab.plan("speechglue")
    lab.settings["tasks"] = ["mien"]
    with pytest.raises(InputError, match="`mien` is not one of cola"):
        lab.plan("speechglue")
