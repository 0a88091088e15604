"""One decoding job. Transcripts are kept in a store, so that nothing is decoded twice and a killed job resumes."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from speechrepro.core.audio import read_audio
from speechrepro.core.files import PathLike, digest, file_sha256, read_json, write_json
from speechrepro.core.node import pick_device
from speechrepro.core.outputs import write_table
from speechrepro.core.progress import progress
from speechrepro.models.whisper import DecodingOptions, load_engine
from speechrepro.models.whisper_folder import weight_files
from speechrepro.transcription.degradation import degrade


def decode_batch(step: dict[str, Any], device: str, output: PathLike) -> None:
    """Transcribe each (path, condition) of the settings that the store lacks, and write them all as a table."""
    settings = step["settings"]
    folder, options = Path(settings["folder"]), DecodingOptions(**settings["options"])
    weights = [file_sha256(file) for file in (folder / "config.json", *weight_files(folder))]
    shelf = Path(settings["store"]) / digest(weights, settings["engine"], asdict(options), step["code"])
    hashes = {path: file_sha256(path) for path in {item["path"] for item in settings["items"]}}
    items = [{"path": i["path"], "sha256": hashes[i["path"]], "condition": i["condition"]} for i in settings["items"]]
    missing = {_key(item): item for item in items if not (shelf / f"{_key(item)}.json").exists()}
    print(f"decoding {len(missing)} of {len(items)} recordings")
    if missing:
        chosen = pick_device(device)
        engine = load_engine(settings["engine"], folder, chosen, options)
        transcripts = engine.transcribe(_waves(list(missing.values()), options.seed))
        for key, text in progress(transcripts, "transcribing", len(missing)):
            write_json({"hypothesis": text, "device": f"{chosen.type} {engine.precision}"}, shelf / f"{key}.json")
    rows = [{**item, **read_json(shelf / f"{_key(item)}.json"), "weights": digest(weights)} for item in items]
    write_table(pd.DataFrame(rows), output)


def _key(item: dict[str, str]) -> str:
    return f"{item['sha256'][:32]}-{item['condition'].replace(':', '')}"


def _waves(items: Sequence[dict[str, str]], seed: int) -> Iterator[tuple[str, np.ndarray]]:
    read = lru_cache(maxsize=1)(read_audio)  # a recording's conditions follow one another
    for item in items:
        yield _key(item), degrade(read(item["path"]), item["condition"], seed, item["sha256"])
