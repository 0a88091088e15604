"""speechbrain's ECAPA-TDNN speaker encoder, as one frame of one layer per waveform.

A plan reads its settings, so torch is imported only when it is loaded.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import yaml

from speechrepro.core.errors import InputError
from speechrepro.core.inputs import Input
from speechrepro.core.node import sized_as, to_device
from speechrepro.models.model import Model, missing_extra
from speechrepro.models.weights import read_shapes, read_tensors

if TYPE_CHECKING:
    import torch

    from speechrepro.models.encoders.batching import Packed

SETTINGS, WEIGHTS = ECAPA_FILES = "hyperparams.yaml", "embedding_model.ckpt"
PARTS = {
    "compute_features": "speechbrain.lobes.features.Fbank",
    "mean_var_norm": "speechbrain.processing.features.InputNormalization",
    "embedding_model": "speechbrain.lobes.models.ECAPA_TDNN.ECAPA_TDNN",
}
FEWEST_SAMPLES = 1600  # the dilated convolutions reflect several frames
# speechbrain's defaults, but for the channels, which are those of its VoxCeleb model.
USUAL_SIZES = {"lin_neurons": 192, "channels": [1024, 1024, 1024, 1024, 3072]}
FEATURES_PER_SECOND = 100


def is_ecapa(files: Input) -> bool:
    return (files.path / SETTINGS).exists() if files.present else getattr(files.source, "files", ()) == ECAPA_FILES


def describe_ecapa(files: Input) -> Model:
    sizes: dict[str, Any] = USUAL_SIZES | (read_arguments(files.path / SETTINGS)[2] if files.present else {})
    if files.present:
        read_shapes([files.path / WEIGHTS])
    *blocks, last = sizes["channels"]
    parameters = 2 * sum(width**2 for width in blocks) + last**2
    return Model(
        files,
        "ecapa",
        layers=1,
        width=sizes["lin_neurons"],
        parameters=parameters,
        flops_per_second=2 * FEATURES_PER_SECOND * parameters,
        missing_packages=missing_extra("speechbrain", "speechbrain", "ECAPA-TDNN"),
    )


class EcapaEncoder:
    """Gives what `EncoderClassifier.encode_batch` gives for each waveform alone, in float32."""

    layers, arithmetic = 1, "float32"

    def __init__(
        self,
        features: dict[str, Any],
        norm: dict[str, Any],
        sizes: dict[str, Any],
        device: torch.device,
        weights: Path | None = None,
    ) -> None:
        """The first three are the keyword arguments of `PARTS`."""
        from speechbrain.lobes.features import Fbank
        from speechbrain.lobes.models.ECAPA_TDNN import ECAPA_TDNN
        from speechbrain.processing.features import InputNormalization

        from speechrepro.models.kernels.convolution import convolve_by_products

        self._device = device
        self._features = Fbank(**features).to(device).eval()
        self._norm = InputNormalization(**norm).eval()
        self._network = ECAPA_TDNN(**sizes).eval()
        try:
            if weights:
                self._network.load_state_dict(read_tensors(weights))
        except RuntimeError as error:
            cause = " ".join(str(error).split())[:400]
            raise InputError(f"{weights}: these are not this ECAPA-TDNN's weights: {cause}") from error
        self.width: int = self._network.fc.conv.out_channels
        self._network.to(device)
        if sized_as(device) == "cuda":
            convolve_by_products(self._network)

    def encode_packed(self, examples: Sequence[Any]) -> Packed:
        from speechrepro.models.encoders.batching import Packed

        return Packed.of(self.encode(examples))

    def encode(self, waves: Sequence[np.ndarray]) -> list[torch.Tensor]:
        import torch

        # One at a time: in a padded batch, the convolutions would read the padding.
        whole = torch.ones(1, device=self._device)
        padded = (np.pad(wave, (0, max(0, FEWEST_SAMPLES - len(wave)))) for wave in waves)
        features = (self._features(to_device(wave, self._device)[None]) for wave in padded)
        with torch.no_grad():
            return [self._network(self._norm(frames, whole), whole) for frames in features]


def load_ecapa(model: Model, device: torch.device, last_layer: int) -> EcapaEncoder:
    folder = model.folder
    features, norm, sizes = read_arguments(folder / SETTINGS)
    if norm.get("norm_type") != "sentence":
        raise InputError(f"{folder / SETTINGS}: only features normalised by sentence are supported")
    try:
        return EcapaEncoder(features, norm, sizes, device, folder / WEIGHTS)
    except ModuleNotFoundError as error:
        remedy = 'use `--sdm conda`, or `pip install ".[speechbrain]"` in the checkout'
        raise InputError(f"{folder} needs speechbrain ({error}): {remedy}") from error


class _TagsAsData(yaml.SafeLoader):
    """speechbrain's own loader would run whatever code the file names. Here a tagged node is (tag, content)."""


def _tagged(loader: yaml.SafeLoader, tag: str, node: yaml.Node) -> tuple[str, Any]:
    return tag, loader.construct_mapping(node, deep=True) if isinstance(node, yaml.MappingNode) else node.value


_TagsAsData.add_multi_constructor("!", _tagged)


def read_arguments(path: Path) -> list[dict[str, Any]]:
    """The keyword arguments of each of `PARTS`."""
    try:
        settings = dict(yaml.load(path.read_text(encoding="utf-8"), _TagsAsData) or {})
    except (yaml.YAMLError, ValueError, TypeError) as error:
        raise InputError(f"{path}: not a YAML map ({' '.join(str(error).split())})") from None

    def resolve(value: Any) -> Any:
        match value:
            case tuple(("ref", str(name))) if name.strip("<>") in settings:
                return resolve(settings[name.strip("<>")])
            case tuple((tag, content)):
                raise InputError(f"{path}: `!{tag} {content}` is not supported; write its value out")
        return value

    arguments = []
    for part, kind in PARTS.items():
        match settings.get(part):
            case (tag, content) if tag == f"new:{kind}":
                arguments.append({key: resolve(value) for key, value in (content or {}).items()})
            case _:
                raise InputError(f"{path}: `{part}` must be a {kind}")
    return arguments
