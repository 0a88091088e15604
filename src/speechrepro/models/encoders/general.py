"""Any audio model of transformers, run by its own preprocessor and its own forward pass."""

import inspect
import math
import threading
from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
import transformers

from speechrepro.core.errors import InputError
from speechrepro.core.node import sized_as, to_device
from speechrepro.models.encoders.batching import spans
from speechrepro.models.encoders.checks import preprocessor_folder
from speechrepro.models.encoders.precision import FLOAT32, Arithmetic, Precision, deviation
from speechrepro.models.encoders.pretrained import is_codec, load_pretrained
from speechrepro.models.encoders.wrapped import WrappedEncoder, layers_of
from speechrepro.models.kernels.dense import Dense, uses_onednn
from speechrepro.models.model import Model

SECONDS_PER_BATCH = {"cpu": 0, "cuda": 240}
LONGEST_WINDOW_SECONDS, WINDOW_STEPS_PER_SECOND = 320, 100
PADDING_TOLERANCE = 1e-3  # in float32, of any frame


class GeneralEncoder(WrappedEncoder):
    """A GPU takes examples in batches if they are all padded alike anyway, or if padding is seen to change nothing."""

    def __init__(self, model: Model, device: torch.device, last_layer: int) -> None:
        network, folder = load_pretrained(model), preprocessor_folder(model.folder, model.base_folder)
        self._extractor = transformers.AutoFeatureExtractor.from_pretrained(folder, trust_remote_code=False)
        if "normalize" in model.options:
            self._extractor.do_normalize = model.options["normalize"]
        rate = self._extractor.sampling_rate
        self._forward = _Latents(network) if is_codec(network) else partial(network, output_hidden_states=True)
        self._takes = set(inspect.signature(network.encode if is_codec(network) else network.forward).parameters)
        self._channels = getattr(network.config, "audio_channels", 1)
        self._frames_from = getattr(network, "_get_feat_extract_output_lengths", None)
        self._window = 0 if is_codec(network) else _window(self._features, rate)
        self.window_seconds, self._capacity = self._window / rate, 0
        for weight in network.parameters() if device.type == "cpu" else ():
            weight.data = weight.data.clone()  # products are slower where it lies unaligned in its file
        if uses_onednn(device) and torch.backends.cpu.get_cpu_capability() == "AVX512":  # it is no quicker without
            _use_quicker_products(network)
        super().__init__(network, rate, device, last_layer)
        if (capacity := SECONDS_PER_BATCH[sized_as(device)] * rate) and (self._window or self._bears_padding()):
            self._capacity = capacity

    def _features(self, wave: np.ndarray) -> dict[str, np.ndarray]:
        """Of one example, so that they never depend on its batch."""
        wave = np.stack([wave] * self._channels) if self._channels > 1 else wave
        made = self._extractor(wave, sampling_rate=self._extractor.sampling_rate, return_tensors="np")
        return {name: made[name] for name in made if name in self._takes}

    def _bears_padding(self) -> bool:
        waves = self.prepare(self.sample())
        if not self._frames_from or "attention_mask" not in self._features(waves[0]):
            return False
        pairs = zip(self._batch(waves, self.precision), self._states(waves, self.precision), strict=True)
        return all(
            padded.shape == alone.shape and deviation(padded, alone)[1] < PADDING_TOLERANCE for padded, alone in pairs
        )

    def _states(self, waves: Sequence[np.ndarray], run: Precision) -> list[torch.Tensor]:
        """Speech that is longer than the model's window takes several."""
        cut = [
            np.split(wave, range(self._window, len(wave), self._window)) if self._window else [wave] for wave in waves
        ]
        pieces = [piece for own in cut for piece in own]
        order = sorted(range(len(pieces)), key=lambda place: -len(pieces[place]))
        states: dict[int, torch.Tensor] = {}
        while order:
            longest = self._window or len(pieces[order[0]])
            count = next(spans([longest] * len(order), self._capacity)).stop
            try:
                states |= zip(order, self._batch([pieces[place] for place in order[:count]], run), strict=False)
            except torch.OutOfMemoryError:
                if count == 1:
                    raise
                self._capacity = count * longest // 2
            else:
                del order[:count]
        in_order = (states.pop(place) for place in range(len(pieces)))
        return [torch.cat([next(in_order) for _ in own], dim=1) if len(own) > 1 else next(in_order) for own in cut]

    @torch.no_grad()
    def _batch(self, waves: Sequence[np.ndarray], run: Precision) -> list[torch.Tensor]:
        if self._window:  # such a model reads its whole window, and its last piece may be a few samples
            features = [self._features(np.pad(wave, (0, max(0, self.rate // 10 - len(wave))))) for wave in waves]
            names = features[0].keys() - {"attention_mask"}
        else:
            features = [self._features(wave) for wave in waves]
            names = set(features[0])
        inputs = {name: to_device(_padded([own[name] for own in features]), self.device) for name in names}

        def forward(use: Arithmetic) -> torch.Tensor:
            with torch.autocast(self.device.type, use.dtype, enabled=use != FLOAT32):
                return layers_of(self._forward(**inputs), len(waves))

        states = run("network", forward)
        frames = [states.shape[2]] * len(waves)
        if self._frames_from and self._window:  # its frames follow time, so those past the speech can go
            frames = [math.ceil(states.shape[2] * len(wave) / self._window) for wave in waves]
        elif self._frames_from and not self._window and len(waves) > 1:
            frames = self._frames_from(torch.tensor([own["attention_mask"].shape[1] for own in features])).tolist()
        return [states[:, row, :count] for row, count in enumerate(frames)]


def _padded(rows: Sequence[np.ndarray]) -> np.ndarray:
    shape: Any = np.max([row.shape for row in rows], axis=0)
    return np.concatenate([np.pad(row, [(0, more) for more in shape - row.shape]) for row in rows])


def _window(features: Callable[[np.ndarray], dict[str, np.ndarray]], rate: int) -> int:
    """The samples past which a preprocessor drops speech, found by trying it, or 0 if it gives more for more."""

    def values(wave: np.ndarray) -> np.ndarray:
        return next(array for name, array in features(wave).items() if not name.endswith("mask"))

    noise = np.random.RandomState(0).uniform(-0.1, 0.1, LONGEST_WINDOW_SECONDS * rate).astype(np.float32)
    if values(noise[:rate]).shape != values(noise[: 2 * rate]).shape:
        return 0
    whole, step = values(noise), rate // WINDOW_STEPS_PER_SECOND
    lengths = range(rate // 10, len(noise), step)
    place = bisect_left(lengths, True, key=lambda length: np.array_equal(values(noise[:length]), whole))
    if place == len(lengths):
        raise InputError(
            "its preprocessor crops speech at random, or squeezes it; wrap the model in a module of your own"
        )
    return lengths[place]


class _Latents:
    """A codec has no hidden states. Its one layer is what its encoder hands to its quantiser."""

    def __init__(self, codec: Any) -> None:
        self._codec, self._seen = codec, threading.local()
        name = "encode" if hasattr(codec.quantizer, "encode") else "forward"
        setattr(codec.quantizer, name, partial(self._quantise, getattr(codec.quantizer, name)))

    def _quantise(self, quantise: Callable[..., Any], latents: torch.Tensor, *more: Any, **named: Any) -> Any:
        self._seen.latents.append(latents.mT)
        return quantise(latents, *more, **named)

    def __call__(self, **inputs: torch.Tensor) -> torch.Tensor:
        self._seen.latents = []
        self._codec.encode(**inputs)
        return torch.cat(self._seen.latents, dim=1)


def _use_quicker_products(network: torch.nn.Module) -> None:
    def forward(layer: torch.nn.Linear, dense: Dense, rows: torch.Tensor) -> torch.Tensor:
        return torch.nn.Linear.forward(layer, rows) if torch.is_autocast_enabled("cpu") else dense(rows)

    for layer in network.modules():
        if type(layer) is torch.nn.Linear:
            layer.forward = partial(forward, layer, Dense(layer.weight, layer.bias))  # type: ignore[method-assign]
