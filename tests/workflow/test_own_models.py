"""A researcher's own encoders and task, from the config to the report and `compare`."""

import re

import numpy as np
import pandas as pd
import pytest

from speechrepro.core.audio import write_wav
from speechrepro.core.outputs import read_output
from tests.models.audio_models import save_family
from tests.models.checkpoints import edit_weights

FAMILIES = ["w2v_bert", "conformer", "mms", "ast", "mimi", "encodec", "dac", "qwen2_audio"]
MODULE = """
import torch

class Spectrum(torch.nn.Module):
    def __init__(self, deaf=False):
        super().__init__()
        self.sampling_rate, self.output_dim, self.hop_size_in_ms, self.deaf = 16000, 33, 10, deaf

    def forward(self, audio):
        return torch.fft.rfft(audio.unfold(1, 64, 160)).abs() * (not self.deaf)
"""


@pytest.fixture
def workflow(make_workflow, tmp_path):
    """Its task is to tell high tones from low ones."""
    random, rows = np.random.default_rng(0), []
    for number in range(56):
        hertz = random.uniform(300, 900) + 2500 * (number % 2)
        write_wav(0.3 * np.sin(2 * np.pi * hertz * np.arange(4000) / 16_000), tmp_path / f"{number}.wav")
        rows.append((f"{number}.wav", "high" if number % 2 else "low"))
    for split, own in (("train", rows[:16]), ("dev", rows[16:])):
        pd.DataFrame(own, columns=["audio", "label"]).to_csv(tmp_path / f"{split}.csv", index=False)
    (tmp_path / "spectrum.py").write_text(MODULE)
    workflow = make_workflow(tmp_path, ["speechglue"])
    workflow.config["speechglue"] = {
        "tasks": ["pitch"],
        "own_tasks": {"pitch": {"train": "train.csv", "dev": "dev.csv"}},
        "systems": {"mine": {"kind": "speech", "model": "spectrum.py:Spectrum"}},
        "probe": {"steps": 12, "evaluate_every": 6, "batch_size": 8, "learning_rate": 0.01},
        "cache": {"budget_gb": 0},
    }
    return workflow


def test_every_family_is_probed(workflow, make_lab, monkeypatch):
    monkeypatch.chdir(workflow.folder)
    lab = make_lab(workflow.folder, ["speechglue"])
    for name in FAMILIES:
        save_family(name, name)
    systems = {name: {"kind": "speech", "model": name} for name in FAMILIES}
    lab.config["speechglue"] = workflow.config["speechglue"] | {"systems": systems, "probes": ["weighted", "pooled"]}
    lab.config["speechglue"]["cache"] = {"budget_gb": 1}
    tables = lab.run("speechglue") / "tables"
    assert set(read_output(tables / "speechglue_overall.csv").dropna()["system"]) == {*FAMILIES, "chance"}
    pooled = read_output(tables / "speechglue_pooled.csv").query("metric == 'accuracy'").groupby("system")["value"]
    assert pooled.size().to_dict() == {name: 1 if name in ("mimi", "encodec", "dac") else 3 for name in FAMILIES}
    assert pooled.max()[["ast", "qwen2_audio"]].min() == 100


def test_from_checkpoints_and_a_module_to_which_one_wins(workflow):
    systems = workflow.config["speechglue"]["systems"]
    for step in (1000, 200):
        save_family("w2v_bert", folder := workflow.folder / f"run/checkpoint-{step}")
        edit_weights(folder, lambda weights, step=step: {name: each * step / 1000 for name, each in weights.items()})
    systems |= {"run": {"kind": "speech", "model": "run/checkpoint-*"}}
    systems |= {"deaf": {"kind": "speech", "model": "spectrum.py:Spectrum", "options": {"daef": True}}}
    refused = workflow.run(check=False)
    assert refused.returncode and "spectrum.py:Spectrum fails on one example: TypeError" in refused.stdout
    assert not list(workflow.results.glob("store/speechglue_*"))

    systems["deaf"]["options"] = {"deaf": True}
    assert re.search(r"Overall, mine scores highest", workflow.run().stdout)
    overall = read_output(workflow.results / "tables/speechglue_overall.csv").set_index("system")["value"]
    assert list(overall.index) == ["deaf", "mine", "run-checkpoint-200", "run-checkpoint-1000", "chance"]
    assert (overall["mine"], overall["deaf"]) == (100, 50)
    pairs = read_output(workflow.results / "tables/speechglue_pairs.csv").query("task == 'pitch' and other == 'mine'")
    assert (pairs["difference"].item(), pairs["p_adjusted"].item() < 0.001) == (-50, True)
    claims = read_output(workflow.results / "tables/claims.csv").dropna(subset="scope").set_index("scope")["verdict"]
    assert claims["mine alone, on pitch, against chance"] == "holds"
    assert claims["deaf alone, on pitch, against chance"] == "undecided"
    assert r"mine & speech & \textbf{\underline{100.0}}" in (workflow.results / "latex/speechglue.tex").read_text()
    assert (workflow.results / "figures/speechglue_checkpoints.pdf").is_file()

    workflow.config |= {"results": "second", "store": "results/store"}
    workflow.config["speechglue"]["systems"] = {"mine": systems["deaf"]}
    assert "speechglue_probe" not in workflow.run().stdout
    printed = workflow.speechrepro("compare", "results", "second", "--output", "differences.csv").stdout
    assert "speechglue.systems.mine.options.deaf: (not set) -> true" in printed
    assert "content of mine: " in printed
    assert re.search(r"pitch mine \(accuracy\) +100.00 +50.00 +-50.00 .* <0.001  other is lower", printed)
    row = read_output(workflow.folder / "differences.csv").iloc[0]
    assert [row["ci_low"], row["ci_high"]] == pytest.approx(pairs[["ci_low", "ci_high"]].iloc[0].tolist(), abs=1.5)

    predictions = workflow.folder / "second/predictions/pitch.csv"
    predictions.write_text(predictions.read_text().replace("17.wav", "other.wav"))
    assert "not paired: the dev examples differ" in workflow.speechrepro("compare", "results", "second").stdout
