"""Small copies of sound, for a page to play."""

import av
import numpy as np

from speechrepro.core.audio import SAMPLE_RATE
from speechrepro.core.files import PathLike, atomic


def write_mp3(audio: np.ndarray, path: PathLike, bits_per_second: int) -> None:
    """Every browser plays MP3, and at a constant rate finds a time in it exactly."""
    frame = av.AudioFrame.from_ndarray(audio[None].clip(-1, 1), "fltp", "mono")
    frame.sample_rate, frame.pts = SAMPLE_RATE, 0
    with atomic(path) as temporary, av.open(str(temporary), "w", format="mp3") as file:
        stream = file.add_stream("libmp3lame", SAMPLE_RATE, layout="mono")
        stream.cctx.bit_rate = bits_per_second
        file.mux([*stream.encode(frame), *stream.encode()])
