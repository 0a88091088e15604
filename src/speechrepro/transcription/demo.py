"""A sheet of synthetic recordings, in which white noise is the one feature that should matter."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from piper.phonemize_espeak import EspeakPhonemizer

from speechrepro.core.audio import write_wav
from speechrepro.core.files import PathLike
from speechrepro.core.outputs import write_table
from speechrepro.models.piper_voice import PiperVoice
from speechrepro.transcription.degradation import ORIGINAL, degrade
from speechrepro.transcription.verses import VERSES, recording_names

NOISE_BY_AQ_W = (ORIGINAL, "white_noise:22", "white_noise:10")
LENGTH_SCALE = 1.15
# The voice only ever learnt English sounds, and garbles the others.
NEAREST_SOUND = {"ˈa": "ˈʌ", "a": "ˈʌ", "ˈe": "ˈɛ", "e": "ˌɛ", "ˈi": "ˈiː", "o": "oʊ", "u": "uː", "ʲ": ""}
NEAREST_SOUND |= {"β": "b", "ð": "d", "ɣ": "ɡ", "x": "h", "r": "ɹ", "ɾ": "ɹ", "ʝ": "j", "ɲ": "nj"}


def in_english_sounds(verse: str) -> str:
    """A Spanish verse as Piper's [[phonemes]]."""
    sounds = "".join(sound for sentence in EspeakPhonemizer().phonemize("es-419", verse) for sound in sentence)
    return f"[[{re.sub('|'.join(NEAREST_SOUND), lambda sound: NEAREST_SOUND[sound[0]], sounds)}]]"


def make_sheet(settings: dict[str, Any], sheet: PathLike, threads: int) -> None:
    voice = PiperVoice(Path(settings["folder"]), settings["voice"], threads, length_scale=LENGTH_SCALE)
    count = settings["count"]
    names, noise = recording_names(count), np.arange(count) % len(NOISE_BY_AQ_W)
    for name, verse, level in zip(names, VERSES, noise, strict=False):
        spoken = voice.speak(in_english_sounds(verse))
        write_wav(degrade(spoken, NOISE_BY_AQ_W[level], name), Path(sheet).with_name(name))
    columns: dict[str, Any] = {
        "file_name": names,
        "transcription": VERSES[:count],
        "description": "an English voice reading Spanish",
    }
    columns |= {"AQ_w": noise, "AQ_i": 0, "AQ_b": 0, "AQ_o": 0}
    columns |= {"palo": np.resize(["soleá", "tangos"], count)}  # an arbitrary label, which should show no effect
    write_table(pd.DataFrame(columns), sheet)
