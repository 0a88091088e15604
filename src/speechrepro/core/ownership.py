"""One run at a time in a results folder, and only from where its history is kept."""

import secrets
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from speechrepro.core.errors import InputError
from speechrepro.core.files import read_json, write_json, write_text


def _origin(results: str, history: Path) -> dict[str, str]:
    name = history / "speechrepro-id"
    return {"results": results, "history": name.read_text() if name.exists() else ""}


def check_history(results: str, history: Path) -> None:
    """Without the record of which settings made each file, stale results would pass for fresh ones."""
    file = Path(results) / ".origin.json"
    if file.exists() and not _origin(results, history).items() <= (first := read_json(file)).items():
        raise InputError(
            f"{results} was made as `results: {first['results']}` in {first['directory']}, and {history} here does not"
            f" record its settings. Run it from there, choose another `results`, or delete {file} and add --forceall."
        )


def claim(results: str, history: Path) -> BaseFileLock:
    """Lock `results` for as long as the returned lock lives. The system frees it if the run is killed."""
    Path(results).mkdir(parents=True, exist_ok=True)
    lock = FileLock(Path(results) / ".lock", thread_local=False)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise InputError(f"another run is using {results}; wait for it, or choose another `results`") from None
    with FileLock(history / "speechrepro-id.lock"):
        if not _origin(results, history)["history"]:
            write_text(secrets.token_hex(8), history / "speechrepro-id")
    write_json(_origin(results, history) | {"directory": str(Path.cwd())}, Path(results) / ".origin.json")
    return lock
