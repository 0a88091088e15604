"""What one job gets through in a second. `speechrepro doctor` measures a node's, and plans go by them."""

from collections.abc import Mapping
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
        if stored.keys() <= ASSUMED.keys() and all(map(_is_possible, stored.values())):
            return stored
    except (InputError, TypeError, AttributeError):
        pass
    raise InputError(
        f"{file}: these are not rates from `speechrepro doctor`; delete the file, or set `rates` to another"
    )


def _is_possible(rates: Rates) -> bool:
    values = asdict(rates)
    rooms, voices, _ = (
        [values.pop("device_room"), values.pop("host_room")],
        values.pop("voices"),
        values.pop("measured_on"),
    )
    return all(rate > 0 for rate in (*values.values(), *voices.values())) and all(room >= 0 for room in rooms)
