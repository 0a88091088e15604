"""The languages that Whisper knows, by code or by name."""

from functools import cache

from babel import Locale, UnknownLocaleError
from babel.core import get_global

from speechrepro.core.tables.text import fold

CODES = """
    af am ar as az ba be bg bn bo br bs ca cs cy da de el en es et eu fa fi fo fr gl gu ha haw he hi hr ht hu hy id is
    it ja jw ka kk km kn ko la lb ln lo lt lv mg mi mk ml mn mr ms mt my ne nl nn no oc pa pl ps pt ro ru sa sd si sk
    sl sn so sq sr su sv sw ta te tg th tk tl tr tt uk ur uz vi yi yo yue zh
""".split()  # noqa: SIM905
UNICODE_CODES = {"jw": "jv", "tl": "fil"}  # where Whisper's differs
OTHER_NAMES = {"castellano": "es", "castilian": "es", "valencian": "ca", "flemish": "nl", "mandarin": "zh"}
OTHER_NAMES |= {
    "bengali": "bn",
    "tagalog": "tl",
    "farsi": "fa",
    "myanmar": "my",
    "nynorsk": "nn",
    "nb": "no",
    "nob": "no",
}
NAMED_IN = ("en", "es", "fr", "de")
REMEDY = "is not a language that Whisper knows; write a code such as es, or a name such as Spanish"


def language_code(written: str) -> str | None:
    """Whisper's code for es, es-ES, spa, Spanish or español."""
    name = fold(written).replace("-", "_")
    if name in CODES:
        return name
    first, _, region = name.partition("_")
    is_tagged = len(first) <= 3 and (
        region.upper() in Locale("en").territories or region.title() in Locale("en").scripts
    )
    return _names().get(first if is_tagged else name)


@cache
def _names() -> dict[str, str]:
    by_unicode = {UNICODE_CODES.get(code, code): code for code in CODES}
    names = {alias: by_unicode[code] for alias, code in get_global("language_aliases").items() if code in by_unicode}
    for unicode_code, code in by_unicode.items():
        for reader in (unicode_code, *NAMED_IN):
            try:
                name = Locale(reader).languages.get(unicode_code, code)
            except UnknownLocaleError:
                continue
            names[fold(name).replace("-", "_")] = code
    return names | by_unicode | OTHER_NAMES | {code: code for code in CODES}
