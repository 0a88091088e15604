import pytest

from speechrepro.core.files import write_text
from speechrepro.core.fingerprint import Source

FILES = {
    "stage.py": '''
"""A stage."""
import numpy as np
from toy import maths
from toy.core.progress import progress
from toy.core.registry import Registry
from toy.settings import Settings

VOICES = Registry("voice", {"first": "toy.voices:first"})
WORDS = {"pfc": "private first class"}
WORDS |= {"dr": "doctor"}

def run(settings: Settings, rows: list) -> float:
    """Sums."""
    from toy.lazy import offset
    print("starting")
    if not rows:
        raise ValueError(f"no rows in {settings}")
    problems = [f"row {row} is bad" for row in rows if row < 0]
    table = "table.csv"
    return np.sum([maths.double(row) for row in progress(rows["a"], "summing")]) + offset() + len(WORDS) + len(VOICES)

def plan():
    return 60
''',
    "maths.py": "SCALE = 2\ndef double(x):\n    return SCALE * x\ndef halve(x):\n    return x / 2\n",
    "lazy.py": "import os\nos.environ['MODE'] = 'exact'\ndef offset():\n    return 1\n",
    "settings.py": "class Settings:\n    def steps(self):\n        return 10\n",
    "voices.py": "def first():\n    return 1\n",
    "table.csv": "a,b\n",
    "core/progress.py": "def progress(items, label):\n    return items\n",
}


@pytest.fixture
def changes(tmp_path):
    def changes(*edits, messages=False):
        for name, text in FILES.items():
            write_text(text, tmp_path / "toy" / name)
        before = Source(tmp_path / "toy").fingerprint("toy.stage:run", messages)
        for name, old, new in edits:
            text = (tmp_path / "toy" / name).read_text()
            assert old in text
            write_text(text.replace(old, new), tmp_path / "toy" / name)
        return Source(tmp_path / "toy").fingerprint("toy.stage:run", messages) != before

    return changes


@pytest.mark.parametrize(
    "edit",
    [
        ("stage.py", "np.sum", "np.mean"),
        ("stage.py", "import numpy as np", "import cupy as np"),
        ("stage.py", "private first class", "private second class"),
        ("stage.py", "doctor", "drive"),
        ("stage.py", "row < 0", "row < 1"),
        ("stage.py", 'rows["a"]', 'rows["b"]'),
        ("maths.py", "SCALE = 2", "SCALE = 2.0"),
        ("lazy.py", "return 1", "return 2"),
        ("lazy.py", "exact", "quick"),
        ("settings.py", "10", "20"),
        ("table.csv", "a", "c"),
    ],
)
def test_what_a_stage_computes_with_counts(changes, edit):
    assert changes(edit)


@pytest.mark.parametrize(
    "edit",
    [
        ("stage.py", '"""Sums."""', '"""Adds."""  # and says so\n'),
        ("stage.py", "rows: list) -> float", "rows: list[int]) -> int"),
        ("stage.py", "return 60", "return 90"),
        ("stage.py", '"toy.voices:first"', '"toy.voices:first", "second": "toy.voices:second"'),
        ("maths.py", "x / 2", "x * 0.5"),
        ("voices.py", "1", "2"),
    ],
)
@pytest.mark.parametrize("messages", [False, True])
def test_what_it_does_not_compute_with_does_not(changes, edit, messages):
    assert not changes(edit, messages=messages)


@pytest.mark.parametrize(
    "edit",
    [
        ("stage.py", "no rows in {settings}", "{settings!r} has no rows"),
        ("stage.py", "is bad", "is negative"),
        ("stage.py", "summing", "adding"),
        ("stage.py", '    print("starting")\n', ""),
        ("stage.py", "    table =", "    print(rows)\n    table ="),
        ("stage.py", "    table =", "    import logging\n    logging.info('starting')\n    table ="),
        ("core/progress.py", "return items", "return list(items)"),
    ],
)
def test_messages_and_plumbing_count_only_where_text_is_the_output(changes, edit):
    assert not changes(edit)
    assert changes(edit, messages=True)


def test_a_definition_may_move_to_another_module(changes):
    taken, put = ("maths.py", "SCALE = 2", "from toy.voices import SCALE"), ("voices.py", "def", "SCALE = 2\ndef")
    assert not changes(taken, put)


@pytest.mark.parametrize("line", ["from .lazy import offset", "from toy.lazy import *", "from .lazy import *"])
def test_every_form_of_import_is_followed(changes, monkeypatch, line):
    monkeypatch.setitem(FILES, "stage.py", f"{line}\ndef run():\n    return offset()\n")
    assert changes(("lazy.py", "return 1", "return 2"))
