"""Whether an audio file was cut off. FFmpeg plays what is there and says nothing."""

import os
import re
from pathlib import Path

SLACK_SECONDS = 0.1  # encoder delay and padding
UNKNOWN_WAV_SIZE = 0x7FFF0000  # programs that write to a pipe leave a size near 2 or 4 GiB
LARGEST_OGG_PAGE = 65_307


def ends_early(path: Path, kind: str, missing_seconds: float, last_packet: bytes) -> bool:
    """`kind` is FFmpeg's name for the container; `missing_seconds` is its duration less that of the packets."""
    size = path.stat().st_size
    with path.open("rb") as file:
        head = file.read(1 << 16)
        if kind == "wav":
            data = re.search(rb"data(....)", head, re.DOTALL)
            length = int.from_bytes(data[1], "little") if data else 0
            return data is not None and size - data.end() < length < UNKNOWN_WAV_SIZE
        if kind == "ogg":
            file.seek(-min(size, LARGEST_OGG_PAGE), os.SEEK_END)
            return not _has_last_page(file.read())
        if kind == "mp3":
            # Without a Xing header, the duration is only a guess from the bit rate.
            tag = sum(byte << 7 * (3 - i) for i, byte in enumerate(head[6:10])) if head[:3] == b"ID3" else 0
            file.seek(tag)
            if not re.search(rb"Xing|Info|VBRI", file.read(256)):
                return False
    if kind == "aac":  # no duration is recorded, but each frame gives its own length
        return len(last_packet) < max(7, int.from_bytes(last_packet[3:6], "big") >> 5 & 0x1FFF)
    return missing_seconds > SLACK_SECONDS


def _has_last_page(tail: bytes) -> bool:
    """True if a whole Ogg page with the end-of-stream flag is there."""
    for page in re.finditer(rb"OggS\x00[\x04-\x07].{20}(.)", tail, re.DOTALL):
        body = page.end() + page[1][0]
        if body + sum(tail[page.end() : body]) <= len(tail):
            return True
    return False
