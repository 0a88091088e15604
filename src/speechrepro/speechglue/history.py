"""A probe's training so far: enough to carry on from, and all that scoring needs."""

from dataclasses import dataclass, field

import numpy as np

from speechrepro.core.files import PathLike, atomic


@dataclass
class History:
    """Each evaluation adds its step, [seeds, dev examples] predictions and [seeds, layers] weights."""

    step: int = 0
    key: str = ""
    state: np.ndarray = field(default_factory=lambda: np.zeros(0))  # parameters, then Adam's two moments
    devices: list[str] = field(default_factory=list)
    evaluated_at: list[int] = field(default_factory=list)
    predictions: list[np.ndarray] = field(default_factory=list)
    layer_weights: list[np.ndarray] = field(default_factory=list)

    def save(self, path: PathLike) -> None:
        with atomic(path) as temporary:
            np.savez(temporary, **vars(self))

    @classmethod
    def load(cls, path: PathLike) -> "History":
        with np.load(path) as file:
            plain = {name: file[name].tolist() for name in ("step", "key", "devices", "evaluated_at")}
            predictions, weights = list(file["predictions"]), list(file["layer_weights"])
            return cls(state=file["state"], predictions=predictions, layer_weights=weights, **plain)
