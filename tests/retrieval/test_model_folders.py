"""An encoder without a preprocessor, and one that is an adapter, from the plan to a search by audio."""

import pandas as pd
import peft
import pytest
import transformers

from speechrepro.core.errors import InputError
from speechrepro.retrieval.search import Index
from tests.models.checkpoints import adapt, save_adapter


def finds_itself(lab, results, models=()):
    """Whether a recording, embedded afresh, gets the vector that the run gave it."""
    index, first = Index(results), pd.read_csv(results / "retrieval/mine/panel.csv", dtype=str).iloc[0]
    panel, place = index._with_reference(f"{lab.folder}/table/audio/{first.utterance}.wav", first.pool, models)
    own = index.arrays["utterance"].tolist().index(first.utterance)
    return panel.speaker_vectors[place] == pytest.approx(panel.speaker_vectors[own], abs=1e-3)


def test_normalize_stands_in_for_the_preprocessor(lab, tmp_path):
    (tmp_path / "model/preprocessor_config.json").unlink()
    with pytest.raises(InputError, match="set `normalize`"):
        lab.plan("retrieval")
    for use, normalize in (("speaker", False), ("attribute", True)):
        lab.corpus[f"{use}_encoder"] = lab.corpus[f"{use}_encoder"] | {"normalize": normalize}
    assert finds_itself(lab, lab.run("retrieval"))


def test_a_search_finds_an_adapters_base_by_its_content(lab, tmp_path):
    base = transformers.AutoModel.from_pretrained(tmp_path / "model")
    save_adapter(adapt(base, tmp_path / "model", peft.LoraConfig(target_modules=["output_dense"])), tmp_path / "tuned")
    lab.corpus["speaker_encoder"] = {"model": str(tmp_path / "tuned")}
    lab.corpus["attribute_encoder"] = {"model": str(tmp_path / "tuned")}
    results, moved = lab.run("retrieval"), (tmp_path / "model").rename(tmp_path / "moved")
    with pytest.raises(InputError, match="gone or has changed"):
        finds_itself(lab, results)
    assert finds_itself(lab, results, [moved])
