"""The committed fingerprints, which let a refactor keep its users' stored results."""

import ast
import json
import os
import re
import shutil
import subprocess
from importlib import import_module

import pytest

from speechrepro.core.files import read_json, write_json
from speechrepro.core.fingerprint import COMMITTED, PACKAGE, Source
from speechrepro.core.jobs import Stage, walk
from speechrepro.core.registry import Registry
from speechrepro.studies import STUDIES


def module_level(kind):
    files = [file for file in sorted(PACKAGE.rglob("*.py")) if re.search(rf"= {kind.__name__}[(\[]", file.read_text())]
    paths = (file.relative_to(PACKAGE.parent).with_suffix("").as_posix() for file in files)
    names = (path.removesuffix("/__init__").replace("/", ".") for path in paths)
    return [value for name in names for value in vars(import_module(name)).values() if isinstance(value, kind)]


VERSIONED = {stage for stage in module_level(Stage) if stage.version}
CODES = [stage.code for stage in VERSIONED] + [each.code(name) for each in module_level(Registry) for name in each]


def fingerprints(package=PACKAGE):
    source = Source(package)
    return dict(sorted((code.name, source.fingerprint(code.target)) for code in CODES))


def test_the_fingerprints_are_up_to_date():
    if os.environ.get("UPDATE_GOLDEN"):
        write_json(fingerprints(), PACKAGE / COMMITTED)
    assert read_json(PACKAGE / COMMITTED) == fingerprints(), "a stage's code has changed: run `make fingerprints`"


def test_each_version_has_a_kept_output(root):
    kept = {file.stem: read_json(file)["version"] for file in root.glob("tests/golden/*.json")}
    assert kept == {stage.name: stage.version for stage in VERSIONED}


@pytest.mark.parametrize("study", STUDIES)
def test_only_a_studys_tables_go_without_a_version(study, make_lab, tmp_path):
    jobs = walk([make_lab(tmp_path, [study]).plan(study).tables])
    read_by_costly = {each.stage for job in jobs if job.stage.version for each in job.upstream()}
    assert read_by_costly
    assert read_by_costly <= VERSIONED


class Reword(ast.NodeTransformer):
    def visit_Constant(self, node):
        is_prose = isinstance(node.value, str) and re.search(r"[a-z]+[,;:]? [a-z]+| [a-z]{2,}", node.value)
        return ast.Constant(f"{node.value} (reworded)") if is_prose else node


def test_rewording_every_message_and_comment_in_core_changes_no_fingerprint(tmp_path):
    package = shutil.copytree(PACKAGE, tmp_path / PACKAGE.name, ignore=shutil.ignore_patterns("__pycache__"))
    for file in package.glob("core/**/*.py"):
        file.write_text(ast.unparse(Reword().visit(ast.parse(file.read_text()))))
    assert "(reworded)" in (package / "core/audio/reading.py").read_text()
    assert fingerprints(package) == fingerprints()


def other_pythons():
    """Those on PATH, and pyenv's."""
    found = [shutil.which(f"python3.{minor}") for minor in range(14, 20)]
    found += [str(file) for file in (PACKAGE.home() / ".pyenv/versions").glob("3.1[4-9].*/bin/python")]
    return [python for python in filter(None, found) if subprocess.run([python, "-V"], capture_output=True).stdout]


def test_every_python_gives_the_same_fingerprints():
    program = """if True:
        import json, sys, types
        sys.modules["numpy"] = types.SimpleNamespace(ndarray=None)
        from speechrepro.core.fingerprint import Source
        source = Source()
        print(json.dumps({name: source.fingerprint(target) for name, target in json.load(sys.stdin).items()}))
    """
    if not (pythons := other_pythons()):
        pytest.skip("no other Python")
    targets, env = json.dumps({code.name: code.target for code in CODES}), {"PYTHONPATH": str(PACKAGE.parent)}
    for python in pythons:
        printed = subprocess.check_output([python, "-B", "-c", program], input=targets, text=True, env=os.environ | env)
        assert json.loads(printed) == fingerprints(), python
