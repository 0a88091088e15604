"""`retrieval_embed`: one vector for each recording and layer, which is the mean of a frozen encoder's frames."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from speechrepro.core.audio.reading import read_audio
from speechrepro.core.errors import InputError
from speechrepro.core.files import PathLike
from speechrepro.core.inputs import Input
from speechrepro.core.items import Item
from speechrepro.core.progress import progress
from speechrepro.core.worker import Work
from speechrepro.models.encoders import load_encoder
from speechrepro.models.model import Model

if TYPE_CHECKING:
    import torch


class Embedder:
    """Runs the model no further than the deepest of `layers`, which count from 0."""

    def __init__(self, model: Model, layers: Sequence[int], device: "torch.device") -> None:
        import torch

        # Threads change the rounding of the weight norm at load, and DeepSets' training would amplify that.
        torch.set_num_threads(1)
        self.layers, self.encoder = layers, load_encoder(model, device, last_layer=max(layers))

    def __call__(self, path: PathLike) -> dict[int, np.ndarray]:
        """Float32 vectors by layer. The recording goes alone, since the size of a batch can change the rounding."""
        (frames,) = self.encoder.encode([read_audio(path)])
        vectors = {layer: frames[layer].mean(dim=0).cpu().numpy() for layer in self.layers}
        if not all(np.isfinite(vector).all() for vector in vectors.values()):
            raise InputError(f"{path}: the encoder gives NaN for this recording")
        return vectors


def embed_recordings(work: Work, model: Model, layers: Sequence[int], audio: Input | None) -> None:
    """Keep an item for each recording and layer, with [its audio's hash, the layer] as its note.

    audio: the panel's recordings, or None for those of the demo.
    """
    demo = [] if audio else sorted(work.input("demo").glob("*.wav"))
    paths = {
        sha256: path for each in ([audio] if audio else map(work.files.file, demo)) for path, _, sha256 in each.files
    }
    wanted = [(sha256, layer) for sha256 in sorted(paths) for layer in layers]

    @cache
    def embedder() -> Embedder:
        return Embedder(model, layers, work.device)

    def embed(missing: list[int]) -> Iterator[Item]:
        import torch

        by_recording = defaultdict(list)
        for number in missing:
            by_recording[wanted[number][0]].append(number)
        # A recording per thread scales better than threads inside each product, and keeps a GPU fed during decoding.
        pool = ThreadPoolExecutor(work.threads, initializer=torch.set_num_threads, initargs=(1,))
        try:
            embedded = pool.map(embedder(), [paths[sha256] for sha256 in by_recording])
            for numbers, vectors in progress(
                zip(by_recording.values(), embedded, strict=True), "embedding", len(by_recording)
            ):
                yield from (Item(number, vectors[wanted[number][1]], wanted[number]) for number in numbers)
        finally:
            pool.shutdown(cancel_futures=True)

    names = [f"{sha256} layer {layer}" for sha256, layer in wanted]
    work.keep_items(names, lambda: embedder().encoder.arithmetic, embed)
