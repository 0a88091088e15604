"""A sheet of synthetic recordings, in which white noise is the one feature that should matter."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from speechrepro.core.audio import write_wav
from speechrepro.core.files import PathLike
from speechrepro.core.outputs import write_table
from speechrepro.models.piper_voice import PiperVoice
from speechrepro.transcription.degradation import ORIGINAL, degrade
from speechrepro.transcription.verses import VERSES, recording_names

NOISE_BY_AQ_W = (ORIGINAL, "white_noise:12", "white_noise:2")
LENGTH_SCALE = 1.25


def make_sheet(settings: dict[str, Any], sheet: PathLike, threads: int) -> None:
    voice = PiperVoice(Path(settings["folder"]), settings["voice"], threads, language="es", length_scale=LENGTH_SCALE)
    count = settings["count"]
    names, noise = recording_names(count), np.arange(count) % len(NOISE_BY_AQ_W)
    for name, verse, level in zip(names, VERSES, noise, strict=False):
        write_wav(degrade(voice.speak(verse), NOISE_BY_AQ_W[level], name), Path(sheet).with_name(name))
    columns = {"file_name": names, "transcription": VERSES[:count], "description": "an English voice reading Spanish"}
    columns |= {"AQ_w": noise, "AQ_i": 0, "AQ_b": 0, "AQ_o": 0}
    columns |= {"palo": np.resize(["soleá", "tangos"], count)}  # an arbitrary label, which should show no effect
    write_table(pd.DataFrame(columns), sheet)
