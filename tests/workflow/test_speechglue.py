"""SpeechGLUE through Snakemake, with a real voice and a small untrained encoder."""

import copy
import shutil

import pandas as pd
import pytest
import transformers

from speechrepro.core.outputs import read_output

TARGET = ["speechglue"]
PAIRS = [("A cat.", "A dog."), ("Go on!", "Stop."), ("It is 5.", "It is."), ("Yes.", "No.")]
TABLES = {"speechglue_tabulate": 1}


def write_glue(folder):
    for name, column, labels in (("STS-B", "score", (0.5, 1, 4, 5)), ("WNLI", "label", (0, 1, 1, 0))):
        (folder / name).mkdir(parents=True)
        rows = "".join(f"{first}\t{second}\t{label}\n" for (first, second), label in zip(PAIRS, labels, strict=True))
        for split in ("train", "dev"):
            (folder / name / f"{split}.tsv").write_text(f"sentence1\tsentence2\t{column}\n{rows}")


@pytest.fixture(scope="module")
def finished(tmp_path_factory, make_workflow, root):
    """A finished run of a copy of the project, so that tests can edit its source."""
    folder = tmp_path_factory.mktemp("speechglue")
    for name in ("src", "rules", "scripts", "config", "envs"):
        shutil.copytree(root / name, folder / "project" / name, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(root / "Snakefile", folder / "project")
    write_glue(folder / "glue")
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
    config = transformers.WavLMConfig(conv_dim=(8,) * 7, num_conv_pos_embedding_groups=2, **sizes)
    transformers.WavLMModel(config).save_pretrained(folder / "my model")
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(folder / "my model")
    workflow = make_workflow(folder, ["speechglue"], root=folder / "project")
    systems = {"mine": {"kind": "speech", "model": "my model"}, "phonemes": {"kind": "phonemes"}}
    workflow.config["speechglue"] |= {"glue": "glue", "tasks": ["stsb"], "systems": systems, "recognizer": None}
    workflow.run(targets=TARGET)
    return workflow


@pytest.fixture
def workflow(finished):
    own = copy.copy(finished)
    own.config = copy.deepcopy(finished.config)
    return own


def table(workflow, name=""):
    return read_output(workflow.results / f"tables/speechglue{name}.csv")


def test_the_tables_hold_every_system(workflow):
    scores = table(workflow).set_index(["system", "metric"])
    assert scores.value.notna().groupby("system").sum().to_dict() == {"chance": 0, "mine": 2, "phonemes": 2}
    assert scores.loc["mine", "pearson"][["kind", "headline", "seeds", "examples"]].tolist() == ["speech", True, 2, 4]
    assert table(workflow, "_layers").weight.sum() == pytest.approx(1)
    assert table(workflow, "_pooled").layer.tolist() == [0, 1, 2] * 2
    assert table(workflow, "_data").hours.between(2 / 3600, 20 / 3600).all()
    assert table(workflow, "_provenance").set_index("item").value["synthetic"] == "false"


def test_key_order_and_threads_rebuild_nothing(workflow):
    settings = workflow.config["speechglue"]
    workflow.config["speechglue"] = dict(
        reversed((settings | {"systems": dict(reversed(settings["systems"].items()))}).items())
    )
    assert workflow.planned("--set-threads", "speechglue_probe=2", targets=TARGET) == {}


@pytest.mark.parametrize("change", [{"seeds": [1, 2, 3]}, {"learning_rate": 0.5}, {"steps": 6}])
def test_probe_settings_rebuild_probes_and_not_audio_or_features(workflow, change):
    workflow.config["speechglue"]["probe"] |= change
    assert workflow.planned(targets=TARGET) == {"speechglue_probe": 2} | TABLES


def test_one_more_encoder_or_task_adds_its_own_jobs(workflow):
    settings = workflow.config["speechglue"]
    encoder = {"speechglue_encode": 1, "speechglue_probe": 1, "speechglue_pool": 1} | TABLES
    settings["systems"]["untrained"] = {"kind": "random", "model": "my model"}
    assert workflow.planned(targets=TARGET) == encoder
    del settings["systems"]["untrained"]
    settings["tasks"].insert(0, "wnli")
    task = {"speechglue_prepare": 1, "speechglue_synthesize": 1, "speechglue_probe": 2}
    assert workflow.planned(targets=TARGET) == encoder | task


@pytest.mark.parametrize(
    ("module", "addition", "rules"),
    [
        ("speechglue/text.py", "# A comment.\n", ""),
        ("speechglue/metrics.py", "EDITED = 1\n", "tabulate"),
        ("speechglue/probe.py", "EDITED = 1\n", "probe tabulate"),
        ("models/wav2vec.py", "EDITED = 1\n", "encode probe pool tabulate"),
    ],
)
def test_an_edit_rebuilds_the_rules_that_import_it(workflow, module, addition, rules):
    path = workflow.root / "src/speechrepro" / module
    source = path.read_text()
    try:
        path.write_text(source + addition)
        assert set(workflow.planned(targets=TARGET)) == {f"speechglue_{rule}" for rule in rules.split()}
    finally:
        path.write_text(source)


def test_a_chain_of_on_the_fly_jobs_gives_the_same_scores(workflow, finished):
    workflow.results = workflow.folder / "chained"
    workflow.config |= {"results": "chained"}
    workflow.config["speechglue"] |= {"cache": {"budget_gb": 0}, "probes": ["weighted"]}
    del workflow.config["speechglue"]["systems"]["phonemes"]
    costs = workflow.root / "src/speechrepro/speechglue/costs.py"
    source = costs.read_text()
    try:
        costs.write_text(
            source + "CPU = Rates(CPU.flops, CPU.cache_bytes, 4 / 10_000, CPU.speech_seconds)\n"
        )  # slow steps
        planned = workflow.planned(targets=TARGET)
        workflow.run(targets=TARGET)
    finally:
        costs.write_text(source)
    assert (planned["speechglue_encode"], planned["speechglue_probe"]) == (0, 2)
    pd.testing.assert_frame_equal(
        table(workflow), table(finished).query("system != 'phonemes'").reset_index(drop=True), atol=0.01
    )
