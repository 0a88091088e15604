import ast
import re

import yaml

STUDIES = {"speechglue", "retrieval", "transcription"}
MAY_IMPORT = {"core": set(), "models": {"core"}, "report": {"core"}} | {study: {"core", "models"} for study in STUDIES}
SCREEN_LINES = 60


def imports(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{file}: the code hash follows absolute imports only"
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def test_imports_point_one_way(root):
    for layer, below in MAY_IMPORT.items():
        for file in (root / "src/speechrepro" / layer).rglob("*.py"):
            assert {name[1] for name in imports(file) if name[0] == "speechrepro"} <= {layer, *below}, file
            assert "snakemake" not in {name[0] for name in imports(file)}, file


def test_the_snakefile_and_each_script_fit_one_screen(root):
    for file in [root / "Snakefile", *root.glob("scripts/**/*.py")]:
        assert len(file.read_text().splitlines()) <= SCREEN_LINES, file


def test_each_rule_is_complete_and_hashes_its_own_script(root):
    text = "".join(file.read_text() for file in root.glob("rules/*.smk"))
    rules = dict(re.findall(r"rule (\w+_\w+):(.*?)(?=rule \w+:|\Z)", text, re.DOTALL))
    for name, body in rules.items():
        assert all(f"{key}:" in body for key in ("log", "benchmark", "conda", "threads", "resources")), name
        script = re.search(r'"\.\./scripts/(.*)"', body)[1]
        assert name == "download_source" or re.search(rf'step\(\s*"{script}"', body), name
    on_gpu = yaml.safe_load((root / "profiles/slurm/config.yaml").read_text())["set-resources"]
    assert {name for name, body in rules.items() if re.search(r"envs/(encoders|synthesis)", body)} == {
        *on_gpu,
        "transcription_demo",
    }
