"""A pattern of checkpoints, and a class of the user's, as a corpus's encoder."""

import pandas as pd
import pytest

from speechrepro.core.errors import InputError
from speechrepro.retrieval.search import Index
from tests.failed_runs import FailedRuns
from tests.retrieval.layouts import small_encoder

MODULE = """
from pathlib import Path

import torch


class Encoder(torch.nn.Module):
    def __init__(self, layers):
        super().__init__()
        self.layers, self.power = layers, float(Path(__file__).with_name("weights.txt").read_text())

    def forward(self, wave):
        frames = torch.fft.rfft(wave.unfold(1, 64, 64)).abs() ** self.power
        return [frames ** (1 + layer / 10) for layer in range(self.layers)]
"""


@pytest.fixture
def pattern(lab, tmp_path):
    for step in (1000, 200):
        small_encoder(tmp_path / f"run/checkpoint-{step}", seed=step)
    lab.config["retrieval"]["experiments"] = ["scales"]
    lab.corpus["attribute_encoder"] = {"model": f"{tmp_path}/run/checkpoint-*"}
    return lab.corpus["attribute_encoder"]["model"]


def test_each_checkpoint_is_a_corpus_and_the_report_plots_their_scores(lab, pattern, tmp_path):
    runs = FailedRuns(lab, "retrieval")
    steps = runs.whole["retrieval_checkpoints"].to_numpy().tolist()
    assert steps == [["mine-checkpoint-200", "mine", 200], ["mine-checkpoint-1000", "mine", 1000]]
    assert (lab.make(runs.planned["report_page"]) / "figures/retrieval_steps_mine.pdf").is_file()
    runs.without(runs.named("retrieval_products mine-checkpoint-200"), page=True)
    assert "Failed, and so missing: mine-checkpoint-200 product" in runs.text("report.html")

    lab.corpus["attribute_encoder"] = {"model": f"{tmp_path}/run/checkpoint-1000"}
    alone = pd.read_csv(lab.run("retrieval") / "tables/retrieval_headlines.csv")["value"].tolist()
    assert set(lab.made) == {"retrieval_tables"}
    scores = runs.whole["retrieval_headlines"].groupby("corpus")["value"].apply(list)
    assert scores["mine-checkpoint-1000"] == alone != scores["mine-checkpoint-200"]


def test_two_patterns_go_together_by_step_and_no_name_is_taken_twice(lab, pattern, tmp_path):
    lab.corpus["speaker_encoder"] = {"model": pattern, "layer": 1}
    for corpus in lab.plan("retrieval").tables.settings["corpora"]:
        assert corpus.encoders["speaker"]["hash"] == corpus.encoders["attribute"]["hash"]
    plain = {f"{use}_encoder": {"model": str(tmp_path / "model")} for use in ("speaker", "attribute")}
    lab.config["retrieval"]["corpora"]["mine-checkpoint-200"] = lab.corpus | plain
    with pytest.raises(InputError, match="mine-checkpoint-200 is also the name that a checkpoint gets"):
        lab.plan("retrieval")
    small_encoder(tmp_path / "other/checkpoint-200")
    lab.corpus["speaker_encoder"] = {"model": f"{tmp_path}/other/checkpoint-*"}
    with pytest.raises(InputError, match=r"same steps, but `speaker_encoder` has 200, and .* has 200, 1000"):
        lab.plan("retrieval")


def test_a_class_gets_its_options_and_search_runs_it_only_when_told_to(lab, tmp_path):
    (file := tmp_path / "mine.py").write_text(MODULE)
    (tmp_path / "weights.txt").write_text("1")
    lab.config["retrieval"]["experiments"] = []
    lab.corpus["attribute_encoder"] = {"model": f"{file}:Encoder", "options": {"layers": 20}}
    index, audio = Index(lab.run("retrieval")), f"{tmp_path}/table/audio/000_0.wav"
    assert index.about["encoders"]["attribute"]["layer"] == 19
    with pytest.raises(InputError, match="name that file, unchanged, with --model"):
        index.search(audio, ["pitch=higher"], "f")
    by_file = {match.utterance: match.product for match in index.search(audio, ["pitch=higher"], "f", 99, [file])}
    for match in index.search("000_0", ["pitch=higher"]):
        assert by_file[match.utterance] == pytest.approx(match.product, abs=1e-4)
    (tmp_path / "weights.txt").write_text("2")
    with pytest.raises(InputError, match="is not as it was"):
        index.search(audio, ["pitch=higher"], "f", models=[file])
