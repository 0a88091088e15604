"""Synthetic voices behind one contract."""

import re
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Protocol

import numpy as np

from speechrepro.core.downloads import Folder, Hub, Source, Url
from speechrepro.core.errors import InputError

PIPER_NAME = re.compile(r"(?P<locale>(?P<language>[a-z]+)_[A-Z]+)-(?P<speaker>\w+)-(?P<quality>\w+)")
COQUI_MODEL = "tts_models/en/ljspeech/vits"
COQUI_URL = "https://github.com/coqui-ai/TTS/releases/download/v0.6.1_models/tts_models--en--ljspeech--vits.zip"


class Voice(Protocol):
    device: str

    def speak(self, text: str) -> np.ndarray:
        """16 kHz float32 in [-1, 1]. Its randomness is seeded from the text alone."""

    def phonemes(self, text: str) -> list[int]:
        """The voice's own ids of the symbols that it speaks, without padding or blanks."""


@dataclass(frozen=True)
class Backend:
    source: Callable[[str], Source]
    files: Callable[[Path, str], tuple[Path, Path]]
    load: Callable[[Path, str, str, int], Voice]
    programs: tuple[str, ...] = ()
    extra_module: str | None = None  # brought by the extra that has the backend's name


def _piper_source(model: str) -> Source:
    path = Path(model).expanduser()
    if path.is_file():
        return Folder(str(path.parent))
    if name := PIPER_NAME.fullmatch(model):
        file = "{language}/{locale}/{speaker}/{quality}/".format_map(name.groupdict()) + f"{model}.onnx"
        return Hub("rhasspy/piper-voices", files=(file, f"{file}.json"))
    raise InputError(f"Piper voice `{model}` is neither an .onnx file nor a name such as en_US-ljspeech-medium")


def _piper_files(folder: Path, model: str) -> tuple[Path, Path]:
    name = Path(model).name.removesuffix(".onnx") + ".onnx"
    network = folder / name if (folder / name).is_file() else next(folder.rglob(name), None)
    if network is None or not (settings := network.with_name(f"{name}.json")).is_file():
        raise InputError(f"{folder} must hold the Piper voice {name} and its {name}.json")
    return network, settings


def _load_piper(folder: Path, model: str, device_setting: str, threads: int) -> Voice:
    from speechrepro.models.piper_voice import PiperVoice

    return PiperVoice(folder, model, threads)


def _coqui_source(model: str) -> Source:
    if Path(model).expanduser().is_dir():
        return Folder(str(Path(model).expanduser()))
    if model == COQUI_MODEL:
        return Url("coqui-ljspeech-vits", COQUI_URL, unpack=True)
    raise InputError(f"Coqui voice `{model}` is neither {COQUI_MODEL} nor a folder with config.json and a .pth file")


def _coqui_files(folder: Path, model: str) -> tuple[Path, Path]:
    checkpoints = [path for path in folder.rglob("*.pth") if path.with_name("config.json").exists()]
    if len(checkpoints) != 1:
        raise InputError(f"{folder} must hold one .pth file beside a config.json, and holds {len(checkpoints)}")
    return checkpoints[0], checkpoints[0].with_name("config.json")


def _load_coqui(folder: Path, model: str, device_setting: str, threads: int) -> Voice:
    from speechrepro.core.node import pick_device
    from speechrepro.models.coqui_voice import CoquiVoice

    return CoquiVoice(*_coqui_files(folder, model), pick_device(device_setting))


BACKENDS = {
    "piper": Backend(_piper_source, _piper_files, _load_piper),
    "coqui": Backend(_coqui_source, _coqui_files, _load_coqui, programs=("espeak-ng",), extra_module="TTS"),
}


def voice_source(backend: str, model: str) -> Source:
    if backend not in BACKENDS:
        raise InputError(f"voice backend `{backend}` is not one of {', '.join(BACKENDS)}")
    return BACKENDS[backend].source(model)


def voice_files(backend: str, folder: Path, model: str) -> tuple[Path, Path]:
    """Its weights and its settings. Nothing else in `folder` bears on the speech."""
    return BACKENDS[backend].files(folder, model)


def missing_programs(backend: str) -> list[str]:
    return [program for program in BACKENDS[backend].programs if shutil.which(program) is None]


def lacks_extra(backend: str) -> bool:
    module = BACKENDS[backend].extra_module
    return module is not None and find_spec(module) is None


def load_voice(backend: str, folder: Path, model: str, device_setting: str, threads: int) -> Voice:
    return BACKENDS[backend].load(folder, model, device_setting, threads)
