"""Numbers, money, times and measures as a speaker says them. The text is lower-case ASCII."""

import re
from functools import lru_cache

from num2words import num2words

MAX_DIGITS = 36  # up to the decillions
NUMBER = r"(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|(?<![\w.])\.\d+"
SCALES = {"k": "thousand", "m": "million", "mn": "million", "mln": "million", "b": "billion", "bn": "billion"}
SCALES |= {word: word for word in ("thousand", "million", "billion", "trillion", "lakh", "crore")}
# One and several of the unit, then of its hundredth.
CURRENCIES = {
    "$": ("dollar", "dollars", "cent", "cents"),
    "£": ("pound", "pounds", "penny", "pence"),
    "€": ("euro", "euros", "cent", "cents"),
    "₹": ("rupee", "rupees", "paisa", "paise"),
    "¥": ("yen", "yen", "sen", "sen"),
}
UNITS = {
    "km": ("kilometer", "kilometers"),
    "cm": ("centimeter", "centimeters"),
    "mm": ("millimeter", "millimeters"),
    "nm": ("nanometer", "nanometers"),
    "mi": ("mile", "miles"),
    "ft": ("foot", "feet"),
    "kg": ("kilogram", "kilograms"),
    "mg": ("milligram", "milligrams"),
    "lb": ("pound", "pounds"),
    "lbs": ("pound", "pounds"),
    "oz": ("ounce", "ounces"),
    "mph": ("mile per hour", "miles per hour"),
    "km/h": ("kilometer per hour", "kilometers per hour"),
    "kph": ("kilometer per hour", "kilometers per hour"),
    "km2": ("square kilometer", "square kilometers"),
    "m2": ("square meter", "square meters"),
    "sq mi": ("square mile", "square miles"),
    "sq km": ("square kilometer", "square kilometers"),
    "sq ft": ("square foot", "square feet"),
    "mb": ("megabyte", "megabytes"),
    "gb": ("gigabyte", "gigabytes"),
    "mhz": ("megahertz", "megahertz"),
    "ghz": ("gigahertz", "gigahertz"),
    "bn": ("billion", "billion"),
    "mln": ("million", "million"),
    "pct": ("percent", "percent"),
}
METERS = ("meter", "meters")
POWERS = {"2": ("squared", "square"), "3": ("cubed", "cubic")}
COMPARISONS = {"<": "less than", ">": "more than", "<=": "at most", ">=": "at least", "~": "about"}
MONTHS = "january|february|march|april|may|june|july|august|september|october|november|december"


class NumberTooLarge(ValueError):
    pass


@lru_cache(maxsize=100_000)
def _spell(digits: str, form: str = "cardinal") -> str:
    return str(num2words(int(digits), to=form)).replace(",", "").replace(" and ", " ")


def _one_by_one(digits: str) -> str:
    return " ".join(map(_spell, digits))


def _amount(number: str) -> str:
    whole, point, fraction = number.replace(",", "").partition(".")
    words = _one_by_one(whole) if whole.startswith("0") or not whole else _spell(whole)
    return f"{words} point {_one_by_one(fraction)}" if point else words


def _amount_or_year(number: str) -> str:
    is_year = len(number) == 4 and number.isdigit() and 1000 < int(number) < 2100
    return _spell(number, "year") if is_year else _amount(number)


def _money(match: re.Match[str]) -> str:
    one, several, *hundredths = CURRENCIES[match["sign"]]
    number = match["number"]
    if match["scale"]:
        return f" {_amount(number)} {SCALES[match['scale']]} {several} "
    whole, _, cents = number.replace(",", "").partition(".")
    if len(cents) not in (0, 2):
        return f" {_amount(number)} {several} "
    parts = [f"{_spell(whole)} {one if whole == '1' else several}"] if whole.strip("0") else []
    if cents.strip("0"):
        parts.append(f"{_spell(cents)} {hundredths[cents != '01']}")
    return f" {' and '.join(parts) or f'zero {several}'} "


def _clock(match: re.Match[str]) -> str:
    hour, minutes = match.groups()
    if minutes == "00":
        on_the_hour = "" if re.match(r" ?[ap]\.?m\b", match.string[match.end() : match.end() + 5]) else " o'clock"
        return f" {_spell(hour)}{on_the_hour} "
    return f" {_spell(hour)} {'oh ' if minutes < '10' else ''}{_spell(minutes)} "


def _fraction(match: re.Match[str]) -> str:
    whole, above, below = match.groups()
    if int(above) >= int(below):
        return match[0]
    part = {"2": "half", "4": "quarter"}.get(below) or _spell(below, "ordinal")
    return f"{f'{whole} and' if whole else ''} {_spell(above)} {part}{'s' * (above != '1')} "


def _decade(match: re.Match[str]) -> str:
    words = _amount_or_year(match[1])
    return f" {words[:-1]}ies " if words.endswith("y") else f" {words}s "


def _measure(match: re.Match[str]) -> str:
    return f" {_amount(match[1])} {UNITS[match[2]][match[1] != '1']} "


def _power(match: re.Match[str]) -> str:
    minus, power = match.groups()
    if not minus and power in POWERS:
        return f" {POWERS[power][0]} "
    return f" to the {'minus ' * bool(minus)}{_spell(power, 'ordinal') if power.isdigit() and not minus else power} "


def _comparison(match: re.Match[str]) -> str:
    is_range = match[1] == "~" and match.string[: match.start()][-1:].isdigit()
    return " to " if is_range else f" {COMPARISONS[match[1]]} "


def _alternatives(words: dict[str, str] | dict[str, tuple[str, str]]) -> str:
    return "|".join(sorted(words, key=len, reverse=True))


_RULES = [
    (r"\brs\.? ?(?=\d)", "₹"),
    (r"\$([\d.]+)\$", r"\1"),  # TeX, and not money
    (rf"([{''.join(CURRENCIES)}]) ?({NUMBER})-(?:\1 ?)?(?=\d)", r" \2 to \1"),
    (r"\b([12]\d{3}) ?- ?(?=[12]\d{3}\b|\d\d\b(?!-))", r"\1 to "),
    # Before the rules below put spaces around their words, which would make a hyphen look like a sign.
    (r"(?<![\w.])(\d+\.\d+|[1-9](?=e[-+]))e\+?(-?\d{1,3})\b", r"\1 times 10^\2"),
    (r"(?<![a-z])(km|cm|mm|m|ft|mi)\^([23])\b", lambda m: f" {POWERS[m[2]][1]} {UNITS.get(m[1], METERS)[1]} "),
    (r"(?<=[\w)]) ?\^ ?[{(]?(-?)(\d+(?:\.\d+)?|[a-z]\b)[})]?", _power),
    (rf"([{''.join(CURRENCIES)}])-(?=\.?\d)", r"-\1"),
    (rf"(?<![^ (\[=<>~\"])-(?=(?:(?:us)?[{''.join(CURRENCIES)}] ?)?\.?\d)", " minus "),
    (r"(?<![<>=~-])([<>]=?|~) ?(?!0\d)(?=[$£€]?\.?\d| minus )", _comparison),
    (r"(?<=\d) ?\* ?(?=\d)", " times "),
    (
        rf"(?:\bu\.?s\.? ?)?(?P<sign>[{''.join(CURRENCIES)}]) ?(?:us)?(?P<number>{NUMBER})"
        rf"(?:[ -]?(?P<scale>{_alternatives(SCALES)})\b)?",
        _money,
    ),
    (r"(?<=\d) m\b(?![&'.]\w)", " meters"),
    (r"(?:\bno ?\.|#) ?(?=\d)", " number "),
    (r"(?<=\d) ?([ap])\.?m\b\.?", r" \1.m. "),
    (r"\b([01]?\d|2[0-3]):([0-5]\d)(?![\d:])", _clock),
    (r"(?<![\d.,/])(?:(\d{1,2}) )?([1-9])/([2-8]|10|16)(?![\d/])", _fraction),
    (
        r"(?<![\d.,])(\d{1,3}(?:,\d{3})+|\d+)(?:st|nd|rd|th)\b",
        lambda m: f" {_spell(m[1].replace(',', ''), 'ordinal')} ",
    ),
    (r"(?<![\w-])(\d{1,3}(?:\.\d+)?)-(?=\d{1,3}\b(?!-\d))", r"\1 to "),
    (rf"\b({MONTHS}) +([12]?\d|3[01])\b(?![.,]?\d)", lambda m: f"{m[1]} {_spell(m[2], 'ordinal')} "),
    (r"(?<![\d.,])(\d0|\d{3}0) ?'?s\b", _decade),
    (rf"(?<![\d.])({NUMBER})[ -]?({_alternatives(UNITS)})\b", _measure),
    (r"(?<!\d)\d+(?:\.\d+){2,}", lambda m: f" {' point '.join(map(_amount, m[0].split('.')))} "),
    (NUMBER, lambda m: f" {_amount_or_year(m[0])} "),
]
RULES = [(re.compile(pattern), replacement) for pattern, replacement in _RULES]
OVERLONG = re.compile(rf"\d(?:,?\d){{{MAX_DIGITS}}}")


def spell_numbers(text: str) -> str:
    if OVERLONG.search(text):
        raise NumberTooLarge(f"a number of more than {MAX_DIGITS} digits")
    for pattern, replacement in RULES:
        text = pattern.sub(replacement, text)  # type: ignore[call-overload]
    return text
