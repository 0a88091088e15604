"""The whole retrieval study, on generated corpora in the real layouts and a small random encoder."""

import copy
import re

import pandas as pd
import pytest

from speechrepro.retrieval.bootstrap import NO_GAIN
from tests.retrieval.layouts import Layouts, small_encoder

ONE_EPOCH = {"widths": [16], "rates": [0.003], "epochs": [1]}


def table(folder, name):
    return pd.read_csv(folder / f"tables/{name}.csv", dtype=str, keep_default_na=False)


@pytest.fixture(scope="module")
def encoders(tmp_path_factory):
    folder = str(small_encoder(tmp_path_factory.mktemp("wavlm")))
    return {"speaker_encoder": {"model": folder, "layer": 1}, "attribute_encoder": {"model": folder}}


@pytest.fixture(scope="module")
def run(make_lab):
    def run_study(folder, config):
        lab = make_lab(folder, [])
        lab.config |= config
        return lab.run("retrieval")

    return run_study


@pytest.fixture(scope="module")
def real_layouts(tmp_path_factory, encoders, run):
    folder = tmp_path_factory.mktemp("layouts")
    layouts, small = Layouts(folder), encoders | {"panel": {"speakers": 20, "utterances": 5}, "seeds": [1, 2]}
    corpora = {
        "msp_podcast": layouts.msp_podcast(speakers=21, utterances=6, old=True) | small | {"resplits": [1, 2]},
        "libritts_p": layouts.libritts_p(speakers=60, utterances=5) | small,
    }
    config = {"retrieval": {"corpora": corpora, "selection": ONE_EPOCH}}
    return run(folder, config), config


@pytest.mark.parametrize(("name", "values"), [("retrieval", 3), ("relations", 1)])
def test_every_published_row_has_a_row(name, values, real_layouts, root):
    published = pd.read_csv(root / f"config/published/{name}.csv", dtype=str, keep_default_na=False)
    keys = list(published.columns[:-values])
    ours = published[keys].merge(table(real_layouts[0], name), on=keys, validate="one_to_one")
    assert len(ours) == len(published)
    for row in ours[ours.value == ""].itertuples():
        assert (row.experiment, row.note) in (("budgets", "too small to select on"), ("priors", NO_GAIN))


def test_generated_corpora_depart_from_the_paper(real_layouts):
    departures = table(real_layouts[0], "retrieval_departures")
    found = set(zip(departures.corpus, departures.stage, departures.setting, strict=True))
    assert found >= {
        ("msp_podcast", "panel", "labelled utterances"),
        ("libritts_p", "panel", "metadata SHA-256"),
        ("libritts_p", "encoders", "attribute encoder"),
        ("msp_podcast", "composers", "epochs tried"),
    }


def test_the_newer_spelling_of_msp_podcast_gives_the_same_queries(real_layouts, tmp_path, run):
    config = copy.deepcopy(real_layouts[1])
    msp = config["retrieval"]["corpora"]["msp_podcast"] | Layouts(tmp_path).msp_podcast(speakers=21, utterances=6)
    config["retrieval"] |= {"corpora": {"msp_podcast": msp | {"resplits": [1]}}, "experiments": ["scales"]}
    counts = [
        table(folder, "retrieval").query("corpus == 'msp_podcast' and metric == 'count'")
        for folder in (run(tmp_path, config), real_layouts[0])
    ]
    assert counts[0].value.tolist() == counts[1].value.tolist()


def test_the_recipe_for_a_composer_trains_and_reports_it_alone(make_workflow, copy_project, encoders, root, tmp_path):
    """Follows docs/retrieval.md to the letter, through Snakemake."""
    project = copy_project(tmp_path / "project")
    workflow = make_workflow(tmp_path, [], project)
    corpus = Layouts(tmp_path).table(speakers=18, utterances=6) | encoders | {"panel": {"speakers": 6, "utterances": 6}}
    workflow.config["retrieval"] = {"experiments": ["composers"], "selection": ONE_EPOCH, "corpora": {"mine": corpus}}
    workflow.run(targets=["retrieval"])
    before = table(workflow.results, "retrieval")

    module, line = re.findall(r"```python\n(.*?)```", (root / "docs/retrieval.md").read_text(), re.DOTALL)
    composers = project / "src/speechrepro/retrieval/composers"
    (composers / "mlp.py").write_text(module)
    registry = (composers / "__init__.py").read_text()
    (composers / "__init__.py").write_text(registry.replace('"deepsets_r": Entry', f'{line}"deepsets_r": Entry'))
    planned = workflow.planned(targets=["retrieval"])
    assert {rule: jobs for rule, jobs in planned.items() if rule.startswith("retrieval_")} == {
        "retrieval_select": 2,
        "retrieval_train": 2,
        "retrieval_tables": 1,
    }
    workflow.run()

    after = table(workflow.results, "retrieval")
    pd.testing.assert_frame_equal(after[after.composer != "mlp"].reset_index(drop=True), before)
    assert after[after.composer == "mlp"].value.astype(float).between(-100, 100).tolist() == [True] * 4
    assert {"sigmoid-mlp-1", "full_state-mlp-1"} <= set(table(workflow.results, "retrieval_selection").run)
    assert "MLP" in (workflow.results / "report.html").read_text()
    assert "MLP" in (workflow.results / "latex/retrieval_table_1.tex").read_text()
