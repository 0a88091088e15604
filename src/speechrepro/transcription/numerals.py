"""The ways in which a numeral or a sign may be spoken: "21" is veintiuno or veintiún, and "1984" may be a year."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, lru_cache

import regex
from babel import Locale, localedata
from babel.lists import format_list
from babel.numbers import get_currency_name
from babel.units import format_unit
from num2words import CONVERTER_CLASSES, num2words
from text_to_num import alpha2digit
from unicode_rbnf import FormatPurpose, RbnfEngine

UNITS = {"%": "concentr-percent", "‰": "concentr-permille", "°": "angle-degree"}
# The word that two currencies' names share is the everyday one: "dollars", of US and Canadian dollars.
CURRENCIES = {
    "$": ("USD", "CAD"), "€": ("EUR", "EUR"), "£": ("GBP", "EGP"), "¥": ("JPY", "JPY"), "₹": ("INR", "PKR"),
    "₽": ("RUB", "BYN"), "₺": ("TRY", "TRY"), "₩": ("KRW", "KPW"), "₪": ("ILS", "ILS"), "₴": ("UAH", "UAH"),
}  # fmt: skip
# Readings that the locale data lacks. {} stands for the amount.
FURTHER = {
    ("%", "en"): ["{} per cent"], ("%", "es"): ["{} por cien"], ("%", "it"): ["{} per cento", "{} percento"],
    ("%", "zh"): ["百分之{}"], ("%", "yue"): ["百分之{}"], ("%", "ko"): ["{} 퍼센트", "{} 프로"],
    ("$", "es"): ["{} peso", "{} pesos"], ("¥", "zh"): ["{}元", "{}块"],
}  # fmt: skip
PLURAL_SAMPLES = (1, 2, 5)

_MONEY, _UNITS = "".join(CURRENCIES), "".join(UNITS)
_MONTH = "(?:january|february|march|april|may|june|july|august|september|october|november|december)"
# For lower-case text.
NUMERAL = regex.compile(
    rf"""(?P<ampersand>&)|(?P<hour>[01]?\d|2[0-4]):(?P<minutes>[0-5]\d)(?![\d:])
    |(?:(?P<before>[{_MONEY}%])\ ?)?(?P<minus>(?<!\S)[-−])?(?P<date>(?<=\b{_MONTH}\ ))?
    (?:(?<!\d[.,])(?:
        (?P<grouped>[1-9]\d{{0,2}}(?P<mark>[.,\u00a0\u2009\u202f])\d{{3}}(?:(?P=mark)\d{{3}})*
            |[1-9]\d?(?:\ \d{{3}})+|[1-9]\d\d(?:\ 000)+)
        |(?P<decimal>\d{{1,12}}[.,]\d{{1,6}}))(?![.,]?\d)
    |(?P<whole>\d+)(?:(?P<suffix>\.?[ºª]|-?[\p{{Latin}}\p{{Cyrillic}}\p{{Greek}}]{{1,4}}\b)|(?=(?P<dot>\.\s)))?)
    (?(before)(?P<scale>\ (?:thousand|mil|(?:[mb]|tr)il+[ij]?[oóah]\w*)\b)?|(?:\s?(?P<after>[{_MONEY}{_UNITS}]))?)""",
    regex.VERBOSE,
)
SIGN_OF_A_NUMERAL = regex.compile(r"[\d&]")  # far quicker to look for, and most lyrics have none
MOST_DIGITS, LONGEST_NUMBER_WORDS = 15, 16
BROKEN_LANGUAGES = ("am",)  # num2words fails on 1999 in Amharic, and never returns on larger numbers
PARSED_LANGUAGES = ("da", "de", "en", "es", "fr", "it", "nl", "pt")  # text2num's
YEARS_IN_HUNDREDS = ("de", "en", "nl")
ORDINALS_WITH_A_DOT = "bs cs da de et fi hr hu is lv nn no pl sk sl sr tr".split()  # noqa: SIM905
ORDINAL_ENDINGS = {"º": ("o", "er"), "ª": ("a",)}
ENGLISH_SCALES = ("hundred", "thousand", "million", "billion")

# The phrases of a text that name each number, by its digits.
Spoken = Mapping[str, Sequence[str]]


@cache
def _locale(language: str) -> Locale | None:
    return Locale.parse(language) if localedata.exists(language) else None


@cache
def sign_readings(sign: str, language: str, is_one: bool) -> tuple[str, ...]:
    """Patterns with {} for the amount, the usual one first. Just the amount if the language has no word on record."""
    patterns, locale = [], _locale(language)
    for count in PLURAL_SAMPLES[:1] if is_one else PLURAL_SAMPLES[::-1] if locale else ():
        if locale and sign in UNITS:
            patterns.append(regex.sub(r"\d+", "{}", format_unit(count, UNITS[sign], "long", locale=locale)))
        elif locale:
            name, kin = (regex.findall(r"[\p{L}\p{M}]+", get_currency_name(c, count, locale)) for c in CURRENCIES[sign])
            shared = [word for word in name if word in kin]
            patterns += ["{} " + " ".join(words) for words in (shared[:1], name, name[:1], name[-1:]) if words]
    worded = [pattern for pattern in patterns if "{}" in pattern and regex.search(r"\p{L}", pattern)]
    return tuple(dict.fromkeys(worded + FURTHER.get((sign, language), []))) or ("{}",)


@cache
def word_for_and(language: str) -> str:
    locale = _locale(language)
    return format_list(["0", "1"], locale=locale).strip("01 ") if locale else ""


def spells_numbers(language: str) -> bool:
    return bool(_cardinals("2", language))


def spoken_numbers(words: Sequence[str], language: str) -> Spoken:
    """Every run of `words` that is one whole number. It finds wordings that no generator lists: "twelve hundred"."""
    found: dict[str, dict[str, None]] = {}
    for start in range(len(words) if language in PARSED_LANGUAGES else 0):
        misses = 0
        for end in range(start + 1, min(start + LONGEST_NUMBER_WORDS, len(words)) + 1):
            phrase = " ".join(words[start:end])
            digits = _digits(phrase, language)
            if digits:
                found.setdefault(digits, {})[phrase] = None
            misses = 0 if digits else misses + 1
            if misses == 2:  # one may be the "and" inside a number
                break
    return {digits: list(phrases) for digits, phrases in found.items()}


@lru_cache(maxsize=100_000)
def _digits(phrase: str, language: str) -> str:
    if language == "en":
        if regex.search(r"s\b", phrase):  # text2num reads "hundreds" as 100
            return ""
        phrase = regex.sub(rf"^a (?={'|'.join(ENGLISH_SCALES)})", "one ", phrase)
    digits = alpha2digit(phrase, language, 0)
    return digits if digits.isdecimal() else ""


def readings(numeral: regex.Match[str], language: str, spoken: Spoken) -> list[str]:
    """The usual reading of a match of NUMERAL, and then the others, among them those that `spoken` has."""
    if numeral["ampersand"]:
        return [word_for_and(language), ""]
    if not spells_numbers(language):
        return [numeral[0]]
    if numeral["hour"]:
        return _times(numeral["hour"], numeral["minutes"], language)
    amounts = [amount + (numeral["scale"] or "") for amount in _amounts(numeral, language, spoken)]
    if numeral["minus"]:  # or a dash
        minus = _spelled(-1, language)[:1]
        amounts += [f"{words.split()[0]} {amount}" for words in minus for amount in amounts]
    if not (sign := numeral["before"] or numeral["after"]):
        return amounts
    patterns = sign_readings(sign, language, numeral["whole"] == "1" and not numeral["scale"])
    said = [pattern.replace("{}", amount) for amount in amounts for pattern in patterns]
    if sign in CURRENCIES and regex.fullmatch(r"\d+[.,]\d\d", numeral["decimal"] or "") and not numeral["scale"]:
        return _prices(numeral["decimal"], sign, language) + said
    return said


def _amounts(numeral: regex.Match[str], language: str, spoken: Spoken) -> list[str]:
    if numeral["decimal"]:
        return _decimals(numeral["decimal"], language)
    written = numeral["grouped"] or numeral["whole"]
    digits = "".join(str(int(digit)) for digit in regex.findall(r"\d", written))
    said = [*_cardinals(digits, language), *spoken.get(digits, ())]
    if len(digits) == 4 and "1000" < digits < "2100":
        years = [*_spelled(int(digits), language, "year") * (language in YEARS_IN_HUNDREDS)]
        is_plain = numeral["whole"] and not (numeral["before"] or numeral["after"])
        said = [*years * bool(is_plain), *said, *years, *_inflected(int(digits), language, FormatPurpose.YEAR)]
    said.append(_one_by_one(digits, language))
    if numeral["grouped"]:
        groups = regex.findall(r"\d+", written)
        said.append(" ".join(_cardinals(group, language)[0] for group in groups))
        return said + (_decimals(written, language) if regex.fullmatch(r"\d+[.,]\d+", written) else [])
    if numeral["suffix"]:
        return _suffixed(said, digits, numeral["suffix"].lstrip(".-"), language)
    is_date = numeral["date"] is not None and language == "en" and len(digits) <= 2
    return said + (
        _ordinals(digits, language) if is_date or (numeral["dot"] and language in ORDINALS_WITH_A_DOT) else []
    )


def _suffixed(cardinals: list[str], digits: str, suffix: str, language: str) -> list[str]:
    """Letters after digits end an ordinal (21st, 2da, 1-й) or another form (80s), or are a word of their own (5km)."""
    ordinals = [words for words in _ordinals(digits, language) if words.endswith(ORDINAL_ENDINGS.get(suffix, suffix))]
    if suffix in ORDINAL_ENDINGS:
        return ordinals or _ordinals(digits, language) or cardinals
    if (language, suffix) == ("en", "s") and digits.endswith("0"):
        return [regex.sub("y$", "ie", words) + "s" for words in cardinals]
    apart = [f"{words} {suffix}" for words in cardinals]
    joined = [words + suffix for words in cardinals] + [words for words in cardinals if words.endswith(suffix)]
    return apart if language == "en" and len(suffix) == 1 else ordinals + apart + joined


def _decimals(written: str, language: str) -> list[str]:
    whole, fraction = regex.split("[.,]", written)
    usual = _spelled(float(f"{whole}.{fraction}"), language) + _inflected(float(f"{whole}.{fraction}"), language)
    # The word for the point is what "2.2" says between its twos.
    points = [" ".join(words.split()[1:-1]) for words in _spelled(2.2, language) + _inflected(2.2, language)]
    if language == "es":
        points = ["coma", "punto", "con"] if "," in written else ["punto", "coma", "con"]
        usual = tuple(words.replace("punto", points[0]) for words in usual)
    tails = (_one_by_one(fraction, language), _cardinals(fraction, language)[0])
    heads = _cardinals(whole, language)
    return [*usual, *(f"{head} {point} {tail}" for head in heads for point in [*points, ""] for tail in tails)]


def _prices(written: str, sign: str, language: str) -> list[str]:
    whole, cents = (str(int(part)) for part in regex.split("[.,]", written))
    units = sign_readings(sign, language, whole == "1")[0]
    heads, tail = _cardinals(whole, language), _cardinals(cents, language)[0] * (cents != "0")
    joints = ["", word_for_and(language), *["con"] * (language == "es")] if tail else [""]
    names = {"en": ["cents", "cent", "pence"], "es": ["céntimos", "centavos"], "fr": ["centimes"]}.get(language, [])
    endings = [f"{joint} {tail} {name}" for joint in joints for name in ["", *names * bool(tail)]]
    said = [f"{unit.replace('{}', head)} {end}" for head in heads for unit in (units, "{}") for end in endings]
    return said + ([f"{tail} {name}" for name in names] if whole == "0" else [])


def _times(hour: str, minutes: str, language: str) -> list[str]:
    hours, count = _cardinals(str(int(hour)), language), _cardinals(str(int(minutes)), language)[0]
    if int(minutes) == 0:
        endings = ["", *{"en": ["oclock"], "es": ["en punto"]}.get(language, [])]
    else:
        endings = [f"oh {count}"] * (language == "en" and int(minutes) < 10)
        endings += [count, f"{word_for_and(language)} {count}"]
    return [f"{head} {end}" for head in hours for end in [*endings, _cardinals(minutes, language)[0]]]


def _one_by_one(digits: str, language: str) -> str:
    return " ".join(_cardinals(digit, language)[0] for digit in digits)


def _cardinals(digits: str, language: str) -> list[str]:
    """Digits are read one by one after a leading zero, or if they are too many for the language's rules."""
    is_number = len(digits) == 1 or (len(digits) <= MOST_DIGITS and int(digits[0]) != 0)
    said = [*_spelled(int(digits), language), *_inflected(int(digits), language)] if is_number else []
    return said or ([_one_by_one(digits, language)] if len(digits) > 1 else [])


def _ordinals(digits: str, language: str) -> list[str]:
    if len(digits) > MOST_DIGITS:
        return []
    return [*_spelled(int(digits), language, "ordinal"), *_inflected(int(digits), language, FormatPurpose.ORDINAL)]


@lru_cache(maxsize=10_000, typed=True)
def _spelled(number: float, language: str, form: str = "cardinal") -> tuple[str, ...]:
    if language in CONVERTER_CLASSES and language not in BROKEN_LANGUAGES:
        with suppress(Exception):  # each of num2words' languages fails in its own way on a number that it cannot say
            return tuple(filter(None, [num2words(number, lang=language, to=form)]))
    return ()


@lru_cache(maxsize=10_000, typed=True)
def _inflected(number: float, language: str, purpose: FormatPurpose = FormatPurpose.CARDINAL) -> tuple[str, ...]:
    """Every gender and case that Unicode's rules give."""
    return tuple(dict.fromkeys(_forms(number, language, purpose)))


def _forms(number: float, language: str, purpose: FormatPurpose) -> Iterator[str]:
    if engine := _engine(language):
        with suppress(Exception):  # as above
            result = engine.format_number(number, purpose)
            yield from (w for w in (result.text, *result.text_by_ruleset.values()) if w and not regex.search(r"\d", w))


@cache
def _engine(language: str) -> RbnfEngine | None:
    return RbnfEngine.for_language(language) if language in RbnfEngine.get_supported_languages() else None
