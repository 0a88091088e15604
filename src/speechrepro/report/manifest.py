"""The results folder as readers see it: files published from the store, and a manifest of what they answer.

A part is a study's tables, or one step of the report. While any part is out of date, UNFINISHED.txt names it.
"""

import html
import os
import re
import shutil
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from speechrepro.core.errors import InputError, Problems
from speechrepro.core.files import PathLike, atomic, file_sha256, read_json, write_json, write_text
from speechrepro.core.jobs import Schedule
from speechrepro.core.outputs import read_output
from speechrepro.core.store import Stores, in_turn

FORMAT = 2
MANIFEST, UNFINISHED = "manifest.json", "UNFINISHED.txt"
WARNING = """The last run in this folder has not finished: it is still going, or it failed or was stopped.
The tables and report that lie here may answer an earlier config or earlier data. Run the workflow to its end.
Out of date:
"""
PARTLY_FAILED = """Some jobs of the last run in this folder failed: tables/failures.csv lists them.
The tables and report hold what did finish, and mark the rest as failed.
"""
VERSION_1 = "version-1"  # a part, and the folder that keeps it
COPYING_SECONDS = 60


def read_manifest(folder: Path) -> dict[str, Any]:
    """A folder that has none, or a damaged one, has published nothing."""
    try:
        manifest: dict[str, Any] = read_json(folder / MANIFEST)
    except (FileNotFoundError, ValueError):
        return {"format": FORMAT, "parts": {}}
    if manifest["format"] > FORMAT:
        raise InputError(f"{folder} was made by a later release of speechrepro; upgrade to open it")
    return manifest


def out_of_date(folder: Path, keys: Mapping[str, str]) -> list[str]:
    """The parts that are not published, whole and unedited, under these keys, and those that are no longer wanted."""
    parts = read_manifest(folder)["parts"]
    current = [
        part for part in parts if parts[part]["key"] == keys.get(part) and not _changed(folder, parts[part]["files"])
    ]
    return [part for part in {**keys, **parts} if part not in current]


def _changed(folder: Path, hashes: Mapping[str, str]) -> list[str]:
    return [name for name in hashes if not (folder / name).is_file() or file_sha256(folder / name) != hashes[name]]


def mark_unfinished(folder: Path, parts: Collection[str]) -> None:
    if parts:
        write_text(WARNING + "".join(f"- {part}\n" for part in parts), folder / UNFINISHED)
    else:
        (folder / UNFINISHED).unlink(missing_ok=True)


def publish(schedule: Schedule, wanted: Iterable[str]) -> None:
    """Copy these parts from the store. Once all are in place, what earlier runs published beyond them is removed."""
    folder, stores = Path(schedule.config["results"]), Stores.of(schedule.config)
    keys = {part: job.key for part, job in schedule.parts.items()}
    with in_turn(folder / ".manifest.lock"):
        parts = read_manifest(folder)["parts"]
        stored = {part: stores.result(schedule.parts[part]) for part in wanted}
        new = {part: {"key": keys[part], "files": result.checked_files()} for part, result in stored.items()}
        # Listed before they are copied, so that whatever a killed job leaves here is known to the next.
        begun = {part: {"key": "", "files": dict.fromkeys(_files(parts, part) | _files(new, part), "")} for part in new}
        write_json({"format": FORMAT, "parts": parts | begun}, folder / MANIFEST)
        for part, result in stored.items():
            for name in new[part]["files"]:
                with atomic(folder / name) as temporary:
                    shutil.copyfile(result.folder / name, temporary)
        before, parts = _files(parts), parts | new
        if all(parts.get(part, {}).get("key") == key for part, key in keys.items()):
            parts = {part: parts[part] for part in keys}
        for name in before - _files(parts):
            _remove(folder, name)
        for subfolder in {Path(name).parent for name in _files(new)} - {Path()}:
            for leftover in (folder / subfolder).glob(".partial-*"):
                leftover.unlink()
        write_json({"format": FORMAT, **schedule.about, "parts": parts}, folder / MANIFEST)
        if "tables/failures.csv" in _files(parts) and not out_of_date(folder, keys):
            write_text(PARTLY_FAILED, folder / UNFINISHED)
        else:
            mark_unfinished(folder, out_of_date(folder, keys))


def _files(parts: Mapping[str, Any], only: str | None = None) -> set[str]:
    return {name for part in parts if only in (None, part) for name in parts[part]["files"]}


def _remove(folder: Path, name: str) -> None:
    """With the folders that it leaves empty. A manifest that came by mail must not reach outside its own."""
    if not Path(name).is_absolute() and ".." not in Path(name).parts:
        (folder / name).unlink(missing_ok=True)
        with suppress(OSError):
            for parent in Path(name).parents[:-1]:
                (folder / parent).rmdir()


def is_version_1(folder: Path) -> bool:
    """It has no manifest. Its tables came straight from their jobs."""
    has_tables = any(folder.glob("tables/*provenance.csv"))
    return has_tables and not (folder / MANIFEST).exists() and not (folder / ".run-id").exists()


def keep_version_1(folder: Path, studies: Sequence[str]) -> None:
    """Link all of it into a subfolder that opens as before. The originals go when the new results are whole."""
    tops = [folder / name for name in ("report.html", "tables", "figures", "latex", *studies)]
    names = [file.relative_to(folder) for top in tops for file in (top, *top.rglob("*")) if file.is_file()]
    if not (folder / VERSION_1).exists():
        partial = folder / f".{VERSION_1}.partial"
        shutil.rmtree(partial, ignore_errors=True)
        for name in names:
            (partial / name).parent.mkdir(parents=True, exist_ok=True)
            try:
                os.link(folder / name, partial / name)  # the speech may be hundreds of GB
            except OSError:
                shutil.copy2(folder / name, partial / name)
        partial.rename(folder / VERSION_1)
    kept = {name.as_posix(): "" for name in names if (folder / VERSION_1 / name).exists()}
    write_json({"format": FORMAT, "parts": {VERSION_1: {"key": "", "files": kept}}}, folder / MANIFEST)


def find_results(path: PathLike) -> Path:
    """The run in `path`, or the only one just below it."""
    signs = (MANIFEST, UNFINISHED, "tables")
    depths = ([each for each in sorted(Path(path).glob("*/" * depth)) if each.is_dir()] for depth in (1, 2))
    candidates = (
        [each for each in folders if any((each / sign).exists() for sign in signs)]
        for folders in ([Path(path)], *depths)
    )
    found = next(filter(None, candidates), [])
    if not found:
        raise InputError(f"{path} holds no run: name the `results` folder of one")
    if len(found) > 1:
        raise InputError(f"name one of the runs: {', '.join(map(str, found))}")
    return found[0]


def open_results(path: PathLike, part: str = ".+") -> Path:
    """Such a run is refused if `part`, or else any part, is out of date."""
    folder = find_results(path)
    if (folder / UNFINISHED).exists() and re.search(f"(?m)^- ({part}|all)$", (folder / UNFINISHED).read_text()):
        hint = f" The earlier results are in {folder / VERSION_1}." if (folder / VERSION_1).exists() else ""
        raise InputError(f"the last run in {folder} has not finished; run the workflow to its end first.{hint}")
    return folder


def published_tables(folder: Path, studies: Sequence[str]) -> tuple[list[Path], list[str]]:
    """A finished run's tables, and the notices at the top of its report."""
    if not (folder / MANIFEST).exists():
        return _version_1_tables(folder, studies)
    manifest = read_manifest(folder)
    if not (names := _tables(manifest)):
        raise InputError(f"{folder / MANIFEST} is cut off or damaged; run the workflow again to restore it")
    _require(folder, {*names, "tables/comparison.csv"})
    edited = [f"{name} has been edited since the workflow wrote it." for name in edited_tables(folder)]
    for line in edited:
        print(f"Warning: {line} Run the workflow again to restore it.", file=sys.stderr)
    return [folder / name for name in names], [*edited, *manifest.get("notices", [])]


def edited_tables(folder: Path) -> list[str]:
    return _changed(folder, _tables(read_manifest(folder)))


def _tables(manifest: Mapping[str, Any]) -> dict[str, str]:
    files = (file for part in manifest["parts"].values() for file in part["files"].items())
    return {name: sha256 for name, sha256 in files if Path(name).parent == Path("tables")}


def _require(folder: Path, names: Iterable[str]) -> None:
    problems = Problems()
    for file in (folder / name for name in sorted(names)):
        if not file.is_file():
            problems.append(f"{file} is missing; run the workflow again to restore it")
        elif not file.read_bytes().endswith(b"\n"):
            problems.append(f"{file} is cut off; run the workflow again to restore it")
    problems.check()


def _version_1_tables(folder: Path, studies: Sequence[str]) -> tuple[list[Path], list[str]]:
    """Such a folder may also hold the tables of studies that its config has dropped."""
    _require(folder, (f"tables/{name}.csv" for name in ("comparison", "claims", "provenance")))
    judged_at = (folder / "tables/comparison.csv").stat().st_mtime
    if any(table.stat().st_mtime > judged_at + COPYING_SECONDS for table in folder.glob("tables/*_departures.csv")):
        raise InputError(f"the verdicts in {folder} are older than its tables: run the workflow to its end first")
    provenance = read_output(folder / "tables/provenance.csv", ["value"]).set_index("item")["value"]
    page = (folder / "report.html").read_text(encoding="utf-8") if (folder / "report.html").exists() else ""
    ran = re.findall(r'<section id="(\w+)"', page) or list(yaml.safe_load(provenance["config"]))
    dropped = {f"{study}_provenance.csv" for study in studies if study not in ran}
    notices = [html.unescape(line) for line in re.findall(r'class="notice">(Left out\..*?)</p>', page)]
    return [file for file in sorted(folder.glob("tables/*.csv")) if file.name not in dropped], notices
