"""What one job gets through in a second. `speechrepro doctor` measures a node's, and plans go by them."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path

from speechrepro.core.errors import InputError
from speechrepro.core.files import PathLike, read_json, write_json


@dataclass(frozen=True)
class Rates:
    """flops: of a speech encoder's matrices, with the time of all else that it does.
    layers: of an encoder, which the host can ask for however small the batch.
    steps: of a probe, likewise.
    memory_bytes: that a probe moves within the device's memory.
    cache_bytes: of frames read from disk.
    song_seconds: that whisper-small decodes, one recording at a time.
    copy_bytes: of frames sent from the host's memory to the device.
    device_room, host_room: the bytes of frames that a job can hold there.
    voices: by backend, the seconds of speech that it makes, in place of its own estimate.
    measured_on: the hardware's name, or nothing if these are assumed.
    """

    flops: float
    layers: float
    steps: float
    memory_bytes: float
    cache_bytes: float
    song_seconds: float
    copy_bytes: float = 1e10
    device_room: float = 0
    host_room: float = 0
    voices: Mapping[str, float] = field(default_factory=dict)
    measured_on: str = ""


# A CPU's are about half of what one core measured. A GPU's are for a slow card, so that few jobs run out of time.
ASSUMED = {
    "cpu": Rates(flops=1e11, layers=2000, steps=100, memory_bytes=4e10, cache_bytes=1e9, song_seconds=1.4),
    "cuda": Rates(4e13, 2000, 150, memory_bytes=6e11, cache_bytes=3e9, song_seconds=20, device_room=5e9),
}


def read_rates(file: PathLike) -> dict[str, Rates]:
    """For `cpu` and `cuda`: those in the file, if it is there, and otherwise the assumed ones."""
    return ASSUMED | _stored(Path(file))


def store_rates(rates: Rates, device: str, file: PathLike) -> None:
    """The file keeps those of the other kind of device."""
    write_json({name: asdict(each) for name, each in (_stored(Path(file)) | {device: rates}).items()}, file)


def _stored(file: Path) -> dict[str, Rates]:
    if not file.exists():
        return {}
    try:
        stored = {device: Rates(**values) for device, values in read_json(file).items()}
        wrong = [*(stored.keys() - ASSUMED.keys()), *(name for each in stored.values() for name in _impossible(each))]
        cause = f"`{wrong[0]}` cannot be right" if wrong else ""
    except (InputError, TypeError, AttributeError) as error:
        cause = "it is not JSON" if isinstance(error, InputError) else str(error).rpartition("() ")[2]
    if cause:
        raise InputError(f"{file}: these are not rates from `speechrepro doctor` ({cause}); delete it, or name another")
    return stored


def _impossible(rates: Rates) -> Iterator[str]:
    for name, value in (asdict(rates) | dict(rates.voices)).items():
        least = 0 if name.endswith("_room") else 1e-6
        if name not in ("voices", "measured_on") and not (isinstance(value, int | float) and least <= value < 1e20):
            yield name
