"""The retrieval study through Snakemake, on generated corpora in the real layouts and a small random encoder."""

import argparse
import copy
import io
from pathlib import Path

import pandas as pd
import pytest
import torch
import transformers

from speechrepro.core.audio import read_audio, write_wav
from speechrepro.retrieval import search_cli
from speechrepro.retrieval.nap_tables import NO_GAIN
from tests.retrieval.layouts import Layouts

AFTER_EMBEDDING = {"calibrate": 1, "events": 1, "products": 1, "train": 2, "tables": 1}


def configured(make_workflow, folder, config):
    workflow = make_workflow(folder, [])
    workflow.config |= config
    return workflow


@pytest.fixture(scope="module")
def run(make_workflow):
    return lambda folder, config: configured(make_workflow, folder, config).run(targets=["retrieval"])


@pytest.fixture
def planned(make_workflow):
    def count(folder, config):
        jobs = configured(make_workflow, folder, config).planned(targets=["retrieval"])
        return {rule.removeprefix("retrieval_"): number for rule, number in jobs.items()}

    return count


def table(folder, name):
    return pd.read_csv(folder / f"results/tables/{name}.csv", dtype=str, keep_default_na=False)


@pytest.fixture(scope="module")
def encoders(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wavlm")
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "num_attention_heads": 2, "intermediate_size": 32, "conv_dim": [32] * 7}
    transformers.WavLMModel(transformers.WavLMConfig(num_hidden_layers=2, **sizes)).save_pretrained(folder)
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(folder)
    return {"speaker_encoder": {"model": str(folder), "layer": 1}, "attribute_encoder": {"model": str(folder)}}


@pytest.fixture(scope="module")
def real_layouts(tmp_path_factory, encoders, run):
    folder = tmp_path_factory.mktemp("layouts")
    layouts, small = Layouts(folder), encoders | {"panel": {"speakers": 20, "utterances": 5}, "seeds": [1, 2]}
    corpora = {
        "msp_podcast": layouts.msp_podcast(speakers=21, utterances=6, old=True) | small | {"resplits": [1, 2]},
        "libritts_p": layouts.libritts_p(speakers=60, utterances=5) | small,
    }
    config = {"retrieval": {"corpora": corpora, "selection": {"widths": [16], "rates": [0.003], "epochs": [1]}}}
    run(folder, config)
    return folder, config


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
    run(tmp_path, config)
    counts = [
        table(folder, "retrieval").query("corpus == 'msp_podcast' and metric == 'count'")
        for folder in (tmp_path, real_layouts[0])
    ]
    assert counts[0].value.tolist() == counts[1].value.tolist()


@pytest.fixture(scope="module")
def finished(tmp_path_factory, encoders, run):
    folder = tmp_path_factory.mktemp("table")
    corpus = Layouts(folder).table(speakers=18, utterances=6) | encoders | {"panel": {"speakers": 6, "utterances": 6}}
    study = {"experiments": ["budgets"], "budgets": [1], "selection": {"widths": [16], "epochs": [1]}}
    config = {"retrieval": study | {"corpora": {"mine": corpus}}}
    run(folder, config)
    return folder, config


@pytest.mark.parametrize(
    ("study", "corpus", "jobs"),
    [
        ({}, {}, {}),
        ({"budgets": [0.5, 1]}, {}, {"train": 2, "tables": 1}),
        ({"experiments": ["budgets", "matched"]}, {}, {"train": 1, "tables": 1}),
        ({}, {"seeds": [2026090404, 2026090405, 2026090406, 7]}, {"train": 2, "tables": 1}),
        (
            {},
            {"attributes": {"pitch": {"column": "f0", "threshold": 0.3}, "rate": {"column": "rate", "threshold": 0.2}}},
            AFTER_EMBEDDING,
        ),
        (
            {},
            {"attributes": {"rate": {"column": "rate", "threshold": 0.2}, "pitch": {"column": "f0", "threshold": 0.2}}},
            AFTER_EMBEDDING,
        ),
    ],
    ids=["key order", "budget", "experiment", "seed", "threshold", "attribute order"],
)
def test_only_stale_outputs_rebuild(study, corpus, jobs, finished, planned):
    folder, config = finished
    mine = dict(reversed((config["retrieval"]["corpora"]["mine"] | corpus).items()))
    assert planned(folder, {"retrieval": config["retrieval"] | study | {"corpora": {"mine": mine}}}) == jobs


def test_another_encoder_runs_only_its_own_jobs(finished, planned):
    folder, config = finished[0], copy.deepcopy(finished[1])
    corpora = config["retrieval"]["corpora"]
    corpora["other"] = corpora["mine"] | {"attribute_encoder": corpora["mine"]["speaker_encoder"]}
    assert planned(folder, config) == AFTER_EMBEDDING | {"panel": 1, "embed": 1}


def test_an_audio_file_finds_what_its_utterance_finds(finished, capsys):
    folder, parser = finished[0], argparse.ArgumentParser()
    search_cli.add_arguments(parser)
    reference = pd.read_csv(folder / "results/retrieval/mine/panel.csv", dtype=str).iloc[0]
    found = []
    for asked in ([reference.utterance], [reference.path, "--pool", reference.pool]):
        line = [str(folder / "results"), asked[0], "speaker=different", "pitch=higher", "--csv", *asked[1:]]
        assert search_cli.run(parser.parse_args(line)) == 0
        found.append(pd.read_csv(io.StringIO(capsys.readouterr().out)))
    pd.testing.assert_frame_equal(*found, atol=1e-3)


def test_a_replaced_recording_is_embedded_alone(finished, run):
    folder, config = finished
    path = Path(pd.read_csv(folder / "results/retrieval/mine/panel.csv").path.iloc[-1])
    write_wav(read_audio(path) / 2, path)
    run(folder, config)
    (log,) = (folder / "results").glob("logs/retrieval_embed/mine/*")
    assert "embedding 1 of 108 recordings" in log.read_text()
