"""`speechrelcal train`, `select` and `evaluate`. Only what touches a model.pt loads torch."""

import csv
import time
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from speechrepro.core.errors import InputError
from speechrepro.core.files import atomic, digest, write_json
from speechrepro.core.progress import progress
from speechrepro.retrieval.composers import COMPOSERS, build_composer
from speechrepro.retrieval.composers.training import Hyperparameters, Trainer, first_best, grid_search
from speechrepro.retrieval.ranking import Scorer, product, score_queries, speaker_mean
from speechrepro.retrieval.relcal.manifests import (
    ManifestQuery,
    content_hash,
    load_prepared,
    read_json_file,
    read_manifest,
)
from speechrepro.retrieval.vocabulary import RATES, WIDEST, WIDTHS

SAVE_SECONDS = 20
QUERIES_AT_ONCE = 256
COLUMNS = ("query_id", "anchor_speaker", "regime")


def train(
    queries: Path, output: Path, model: str, width: int, lr: float, epochs: int, seed: int, weight_decay: float
) -> None:
    from speechrepro.retrieval.relcal.checkpoints import read_checkpoint, resume, write_checkpoint

    loaded = load_prepared(read_manifest(queries), model)
    trainer = Trainer(Hyperparameters(model, width, lr, weight_decay, seed), loaded)
    identity = asdict(trainer.settings) | {"training_queries": len(loaded), "queries": content_hash(loaded)}
    checkpoint, summary = output / "model.pt", output / "model.json"
    updates = epochs * trainer.updates_per_epoch
    if checkpoint.exists():
        saved = read_checkpoint(checkpoint)
        _refuse_another_run(saved, identity, updates, checkpoint)
        resume(trainer, saved, checkpoint)
        write_checkpoint(trainer, identity, checkpoint)
    summary.unlink(missing_ok=True)  # it must not describe weights that have moved on
    saved_at = time.monotonic()
    for _ in progress(range(len(trainer.losses), updates), "training"):
        trainer.update()
        if time.monotonic() - saved_at >= SAVE_SECONDS:
            write_checkpoint(trainer, identity, checkpoint)
            saved_at = time.monotonic()
    write_checkpoint(trainer, identity, checkpoint)
    record = {
        "model": model,
        "factors": loaded.attributes,
        "width": width,
        "lr": lr,
        "weight_decay": weight_decay,
        "epochs": epochs,
        "seed": seed,
        "training_queries": len(loaded),
        "updates": updates,
        "initial_loss": trainer.losses[0] if updates else None,
        "final_loss": trainer.losses[-1] if updates else None,
        "objective": "uniform_positive_cross_entropy",
    }
    write_json(record, summary)


def _refuse_another_run(saved: dict[str, Any], identity: dict[str, Any], updates: int, path: Path) -> None:
    """The release records less than we do, so its checkpoints are held to what they and their JSON show."""
    before = saved.get("identity")
    if before is None:
        summary = path.with_suffix(".json")
        before = read_json_file(summary) if summary.exists() else {}
        before |= saved["optimizer"]["param_groups"][0] | {"training_queries": len(saved["order"])}
    if changed := [key for key, value in identity.items() if before.get(key, value) != value]:
        raise InputError(f"{path} is from a run with other {', '.join(changed)}; choose another --output, or delete it")
    if saved["completed_updates"] > updates:
        raise InputError(f"{path} has already trained for longer than --epochs; choose another --output")


def select(
    queries: Path, validation: Path, output: Path, model: str, epochs: list[int], seed: int, weight_decay: float
) -> None:
    from speechrepro.core.worker import Checkpoint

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
    key = digest(model, weight_decay, seed, epochs, content_hash(fitting), content_hash(held), held.speakers.tolist())
    trials = grid_search(
        model,
        fitting,
        held,
        Checkpoint(output / f".selection-{key}.npz", SAVE_SECONDS),
        model,
        widths=WIDTHS if COMPOSERS[model].has_width else WIDTHS[:1],
        rates=RATES,
        epochs=epochs,
        weight_decay=weight_decay,
        seed=seed,
    )
    record = {
        "model": model,
        "seed": seed,
        "weight_decay": weight_decay,
        "candidates": [asdict(trial) for trial in trials],
        "selected": asdict(first_best(trials)),
    }
    write_json(record, output / "selection.json")
    for checkpoint in output.glob(".selection-*.npz"):
        checkpoint.unlink()


def _members(entries: Sequence[ManifestQuery]) -> tuple[set[str], set[str]]:
    speakers, utterances = {str(entry.fields["anchor_speaker"]) for entry in entries}, set()
    for entry in entries:
        arrays = entry.arrays("candidate_speakers", "candidate_uids")
        speakers.update(arrays["candidate_speakers"].astype(str).tolist())
        utterances.update(arrays["candidate_uids"].astype(str).tolist())
    return speakers, utterances


def evaluate(queries: Path, output: Path, checkpoint: Path | None) -> None:
    entries = read_manifest(queries)
    model, attributes, scorer = _load_composer(checkpoint) if checkpoint else ("product", None, product)
    naps = np.concatenate(
        [
            score_queries(scorer, load_prepared(entries[start : start + QUERIES_AT_ONCE], model, attributes))
            for start in progress(range(0, len(entries), QUERIES_AT_ONCE), "scoring")
        ]
    )
    labels = [[str(entry.fields[column]) for column in COLUMNS] for entry in entries]
    with atomic(output / "queries.csv") as temporary, temporary.open("w", encoding="utf-8", newline="") as file:
        rows = [[*label, nap] for label, nap in zip(labels, naps.tolist(), strict=True)]
        csv.writer(file, lineterminator="\n").writerows([[*COLUMNS, "normalized_average_precision"], *rows])
    _, speakers, regimes = np.array(labels).T
    means = {
        regime: speaker_mean(naps[regimes == regime], speakers[regimes == regime]) for regime in np.unique(regimes)
    }
    write_json(means, output / "metrics.json")


def _load_composer(path: Path) -> tuple[str, int, Scorer]:
    from speechrepro.retrieval.relcal.checkpoints import load_weights, read_checkpoint

    match read_json_file(path.with_suffix(".json")):
        case {"model": str(model), "factors": int(attributes), "width": int(width)} if (
            model in COMPOSERS and 0 < width <= WIDEST and 0 < attributes <= WIDEST
        ):
            composer = build_composer(model, attributes, width, 0)
        case _:
            raise InputError(f"{path.with_suffix('.json')}: needs a known `model`, with its `factors` and `width`")
    load_weights(composer, read_checkpoint(path), path)
    return model, attributes, lambda queries: composer.forward(queries)[0]
