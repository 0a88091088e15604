"""Opens a recording and decodes its packets, in one way for the check and for the job."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import av

from speechrepro.core.errors import InputError
from speechrepro.core.files import PathLike

# Playlists are left out: they would open other files or addresses.
FORMATS = "wav,w64,flac,mp3,aac,ogg,mov,matroska,aiff,caf,asf,nistsphere,au,avi,flv,mpeg,mpegts,amr,wv,ape"
MP3_SYNC = 0xFF
# The headers of ID3v2 and APE tags, each with its length.
TAG = re.compile(rb"ID3[\x02-\x04]\x00.([\x00-\x7f]{4})|APETAGEX.{4}(.{4})", re.DOTALL)


@contextmanager
def open_track(path: PathLike) -> Iterator[tuple[av.container.InputContainer, av.AudioStream]]:
    """The track that a player would choose: the default one, or else the first."""
    if not Path(path).is_file():
        raise InputError(f"{path}: no such file")
    if Path(path).stat().st_size == 0:
        raise InputError(f"{path}: the file is empty")
    try:
        # Through a bare descriptor, so that the name's extension has no say in the format.
        with (
            Path(path).open("rb") as named,
            open(named.fileno(), "rb", closefd=False) as file,
            av.open(file, "r", options={"format_whitelist": FORMATS}) as container,
        ):
            if not container.streams.audio:
                raise InputError(f"{path}: has no audio track")
            track = max(container.streams.audio, key=lambda each: av.stream.Disposition.default in each.disposition)
            if track.cctx is None:
                raise InputError(f"{path}: its audio is in a codec that cannot be read; export it as WAV or FLAC")
            yield container, track
    except (av.FFmpegError, OSError) as error:
        raise InputError(f"{path}: not audio, or damaged or cut off ({error.strerror})") from error


def sound_packets(container: av.container.InputContainer, track: av.AudioStream) -> Iterator[av.Packet]:
    packets = container.demux(track)
    return _without_tags(packets) if container.format.name == "mp3" else packets


def _without_tags(packets: Iterable[av.Packet]) -> Iterator[av.Packet]:
    """FFmpeg skips only the tag that opens an MP3. In a later one, parts of the cover picture pass for sound."""
    left = 0
    for packet in packets:
        if left > 0 and packet.size:
            left -= packet.size
        elif packet.size and memoryview(packet)[0] != MP3_SYNC and (tag := TAG.search(bytes(packet))):
            id3 = sum(byte << 7 * place for place, byte in enumerate(reversed(tag[1] or b"")))
            left = tag.end() + id3 + int.from_bytes(tag[2] or b"", "little") - packet.size
        else:
            yield packet


def decode(packet: av.Packet) -> list[av.AudioFrame] | None:
    """None for a packet that is not sound. The check refuses a file that loses more than a moment in this way."""
    try:
        return packet.decode()
    except av.FFmpegError:
        return None
