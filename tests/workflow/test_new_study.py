"""The fourth study of docs/extending.md. It is quick to run, so it also tests what all studies share."""

import os
import re
import shutil
import subprocess

import pandas as pd
import pytest
from filelock import FileLock

from speechrepro.core.files import read_json, write_text

REPORT = {"report_compare", "report_provenance", "report_page"}


@pytest.fixture(scope="module")
def project(tmp_path_factory, copy_project, root):
    project = copy_project(tmp_path_factory.mktemp("project"))
    files = re.findall(r"```\w+\n# (\S+)\n(.*?)```", (root / "docs/extending.md").read_text(), re.DOTALL)
    assert len(files) == 5
    for name, text in files:
        assert not (project / name).exists()
        write_text(text, project / name)
    registry = project / "src/speechrepro/studies.py"
    registry.write_text(registry.read_text().replace('"transcription")', '"transcription", "words")'))
    return project


@pytest.fixture(scope="module")
def first(project, tmp_path_factory, make_workflow):
    workflow = make_workflow(tmp_path_factory.mktemp("first"), [], project)
    workflow.config["words"] = {"text": "notes.txt"}
    (workflow.folder / "notes.txt").write_text("one two three")
    workflow.run()
    return workflow


@pytest.fixture
def workflow(first, tmp_path, make_workflow):
    """A finished run, moved without its .snakemake/."""
    shutil.copytree(first.folder, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".snakemake"))
    moved = make_workflow(tmp_path, [], first.root)
    moved.config = dict(first.config)
    return moved


def words(workflow):
    return pd.read_csv(workflow.results / "tables/words.csv")["value"].item()


def replace_by_an_older_file(workflow, text):
    (workflow.folder / "notes.txt").write_bytes(text)
    os.utime(workflow.folder / "notes.txt", (0, 0))


def test_it_is_reported_and_never_called_reproduced(workflow):
    assert words(workflow) == 3
    assert "Nothing to be done" in workflow.run().stdout
    assert "text: notes.txt" in read_json(workflow.results / "manifest.json")["config"]
    checked, page = workflow.speechrepro("check"), (workflow.results / "report.html").read_text()
    assert checked.returncode == 0
    assert "Words in a text. The study publishes no figures to compare with." in checked.stdout
    assert "How long is the text?" in page
    assert "Reproduces" not in checked.stdout + page


def test_old_tables_never_pass_for_those_of_a_failed_or_refused_run(workflow):
    def refuses():
        outcomes = [workflow.speechrepro(command) for command in ("check", "report")]
        return all(done.returncode == 2 and "has not finished" in done.stderr and not done.stdout for done in outcomes)

    replace_by_an_older_file(workflow, b"not text: \xff")
    assert "words_count" in workflow.planned()
    assert workflow.speechrepro("check").returncode == 0, "a dry run changes nothing"
    assert workflow.run(check=False).returncode == 1
    assert refuses()

    replace_by_an_older_file(workflow, b"one two three")
    assert "Nothing to be done" in workflow.run().stdout, "undoing an edit costs nothing"
    assert workflow.speechrepro("check").returncode == 0

    (workflow.folder / "broken.yaml").write_text("results: results  # here\nwords: [\n")
    assert "broken.yaml" in workflow.speechrepro("run", "broken.yaml").stderr
    assert refuses()
    workflow.run()

    workflow.config["words"] = {"text": "absent.txt"}
    assert "absent.txt: no such file" in workflow.run(check=False).stdout
    assert refuses()


def test_a_studys_target_publishes_its_tables_and_leaves_the_verdicts_unfinished(workflow):
    replace_by_an_older_file(workflow, b"one two three four")
    workflow.run(targets=["words"])
    assert words(workflow) == 4
    assert workflow.speechrepro("check").returncode == 2
    assert set(workflow.planned()) == REPORT
    workflow.run(targets=["results/report.html"])
    assert "<td>4</td>" in (workflow.results / "report.html").read_text()


def test_deleted_and_edited_outputs_come_back(workflow):
    page = (workflow.results / "report.html").read_bytes()
    (workflow.results / "report.html").unlink()
    (workflow.results / "tables/claims.csv").unlink()
    assert "claims.csv is missing" in workflow.speechrepro("check").stderr
    (workflow.results / "tables/words.csv").write_text("metric,value\nwords,99\n")
    next(workflow.results.glob("store/words_tables/*/tables/words.csv")).unlink()
    assert set(workflow.planned()) == {"words_tables"}
    workflow.run()
    assert (words(workflow), (workflow.results / "report.html").read_bytes()) == (3, page)
    assert workflow.speechrepro("check").returncode == 0


def test_the_report_is_rebuilt_from_the_tables_alone(workflow):
    page = (workflow.results / "report.html").read_bytes()
    shutil.rmtree(workflow.results / "store")
    for name in ("notes.txt", "results/report.html"):
        (workflow.folder / name).unlink()
    assert workflow.speechrepro("report", "results").returncode == 0
    assert (workflow.results / "report.html").read_bytes() == page
    (workflow.results / "tables/words.csv").write_text("metric,value\nwords,99\n")
    assert "words.csv has been edited" in workflow.speechrepro("report", "results").stderr
    assert "words.csv has been edited" in (workflow.results / "report.html").read_text()
    assert workflow.speechrepro("check").returncode == 2


def test_a_study_that_leaves_the_config_takes_its_tables_with_it(workflow):
    write_text("mine", workflow.results / "tables/notes.txt")
    workflow.config = {key: value for key, value in workflow.config.items() if key != "words"} | {"transcription": {}}
    workflow.run()
    left = {file.name for file in (workflow.results / "tables").iterdir()}
    assert left == {"comparison.csv", "claims.csv", "provenance.csv", "resources.csv", "notes.txt"}


def test_clean_removes_only_what_no_run_of_the_store_uses(workflow):
    def counts():
        return sorted(read_json(file) for file in workflow.folder.glob("lab/words_count/*/count.json"))

    for results, text in (("theirs", b"1 2"), ("results", b"1"), ("results", b"1 2"), ("results", b"1 2 3")):
        workflow.config |= {"results": results, "store": "lab"}
        replace_by_an_older_file(workflow, text)
        workflow.run(targets=["words"] if text != b"1 2 3" else [])
    replace_by_an_older_file(workflow, b"an edit that has not been run")
    listed = workflow.speechrepro("clean", "config.yaml")
    assert re.search(r" 1 in lab/words_count\n", listed.stdout), listed
    assert f"the run in {workflow.folder / 'theirs'} uses it" in listed.stdout
    assert counts() == [1, 2, 3]
    assert "Removed" in workflow.speechrepro("clean", "config.yaml", "--yes").stdout
    assert counts() == [2, 3]
    assert "speechrepro clean" in workflow.run("--delete-all-output", check=False).stdout
    replace_by_an_older_file(workflow, b"1 2 3")
    assert not workflow.planned()


def test_one_run_at_a_time_uses_a_results_folder(workflow):
    with FileLock(workflow.results / ".lock"):
        done, cleaned = workflow.run(check=False), workflow.speechrepro("clean", "config.yaml", "--yes")
    assert (done.returncode, cleaned.returncode) == (1, 2)
    assert "another run is using results" in done.stdout
    assert "Traceback" not in done.stdout
    assert workflow.speechrepro("check").returncode == 0


def test_cut_off_files_are_remade_or_named(workflow):
    def cut(*patterns):
        for file in (file for pattern in patterns for file in workflow.results.glob(pattern)):
            os.truncate(file, file.stat().st_size // 2)

    for name in ("tables/comparison.csv", "manifest.json"):
        cut(name)
        done = workflow.speechrepro("check")
        assert (done.returncode, f"{name} is cut off" in done.stderr) == (2, True), done.stderr
    cut("store/words_count/*/count.json", "store/words_tables/*/result.json", "store/runs/*.json", ".file-cache.json")
    workflow.run()
    assert (words(workflow), workflow.speechrepro("check").returncode) == (3, 0)
    (workflow.results / "revisions.json").write_text('{"cut')
    printed = workflow.run(check=False).stdout
    assert "revisions.json is cut off or damaged" in printed
    assert "Traceback" not in printed


def test_a_read_only_results_folder_opens_and_is_named_when_written_to(workflow):
    prefix = ["setpriv", "--bounding-set", "-dac_override"] if os.geteuid() == 0 else []  # or root could write anyway
    subprocess.run(["chmod", "-R", "a-w", workflow.results], check=True)
    try:
        assert workflow.speechrepro("check", prefix=prefix).returncode == 0
        for command in (["run", "config.yaml"], ["report"], ["clean", "config.yaml"]):
            done = workflow.speechrepro(*command, prefix=prefix)
            assert done.returncode != 0
            assert re.search(r"Error: \S*results\S*: Permission denied", done.stderr), done.stderr
            assert "Traceback" not in done.stderr
    finally:
        subprocess.run(["chmod", "-R", "u+w", workflow.results], check=True)


def test_a_closed_pipe_ends_a_command_quietly(workflow):
    reader, writer = os.pipe()
    os.close(reader)
    assert workflow.speechrepro("check", stdout=writer).stderr == ""
    os.close(writer)
