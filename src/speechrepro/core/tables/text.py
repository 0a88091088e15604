"""Text as people type and save it."""

import math
import re
import unicodedata
from pathlib import Path

from charset_normalizer import from_bytes

from speechrepro.core.errors import InputError
from speechrepro.core.files import PathLike

MAX_FILE_BYTES = 1 << 30
# In order of choice. An unlimited guess turns ñ into ń, and the library's own ranking can turn UTF-8's í into Ã.
ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def require_file(path: PathLike) -> None:
    if not Path(path).is_file():
        raise InputError(f"{path}: no such file")
    if Path(path).stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_FILE_BYTES >> 30} GiB")


def read_text(path: PathLike) -> str:
    """A user's text file, with composed accents and plain line ends."""
    require_file(path)
    readings = from_bytes(
        Path(path).read_bytes(), cp_isolation=ENCODINGS, threshold=math.inf, preemptive_behaviour=False
    )
    decoded = min(readings, key=lambda reading: ENCODINGS.index(reading.encoding), default=None)
    if decoded is None:
        raise InputError(f"{path}: not text in UTF-8, UTF-16 or Windows-1252")
    text = str(decoded).removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    return unicodedata.normalize("NFC", text)


def fold(name: str) -> str:
    """A header or level without case, accents or stray spaces: ` Quejíos` and `quejios` fold alike."""
    letters = "".join(c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c))
    return re.sub(r"[\s_]+", "_", letters.casefold().strip())
