"""Embeddings made elsewhere."""

import re
import zipfile

import numpy as np
import pandas as pd
import pytest

from speechrepro.core.errors import InputError
from speechrepro.core.items import Items
from speechrepro.core.jobs import walk
from speechrepro.retrieval.imported import read_embeddings
from speechrepro.retrieval.plan import EMBED
from speechrepro.retrieval.search import Index


def test_an_encoders_own_vectors_give_its_tables(lab, tmp_path):
    first = lab.run("retrieval")
    (job,) = (job for job in walk([lab.plan("retrieval").tables]) if job.stage == EMBED)
    items, panel = Items(lab.make(job)), pd.read_csv(first / "retrieval/mine/panel.csv", dtype=str)
    ids = dict(zip(panel.sha256, panel.utterance, strict=True))
    np.savez(tmp_path / "x.npz", **{ids[sha]: items[n] for n, (sha, layer) in enumerate(items.notes) if layer == 1})
    lab.corpus["speaker_encoder"] = {"embeddings": str(tmp_path / "x.npz")}
    second = lab.run("retrieval")
    for name in ("retrieval", "relations"):
        assert (second / f"tables/{name}.csv").read_text() == (first / f"tables/{name}.csv").read_text()

    audio, index = f"{tmp_path}/table/audio/000_0.wav", Index(second)
    with pytest.raises(InputError, match="speaker embeddings were made elsewhere"):
        index.search(audio, ["speaker=same"], "f")
    by_file = {match.utterance: match.product for match in index.search(audio, ["pitch=higher"], "f", top=99)}
    for match in index.search("000_0", ["pitch=higher"]):
        assert by_file[match.utterance] == pytest.approx(match.product, abs=1e-4)


def test_only_the_panels_vectors_are_in_the_key(imported, tmp_path):
    imported.corpus["panel"] = {"speakers": 6, "utterances": 10}
    drawn = pd.read_csv(imported.run("retrieval") / "retrieval/mine/panel.csv", dtype=str).utterance.tolist()
    assert "retrieval_embed" not in imported.made

    def made(vectors):
        np.savez_compressed(tmp_path / "vectors.npz", **vectors)
        imported.run("retrieval")
        return set(imported.made)

    resaved = {name: vector.astype(float)[None, None] for name, vector in reversed(imported.vectors.items())}
    assert made(resaved | {"stranger": np.ones(3)}) == {"retrieval_tables"}
    assert made(resaved | {min(set(resaved) - set(drawn)): np.ones(10)}) == {"retrieval_tables"}
    assert "retrieval_calibrate" in made(resaved | {drawn[0]: np.ones(10)})
    with pytest.raises(InputError, match="has 9 values, where most have 10"):
        made({name: vector if name in drawn else np.ones(9) for name, vector in resaved.items()})


def test_every_bad_array_is_listed_with_its_row(imported, tmp_path):
    bad = {
        "001": (np.full(10, np.nan), "NaN or infinite"),
        "002": (np.full(10, 1e300), "NaN or infinite"),
        "003": (np.ones((7, 10)), r"shape \[7, 10\]"),
        "004": (np.ones(9), "has 9 values, where most have 10"),
        "005": (np.array([{"a": 1}]), "pickled objects"),
        "006": (np.array(["1.5"] * 10), "real numbers"),
        "007": (np.zeros(10), "all zeros"),
        "008": (np.ones(0), r"shape \[0\]"),
    }
    del imported.vectors["000"]
    np.savez(tmp_path / "vectors.npz", **imported.vectors | {name: array for name, (array, _) in bad.items()})
    with pytest.raises(InputError) as raised:
        imported.plan("retrieval")
    assert len(raised.value.problems) == len(bad) + 1
    for name, (_, cause) in (bad | {"000": (None, "is missing")}).items():
        assert re.search(
            rf"vectors.npz: the array of {name} \(.*csv, row {int(name) + 2}\) .*{cause}", str(raised.value)
        )


def test_files_of_another_kind_are_explained(tmp_path):
    def refusal():
        with pytest.raises(InputError) as raised:
            read_embeddings(file, ["a", "b"])
        return str(raised.value)

    np.savez(file := tmp_path / "x.npz", ids=["a", "b"], vectors=np.ones((2, 3)))
    assert "none of the utterances (a, b), but ids, vectors; save one array for each" in refusal()
    np.savez(file, a=np.ones(3), b=np.full(3, 2.0))
    file.write_bytes(file.read_bytes().replace(np.full(3, 2.0).tobytes(), np.full(3, 4.0).tobytes()))
    assert "the array of b is damaged" in refusal()
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr("a", b"")
    assert "has 2 arrays of a" in refusal()
    file.write_bytes(file.read_bytes()[:200])
    assert "not an .npz file, or cut off" in refusal()


def test_ids_match_with_decomposed_accents(tmp_path):
    np.savez(tmp_path / "x.npz", **{"jose\u0301/1": np.arange(3)})
    assert read_embeddings(tmp_path / "x.npz", ["jos\u00e9/1"]).tolist() == [[0, 1, 2]]


@pytest.mark.parametrize(
    ("encoder", "cause"),
    [
        ({"embeddings": "x.npz", "layer": 2}, "has `embeddings`, so it takes no `layer`"),
        ({"embeddings": "gone.npz"}, "gone.npz: no such file"),
        ({"model": "facebook/wav2vec2-base-960h"}, "path"),
    ],
)
def test_settings_that_do_not_go_with_them(encoder, cause, imported):
    imported.corpus["speaker_encoder"] = encoder
    with pytest.raises(InputError, match=cause):
        imported.plan("retrieval")
