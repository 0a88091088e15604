from types import SimpleNamespace

import pandas as pd
import pytest

from speechrepro.core.errors import InputError
from speechrepro.core.files import read_json
from speechrepro.core.inputs import Input
from speechrepro.speechglue.costs import estimate_split
from speechrepro.speechglue.examples import Examples
from speechrepro.speechglue.glue import OFFICIAL, TASKS, read_split, split_file
from speechrepro.speechglue.prepare import prepare
from speechrepro.speechglue.scoring import chance_predictions, score_rows

WHOLE = {"train": None, "dev": None}
HEADER = "id\tquestion1\tquestion2\tis_duplicate\n"
CHANCE = {"sst2": 50.9, "mrpc": 68.4}


def prepared(folder, task, glue, limit=WHOLE, from_hub=False):
    prepare(SimpleNamespace(output=folder), task, TASKS[task], Input("", glue), from_hub, limit)
    return Examples.load(folder), read_json(folder / "counts.json")


def write_splits(folder, task, text):
    (folder / TASKS[task].folder).mkdir()
    for split in TASKS[task].splits:
        split_file(folder, task, TASKS[task], split).write_bytes(text.encode())


@pytest.mark.parametrize("task", TASKS)
def test_the_official_files_load_whole_and_normalise(shared, tmp_path, task):
    examples, counts = prepared(tmp_path, task, shared / "data/glue")
    for split in {"qqp": (), "mnli": (), "qnli": ("dev",)}.get(task, ("train", "dev")):
        assert counts[split]["rows"] == OFFICIAL[task][0][split]
        assert counts[split]["dropped"] <= (2 if task == "sst2" else 0)
        file = split_file(shared / "data/glue", task, TASKS[task], split)
        assert estimate_split(file, TASKS[task])[0] == pytest.approx(counts[split]["rows"], rel=0.5)
    if task in CHANCE:
        labels = examples.labels[examples.splits["dev"]]
        accuracy = next(score_rows(TASKS[task], labels, chance_predictions(TASKS[task], labels)))
        assert round(accuracy["value"], 1) == CHANCE[task]


def test_quotes_and_null_words_are_text_and_dropped_rows_are_counted(tmp_path):
    rows = ['1\t"Open quote\tNA\t1', "2\tnull\tNA\t0", "3\tbroken", "4\t( )\tfine\t0", f"5\t{'7' * 50}\tfine\t1"]
    write_splits(tmp_path, "qqp", ("\ufeff" + HEADER + "\n".join(rows)).replace("\n", "\r\n"))
    examples, counts = prepared(tmp_path, "qqp", tmp_path)
    assert examples.sentences == ["open quote", "na", "null"]  # each distinct sentence once
    assert [examples.texts(row) for row in examples.splits["dev"]] == [["open quote", "na"], ["null", "na"]]
    assert [counts["train"][key] for key in ("rows", "dropped", "used")] == [5, 3, 2]


def test_limit_takes_a_seeded_sample(tmp_path):
    write_splits(tmp_path, "sst2", "sentence\tlabel\n" + "".join(f"{row}\t0\n" for row in range(200)))
    small, large = (prepared(tmp_path, "sst2", tmp_path, {"train": rows, "dev": 1})[0] for rows in (5, 20))
    assert [len(rows) for rows in small.splits.values()] == [5, 1]
    assert small.sentences[:3] != ["zero", "one", "two"]
    assert set(small.sentences) < set(large.sentences)


def test_the_hub_and_the_files_give_the_same_rows(tmp_path):
    (tmp_path / "a.tsv").write_text("sentence1\tsentence2\tgold_label\nIt is.\tIt is not.\tcontradiction\n")
    hub = pd.DataFrame({"premise": ["It is.", "x"], "hypothesis": ["It is not.", "y"], "label": [2, -1], "idx": [0, 1]})
    hub.to_parquet(tmp_path / "a.parquet")
    [written], [fetched, unlabelled] = (read_split(tmp_path / name, TASKS["mnli"]) for name in ("a.tsv", "a.parquet"))
    assert (written.texts, written.label) == (fetched.texts, fetched.label)
    assert unlabelled.problem
    (tmp_path / "mnli").mkdir()
    for split in ("train", "validation_matched", "validation_mismatched"):
        hub.to_parquet(tmp_path / f"mnli/{split}-00000-of-00001.parquet")
    assert prepared(tmp_path, "mnli", tmp_path, from_hub=True)[0].labels.tolist() == [2, 2, 2]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "no column"),
        (b"id,question1,question2,is_duplicate\n1,a,b,0\n", "no column question1"),
        (HEADER.encode(), "0 of its 0 rows"),
        (HEADER.encode() + b"1\ta\tb\tyes\n", "line 2: the label 'yes' is not one of 0, 1"),
        (HEADER.encode() + b"1\ta\tb\t0\n" + b"1\ta\n" * 4, "4 of its 5 rows"),
        (HEADER.encode() + b"1\tcaf\xe9\tb\t0\n", "line 2: not UTF-8"),
        (HEADER.encode() + b"1\t" + b"a" * 6000 + b"\tb\t0\n", "line 2: a text is longer than the limit"),
        (HEADER.encode() + b"a" * 2_000_000, "line 2: longer than the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_file_is_refused_with_its_line(tmp_path, content, message):
    (tmp_path / "train.tsv").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_split(tmp_path / "train.tsv", TASKS["qqp"])
