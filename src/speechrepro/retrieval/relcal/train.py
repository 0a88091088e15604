"""`speechrelcal train`."""

import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

from speechrepro.core.errors import InputError
from speechrepro.core.files import write_json
from speechrepro.core.progress import progress
from speechrepro.retrieval import journal
from speechrepro.retrieval.relcal.checkpoints import read_checkpoint, resume, write_checkpoint
from speechrepro.retrieval.relcal.manifests import content_hash, load_prepared, read_json_file, read_manifest
from speechrepro.retrieval.training import Recipe, Trainer


def run(
    queries: Path, output: Path, model: str, width: int, lr: float, epochs: int, seed: int, weight_decay: float
) -> None:
    loaded = load_prepared(read_manifest(queries), model)
    trainer = Trainer(Recipe(model, width, lr, weight_decay, seed), loaded)
    identity = asdict(trainer.recipe) | {"training_queries": len(loaded), "queries": content_hash(loaded)}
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
        if time.monotonic() - saved_at >= journal.SAVE_SECONDS:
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
