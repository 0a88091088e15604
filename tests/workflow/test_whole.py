"""One tiny real run of all three studies, and what follows from it."""

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from collections import Counter
from pathlib import Path

import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

from speechrepro.core.files import read_json
from speechrepro.core.fingerprint import Source
from speechrepro.core.outputs import read_output, write_table
from speechrepro.report.results import Results
from speechrepro.speechglue.plan import PROBE
from speechrepro.studies import write_page

COMMAND = Path(sys.executable).with_name("speechrepro")
REPORT_RULES = {"report_compare", "report_provenance", "report_page"}
TABLE_RULES = {"speechglue_tabulate", "retrieval_tables", "transcription_score"}
MARKUP = r"<script>alert(1)</script><img src=x> $\frac{a$ \input{b}"


@pytest.fixture(scope="module")
def finished(tmp_path_factory, make_workflow, copy_project):
    """Runs a copy of the project, so that tests can edit its source, with the hub offline after `download`."""
    workflow = make_workflow(
        tmp_path_factory.mktemp("con acentos é"), root=copy_project(tmp_path_factory.mktemp("copy"))
    )
    workflow.run(targets=["download"])
    workflow.printed = workflow.run(env={"HF_HUB_OFFLINE": "1"}).stdout
    return workflow


@pytest.fixture
def edit(finished):
    """Change a file of the project for one test, and then restore it and its date."""
    saved = []

    def edit(name, change):
        file = finished.root / name
        saved.append((file, file.read_bytes(), file.stat()))
        file.write_text(change(file.read_text()))

    yield edit
    for file, content, status in reversed(saved):
        file.write_bytes(content)
        os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))


def speechrepro(*arguments, folder):
    return subprocess.run([COMMAND, *arguments], cwd=folder, capture_output=True, text=True)


def test_a_run_ends_in_a_report_and_synthetic_data_matches_nothing(finished):
    assert f"The report is {finished.results / 'report.html'}" in finished.printed
    assert "The data is synthetic" in (finished.results / "report.html").read_text()
    comparison = read_output(finished.results / "tables/comparison.csv")
    assert len(comparison) == 13  # SpeechGLUE's, since the config names none of the retrieval paper's corpora
    assert set(comparison["verdict"]) == {"not comparable", "not run"}
    assert (finished.results / "figures/retrieval_figure_2.pdf").read_bytes().startswith(b"%PDF")
    assert r"\begin{tabular}" in (finished.results / "latex/speechglue.tex").read_text()
    checked = speechrepro("check", folder=finished.folder)
    assert checked.returncode == 0
    assert "No result is comparable" in checked.stdout
    recorded = set(read_output(finished.results / "tables/provenance.csv")["item"])
    assert {"commit", "processor", "torch", "https://huggingface.co/openai/whisper-tiny"} <= recorded


def costly(planned):
    return set(planned) - REPORT_RULES


def test_nothing_is_redone_for_comments_messages_env_files_or_a_reinstall(finished, edit, monkeypatch):
    assert "Nothing to be done" in finished.run().stdout
    edit("src/speechrepro/core/audio/reading.py", lambda text: text.replace("The one way", "A way") + "\n# a comment\n")
    for file in (*finished.root.glob("scripts/*.py"), *finished.root.glob("envs/*"), *finished.root.glob("rules/*")):
        edit(file, lambda text: "# edited\n" + text)
    reordered = {k: dict(reversed(v.items())) if isinstance(v, dict) else v for k, v in finished.config.items()}
    monkeypatch.setattr(finished, "config", dict(reversed(reordered.items())))
    resources = ["speechglue_probe:mem_mb=9000", "speechglue_probe:slurm_partition=other"]
    assert not finished.planned("--set-threads", "retrieval_embed=3", "--set-resources", *resources)
    edit("src/speechrepro/core/audio/reading.py", lambda text: text.replace("holds no sound", "is silent"))
    assert costly(finished.planned()) <= TABLE_RULES


def test_a_pulled_refactor_keeps_the_work_that_the_same_edit_made_locally_redoes(finished, edit):
    edit("src/speechrepro/speechglue/probe.py", lambda text: text.replace("HIDDEN", "UNITS"))
    assert costly(finished.planned()) == {"speechglue_probe", "speechglue_tabulate"}
    refactored = Source(finished.root / "src/speechrepro").fingerprint(PROBE.function)
    edit("src/speechrepro/fingerprints.json", lambda text: json.dumps(json.loads(text) | {PROBE.name: refactored}))
    assert costly(finished.planned()) <= TABLE_RULES
    edit("src/speechrepro/speechglue/plan.py", lambda text: re.sub(r"(?m)^(PROBE = .*version=)", r"\g<1>9", text))
    assert costly(finished.planned()) == {"speechglue_probe", "speechglue_tabulate"}


def test_a_moved_folder_with_other_resources_redoes_no_costly_work(finished, make_workflow, tmp_path):
    moved = make_workflow(tmp_path)  # on the checkout's own source, with no .snakemake/ and no scratch
    moved.results = shutil.copytree(finished.results, tmp_path / "elsewhere", copy_function=shutil.copyfile)
    moved.config |= {"results": "elsewhere", "device": "cuda", "longest_job_minutes": 10}
    moved.run()
    redone = stored(moved.results) - stored(finished.results)
    assert "report_page" in redone
    assert costly(redone) <= TABLE_RULES
    shutil.rmtree(moved.results / "store")
    assert "rank" in moved.speechrepro("search", "elsewhere", "f020-00", "pitch=higher").stdout


def stored(results):
    return Counter(record.parents[1].name for record in results.glob("store/*/*/result.json"))


def test_two_results_folders_with_one_store_speak_each_sentence_once(finished, make_workflow, tmp_path):
    def spoken():
        return sum(read_json(file)["items made"] for file in tmp_path.glob("lab/speechglue_synthesize/*/result.json"))

    shutil.copytree(finished.results / "store", tmp_path / "lab")
    other = make_workflow(tmp_path, ["speechglue"])
    other.config["store"] = "lab"
    assert not costly(other.planned())
    assert spoken() == 8 + 4
    other.config["speechglue"] |= {"limit": {"train": 10, "dev": 4}, "recognizer": None}
    other.config["speechglue"] |= {"systems": {"phonemes": {"kind": "phonemes"}}}
    other.run(targets=["speechglue"])
    assert spoken() == 10 + 4


def test_a_published_figure_rebuilds_the_comparison_and_the_report(finished, edit):
    edit("config/published/speechglue.csv", lambda text: text.replace("50.9", "51.9"))
    assert set(finished.planned()) == {"report_compare", "report_page"}


def test_a_local_edit_redoes_the_stages_that_compute_with_it_and_what_follows(finished, edit):
    edit("src/speechrepro/report/page.html", lambda text: text.replace("Did the", "Do the"))
    assert set(finished.planned()) == {"report_page"}
    edit("src/speechrepro/transcription/spellings.csv", lambda text: text + "\n")
    assert set(finished.planned()) == {"transcription_score", *REPORT_RULES}
    edit("src/speechrepro/models/recognizers/search.py", lambda text: text.replace("HOPELESS = 1.5", "HOPELESS = 2"))
    decoding = {"transcription_decode", "speechglue_recognize", "speechglue_tabulate"}
    assert set(finished.planned()) == {"transcription_score", *decoding, *REPORT_RULES}


def test_snakemakes_own_report(finished):
    finished.run("--report", "own.zip")
    assert any(name.endswith("comparison.csv") for name in zipfile.ZipFile(finished.folder / "own.zip").namelist())


def test_the_page_opens_offline_and_users_text_stays_text(finished, tmp_path):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("no chromium on PATH")
    tables = shutil.copytree(finished.results / "tables", tmp_path / "tables")
    for name in ("transcription", "recordings", "transcription_alignments"):
        rows = read_output(tables / f"{name}.csv").assign(model=MARKUP)
        write_table(rows.assign(reference=MARKUP, hypothesis=MARKUP), tables / f"{name}.csv")
    page_file = tmp_path / "report.html"
    write_page(Results(sorted(tables.iterdir())), tmp_path, [])
    assert r"\input{" not in (tmp_path / "latex/transcription.tex").read_text()
    events = []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(viewport={"width": 380, "height": 800})
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda what: events.append(what))
        page.on("request", lambda request: request.url.startswith("data:") or events.append(request.url))
        page.goto(page_file.as_uri())
        assert MARKUP in page.locator(".lyrics p").first.inner_text()
        assert page.evaluate("document.images.length > 3 && [...document.images].every(image => image.naturalWidth)")
        assert page.evaluate("document.documentElement.scrollWidth") <= 380
    assert events == [page_file.as_uri()]


def test_the_papers_config_plans_with_no_data_and_no_torch(root, tmp_path):
    program = "import sys; sys.modules['torch'] = sys.modules['numba'] = None; from snakemake.cli import main; main()"
    command = [sys.executable, "-c", program, "--snakefile", root / "Snakefile"]
    done = subprocess.run([*command, "-n", "--quiet", "rules"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert 100 < int(re.search(r"total +(\d+)", done.stdout)[1]) <= 5000
    assert [len(re.findall(f"^.*{key}", done.stderr, re.MULTILINE)) for key in ("msp_podcast.root", "n.sheet")] == [
        1,
        1,
    ]
    for config in ("config.yaml", "demo.yaml"):
        lint = [*command, "--lint", "--configfile", root / "config" / config]
        linted = subprocess.run(lint, cwd=tmp_path, capture_output=True, text=True)
        assert linted.returncode == 0, linted.stderr


def test_a_misspelt_key_stops_at_once(make_workflow, tmp_path):
    workflow = make_workflow(tmp_path)
    workflow.config["retrieval"]["budgts"] = [1]
    done = workflow.run(check=False)
    assert done.returncode != 0
    assert "unknown key `retrieval.budgts`; did you mean `budgets`?" in done.stdout
    assert "Traceback" not in done.stdout


def test_init_plan_and_run_in_an_empty_folder(tmp_path):
    assert speechrepro("init", folder=tmp_path).returncode == 0
    assert "exists already" in speechrepro("init", folder=tmp_path).stderr
    assert (tmp_path / "slurm/config.yaml").exists()
    plan = speechrepro("plan", "config.yaml", folder=tmp_path).stdout
    assert re.search(r"^speechglue +[1-9]\d\d+ +~", plan, re.MULTILINE)
    assert all(
        words in plan for words in ("estimates", "MSP-Podcast is licensed", "huggingface.co/microsoft/wavlm-base")
    )
    (tmp_path / "config.yaml").write_text("transcription:\n")
    assert speechrepro("run", "config.yaml", folder=tmp_path).returncode == 0
    assert set(pd.read_csv(tmp_path / "results/papers/tables/comparison.csv")["verdict"]) == {"not run"}
    assert "Left out" in (tmp_path / "results/papers/report.html").read_text()
