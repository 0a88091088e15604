"""A sheet of synthetic recordings, in which white noise is the one feature that should matter."""

import re
from typing import Any

import numpy as np
import pandas as pd

from speechrepro.core.audio import write_wav
from speechrepro.core.outputs import write_table
from speechrepro.core.worker import Work
from speechrepro.models.model import Model
from speechrepro.models.voices import load_voice
from speechrepro.transcription.degradation import ORIGINAL, degrade

SHEET = "sheet.csv"
VOICE = "en_US-ljspeech-medium"
# Written for this project.
VERSES = (
    "Por la calle de mi pueblo pasa el agua de la fuente, y la luna se detiene a mirar toda la gente.",
    "Tengo una pena escondida en el fondo de la casa, que se despierta de noche y con el día se pasa.",
    "Ay, barquito de la playa, no te vayas todavía, que mi madre está esperando a que vuelva la alegría.",
    "En la puerta de la iglesia dejé mi sombrero blanco, y el viento de la mañana se lo llevó por el campo.",
    "Dame la mano, morena, que la noche está muy fría, y el camino de la sierra no tiene luz todavía.",
    "Las campanas de la torre ya no tocan como antes, desde que se fue mi hermano con los otros caminantes.",
    "Una rosa colorada puse sobre tu ventana, para que pienses en mí cuando llegue la mañana.",
    "El río lleva mis cartas hasta la orilla del mar, y las olas me contestan que no te deje de amar.",
    "Yo no quiero tu dinero ni tu casa ni tu nombre, solo quiero la palabra que me diste como un hombre.",
    "Cuando canta mi vecina se callan los pajaritos, y salen a los balcones los abuelos y los niños.",
    "Ay, qué larga es la semana cuando no puedo mirarte, y qué corto es el domingo cuando tengo que dejarte.",
    "Debajo de los olivos duerme mi caballo negro, soñando con las estrellas de las noches del invierno.",
)
# Whisper hears this voice at 10 dB and loses it at 4. With milder noise, twelve verses are too few to show its effect.
AQ_W, NOISE_BY_AQ_W = (0, 2, 0), {0: ORIGINAL, 2: "white_noise:4"}
LENGTH_SCALE = 1.15
# The voice only ever learnt English sounds, and garbles the others.
NEAREST_SOUND = {"ˈa": "ˈʌ", "a": "ˈʌ", "ˈe": "ˈɛ", "e": "ˌɛ", "ˈi": "ˈiː", "o": "oʊ", "u": "uː", "ʲ": ""}
NEAREST_SOUND |= {"β": "b", "ð": "d", "ɣ": "ɡ", "x": "h", "r": "ɹ", "ɾ": "ɹ", "ʝ": "j", "ɲ": "nj"}


def in_english_sounds(verse: str) -> str:
    """A Spanish verse as Piper's [[phonemes]]."""
    from piper_tts.phonemize_espeak import EspeakPhonemizer  # planning and scoring run without Piper

    sounds = "".join(sound for sentence in EspeakPhonemizer().phonemize("es-419", verse) for sound in sentence)
    return f"[[{re.sub('|'.join(NEAREST_SOUND), lambda sound: NEAREST_SOUND[sound[0]], sounds)}]]"


def verse_names(count: int) -> list[str]:
    return [f"verse-{number:02}.wav" for number in range(1, count + 1)]


def make_sheet(work: Work, voice: Model, count: int) -> None:
    """Speak the first `count` verses, and write their sheet."""
    speaker = load_voice(voice, "cpu", work.threads)
    names = verse_names(count)
    noise = np.resize(AQ_W, count)
    for name, verse, level in zip(names, VERSES, noise, strict=False):
        spoken = speaker.speak(in_english_sounds(verse))
        write_wav(degrade(spoken, NOISE_BY_AQ_W[level], name), work.output / name)
    columns: dict[str, Any] = {
        "file_name": names,
        "transcription": VERSES[:count],
        "description": "an English voice reading Spanish",
    }
    columns |= {"AQ_w": noise, "AQ_i": 0, "AQ_b": 0, "AQ_o": 0}
    columns |= {"palo": np.resize(["soleá", "tangos"], count)}  # an arbitrary label, which should show no effect
    write_table(pd.DataFrame(columns), work.output / SHEET)
