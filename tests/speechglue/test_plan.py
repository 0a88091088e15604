import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from speechrepro.core.config import load_config
from speechrepro.core.errors import InputError
from speechrepro.speechglue import paper
from speechrepro.speechglue.costs import share_cache
from speechrepro.speechglue.jobs import Jobs
from speechrepro.speechglue.plan import plan_study
from speechrepro.speechglue.sizes import OFFICIAL

WHOLE = {task: {split: {"used": used} for split, used in rows.items()} for task, (rows, _) in OFFICIAL.items()}
PIPER = {"backend": "piper", "model": "en_US-ljspeech-medium"}


@pytest.fixture
def plan(root, tmp_path):
    def make(top=None, **settings):
        given = {"scratch": str(tmp_path), **(top or {}), "speechglue": settings}
        return plan_study(load_config(given, root / "config"))

    return make


def departures(plan, counts=WHOLE):
    return {row[:3] for row in paper.departures(plan.settings, counts)}


def test_the_papers_config_is_the_paper(plan):
    assert plan().systems == paper.SYSTEMS
    assert departures(plan()) == departures(plan(voice=PIPER)) == set()
    assert plan().chain("mnli", "wavlm-large")[-1] == 150_000
    assert plan().chain("cola", "wavlm-large")[-1] == 50_000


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
    papers = plan({"longest_job_minutes": longest})
    jobs, count = Jobs(papers, lambda source: []), 0
    for task, system in papers.weighted:
        earlier = []
        for until in papers.chain(task, system):
            job = jobs.probe(SimpleNamespace(task=task, system=system, until=str(until)))
            assert job.inputs["earlier"] == earlier
            assert job.minutes <= longest + 10  # the margin for starting up is what gets capped
            earlier, count = [papers.paths.history(task, system, until)], count + 1
    assert len(papers.chain("mnli", "wavlm-large")) > 5
    assert count < 2500


def test_the_cache_keeps_to_its_budget_and_a_new_system_evicts_nothing(plan):
    large, base = ({"kind": "speech", "model": f"microsoft/wavlm-{size}"} for size in ("large", "base"))
    settings = {"tasks": ["cola", "mnli"], "cache": {"budget_gb": 80}}
    first = plan(systems={"large": large}, **settings)
    assert first.cached == {("cola", "large")}
    assert first.work["cola", "large"].cache_bytes() / first.sizes["cola"].seconds * 3600 == pytest.approx(
        9.2e9, rel=0.01
    )
    assert plan(systems={"large": large, "base": base}, **settings).cached == {("cola", "base")}
    (shard := Path(first.features("cola", "large")[0])).parent.mkdir(parents=True)  # as while its shard is being redone
    assert plan(systems={"large": large, "base": base}, **settings).cached == first.cached
    assert str(shard) not in plan({"results": "other"}, systems={"large": large}, **settings).features("cola", "large")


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
        "Piper voice",
        "`bert`",
        "no column sentence2",
        "dev.tsv: no such",
    )
    assert all(part in problem for part, problem in zip(expected, caught.value.problems, strict=True))
    with pytest.raises(InputError, match="`data/glu` is not a folder"):
        plan(glue="data/glu")


@pytest.mark.parametrize(
    ("system", "files", "problem"),
    [
        ({"kind": "speech"}, {"config.json": '{"model_type": "hubert"}'}, "no preprocessor_config.json"),
        ({"kind": "speech"}, {"config.json": '{"model_type": "bert"}'}, "a bert model is not one of"),
        ({"kind": "speech"}, {"config.json": '{"model_type": '}, "not a JSON object"),
        ({"kind": "text"}, {"config.json": '{"model_type": "bert"}'}, "no tokenizer"),
        (
            {"kind": "random", "normalize": True},
            {"config.json": '{"model_type": "wavlm"}', "preprocessor_config.json": '{"sampling_rate": 8000}'},
            "reads 8000 Hz",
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
    job = Jobs(plan(voice=voice), lambda source: source.files()).synthesize(SimpleNamespace(task="rte", part="0"))
    assert job.inputs["voice"] == list(map(str, files))


def test_whisper_is_given_time_for_its_whole_window(plan):
    models = {"whisper": "openai/whisper-small", "wavlm": "microsoft/wavlm-base"}
    both = plan(tasks=["cola"], systems={name: {"kind": "speech", "model": model} for name, model in models.items()})
    whisper, wavlm = (both.work["cola", name].encoding_seconds(both.rates, 1) for name in models)
    assert whisper / wavlm == pytest.approx(30 / 2.74, rel=0.01)


def test_a_run_without_speech_names_no_recogniser(plan):
    run = Jobs(plan(systems={"bert": paper.SYSTEMS["bert-base"]}), lambda source: []).tabulate(None).settings["run"]
    assert run["recognizer"] is None


def test_espeak_and_the_extra_are_asked_for_only_when_coqui_will_speak(plan, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setitem(sys.modules, "TTS", None)
    assert "espeak-ng" in plan().missing_programs[0]
    assert 'pip install ".[coqui]"' in plan().missing_packages[0]
    for other in (plan(voice=PIPER), plan(systems={"bert": paper.SYSTEMS["bert-base"]})):
        assert other.missing_programs == other.missing_packages == []


def test_the_estimate_follows_the_config(plan):
    cola, both = plan(tasks=["cola"]).estimate(), plan(tasks=["cola", "mnli"]).estimate()
    assert 5 < cola.speech_hours < 10
    assert 1000 < both.speech_hours < 1500
    assert both.gpu_hours > 10 * cola.gpu_hours
