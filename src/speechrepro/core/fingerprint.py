"""A hash of the code that a function computes with: each definition of this package that it can reach by name.

Comments, docstrings, layout and the Python version never count, nor which module holds a definition.
For a stage with a version, neither do messages, nor the plumbing that only carries values about.
"""

import ast
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from importlib.util import resolve_name
from pathlib import Path
from typing import Any

from speechrepro.core.errors import InputError
from speechrepro.core.files import digest, file_sha256, read_json
from speechrepro.core.registry import Code

PACKAGE = Path(__file__).parents[1]
COMMITTED = "fingerprints.json"
# The modules of core/ that a value can depend on. The others only carry values about.
COMPUTING_CORE = ("audio", "outputs", "seeds", "tables")
# Text is a message inside a `raise`, among the arguments of these calls, and when it is given to these names.
MESSAGE_CALLS = {"InputError", "complain"}
MESSAGE_NAMES = {"cause", "causes", "hint", "problem", "problems", "remedy"}
LOGGING = re.compile(r"print|warnings\.warn|(logging|logger|log)\.(debug|info|warning|error)")
IGNORED_FIELDS = {"annotation", "ctx", "kind", "returns", "type_comment"}


@dataclass
class _Module:
    """`definitions` are top-level statements by the name that they bind; those that bind none are under ""."""

    name: str
    path: Path
    definitions: dict[str, list[ast.stmt]] = field(default_factory=lambda: defaultdict(list))
    imports: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))

    def origins(self, names: Iterable[str]) -> set[str]:
        """Dotted names as they are written here, in full. Local variables drop out."""
        found = set()
        for first, *rest in (name.split(".") for name in names):
            own = [f"{self.name}.{first}"] if first in self.definitions else []
            found |= {".".join([origin, *rest]) for origin in (*self.imports.get(first, ()), *own)}
        return found


class Source:
    """The package's files as they are when first asked for."""

    def __init__(self, package: Path = PACKAGE) -> None:
        self.package = package
        self._committed: dict[str, str] = read_json(package / COMMITTED) if (package / COMMITTED).exists() else {}
        self._modules: dict[str, _Module | None] = {}
        self._definitions: dict[tuple[str, str, bool], tuple[str, set[str]]] = {}
        self._fingerprints: dict[tuple[str, bool], str] = {}

    def local_edit(self, code: Code) -> str | None:
        """None for code that matches its committed fingerprint, and otherwise its own."""
        found = self.fingerprint(code.target)
        return None if found == self._committed.get(code.name) else found

    def fingerprint(self, target: str, messages: bool = False) -> str:
        """`target` is `module:attribute`. With `messages`, every string counts, as it must where text is the output."""
        if (target, messages) not in self._fingerprints:
            module, _, name = target.partition(":")
            if (found := self._module(module)) is None or name not in {*found.definitions, *found.imports}:
                raise InputError(f"{target} is not defined under {self.package}")
            seen: set[tuple[str, str]] = set()
            hashes, waiting = set(), [f"{module}.{name}"]
            while waiting:
                for place in set(self._resolve(waiting.pop(), messages)) - seen:
                    seen.add(place)
                    own, names = self._definition(*place, messages)
                    hashes.add(own)
                    waiting += names
            self._fingerprints[target, messages] = digest(sorted(hashes - {""}))
        return self._fingerprints[target, messages]

    def _resolve(self, dotted: str, messages: bool) -> Iterator[tuple[str, str]]:
        """The (module, name) pairs that a dotted name stands for. A bare module stands for all of its own."""
        parts = dotted.split(".")
        if parts[1:2] == ["core"] and not set(parts[2:3]) <= set(COMPUTING_CORE) and not messages:
            return
        for length in range(len(parts), 0, -1):
            if module := self._module(name := ".".join(parts[:length])):
                yield from ((name, each) for each in ("", *(parts[length : length + 1] or [*module.definitions])))
                return

    def _module(self, name: str) -> _Module | None:
        if name not in self._modules:
            top, *rest = name.split(".")
            stem = self.package.joinpath(*rest)
            files = [stem / "__init__.py", *([stem.with_suffix(".py")] if rest else [])]
            found = next((file for file in files if top == self.package.name and file.is_file()), None)
            self._modules[name] = _parse(name, found) if found else None
        return self._modules[name]

    def _definition(self, name: str, attribute: str, messages: bool) -> tuple[str, set[str]]:
        """Its hash, and the dotted names of this package that it refers to. An imported name has no hash."""
        if (name, attribute, messages) not in self._definitions:
            module, writer = self._module(name), _Writer(messages)
            assert module is not None
            statements = module.definitions.get(attribute, [])
            text = writer.write(statements, in_message=False)
            used = module.origins(writer.names) | module.imports.get(attribute, set())
            # An object among a job's settings brings its methods, and only an annotation names its class.
            own = {each for each in used | module.origins(writer.types) if each.startswith(f"{self.package.name}.")}
            beside = (module.path.with_name(file) for file in writer.files)
            data = [file_sha256(file) for file in beside if file.suffix != ".py" and file.is_file()]
            found = digest(text, sorted(used - own), sorted(data)) if statements else ""
            self._definitions[name, attribute, messages] = found, own
        return self._definitions[name, attribute, messages]


def _parse(name: str, path: Path) -> _Module:
    module, tree = _Module(name, path), ast.parse(path.read_bytes(), path)
    for node in _statements(tree.body):
        if isinstance(node, ast.Import):
            for alias in node.names:
                top = alias.name.partition(".")[0]
                module.imports[alias.asname or top].add(alias.name if alias.asname else top)
        elif isinstance(node, ast.ImportFrom):
            package = name if path.stem == "__init__" else name.rpartition(".")[0]
            origin = resolve_name("." * node.level + (node.module or ""), package)
            for alias in node.names:
                if alias.name == "*":  # any name may come from there, so all of it counts
                    module.imports[""].add(origin)
                else:
                    module.imports[alias.asname or alias.name].add(f"{origin}.{alias.name}")
    for node in filter(_computes, tree.body):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            bound = [node.name]
        else:
            targets = getattr(node, "targets", [getattr(node, "target", ast.Pass())])
            names = (each for target in targets for each in ast.walk(target) if isinstance(each, ast.Name))
            bound = [each.id for each in names if isinstance(each.ctx, ast.Store)]
        # A loop, a branch or a call may change anything, so it counts for whatever uses the module.
        for each in bound if bound and not isinstance(node, ast.For) else [""]:
            module.definitions[each].append(node)
    return module


def _statements(body: list[Any]) -> Iterator[ast.AST]:
    for node in body:
        yield node
        for block in ("body", "orelse", "handlers", "finalbody", "cases"):
            yield from _statements(getattr(node, block, []))


def _computes(node: object) -> bool:
    match node:
        case ast.Import() | ast.ImportFrom() | ast.Expr(ast.Constant()) | ast.If(ast.Name("TYPE_CHECKING")):
            return False
        case ast.Assign(value=ast.Call(func)) | ast.AnnAssign(value=ast.Call(func)):
            return _last_name(func) != "Registry"
    return True


def _last_name(node: object) -> str | None:
    return getattr(node, "id", None) or getattr(node, "attr", None)


def _is_message(node: ast.AST) -> bool:
    match node:
        case ast.Raise():
            return True
        case ast.Call(func):
            return _last_name(func) in MESSAGE_CALLS or _last_name(getattr(func, "value", None)) in MESSAGE_NAMES
        case ast.Assign([target]) | ast.AugAssign(target) | ast.AnnAssign(target):
            return _last_name(target) in MESSAGE_NAMES
    return False


class _Writer:
    """Writes syntax trees as text that is the same in every Python, and notes the names and files that they use."""

    def __init__(self, messages: bool) -> None:
        self.messages = messages
        self.names: set[str] = set()
        self.types: set[str] = set()
        self.files: set[str] = set()

    def write(self, node: Any, in_message: bool) -> str:
        if isinstance(node, list):
            return f"[{''.join(self.write(each, in_message) for each in node if _computes(each))}]"
        if not isinstance(node, ast.AST):
            return ascii(node)
        text = node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None
        if in_message and (text is not None or isinstance(node, ast.JoinedStr)):
            return "message"
        if text and "." in text[1:-1] and text.replace(".", "").replace("-", "").isidentifier() and len(text) < 100:
            self.files.add(text)
        if dotted := _dotted(node):
            self.names.add(dotted)
            return f"({dotted})"
        fields = dict(ast.iter_fields(node))
        if annotation := fields.get("annotation"):
            inner = _Writer(self.messages)
            inner.write(annotation, in_message=False)
            self.types |= inner.names
        if isinstance(node, ast.JoinedStr):  # some releases of Python pad these with empty strings
            fields["values"] = [part for part in node.values if getattr(part, "value", None) != ""]
        in_message = in_message or (not self.messages and _is_message(node))
        if not self.messages:
            match node:
                case ast.Expr(ast.Call(function)) if LOGGING.fullmatch(_dotted(function) or ""):
                    return ""
                case ast.Call(ast.Name("progress"), [items, *_]):
                    return self.write(items, in_message)
        written = (
            f"{name}={self.write(value, in_message)}"
            for name, value in fields.items()
            if name not in IGNORED_FIELDS and value is not None and value != []
        )
        return f"{type(node).__name__}({' '.join(written)})"


def _dotted(node: ast.AST) -> str | None:
    if isinstance(node, ast.Attribute):
        return (owner := _dotted(node.value)) and f"{owner}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else None
