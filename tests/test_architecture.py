import ast
import re
from graphlib import TopologicalSorter

import yaml

from speechrepro.core.jobs import walk
from speechrepro.studies import STUDIES

MAY_IMPORT = {"core": set(), "models": {"core"}, "report": {"core"}}
MAY_IMPORT |= {study: {"core", "models", "report"} for study in STUDIES}
SCREEN_LINES = 60


def imports(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{file}: these tests follow absolute imports only"
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def rules(root):
    text = "".join(file.read_text() for file in root.glob("rules/*.smk"))
    return dict(re.findall(r"^rule (\w+_\w+):(.*?)(?=^\S|\Z)", text, re.DOTALL | re.MULTILINE))


def test_imports_point_one_way(root):
    for layer, below in MAY_IMPORT.items():
        for file in (root / "src/speechrepro" / layer).rglob("*.py"):
            assert {name[1] for name in imports(file) if name[0] == "speechrepro"} <= {layer, *below}, file
            assert "snakemake" not in {name[0] for name in imports(file)}, file


def test_there_is_no_import_circle(root):
    files = {
        tuple(part for part in file.relative_to(root / "src").with_suffix("").parts if part != "__init__"): file
        for file in (root / "src").rglob("*.py")
    }
    graph = {
        module: {tuple(name) if tuple(name) in files else tuple(name[:-1]) for name in imports(file)} & set(files)
        for module, file in files.items()
    }
    assert len(list(TopologicalSorter(graph).static_order())) == len(files)


def test_the_report_and_the_core_name_no_study(root):
    for file in (*root.glob("src/speechrepro/report/*.*"), *root.glob("src/speechrepro/core/**/*.py")):
        assert not re.search("speechglue|retrieval|transcription|flamenco", file.read_text(), re.IGNORECASE), file


def test_the_snakefile_and_each_script_fit_one_screen(root):
    for file in [root / "Snakefile", *root.glob("scripts/**/*.py")]:
        assert len(file.read_text().splitlines()) <= SCREEN_LINES, file


def test_each_rule_is_complete_and_documented(root):
    architecture = (root / "docs/architecture.md").read_text()
    for name, body in rules(root).items():
        assert all(f"{key}:" in body for key in ("log", "benchmark", "conda", "threads", "resources")), name
        assert re.match(r'\s+"""[^\n]+"""\n', body), name
        assert f'result("{name}/{{key}}"' in body
        assert f"`{name}`" in architecture
    on_gpu = yaml.safe_load((root / "profiles/slurm/config.yaml").read_text())["set-resources"]
    with_torch = {name for name, body in rules(root).items() if re.search(r'conda:\s+"../envs/(encoders|synth)', body)}
    assert with_torch == {*on_gpu, "transcription_demo"}


def test_each_rule_names_all_that_its_jobs_read(root, make_lab, tmp_path):
    lab, bodies = make_lab(tmp_path), rules(root)
    jobs = walk(lab.plan(study).tables for study in STUDIES)
    lab.config |= {"speechglue": {"probes": ["weighted", "pooled"]}, "device": "auto"}  # at full size, work is cut up
    for job in (*jobs, *walk([lab.plan("speechglue").tables])):
        for name in job.inputs:
            for each in job.upstream(name):
                assert f'stored("{each.stage.name}/{{{name}}}")' in bodies[job.stage.name], job
