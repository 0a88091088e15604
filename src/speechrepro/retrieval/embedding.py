"""One vector per utterance and layer: the mean of a frozen encoder's frames."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch

from speechrepro.core.audio import inspect_recording, read_audio
from speechrepro.core.downloads import Folder
from speechrepro.core.errors import InputError
from speechrepro.core.files import PathLike, digest, file_sha256
from speechrepro.core.node import pick_device
from speechrepro.core.outputs import read_output
from speechrepro.core.progress import progress
from speechrepro.models.batching import spans
from speechrepro.models.ecapa import EcapaEncoder, is_speechbrain
from speechrepro.models.encoders import Encoder, load_speech_encoder
from speechrepro.models.exhubert import ExHubertEncoder, is_exhubert
from speechrepro.retrieval.journal import Journal, write_arrays
from speechrepro.retrieval.vocabulary import LAST_LAYER, LONGEST_SECONDS

SECONDS_PER_BATCH = {"cpu": 20, "cuda": 200}


class Embedder:
    """Runs the model no further than the deepest of `layers`."""

    def __init__(self, folder: Path, layers: Sequence[int], device: torch.device) -> None:
        self.layers = list(layers)
        self.encoder = _load_encoder(folder, LAST_LAYER if LAST_LAYER in layers else max(layers), device)
        if max(layers) >= (count := self.encoder.layers):
            raise InputError(f"{folder}: there is no layer {max(layers)}; this model has layers 0 to {count - 1}")

    def __call__(self, paths: Sequence[PathLike]) -> np.ndarray:
        """Float32 [recordings, layers, width]."""
        states = self.encoder.encode([read_audio(path) for path in paths])
        vectors = torch.stack([frames[self.layers].mean(dim=1) for frames in states]).cpu().numpy()
        if broken := [path for path, vector in zip(paths, vectors, strict=True) if not np.isfinite(vector).all()]:
            raise InputError(*(f"{path}: the encoder gives NaN for this recording" for path in broken))
        return vectors


def _load_encoder(folder: Path, last_layer: int, device: torch.device) -> Encoder:
    if is_speechbrain(folder):
        return EcapaEncoder(folder, device)
    if not (folder / "config.json").exists():
        raise InputError(f"{folder}: not a model's folder; it has neither config.json nor hyperparams.yaml")
    if is_exhubert(folder):
        return ExHubertEncoder(folder, device, last_layer)
    return load_speech_encoder(folder, device, last_layer=last_layer)


def model_hash(folder: Path) -> str:
    return digest([(Path(file).name, file_sha256(file)) for file in Folder(str(folder)).files()])


def embed_panel(
    step: dict[str, Any], panel_file: PathLike, output: PathLike, device_setting: str, threads: int
) -> None:
    """Vectors are also kept beside the output by their audio's hash, so a rerun embeds only new recordings."""
    folder, layers = Path(step["settings"]["folder"]), step["settings"]["layers"]
    panel, device, model = read_output(panel_file, ["path", "sha256"]), pick_device(device_setting), model_hash(folder)
    store = Journal(Path(output).with_name(f".{Path(output).name}"), digest(step["code"], layers, model, device.type))
    todo = panel[~panel.sha256.isin(_stored(store))].drop_duplicates("sha256")
    print(f"embedding {len(todo)} of {len(panel)} recordings")
    if len(todo):
        # Threads change the rounding of the weight norm at load, and DeepSets' training would amplify that.
        torch.set_num_threads(1)
        embedder = Embedder(folder, layers, device)
        batches = [todo[span] for span in spans(todo.seconds.tolist(), SECONDS_PER_BATCH[device.type])]
        # A batch per thread scales better than threads inside each product, and keeps a GPU fed while audio decodes.
        with ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,)) as pool:
            results = pool.map(embedder, [batch.path.tolist() for batch in batches])
            try:
                for batch, vectors in progress(zip(batches, results, strict=True), "embedding", len(batches)):
                    name = batch.sha256.iloc[0]
                    store.record({f"hashes/{name}": batch.sha256.to_numpy(str), f"vectors/{name}": vectors})
            finally:
                pool.shutdown(cancel_futures=True)
                store.save()
    known = _stored(store)
    used = torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu"
    facts = {"layers": layers, "folder": str(folder.resolve()), "model_hash": model, "device": used}
    arrays = {name: np.array(fact) for name, fact in facts.items()}
    write_arrays(arrays | {"vectors": np.stack([known[content] for content in panel.sha256])}, output)


def _stored(store: Journal) -> dict[str, np.ndarray]:
    return {
        content: vector
        for name, hashes in store.entries.items()
        if name.startswith("hashes/")
        for content, vector in zip(hashes.tolist(), store.entries[name.replace("hashes", "vectors")], strict=True)
    }


def embed_recording(audio: Path, folder: str, expected_hash: str, layer: int) -> np.ndarray:
    """[1, width] for one more recording, from the very model that a run used."""
    if not Path(folder).is_dir() or model_hash(Path(folder)) != expected_hash:
        raise InputError(f"{folder}: the model that this run used is gone or has changed; run the workflow again")
    recording = inspect_recording(audio)
    if recording.problem or recording.seconds > LONGEST_SECONDS:
        raise InputError(recording.problem or f"{audio}: longer than an utterance's limit of {LONGEST_SECONDS} s")
    return Embedder(Path(folder), [layer], torch.device("cpu"))([audio])[:, 0]
