"""Synthetic voices behind one contract. A new backend is one class, and one line in VOICES."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from speechrepro.core.downloads import HUB_NAME, Hub, Url, model_source
from speechrepro.core.errors import InputError
from speechrepro.core.files import digest
from speechrepro.core.inputs import Input, Inputs
from speechrepro.core.registry import Registry
from speechrepro.models.model import Model, missing_extra
from speechrepro.models.weights import refuse_pointer

PIPER_NAME = re.compile(r"(?P<locale>(?P<language>[a-z]+)_[A-Z]+)-(?P<speaker>\w+)-(?P<quality>\w+)")
COQUI_MODEL = "tts_models/en/ljspeech/vits"
COQUI_URL = "https://github.com/coqui-ai/TTS/releases/download/v0.6.1_models/tts_models--en--ljspeech--vits.zip"


class Voice(Protocol):
    """A backend's class is called with (model, device_setting, threads).

    Its files are at `model.files.path`. If it has none, the config's `model` is in `model.options["voice"]`.
    """

    def speak(self, text: str) -> np.ndarray:
        """16 kHz float32 in [-1, 1]. Its randomness is seeded from the text alone."""

    def phonemes(self, text: str) -> list[int]:
        """The voice's own ids of the symbols that it speaks, without padding or blanks."""


class Spoken(NamedTuple):
    """What `speak` and `phonemes` give for the text at `place` in a list."""

    place: int
    wave: np.ndarray
    phonemes: list[int]


@runtime_checkable
class BatchVoice(Voice, Protocol):
    """A voice that is quicker on many texts at once. `arithmetic` is what it computes in on this device."""

    arithmetic: str

    def speak_all(self, texts: Sequence[str]) -> Iterator[Spoken]:
        """Each text once, in any order. Beyond rounding, none may depend on the others."""


def speak_all(voice: Voice, texts: Sequence[str]) -> Iterator[Spoken]:
    if isinstance(voice, BatchVoice):
        return voice.speak_all(texts)
    return (Spoken(place, voice.speak(text), voice.phonemes(text)) for place, text in enumerate(texts))


def arithmetic_of(voice: Voice) -> str:
    return voice.arithmetic if isinstance(voice, BatchVoice) else "float32"


def _find_any(name: str, inputs: Inputs) -> Input | None:
    """A file, all that a folder holds, or a hub model. Any other name is a voice without files."""
    path = Path(name).expanduser()
    if name and path.is_dir():
        shown = (file for file in path.rglob("*") if not any(part[0] == "." for part in file.relative_to(path).parts))
        return inputs.files(path, (file for file in shown if file.is_file()))
    if path.is_file():
        return inputs.file(path)
    return inputs.source(model_source(name, (), inputs.has_used)) if HUB_NAME.fullmatch(name) else None


def _find_piper(name: str, inputs: Inputs) -> Input:
    path = Path(name).expanduser()
    if path.is_file():
        if path.suffix != ".onnx" or not (settings := path.with_name(f"{path.name}.json")).is_file():
            raise InputError(f"{path.parent} must hold the Piper voice {path.stem}.onnx and its {path.stem}.onnx.json")
        return _own_files(path, settings, inputs)
    if parts := PIPER_NAME.fullmatch(name):
        file = "{language}/{locale}/{speaker}/{quality}/".format_map(parts.groupdict()) + f"{name}.onnx"
        return inputs.source(Hub("rhasspy/piper-voices", files=(file, f"{file}.json")))
    raise InputError(f"Piper voice `{name}` is neither an .onnx file nor a name such as en_US-ljspeech-medium")


def _find_coqui(name: str, inputs: Inputs) -> Input:
    if (folder := Path(name).expanduser()).is_dir():
        return _own_files(*coqui_files(folder), inputs)
    if name == COQUI_MODEL:
        return inputs.source(Url("coqui-ljspeech-vits", COQUI_URL, unpack=True))
    raise InputError(f"Coqui voice `{name}` is neither {COQUI_MODEL} nor a folder with config.json and a .pth file")


def coqui_files(folder: Path) -> tuple[Path, Path]:
    checkpoints = [path for path in folder.rglob("*.pth") if path.with_name("config.json").exists()]
    if len(checkpoints) != 1:
        raise InputError(f"{folder} must hold one .pth file beside a config.json, and holds {len(checkpoints)}")
    return checkpoints[0], checkpoints[0].with_name("config.json")


def _own_files(weights: Path, settings: Path, inputs: Inputs) -> Input:
    """Identified by these two files' content: not by their names, nor by what else the folder holds."""
    refuse_pointer(weights)
    found = inputs.files(weights.parent, [weights, settings])
    return replace(found, identity=digest(sorted(sha256 for _, _, sha256 in found.files)))


def weights_and_settings(model: Model, in_download: Callable[[Path], tuple[Path, Path]]) -> tuple[Path, Path]:
    """The very two files that identify the user's own voice, or else those that `in_download` finds in its folder."""
    if model.files is None or model.files.source:
        return in_download(model.folder)
    weights, settings = sorted((Path(path) for path, _, _ in model.files.files), key=lambda p: p.suffix == ".json")
    return weights, settings


@dataclass(frozen=True)
class Backend:
    """A line of VOICES.

    target: its class, or a function that makes one, as `module:attribute`.
    cpu_speed, gpu_speed: the seconds of speech that a job makes in a second. Without the second it gets no GPU.
    find: gives the files of the config's `model`.
    module: what it imports from this package's extra of the backend's name.
    version: raise it when its sound changes. That remakes its speech, and no other voice's.
    """

    target: str
    cpu_speed: float = 1
    gpu_speed: float | None = None
    find: Callable[[str, Inputs], Input | None] = _find_any
    module: str | None = None
    version: int = 1


# The CPU's speeds are about half of what one core measured. The GPU's is assumed, for a card like a V100.
VOICES = Registry(
    "voice backend",
    {
        "piper": Backend("speechrepro.models.voices.piper:PiperVoice", cpu_speed=15, find=_find_piper),
        "coqui": Backend(
            "speechrepro.models.voices.coqui:load_coqui",
            cpu_speed=1,
            gpu_speed=40,
            find=_find_coqui,
            module="TTS",
            version=3,
        ),
    },
)


def find_voice(backend: str, model: str, inputs: Inputs, **options: Any) -> Model:
    """The voice that a config names. `options` are the backend's own, such as Piper's `length_scale`."""
    code, entry = VOICES.code(backend), VOICES[backend]
    files = entry.find(model, inputs)
    if entry.version > 1:
        options["version"] = entry.version
    return Model(
        files,
        backend,
        options if files else {"voice": model, **options},
        name=model,
        code=(code,),
        missing_packages=missing_extra(entry.module, backend, f"The {backend} voice"),
    )


def load_voice(model: Model, device_setting: str, threads: int) -> Voice:
    """`device_setting` is the config's `device`, which a voice that runs only on a CPU ignores."""
    voice: Voice = VOICES.load(model.kind)(model, device_setting, threads)
    return voice
