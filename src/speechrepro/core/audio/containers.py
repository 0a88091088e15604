"""Whether a file holds all of its sound. FFmpeg plays what is there and says nothing."""

import io
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import cast

import av

from speechrepro.core.audio.matroska import ends_inside_an_element
from speechrepro.core.audio.packets import MP3_SYNC, decode, open_track, sound_packets
from speechrepro.core.errors import InputError

SLACK_SECONDS = 0.1  # encoder delay and padding
MOST_LOST_SECONDS = 0.25  # about a syllable
ENDLESS = 1 << 40
# Programs that write to a pipe leave a size near 2 or 4 GiB, or none.
UNKNOWN_SIZES, NEAR = (1 << 31, 1 << 32, ENDLESS), 0.01
UNKNOWN_FRAMES = 1 << 30
LONGEST_BELIEVED_SECONDS = 48 * 3600
OGG_PAGE_HEADER, LARGEST_OGG_PAGE = 27, 65_307
LARGEST_MP3_FRAME, MOST_MP3_BYTES_A_SECOND = 2881, 57_000
MP3_FRAME_COUNT = re.compile(rb"(?:(?:Xing|Info)\0\0\0[\1\3\5\7\x09\x0b\x0d\x0f]|VBRI.{10})(.{4})", re.DOTALL)
# FFmpeg's names for containers.
LENGTH_OF_LONGEST_TRACK = ("matroska,webm", "asf", "avi", "flv")
NO_LENGTH = ("w64", "aac", "amr", "mpeg", "mpegts")


@dataclass
class Contents:
    """What a track's packets add up to. Times are in seconds, and `first` and `last` are packets of sound."""

    seconds: float = 0
    end: float = 0
    lost: float = 0
    last: av.Packet | None = None
    ends_broken: bool = False
    first: av.Packet | None = None


def whole_seconds(path: Path) -> float:
    """The length of a recording. Raises if a part of it is missing, or would not be heard."""
    with open_track(path) as (container, track):
        kind, packets = container.format.name, sound_packets(container, track)
        found = _mp3_contents(packets, track) if kind == "mp3" else _decoded_contents(container, track)
        if found.last is None or found.seconds == 0:
            raise InputError(f"{path}: holds no sound, or is cut off before it")
        if kind in ("wav", "aiff", "au") and _sound_follows(path, found.last, track.cctx.bit_rate or 0):
            raise InputError(f"{path}: goes on after the {found.seconds:.1f} s that its header gives; export it again")
        if found.lost > MOST_LOST_SECONDS:
            raise InputError(f"{path}: damaged, with about {found.lost:.1f} s unreadable; copy or export it again")
        if _ends_early(path, track, found):
            raise InputError(f"{path}: cut off after {found.seconds:.1f} s; copy or export it again")
    return found.seconds


def _mp3_contents(packets: Iterable[av.Packet], track: av.AudioStream) -> Contents:
    """Damage shows in an MP3's frame headers, so decoding it, which takes several times as long, is left to the job."""
    tick = float(track.time_base or 0)
    most, first, last = MOST_MP3_BYTES_A_SECOND * tick, None, None
    ticks = sound = stray = lost = 0
    for packet in packets:
        size, duration = packet.size, packet.duration or 0
        if 0 < size < most * duration and memoryview(packet)[0] == MP3_SYNC:
            ticks, sound, last = ticks + duration, sound + size, packet
            lost = stray  # what follows the last frame is padding or a tag
            if first is None and decode(packet) is not None:
                first = packet
        else:
            stray += size
    seconds = ticks * tick
    return Contents(seconds, seconds, seconds * lost / sound, last, first=first) if first else Contents()


def _decoded_contents(container: av.container.InputContainer, track: av.AudioStream) -> Contents:
    found, tick = Contents(), float(track.time_base or 0)
    ticks, end, heard, unreadable, size = 0, 0, 0.0, 0, 0
    places, lacing = set(), 0
    for packet in container.demux(track):
        frames = decode(packet)
        heard += sum(frame.samples / frame.sample_rate for frame in frames or ())
        if packet.size:
            ticks += packet.duration or 0
            end = max(end, (packet.pts or 0) + (packet.duration or 0))
            size += packet.size
            places.add(packet.pos or 0)
            lacing += packet.size // 255 + 1
            unreadable += packet.size if frames is None else 0
            found.last, found.ends_broken = packet, frames is None or packet.is_corrupt
    if heard:
        start = max(0, track.start_time or 0)
        found.end, found.seconds = max(ticks, end) * tick, max(ticks, end - start) * tick or heard
        found.lost = heard * unreadable / max(1, size - unreadable)
        # These two drop what fails its checksum.
        if container.format.name == "flac":
            found.lost = max(found.lost, found.end - heard)
        elif container.format.name == "ogg":  # a gap in time is only a pause, unless there are bytes for it
            dropped = (container.size or 0) - min(places) - size - OGG_PAGE_HEADER * len(places) - lacing
            found.lost = max(found.lost, min(found.seconds - heard, heard * dropped / size))
    return found


def _ends_early(path: Path, track: av.AudioStream, found: Contents) -> bool:
    kind, last = track.container.format.name, bytes(found.last or b"")
    if kind == "mpeg" and track.cctx.name.startswith("mp"):
        return _is_part_of_a_frame(last, track)
    if kind in NO_LENGTH:
        return found.ends_broken or (kind == "mpegts" and all(path.stat().st_size % size for size in (188, 192, 204)))
    if kind == "ogg" and not _ends_with_whole_page(_tail(path, LARGEST_OGG_PAGE)):
        return True
    if kind == "matroska,webm" and ends_inside_an_element(path):
        return True
    missing = _declared_seconds(path, track, found) - found.end
    if kind == "mp3" and missing < -SLACK_SECONDS:  # no count of frames, or that of the first of joined files
        return _is_part_of_a_frame(last, track) and not _tail(path, 128).startswith(b"TAG")
    if kind in LENGTH_OF_LONGEST_TRACK and missing > SLACK_SECONDS:
        # A picture's own duration is often not recorded.
        picture = max((1 / (each.guessed_rate or 1) for each in track.container.streams.video), default=0)
        missing -= _end_of_any_track(path) + picture - found.end
    return missing > SLACK_SECONDS


def _declared_seconds(path: Path, track: av.AudioStream, found: Contents) -> float:
    """The length that the header gives, or 0. FFmpeg often fits it to the file's size, or guesses it from that."""
    container = cast(av.container.InputContainer, track.container)
    kind, seconds = container.format.name, (container.duration or 0) / av.time_base
    if kind == "mp3" and found.first:
        with path.open("rb") as file:
            start = file.seek(max(0, (found.first.pos or 0) - LARGEST_MP3_FRAME))
            count = MP3_FRAME_COUNT.search(file.read((found.first.pos or 0) - start))
        frame_seconds = (found.first.duration or 0) * float(track.time_base or 0)
        return int.from_bytes(count[1], "big") * frame_seconds if count else 0
    if kind in ("avi", "caf"):
        seconds = max(float(each.frames % UNKNOWN_FRAMES * (each.time_base or 0)) for each in container.streams)
    elif kind in ("wav", "au", "aiff", "asf"):
        seconds = _seconds_without_size(path, kind)
        if any(abs(seconds * (track.cctx.bit_rate or 0) / 8 / size - 1) < NEAR for size in UNKNOWN_SIZES):
            return 0
    elif kind not in LENGTH_OF_LONGEST_TRACK and track.duration:
        seconds = float(track.duration * (track.time_base or 0))
    return seconds if seconds < LONGEST_BELIEVED_SECONDS else 0


class _Endless(io.FileIO):
    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return ENDLESS + offset if whence == io.SEEK_END else super().seek(offset, whence)


def _seconds_without_size(path: Path, kind: str) -> float:
    with path.open("rb") as named, _Endless(named.fileno(), closefd=False) as file:
        source = SimpleNamespace(read=file.read) if kind == "asf" else file  # ASF trusts its header only in a stream
        try:
            with av.open(source, "r", kind) as container:
                return (container.duration or 0) / av.time_base
        except av.FFmpegError:
            return 0


def _end_of_any_track(path: Path) -> float:
    with open_track(path) as (container, _):
        timed = (packet for packet in container.demux() if packet.size)
        return float(max(((each.pts or each.dts or 0) + (each.duration or 0)) * each.time_base for each in timed))


def _is_part_of_a_frame(data: bytes, track: av.AudioStream) -> bool:
    decoder = cast(av.AudioCodecContext, av.CodecContext.create(track.cctx.name, "r"))
    decoder.bit_rate = 0  # so that it takes this frame's
    try:
        frame = decoder.decode(av.Packet(data))[0]
    except (av.FFmpegError, IndexError):
        return True
    return len(data) < frame.samples * (decoder.bit_rate or 0) // (8 * frame.sample_rate)


def _ends_with_whole_page(tail: bytes) -> bool:
    """An Ogg file ends with a page, unless a tag follows the one that is flagged as the last."""
    for page in re.finditer(rb"OggS\x00([\x00-\x07]).{20}(.)", tail, re.DOTALL):
        body = page.end() + page[2][0]
        end = body + sum(tail[page.end() : body])
        if end == len(tail) or (end < len(tail) and page[1][0] & 4 and b"OggS" not in tail[end:]):
            return True
    return False


def _sound_follows(path: Path, last: av.Packet, bit_rate: int) -> bool:
    """Whether more than padding, tags and chunks of notes lies past the end that the header gives."""
    rest = _tail(path, path.stat().st_size - (last.pos or 0) - last.size).strip(b"\0")
    size = min(int.from_bytes(rest[4:8], "little"), int.from_bytes(rest[4:8], "big"))
    is_chunk = re.match(rb"(?!RIFF|FORM)[\w\x20]{4}", rest) and size <= path.stat().st_size
    return len(rest) > SLACK_SECONDS * bit_rate / 8 and not is_chunk and not rest.startswith((b"ID3", b"TAG", b"APE"))


def _tail(path: Path, size: int) -> bytes:
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - size))
        return file.read()
