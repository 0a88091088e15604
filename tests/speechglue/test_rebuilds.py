"""What each change rebuilds, by the work that is really done."""

import os
import shutil
from collections import Counter

import pytest

from speechrepro.core.fingerprint import PACKAGE, Source
from speechrepro.core.jobs import walk
from speechrepro.core.outputs import read_output
from speechrepro.core.study import Context
from speechrepro.speechglue.plan import plan_study


def run(lab):
    """The tables' bytes."""
    return {file.name: file.read_bytes() for file in (lab.run("speechglue") / "tables").iterdir()}


def made(lab):
    lab.run("speechglue")
    return {stage.removeprefix("speechglue_"): count for stage, count in lab.made.items()}


def once(stages):
    return dict.fromkeys(stages.split(), 1)


def run_afresh(lab):
    lab.config |= {"store": str(lab.folder / "new store"), "scratch": str(lab.folder / "new scratch")}
    return run(lab)


@pytest.fixture
def every_kind(lab, models):
    lab.settings["systems"] |= {
        "bert": {"kind": "text", "model": models["text"]},
        "fbank": {"kind": "fbank"},
        "phonemes": {"kind": "phonemes"},
    }
    return lab


def test_the_tables_hold_every_system(every_kind):
    every_kind.settings["tasks"] = ["stsb"]
    tables = {file.stem: read_output(file) for file in (every_kind.run("speechglue") / "tables").iterdir()}
    scores = tables["speechglue"].set_index(["system", "metric"])
    defined = scores.value.notna().groupby("system").sum().to_dict()
    assert defined == {"chance": 0} | dict.fromkeys(every_kind.settings["systems"], 2)
    assert scores.loc["mine", "pearson"][["kind", "headline", "seeds", "examples"]].tolist() == ["speech", True, 2, 4]
    assert tables["speechglue_layers"].groupby("system").weight.sum().tolist() == pytest.approx([1, 1])
    assert tables["speechglue_pooled"].layer.tolist() == [0, 1, 2] * 4
    assert tables["speechglue_data"].hours.between(1 / 3600, 20 / 3600).all()
    facts = tables["speechglue_provenance"].set_index("item").value
    assert (facts["synthetic"], facts["stsb synthesis device"], facts["stsb probe device"]) == ("false", "cpu", "cpu")
    assert facts["stsb encoder arithmetic"] in (
        "float32: bert, fbank, phonemes; int16: mine",
        "float32: bert, fbank, mine, phonemes",
    )


def test_key_order_and_cache_settings_rebuild_nothing(every_kind):
    run(every_kind)
    settings = every_kind.settings | {"systems": dict(reversed(every_kind.settings["systems"].items()))}
    every_kind.config["speechglue"] = dict(reversed(settings.items())) | {"cache": {"budget_gb": 0}}
    assert made(every_kind) == {}


@pytest.mark.parametrize("change", [{"seeds": [1, 2, 3]}, {"learning_rate": 0.5}, {"steps": 6}])
def test_probe_settings_rebuild_probes_and_not_audio_or_features(lab, change):
    run(lab)
    lab.settings["probe"] |= change
    assert made(lab) == once("probe tabulate")


def test_one_more_encoder_or_task_adds_its_own_jobs(lab, models):
    run(lab)
    lab.settings["systems"]["untrained"] = {"kind": "random", "model": models["speech"]}
    assert made(lab) == once("encode probe pool tabulate")
    del lab.settings["systems"]["untrained"]
    lab.settings["tasks"].insert(0, "stsb")
    assert made(lab) == once("prepare synthesize measure encode probe pool tabulate")
    assert lab.items == {"speechglue_encode": 14}  # the first task spoke its sentences


def test_tasks_do_not_depend_on_each_other(lab):
    lab.settings["tasks"] = ["mnli", "stsb"]
    for job in walk([lab.plan("speechglue").tables])[1:]:
        assert {each.label.split()[0] for each in job.upstream()} <= {job.label.split()[0]}


def test_a_larger_limit_speaks_and_encodes_only_what_is_new(every_kind, voice):
    every_kind.settings["limit"] = {"train": 3}
    run(every_kind)
    first = len(voice.spoken)
    every_kind.settings["limit"] = {"train": 10}
    grown = run(every_kind)
    assert every_kind.items == {"speechglue_synthesize": 14 - first, "speechglue_encode": 2 * 7}
    assert len(voice.spoken) == len(set(voice.spoken)) == 14
    assert grown == run_afresh(every_kind)


def test_two_results_folders_on_one_store_speak_each_sentence_once(lab, voice):
    lab.config["store"] = str(lab.folder / "shared")
    run(lab)
    lab.config["results"], lab.settings["limit"] = str(lab.folder / "other"), {"train": 5}
    assert made(lab)["probe"] == 1
    assert (lab.items, len(voice.spoken)) == ({}, 14)


def test_renaming_a_system_needs_neither_speech_nor_frames(lab):
    lab.settings |= {"recognizer": "openai/whisper-tiny", "recognizer_sample": 1, "tasks": ["stsb"]}
    before = run(lab)
    shutil.rmtree(lab.results / "store/speechglue_synthesize")
    shutil.rmtree(lab.folder / "scratch")
    assert made(lab) == {}
    lab.settings["systems"]["renamed"] = lab.settings["systems"].pop("mine")
    assert made(lab) == once("tabulate")
    assert run(lab) == {name: text.replace(b"mine", b"renamed") for name, text in before.items()}


def test_with_and_without_a_cache_the_tables_are_the_same(every_kind):
    every_kind.settings["tasks"] = ["stsb"]  # correlations show the smallest difference
    cached = run(every_kind)
    every_kind.settings["cache"] = {"budget_gb": 0}
    assert run_afresh(every_kind) == cached
    read = every_kind.plan("speechglue").tables.inputs
    assert not any(job.upstream("frames") for job in read["probes"].values())
    assert all(job.inputs["frames"].settings["means"] for job in read["pooled"].values())


def test_a_glue_file_replaced_by_an_older_one_is_noticed(lab):
    before, file = run(lab), lab.folder / "glue/MNLI/dev_matched.tsv"
    file.write_text(file.read_text().replace("red", "tan"))
    os.utime(file, (1, 1))
    after = run(lab)
    assert lab.items == {"speechglue_synthesize": 1, "speechglue_encode": 1}
    assert before != after == run_afresh(lab)


def test_a_model_or_voice_replaced_by_an_older_one_is_noticed(lab, save_encoder):
    lab.settings["systems"]["mine"]["model"] = save_encoder(lab.folder / "model")
    before = run(lab)
    save_encoder(lab.folder / "model", seed=1)
    os.utime(lab.folder / "model/model.safetensors", (1, 1))
    assert made(lab) == once("encode probe pool tabulate")
    assert run(lab) != before
    (lab.folder / "voice.onnx").write_text("another")
    os.utime(lab.folder / "voice.onnx", (1, 1))
    assert made(lab) == once("synthesize measure encode probe pool tabulate")
    assert lab.items == {"speechglue_synthesize": 14, "speechglue_encode": 14}


SPEECH = "encode:mine probe:mine pool:mine"


def jobs_left(context):
    return walk([plan_study(context).tables], skip=lambda job: context.stores.result(job).record())


def test_an_edit_rebuilds_what_computes_with_it(every_kind):
    run(every_kind)
    copy = shutil.copytree(PACKAGE, every_kind.folder / "speechrepro", ignore=shutil.ignore_patterns("__pycache__"))
    edit = "\nif True:\n    EDITED = 1\n"  # counts for all that uses the module
    for module, addition, expected in (
        ("speechglue/text.py", "# A comment.\n", ""),
        ("speechglue/costs.py", edit, ""),
        ("speechglue/scoring.py", edit, "tabulate"),
        ("speechglue/pooled.py", edit, "pool:mine pool:bert tabulate"),
        ("speechglue/probe.py", edit, "probe:mine probe:bert probe:fbank probe:phonemes tabulate"),
        ("models/encoders/wav2vec.py", edit, f"{SPEECH} tabulate"),
        ("models/kernels/integer.py", edit, f"{SPEECH} tabulate"),
        ("models/encoders/fbank.py", edit, "probe:fbank tabulate"),
        ("models/voices/coqui.py", edit, ""),
        ("models/voices/piper.py", edit, f"synthesize measure {SPEECH} probe:fbank probe:phonemes tabulate"),
    ):
        source = (copy / module).read_text()
        (copy / module).write_text(source + addition)
        left = jobs_left(Context(every_kind.context().config, Source(copy)))
        names = [":".join([job.stage.name.removeprefix("speechglue_"), *job.label.split()[1:]]) for job in left]
        assert Counter(names) == Counter(expected.split()), module
        (copy / module).write_text(source)
