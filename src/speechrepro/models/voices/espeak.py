"""What the espeak-ng program prints with `--ipa`, from the copy of its library in piper-tts's wheel.

Piper's own call stops before intonation, which stresses a clause such as "and" or "of the" that has no stressed word.
So this starts to speak the text, as the program does, and listens to the phonemes. The library is not thread-safe.
"""

import ctypes
import os
import re
from functools import cache

from piper_tts import espeakbridge
from piper_tts.phonemize_espeak import ESPEAK_DATA_DIR

from speechrepro.core.errors import InputError

# From espeak-ng's speak_lib.h. Bits 8 and up of a phoneme mode hold the character to put between phonemes.
UTF8, BY_CHARACTER = 1, 1
SEPARATOR = "\t"
MNEMONICS, IPA = ord(SEPARATOR) << 8, ord(SEPARATOR) << 8 | 2
ON_PHONEMES = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p)
ON_SOUND = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)

LANGUAGE_SWITCH = re.compile(r"\(.+?\)")
GLIDE = re.compile("(?<=[iɪː])ʲ")


class _VoiceQuery(ctypes.Structure):
    """espeak_VOICE, whose other fields are left at zero."""

    _fields_ = (("name", ctypes.c_char_p), ("languages", ctypes.c_char_p), ("rest", ctypes.c_void_p * 4))


def to_ipa(text: str, language: str) -> str:
    """The phonemes of text without punctuation, as Coqui reads them from the program. English is spelt as in 1.51."""
    library, encoded = _library(), text.encode()
    name = language.encode()
    if library.espeak_SetVoiceByName(name) and library.espeak_SetVoiceByProperties(
        ctypes.byref(_VoiceQuery(languages=name))
    ):
        raise InputError(f"espeak-ng has no voice for the language `{language}`")
    mnemonics = _mnemonics(encoded)
    clauses = _spoken(encoded, len(mnemonics))
    # Release 1.52 changed two spellings. Voices trained before it never met the glide that it writes in "the end",
    # and they tell the vowel of "four" from that of "north", which now only the mnemonics do.
    if language == "en-us":
        clauses = [_with_close_o(*pair) for pair in zip(clauses, mnemonics, strict=True)]
    if language.startswith("en"):
        clauses = [GLIDE.sub("", clause) for clause in clauses]
    return "".join(LANGUAGE_SWITCH.sub("", clause).replace(SEPARATOR, "").strip() for clause in clauses)


@cache
def _library() -> ctypes.CDLL:
    espeakbridge.initialize(str(ESPEAK_DATA_DIR))
    library = ctypes.CDLL(espeakbridge.__file__)
    library.espeak_TextToPhonemes.restype = ctypes.c_char_p
    return library


@cache
def _null_stream() -> ctypes.c_void_p:
    fopen = ctypes.CDLL(None).fopen
    fopen.restype = ctypes.c_void_p
    return ctypes.c_void_p(fopen(os.devnull.encode(), b"w"))


def _mnemonics(text: bytes) -> list[str]:
    """Each clause in espeak-ng's own names for its phonemes."""
    rest, clauses = ctypes.c_char_p(text), []
    while rest.value is not None:
        clauses.append(_library().espeak_TextToPhonemes(ctypes.byref(rest), UTF8, MNEMONICS).decode())
    return clauses


def _spoken(text: bytes, count: int) -> list[str]:
    """The first `count` clauses in IPA. A clause is announced before its sound is made, so the last one's never is."""
    library = _library()
    clauses: list[str] = []

    def listen(clause: bytes) -> int:
        clauses.append(clause.decode())
        return 0

    on_phonemes, on_sound = ON_PHONEMES(listen), ON_SOUND(lambda *_: len(clauses) >= count)
    library.espeak_SetPhonemeTrace(IPA, _null_stream())  # the only way to ask for IPA, and it prints as well
    library.espeak_SetPhonemeCallback(on_phonemes)
    library.espeak_SetSynthCallback(on_sound)
    library.espeak_Synth(text, ctypes.c_size_t(len(text) + 1), 0, BY_CHARACTER, 0, UTF8, None, None)
    return clauses[:count]


def _with_close_o(ipa: str, mnemonics: str) -> str:
    """Of the phonemes that are now written ɔː, the one named o@ was oː."""
    names = iter(re.findall(r"o@|O@|O:", mnemonics))
    return re.sub("ɔː", lambda _: "oː" if next(names, "") == "o@" else "ɔː", ipa)
