"""One tiny real run of all three studies, and what follows from it."""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pandas as pd
import pytest
from playwright.sync_api import sync_playwright
from speechrepro.core.ownership import claim

from speechrepro.core.outputs import read_output, write_table
from speechrepro.report.page import write_report

COMMAND = Path(sys.executable).with_name("speechrepro")
REPORT_RULES = {"report_compare", "report_provenance", "report_page"}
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
    assert "not run {\\scriptsize (paper 5.28)}" in (finished.results / "latex/retrieval_figure_2.tex").read_text()
    comparison = read_output(finished.results / "tables/comparison.csv")
    assert len(comparison) == 171
    assert set(comparison["verdict"]) == {"not comparable", "not run"}
    assert (finished.results / "figures/retrieval_figure_2.pdf").read_bytes().startswith(b"%PDF")
    assert r"\begin{tabular}" in (finished.results / "latex/speechglue.tex").read_text()
    checked = speechrepro("check", folder=finished.folder)
    assert checked.returncode == 0
    assert "No figure is comparable" in checked.stdout
    recorded = set(read_output(finished.results / "tables/provenance.csv")["item"])
    assert {"commit", "processor", "torch", "https://huggingface.co/openai/whisper-tiny"} <= recorded


def test_nothing_is_rebuilt_for_a_comment_a_reordered_config_or_other_resources(finished, edit, monkeypatch):
    assert not finished.planned()
    edit("src/speechrepro/core/audio.py", lambda text: text.replace("The one way in", "A way in") + "\n# a comment\n")
    reordered = {k: dict(reversed(v.items())) if isinstance(v, dict) else v for k, v in finished.config.items()}
    monkeypatch.setattr(finished, "config", dict(reversed(reordered.items())))
    resources = ["speechglue_probe:mem_mb=9000", "speechglue_probe:slurm_partition=other"]
    assert not finished.planned("--set-threads", "retrieval_embed=3", "--set-resources", *resources)


def test_a_reinstall_neither_rebuilds_anything_nor_hides_what_is_stale(finished, edit):
    for script in finished.root.glob("scripts/**/*.py"):
        edit(script, lambda text: text)
    assert not finished.planned()
    edit("src/speechrepro/transcription/flags.py", lambda text: text + "\nCHANGED = True\n")
    assert "transcription_score" in finished.planned("--forcerun", "download_source")


def test_a_published_figure_rebuilds_the_comparison_and_the_report(finished, edit):
    edit("config/published/speechglue.csv", lambda text: text.replace("50.9", "51.9"))
    assert set(finished.planned()) == {"report_compare", "report_page"}


def test_a_modules_logic_rebuilds_the_rules_that_import_it_and_what_follows(finished, edit):
    edit("src/speechrepro/report/page.html", lambda text: text.replace("Did the", "Do the"))
    assert set(finished.planned()) == {"report_page"}
    edit("src/speechrepro/transcription/flags.py", lambda text: text + "\nCHANGED = True\n")
    assert set(finished.planned()) == {"transcription_score", *REPORT_RULES}
    edit("src/speechrepro/models/whisper_search.py", lambda text: text + "\nCHANGED = True\n")
    decoding = {"transcription_decode", "speechglue_recognize", "speechglue_tabulate"}
    assert set(finished.planned()) == {"transcription_score", *decoding, *REPORT_RULES}


def test_a_second_run_in_the_same_results_is_refused(finished, monkeypatch):
    monkeypatch.chdir(finished.folder)
    lock = claim("results", Path(".snakemake"))
    done = finished.run("--forcerun", "report_page", check=False)
    lock.release()
    assert done.returncode != 0
    assert "another run is using results" in done.stdout
    assert "Traceback" not in done.stdout
    assert (finished.results / "report.html").exists()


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
    write_report(sorted(tables.iterdir()), page_file, tmp_path / "figures", tmp_path / "latex", [])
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
