"""Whether a WebM or MKV file stops inside its sound. One that was recorded live gives no length to compare with."""

from pathlib import Path

SEGMENT, CLUSTER = b"\x18\x53\x80\x67", b"\x1f\x43\xb6\x75"
SOUND = (CLUSTER, b"\xe7", b"\xa0", b"\xa3")  # a cluster, its time, and the two kinds of block
LONGEST_HEADER = 12


def ends_inside_an_element(path: Path) -> bool:
    """Each element is a name, a size and its content. Leading zeros give the width of the name and of the size."""
    position, end = 0, path.stat().st_size
    with path.open("rb") as file:
        while position < end:
            file.seek(position)
            header = file.read(LONGEST_HEADER)
            name = header[: _width(header)]
            rest = header[len(name) :]
            width = _width(rest)
            if len(name) > 4 or len(rest) < width:  # padding, or a part of a header
                return any(each.startswith(name) for each in SOUND)
            unknown = (1 << 7 * width) - 1
            size = int.from_bytes(rest[:width], "big") & unknown
            position += len(name) + width
            if size != unknown and position + size <= end:
                position += size
            elif size != unknown and name != SEGMENT:
                return name in SOUND
    return False


def _width(data: bytes) -> int:
    return 9 - data[0].bit_length() if data else 1
