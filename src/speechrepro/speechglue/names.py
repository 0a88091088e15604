"""Abbreviations and Roman numerals that are read by their neighbours, while the text still has its capitals."""

import re

from num2words import num2words


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# No name is one of these, so after a full stop they start a sentence.
COMMON = _words(
    "a an the this that these those it its he she they we you i his her their our my your there here in on at of to "
    "for from by with near into and or but if as when while where what which who why how because after before then so "
    "is was are were has had have will would did does do can could not"
)
NO_STREET = COMMON | _words("mount mt port fort lake rue monday tuesday wednesday thursday friday saturday sunday")
FAMOUS_STREETS = _words("wall main high downing baker fleet oxford sesame bourbon")
ROADS = {
    "St": "street", "Dr": "drive", "Rd": "road", "Ave": "avenue", "Ln": "lane", "Hwy": "highway", "Pkwy": "parkway",
    "Sq": "square", "Pl": "place", "Ct": "court",
}  # fmt: skip
TITLES = {"St": "saint", "Dr": "doctor"}

RULERS = _words("king queen pope emperor empress tsar czar kaiser sultan pharaoh prince duke count shah patriarch")
REGNAL_NAMES = _words(
    "paul benedict john pius henry edward george charles james richard william elizabeth louis philip napoleon mary "
    "leo gregory clement innocent urban alexander nicholas peter ivan catherine frederick wilhelm ferdinand francis "
    "francois alfonso felipe carlos albert leopold otto roger robert david constantine justinian darius ramesses "
    "ramses mehmed mehmet mohammed abdullah gustav olav harald christian"
)
# What a numeral counts, as in "Phase I" and "Super Bowl XL".
COUNTED = _words(
    "part chapter volume vol book act scene article section title schedule appendix annex table figure phase stage "
    "type class grade level tier category division group block mark episode bowl saturn apollo vatican"
)
AFTER_THE_PRONOUN = _words(
    "am was have had do did will would can could shall should may might must think thought know knew like love "
    "want need said saw got went took read really just never also don didn"
)
# Alone these, and any with an L, are a size, a rating or a name more often than a number.
NOT_NUMBERS = _words("i v x xx xxx xi Vi")
VALUES = {"i": 1, "v": 5, "x": 10, "l": 50}

ROAD = re.compile(rf"(?<![\w.'])({'|'.join(ROADS)})\b(?!['&-])( ?\.)?", re.IGNORECASE)
ROMAN = re.compile(r"(?<![\w.'])(?=[ivxl])(?:xl|l?x{0,3})(?:ix|iv|v?i{0,3})(?<=[ivxl])\b(?!&|'(?!s\b))", re.IGNORECASE)
WORLD_WAR = re.compile(r"\b(?:world war |ww ?)(ii?|[12])\b(?!')", re.IGNORECASE)
VERSUS = re.compile(r"(?<=[\w.] )v(?: ?\.(?= ?[^\W\d])|(?= [A-Z]))")
CAPITAL_V = re.compile(r"\b([A-Z]\w+) V\. (?=[A-Z])")  # an initial, unless the text is about law
LAW = re.compile(r"\b(?:case|court|ruling|decision|overturned|roe|plessy|marbury|board)\b", re.IGNORECASE)
PRECEDING = re.compile(r"(?:[\w'-]+ (?:[A-Z]\. )?)*$")
FOLLOWING = re.compile(r" ?(\w*)")
LOOK_BACK = 48  # characters


def read_names(text: str) -> str:
    text = WORLD_WAR.sub(lambda match: f"world war {'one' if match[1] in 'Ii1' else 'two'}", text)
    text = ROMAN.sub(_roman, ROAD.sub(_road, text))
    return CAPITAL_V.sub(_capital_v, VERSUS.sub("versus ", text)) if " v" in text or " V" in text else text


def _capital_v(match: re.Match[str]) -> str:
    is_lawsuit = match[1].lower() not in REGNAL_NAMES and LAW.search(match.string)
    return f"{match[1]} versus " if is_lawsuit else match[0]


def _neighbours(match: re.Match[str]) -> tuple[list[str], str]:
    """The three words before it, nearest first, and the one after. They are empty beyond a punctuation mark."""
    before = PRECEDING.search(match.string, max(0, match.start() - LOOK_BACK), match.start())
    after = FOLLOWING.match(match.string, match.end())
    words = [word for word in (before[0] if before else "").split() if not word.endswith(".")]
    return [*words[::-1], "", "", ""][:3], after[1] if after else ""


def _road(match: re.Match[str]) -> str:
    """Baker St. or St. Paul; Ocean Dr. or Dr. Lee."""
    (name, *earlier), after = _neighbours(match)
    short, is_cased = match[1].title(), match[1].istitle()
    follows_name = bool(name) and name.lower() not in NO_STREET and not name.isdigit()
    precedes_name = after[:1].isupper() and after.lower() not in COMMON
    if is_cased:
        is_address = short == "St" and (earlier[0] in ("on", "down", "along") or name.lower() in FAMOUS_STREETS)
        is_road = follows_name and not name[0].islower() and (is_address or not precedes_name or short not in TITLES)
    else:  # without capitals there is less to go by
        ends_phrase = bool(match[2]) and (not after or after.lower() in COMMON)
        is_road = follows_name and short in ("St", "Dr", "Rd") and (ends_phrase or name.lower() in FAMOUS_STREETS)
    if is_road:
        ends_sentence = match[2] and (
            not match.string[match.end() :].strip(" \"')") or (after.istitle() and not precedes_name)
        )
        return ROADS[short] + ("." if ends_sentence else " ")
    return f"{TITLES[short]} " if short in TITLES and is_cased and precedes_name else match[0]


def _roman(match: re.Match[str]) -> str:
    numeral, text = match[0], match.string
    if numeral in "Ii" and text[match.end() - 2 : match.end() - 1] != " ":
        return numeral
    (name, *earlier), after = _neighbours(match)
    digits = [VALUES[letter] for letter in numeral.lower()]
    value = sum(
        -digit if digit < following else digit for digit, following in zip(digits, [*digits[1:], 0], strict=True)
    )
    is_titled = any(word.lower() in RULERS for word in earlier) and name.lower() not in COMMON | RULERS
    is_ruler = name.lower() in REGNAL_NAMES or (is_titled and name.istitle() and numeral.isupper())
    if len(numeral) == 1 and not _letter_is_a_number(match, name, earlier[0], after, is_titled):
        return numeral
    is_heir = numeral in ("II", "III", "IV") and name.istitle() and earlier[0].lower() in REGNAL_NAMES
    if name.lower() in COUNTED and not (numeral.istitle() and len(numeral) > 1):
        return str(value)
    if "l" in numeral.lower():
        return numeral
    if (is_ruler or is_heir) and numeral not in ("Xi", "Vi"):
        return f"the {num2words(value, to='ordinal')}"
    is_drip = numeral == "IV" and (name.lower() == "an" or after in ("drip", "fluids", "line", "drug", "drugs"))
    return numeral if is_drip or {numeral, numeral.lower()} & NOT_NUMBERS else str(value)


def _letter_is_a_number(match: re.Match[str], name: str, earlier: str, after: str, is_titled: bool) -> bool:
    """Rather than the pronoun, an initial, a variable or "versus"."""
    letter, rest = match[0], match.string[match.end() :]
    if letter in "Ll" or re.match(r"-\w|\.\w", rest) or (letter.islower() and not match.string.islower()):
        return False
    if letter in "VvXx":
        initial = re.match(r" ?\. ([^\W\d]+)", rest)
        is_plain = letter.isupper() or (letter == "v" and name in REGNAL_NAMES)
        return is_plain and (is_titled or not initial or initial[1].lower() in COMMON or name.lower() in COUNTED)
    if name.lower() in COUNTED:
        is_label = name.istitle() or (name in ("type", "phase", "stage") and earlier not in ("the", "this", "that"))
        return is_label and (after.lower() not in AFTER_THE_PRONOUN or (after == "was" and not earlier))
    is_subject = letter == "I" and (is_titled or not earlier)
    return (
        after in ("of", "is", "has")
        or (letter == "I" and after in ("", "and", "in"))
        or (
            is_subject
            and (after in ("was", "had", "died", "ruled", "reigned") or (is_titled and after not in AFTER_THE_PRONOUN))
        )
    )
