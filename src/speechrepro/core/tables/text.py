"""Text as people type and save it."""

import re
import unicodedata
from pathlib import Path

import chardet

from speechrepro.core.errors import InputError
from speechrepro.core.files import PathLike

MAX_FILE_BYTES = 1 << 30
# What spreadsheets and editors save. With rarer ones to choose from, a short Spanish sheet passes for Maltese.
ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "mac-roman", "cp850"),
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp932", "cp949", "gb18030", "big5"),
)


def require_file(path: PathLike) -> None:
    if not Path(path).is_file():
        raise InputError(f"{path}: no such file")
    if Path(path).stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_FILE_BYTES >> 30} GiB")


def read_text(path: PathLike) -> str:
    """A user's text file, with composed accents and plain line ends."""
    require_file(path)
    try:
        content = Path(path).read_bytes()
        found = chardet.detect(content, max_bytes=MAX_FILE_BYTES, include_encodings=ENCODINGS, compat_names=False)
        text = content.decode(found["encoding"] or "utf-8")
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror})") from error
    except UnicodeError as error:
        raise InputError(f"{path}: not text; save it as UTF-8, or a table as xlsx") from error
    text = text.removeprefix("\ufeff").replace("\0", "").replace("\r\n", "\n").replace("\r", "\n")
    return unicodedata.normalize("NFC", text)


def fold(name: str) -> str:
    """A header or level without case, accents or stray spaces: ` Quejíos` and `quejios` fold alike."""
    letters = "".join(c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c))
    return re.sub(r"[\s_]+", "_", letters.casefold().strip())
