"""A torch module in the user's own file, which the config names as `file.py:Class`."""

import importlib.util
import random
import sys
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from speechrepro.core.audio import SAMPLE_RATE
from speechrepro.core.errors import InputError
from speechrepro.core.files import file_sha256
from speechrepro.core.fingerprint import PACKAGE
from speechrepro.core.node import to_device
from speechrepro.models.encoders.precision import Precision
from speechrepro.models.encoders.trials import differ
from speechrepro.models.encoders.wrapped import WrappedEncoder, layers_of
from speechrepro.models.model import Model

PROJECTIONS = 16
DEVICE_TOLERANCE = 0.05  # it may choose 16 bits for itself on a GPU


class OwnEncoder(WrappedEncoder):
    """It runs as it is written: one example at a time, and in the precision that it chooses.

    sources: the hashes of the user's other files that it imports.
    """

    def __init__(self, model: Model, device: torch.device, last_layer: int) -> None:
        _seed()
        network, self.sources = _built(model.folder, model.options["class"], model.options["arguments"])
        self._one_at_a_time = threading.Lock()  # it may keep what its hooks gather in itself
        super().__init__(network.eval(), int(getattr(network, "sampling_rate", SAMPLE_RATE)), device, last_layer)
        if (tried := model.options.get("output")) and (
            self.sources != model.options["sources"] or differ(self.signature(), tried, DEVICE_TOLERANCE)
        ):
            raise InputError(
                f"{model.name} is not as it was when this run tried it: its weights or code have changed, "
                "or its output is random. Run again"
            )

    def narrow_to(self, *_: Any) -> None:
        pass

    def signature(self) -> list[float]:
        """A few numbers that follow its output on a fixed example, and so any weights that it has loaded."""
        _seed()
        (states,) = self._states(self.prepare(self.sample()[:1]), self.precision)
        draw, values = np.random.RandomState(0), states.flatten().double().cpu().numpy()
        return [float(values @ draw.uniform(-1, 1, len(values))) for _ in range(PROJECTIONS)]

    @torch.no_grad()
    def _states(self, waves: Sequence[np.ndarray], run: Precision) -> list[torch.Tensor]:
        with self._one_at_a_time:  # and a copy, which it may change in place
            return [layers_of(self.network(to_device(wave[None].copy(), self.device)))[:, 0] for wave in waves]


def _seed() -> None:
    """Weights that it leaves untrained are then the same in every job."""
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)


def _built(file: Path, name: str, arguments: dict[str, Any]) -> tuple[torch.nn.Module, list[str]]:
    """The modules that it imports from near by are forgotten again, since another encoder's may have their names."""
    folder, known = file.resolve().parent, set(sys.modules)
    spec = importlib.util.spec_from_file_location("own_encoder", file, submodule_search_locations=[str(folder)])
    assert spec and spec.loader
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(folder))
    writes_none, sys.dont_write_bytecode = sys.dont_write_bytecode, True  # a compiled copy can outlive a quick edit
    try:
        spec.loader.exec_module(module)
        if not callable(make := getattr(module, name, None)):
            raise InputError(f"{file} defines no class `{name}`")
        network = make(**arguments)
    finally:
        sys.dont_write_bytecode = writes_none
        if str(folder) in sys.path:
            sys.path.remove(str(folder))
        files = {each: vars(sys.modules[each]).get("__file__") for each in sys.modules.keys() - known}
        own = {each: Path(path) for each, path in files.items() if path and _is_users(Path(path), folder)}
        for each in own:
            del sys.modules[each]
    if not isinstance(network, torch.nn.Module):
        raise InputError(f"`{name}` gives a {type(network).__name__}, and not a torch.nn.Module")
    return network, sorted(file_sha256(path) for path in own.values())


def _is_users(file: Path, folder: Path) -> bool:
    file = file.resolve()
    is_installed = any(file.is_relative_to(Path(each).resolve()) for each in (sys.prefix, sys.base_prefix, PACKAGE))
    return file.is_file() and not is_installed and any(file.is_relative_to(each) for each in (folder, Path.cwd()))
