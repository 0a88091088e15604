"""`speechrelcal select`."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from speechrepro.core.errors import InputError
from speechrepro.core.files import digest, write_json
from speechrepro.retrieval.journal import Journal
from speechrepro.retrieval.relcal.manifests import Entry, content_hash, load_prepared, read_manifest
from speechrepro.retrieval.selection import Grid, first_best, try_grid
from speechrepro.retrieval.training import Recipe
from speechrepro.retrieval.vocabulary import RATES, WIDTHS


def run(
    queries: Path, validation: Path, output: Path, model: str, epochs: list[int], seed: int, weight_decay: float
) -> None:
    entries, held_entries = read_manifest(queries), read_manifest(validation)
    problems = [
        f"{queries} and {validation} share {len(shared)} {what}, such as {', '.join(sorted(shared)[:3])}"
        for what, ours, theirs in zip(
            ("speakers", "utterances"), _members(entries), _members(held_entries), strict=True
        )
        if (shared := ours & theirs)
    ]
    if problems:
        raise InputError(*problems)
    fitting = load_prepared(entries, model)
    held = load_prepared(held_entries, model, fitting.attributes)
    base = Recipe(model, WIDTHS[0], RATES[0], weight_decay, seed)
    key = digest(asdict(base), epochs, content_hash(fitting), content_hash(held), held.speakers.tolist())
    journal = Journal(output / ".selection-progress.npz", key)
    candidates = try_grid(base, Grid(epochs=epochs), fitting, held, journal, model)
    record = {
        "model": model,
        "seed": seed,
        "weight_decay": weight_decay,
        "candidates": [asdict(candidate) for candidate in candidates],
        "selected": asdict(first_best(candidates)),
    }
    write_json(record, output / "selection.json")
    journal.remove()


def _members(entries: Sequence[Entry]) -> tuple[set[str], set[str]]:
    speakers, utterances = {str(entry.fields["anchor_speaker"]) for entry in entries}, set()
    for entry in entries:
        arrays = entry.arrays("candidate_speakers", "candidate_uids")
        speakers.update(arrays["candidate_speakers"].astype(str).tolist())
        utterances.update(arrays["candidate_uids"].astype(str).tolist())
    return speakers, utterances
