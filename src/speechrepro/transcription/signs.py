"""The words for %, °, & and currency signs in each language, from Unicode's locale data."""

from functools import cache

import regex
from babel import Locale, localedata
from babel.lists import format_list
from babel.numbers import get_currency_name
from babel.units import format_unit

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
