"""A hash of the logic that a script runs, so that a change under src/ reruns just the rules that import it."""

import ast
import re
from functools import cache
from pathlib import Path

from speechrepro.core.files import digest, file_sha256

PACKAGE = Path(__file__).parents[1]
# Registries name a module in a string, so that it is imported only when chosen.
MODULE_IN_STRING = re.compile(r"speechrepro(\.\w+)+")


def code_hash(script: Path) -> str:
    """Covers the script, each module of this package that it can reach, and the data files that those name."""
    seen, waiting = set(), [script]
    while waiting:
        if (path := waiting.pop()) not in seen:
            seen.add(path)
            waiting += _read(path)[1]
    return digest(sorted(_read(path)[0] for path in seen))


@cache
def _read(path: Path) -> tuple[str, list[Path]]:
    """A file's hash without comments, docstrings or layout, and the files that it uses."""
    if path.suffix != ".py":
        return file_sha256(path), []
    tree = ast.parse(path.read_bytes())
    beside = {file.name: file for file in path.parent.iterdir() if file.is_file() and file.suffix != ".py"}
    modules, data = [], []
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node) is not None:
            del node.body[0]
        elif isinstance(node, ast.Import):
            modules += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            modules += [f"{node.module}", *(f"{node.module}.{alias.name}" for alias in node.names)]
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            if named := MODULE_IN_STRING.match(node.value):
                modules += [named[0], named[0].rpartition(".")[0]]
            elif node.value in beside:
                data.append(beside[node.value])
    stems = [PACKAGE.joinpath(*module.split(".")[1:]) for module in modules if module.startswith("speechrepro.")]
    files = [file for stem in stems for file in (stem.with_suffix(".py"), stem / "__init__.py") if file.is_file()]
    return digest(ast.dump(tree)), files + data
