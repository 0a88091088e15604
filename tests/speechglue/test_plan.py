import sys
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from speechrepro.core.errors import InputError
from speechrepro.core.jobs import walk
from speechrepro.core.rates import ASSUMED, store_rates
from speechrepro.speechglue import paper
from speechrepro.speechglue.costs import share_cache
from speechrepro.speechglue.glue import OFFICIAL

WHOLE = {task: {split: {"used": used} for split, used in rows.items()} for task, (rows, _) in OFFICIAL.items()}
PIPER = {"backend": "piper", "model": "en_US-ljspeech-medium"}


@pytest.fixture
def papers(make_lab, tmp_path):
    lab = make_lab(tmp_path, [])
    lab.config |= {"downloads": str(tmp_path / "downloads"), "device": "auto"}
    return lab


@pytest.fixture
def plan(papers):
    def make(top=None, **settings):
        papers.config |= {**(top or {}), "speechglue": settings}
        return papers.plan("speechglue")

    return make


def departures(plan, counts=WHOLE):
    found = paper.departures(plan.tables.settings["config"], counts)
    return {(each.scope.get("task", ""), each.scope.get("system", ""), each.setting) for each in found}


def cached(plan):
    return {name: job.inputs["frames"] for name, job in plan.tables.inputs["probes"].items() if "frames" in job.inputs}


def test_the_papers_config_is_the_paper(plan):
    assert plan().tables.settings["config"]["systems"] == paper.SYSTEMS
    assert departures(plan()) == departures(plan(voice=PIPER)) == set()
    probes = plan().tables.inputs["probes"]
    assert [probes[f"{task}/wavlm-large"].settings["schedule"]["steps"] for task in ("mnli", "cola")] == [
        150_000,
        50_000,
    ]


def test_departures_fall_on_the_rows_that_they_bear_on(plan):
    systems = {
        "wavlm-base": {"kind": "speech", "model": "microsoft/wavlm-base-plus"},
        "renamed": {"kind": "text", "model": "google-bert/bert-base-uncased@main"},
    }
    run = plan(tasks=["rte"], systems=systems, voice=PIPER | {"model": "en_US-john-medium"}, probe={"steps": 9})
    assert departures(run, {"rte": {"train": {"used": 2000}, "dev": {"used": 277}}}) == {
        ("", "wavlm-base", "model"),
        ("", "wavlm-base", "voice"),
        *(("rte", name, setting) for name in systems for setting in ("train rows", "probe steps")),
    }
    assert departures(plan(), WHOLE | {"rte": WHOLE["rte"] | {"dev": {"used": 8}}}) == {("rte", "", "dev rows")}


@pytest.mark.parametrize("longest", [120, 240])
def test_long_training_is_a_chain_of_jobs_that_each_fit(plan, longest):
    tables = plan({"longest_job_minutes": longest}).tables
    for last in tables.inputs["probes"].values():
        chain = [last]
        while "earlier" in chain[-1].inputs:
            chain.append(chain[-1].inputs["earlier"])
        assert [job.part for job in reversed(chain)] == [*range(last.parts - 1), None]
    assert all(job.minutes("auto") <= longest + 10 for job in walk([tables]))  # the margin for starting up gets capped
    assert tables.inputs["probes"]["mnli/wavlm-large"].parts > 5
    assert sum(job.parts for job in tables.inputs["probes"].values()) < 2500


def test_on_cpus_the_paper_is_the_same_result_in_a_graph_of_modest_size(plan):
    on_gpus, on_cpus = plan().tables, plan({"device": "cpu", "longest_job_minutes": 30}).tables
    assert on_cpus.key == on_gpus.key
    assert len(walk([on_cpus])) < 4000


def test_the_cache_keeps_to_its_budget_and_a_new_system_evicts_nothing(plan, papers):
    large, base = ({"kind": "speech", "model": f"microsoft/wavlm-{size}"} for size in ("large", "base"))
    settings = {"tasks": ["cola", "mnli"], "cache": {"budget_gb": 80}}
    [(name, frames)] = cached(plan(systems={"large": large}, **settings)).items()
    assert name == "cola/large"
    assert frames.cost.disk_bytes / plan(tasks=["cola"]).speech_hours == pytest.approx(9.2e9, rel=0.01)
    assert list(cached(plan(systems={"large": large, "base": base}, **settings))) == ["cola/base"]
    papers.context().stores.items(frames).mkdir(parents=True)  # as when its first job has begun
    assert list(cached(plan(systems={"large": large, "base": base}, **settings))) == ["cola/large"]
    assert list(cached(plan(systems={"large": large, "again": large}, **settings))) == ["cola/again", "cola/large"]


@pytest.mark.parametrize(
    ("device", "rates", "expected"),
    [
        ("cuda", {"flops": 3e13}, ["cola/large"]),  # a Large frame is 51 kB or 0.7 GFLOP: even at 41 TFLOP/s
        ("cuda", {"flops": 5e13}, []),
        ("cuda", {"flops": 5e13, "cache_bytes": 6e9}, ["cola/large"]),
        ("cuda", {"flops": 1e13, "device_room": 1e11}, []),
        ("auto", {"flops": 4e14, "measured_on": "a GPU"}, []),
        ("auto", {"flops": 4e14}, ["cola/large"]),  # there may be no GPU
        ("cpu", {"flops": 4e14, "measured_on": "a GPU"}, ["cola/large"]),
    ],
)
def test_frames_are_cached_only_where_that_beats_recomputing(plan, tmp_path, device, rates, expected):
    store_rates(replace(ASSUMED["cuda"], layers=1e6, **rates), "cuda", file := tmp_path / "rates.json")
    systems = {"large": {"kind": "speech", "model": "microsoft/wavlm-large"}}
    assert list(cached(plan({"device": device, "rates": str(file)}, tasks=["cola"], systems=systems))) == expected


@given(st.lists(st.integers(1, 20)), st.integers(0, 60), st.randoms())
def test_a_plan_made_midway_shares_the_cache_as_the_first_did(sizes, budget, random):
    needs = dict(enumerate(sizes))
    granted = share_cache(needs, set(), budget, 15)
    assert sum(needs[key] for key in granted) <= budget
    assert share_cache(needs, {key for key in granted if random.random() < 0.5}, budget, 15) == granted


def test_every_problem_is_listed_at_once(plan, tmp_path):
    (tmp_path / "RTE").mkdir()
    (tmp_path / "RTE/train.tsv").write_text("sentence1\tlabel\n")
    systems = {"a": {"kind": "speech"}, "b": {"kind": "fbank", "seed": 1}, "c": {"kind": "text", "model": "bert"}}
    with pytest.raises(InputError) as caught:
        plan(glue=str(tmp_path), tasks=["rte"], systems=systems, voice={"backend": "piper"})
    expected = (
        "needs a `model`",
        "takes no `seed`",
        "`bert`",
        "no column sentence2",
        "dev.tsv: no such",
        "Piper voice",
    )
    assert all(part in problem for part, problem in zip(expected, caught.value.problems, strict=True))
    with pytest.raises(InputError, match="`data/glu` is not a folder"):
        plan(glue="data/glu")


@pytest.mark.parametrize(
    ("system", "files", "problem"),
    [
        ({"kind": "speech"}, {"config.json": '{"model_type": "hubert"}'}, "no preprocessor_config.json"),
        ({"kind": "speech"}, {"config.json": '{"model_type": "bert"}'}, "a bert model needs its audio preprocessor"),
        ({"kind": "speech"}, {"config.json": '{"model_type": '}, "not a JSON object"),
        ({"kind": "text"}, {"config.json": '{"model_type": "bert"}'}, "no tokenizer"),
        ({"kind": "speech"}, {"config.json": '{"model_type": "exhubert"}'}, "for retrieval only"),
        (
            {"kind": "random", "normalize": True},
            {"config.json": '{"model_type": "wavlm"}', "preprocessor_config.json": '{"sampling_rate": 8000}'},
            "has no `normalize` to set",
        ),
    ],
)
def test_an_unusable_model_folder_stops_the_plan(plan, tmp_path, system, files, problem):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=problem):
        plan(systems={"mine": system | {"model": str(tmp_path)}})


@pytest.mark.parametrize(
    ("backend", "model", "names"),
    [("piper", "mine.onnx", ["mine.onnx", "mine.onnx.json"]), ("coqui", "", ["run/best.pth", "run/config.json"])],
)
def test_speech_depends_on_a_voices_two_files_and_not_on_their_neighbours(plan, tmp_path, backend, model, names):
    voice, files = {"backend": backend, "model": str(tmp_path / model)}, [tmp_path / name for name in names]
    files[0].parent.mkdir(exist_ok=True)
    files[0].touch()
    with pytest.raises(InputError, match="must hold"):
        plan(voice=voice)
    files[1].touch()
    (tmp_path / "notes.txt").touch()
    speech = plan(voice=voice).tables.inputs["measures"]["rte"].inputs["speech"]
    assert [path for each in speech.outside_inputs for path, _, _ in each.files] == list(map(str, files))


def test_whisper_is_given_time_for_its_whole_window(plan):
    models = {"whisper": "openai/whisper-small", "wavlm": "microsoft/wavlm-base"}
    systems = {name: {"kind": "speech", "model": model} for name, model in models.items()}
    whisper, wavlm = (cached(plan(tasks=["cola"], systems=systems))[f"cola/{name}"] for name in models)

    def seconds_of_speech(job):
        return (job.cost.cpu_seconds - 4 * job.cost.disk_bytes / 1e9) / job.settings["model"].flops_per_second

    assert seconds_of_speech(whisper) / seconds_of_speech(wavlm) == pytest.approx(30 / 2.74, rel=0.01)


def test_a_run_without_speech_names_no_recogniser(plan):
    tables = plan(systems={"bert": paper.SYSTEMS["bert-base"]}).tables
    assert tables.settings["config"]["recognizer"] is None
    assert not {"speechglue_synthesize", "speechglue_recognize"} & {job.stage.name for job in walk([tables])}


def test_the_extra_is_asked_for_only_when_coqui_will_speak(plan, monkeypatch):
    monkeypatch.setitem(sys.modules, "TTS", None)
    assert 'pip install ".[coqui]"' in plan().missing_packages[0]
    for other in (plan(voice=PIPER), plan(systems={"bert": paper.SYSTEMS["bert-base"]})):
        assert other.missing_packages == ()


def test_the_estimate_follows_the_config(plan):
    cola, both = plan(tasks=["cola"]), plan(tasks=["cola", "mnli"])
    assert 5 < cola.speech_hours < 10
    assert 1000 < both.speech_hours < 1500
    less, more = (
        sum(job.cost.gpu_seconds or 0 for job in walk([each.tables]) if job.part is None) for each in (cola, both)
    )
    assert more > 10 * less
