"""Synthetic voices behind one contract."""

import re
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Protocol

import numpy as np

from speechrepro.core.errors import InputError
from speechrepro.core.sources import Folder, Hub, Source, Url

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


def _load_piper(folder: Path, model: str, device_setting: str, threads: int) -> Voice:
    from speechrepro.models.piper_voice import PiperVoice

    return PiperVoice(folder, model, threads)


def _coqui_source(model: str) -> Source:
    if Path(model).expanduser().is_dir():
        return Folder(str(Path(model).expanduser()))
    if model == COQUI_MODEL:
        return Url("coqui-ljspeech-vits", COQUI_URL, unpack=True)
    raise InputError(f"Coqui voice `{model}` is neither {COQUI_MODEL} nor a folder with config.json and a .pth file")


def _load_coqui(folder: Path, model: str, device_setting: str, threads: int) -> Voice:
    from speechrepro.core.devices import pick_device
    from speechrepro.models.coqui_voice import CoquiVoice

    return CoquiVoice(folder, pick_device(device_setting))


BACKENDS = {
    "piper": Backend(_piper_source, _load_piper),
    "coqui": Backend(_coqui_source, _load_coqui, programs=("espeak-ng",), extra_module="TTS"),
}


def voice_source(backend: str, model: str) -> Source:
    if backend not in BACKENDS:
        raise InputError(f"voice backend `{backend}` is not one of {', '.join(BACKENDS)}")
    return BACKENDS[backend].source(model)


def missing_programs(backend: str) -> list[str]:
    return [program for program in BACKENDS[backend].programs if shutil.which(program) is None]


def lacks_extra(backend: str) -> bool:
    module = BACKENDS[backend].extra_module
    return module is not None and find_spec(module) is None


def load_voice(backend: str, folder: Path, model: str, device_setting: str, threads: int) -> Voice:
    return BACKENDS[backend].load(folder, model, device_setting, threads)
