"""A run goes by a copy of the workflow as it was at the start, so that an edit or a pull cannot reach its jobs."""

import os
import secrets
import shutil
import sys
from pathlib import Path

from speechrepro.core.files import digest, file_sha256
from speechrepro.core.fingerprint import PACKAGE

SNAPSHOTS = ".snapshots"
WORKFLOW_FOLDERS = ("envs", "rules", "scripts")


def take_snapshot(root: Path, results: Path) -> Path:
    """Laid out like the checkout `root`. Runs of the same source share one, and so what it has compiled."""
    files = {Path("Snakefile"): root / "Snakefile"}
    folders = {Path(name): root / name for name in WORKFLOW_FOLDERS} | {Path("src", PACKAGE.name): PACKAGE}
    for place, folder in folders.items():
        found = (file.relative_to(folder) for file in folder.rglob("[!.]*") if file.is_file())
        files |= {place / name: folder / name for name in found if name.parts[0] != "workflow"}  # a wheel's `root`
    content = {str(name): file_sha256(file) for name, file in files.items() if "__pycache__" not in name.parts}
    snapshot = results.resolve() / SNAPSHOTS / digest(content)
    if not all((snapshot / name).is_file() and file_sha256(snapshot / name) == content[name] for name in content):
        partial = snapshot.with_name(f"partial-{secrets.token_hex(4)}")
        for name, file in files.items():
            _copy(file, partial / name)
        shutil.rmtree(snapshot, ignore_errors=True)
        partial.rename(snapshot)
    return snapshot


def _copy(file: Path, copy: Path) -> None:
    """With its date, by which Python and numba know their compiled files, but not a read-only install's mode."""
    copy.parent.mkdir(parents=True, exist_ok=True)
    status = file.stat()
    os.utime(shutil.copyfile(file, copy), ns=(status.st_atime_ns, status.st_mtime_ns))


def import_from(snapshot: Path) -> None:
    """Whatever this process has yet to import of the package comes from the copy."""
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == PACKAGE.name and hasattr(module, "__path__"):
            module.__path__ = [str(snapshot.joinpath("src", *name.split(".")))]


def remove_earlier(snapshot: Path) -> None:
    """Once no job can be running: the other copies, and every schedule."""
    for path in snapshot.parent.iterdir():
        if path != snapshot:
            shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink()
