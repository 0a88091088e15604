"""Turn GLUE's text into what a speaker would say, in lower-case letters, spaces and ' . , ? !"""

import re
import unicodedata

from anyascii import anyascii

from speechrepro.speechglue.names import read_names
from speechrepro.speechglue.numerals import CURRENCIES, NumberTooLarge, spell_numbers

# Read out before transliteration, which would abbreviate them or lose them.
SIGNS = str.maketrans(
    {"°": " degrees ", "×": " times ", "±": " plus or minus ", "—": ", ", "―": ", ", "™": "", "®": "", "©": ""}
    | {sign: " " + unicodedata.normalize("NFKC", sign).replace("⁄", "/") for sign in "½¼¾⅓⅔⅕⅖⅗⅘⅙⅚⅛⅜⅝⅞"}
    | {"÷": " divided by ", "≈": " approximately ", "≠": " is not equal to ", "≤": " at most ", "≥": " at least "}
    | {
        "√": " the square root of ",
        "∞": " infinity ",
        "‰": " per mille ",
        "§": " section ",
        "℃": " degrees c",
        "℉": " degrees f",
    }
    | {"¿": "", "¡": "", "´": "'", "¢": " cents "}
)
SYMBOLS = str.maketrans(
    {"&": " and ", "%": " percent ", "+": " plus ", "=": " equals ", "@": " at ", ";": ",", ":": ","}
    | {sign: f" {names[1]} " for sign, names in CURRENCIES.items()}
)
# Never words, so their full stop is optional.
ABBREVIATIONS = {
    "mr": "mister", "mrs": "missus", "dr": "doctor", "jr": "junior", "sr": "senior", "vs": "versus",
    "etc": "et cetera", "inc": "incorporated", "corp": "corporation", "ltd": "limited", "sgt": "sergeant",
    "capt": "captain", "lt": "lieutenant", "cpl": "corporal", "cmdr": "commander", "pfc": "private first class",
    "mt": "mount", "blvd": "boulevard", "dept": "department", "govt": "government", "approx": "approximately",
    "bros": "brothers", "feb": "february", "aug": "august", "sept": "september", "oct": "october", "nov": "november",
    "dec": "december",
}  # fmt: skip
# Words or names too, so they are expanded only with a full stop and more text after it.
DOTTED_ABBREVIATIONS = {
    "ms": "miz", "st": "saint", "co": "company", "gov": "governor", "rep": "representative", "sen": "senator",
    "sens": "senators", "reps": "representatives", "rev": "reverend", "gen": "general", "col": "colonel",
    "maj": "major", "adm": "admiral", "prof": "professor", "hon": "honorable", "ft": "fort", "ave": "avenue",
    "jan": "january", "apr": "april", "sep": "september", "calif": "california", "fla": "florida",
}  # fmt: skip

SUPERSCRIPT = re.compile(r"(\w*[.,)]?)([⁻⁺]?[⁰¹²³⁴-⁹ⁿ]+)")
MICRO = re.compile(r"(?<=\d) ?[µμ]([gmsl])\b")
MICRO_UNITS = {"g": "micrograms", "m": "micrometers", "s": "microseconds", "l": "microliters"}
NOT_ASCII = re.compile(rf"[^\x00-\x7f{''.join(CURRENCIES)}]+")
INITIALISM = re.compile(r"\b(US|UN|EU|UK|USA)\b(?! ?\$|(?<=\$US))")
MARKUP = re.compile(r"-[lr][rcs]b-|</?[a-z]{1,6} ?/?>|&(?:quot|lt|gt|nbsp|#\d+);|``|''|\bhttps?://|(?<= )\.(?=[a-z])")
QUOTED_INITIAL = re.compile(r"[(\[] ?([a-z]) ?(?:\]|(?<= )\) )(?=[a-z])")  # "( f ) rom" and "[f]rom"
CLITIC = re.compile(r" (?=n't\b|'(?:s|t|d|m|re|ve|ll)\b)|(?<=\bo) (?='[a-z])|(?<=\bgon) (?=na\b)|(?<=\bwan) (?=na\b)")
LOOSE_APOSTROPHE = re.compile(r"(?<=[\w.]) ' (?=(?:s|t|d|m|re|ve|ll)(?![\w.-]))")  # "drax ' s"
LATIN = re.compile(r"\b(?:(i\. ?e)|e\. ?g)\b\.?")
ABBREVIATION = re.compile(
    rf"(?<![\w.'])(?:({'|'.join(ABBREVIATIONS)})\b(?: ?\.(?!\W*$))?"
    rf"|(?<!\d )({'|'.join(DOTTED_ABBREVIATIONS)}) ?\.(?!\W*$))"
)
SCALE = re.compile(r"(?<=degrees ) ?([CFcf])\b")
DIGIT = re.compile(r"[\d^]")
ELLIPSIS = re.compile(r"\.(?: ?\.)+")
DASH = re.compile(r" -+ |--+")
QUOTE = re.compile(r"(?<![a-z])'|(?<!s)'(?![a-z])")
UNSPOKEN = re.compile(r"[^a-z'.,?!]+")
PAUSE = re.compile(r" ?([.,?!](?: ?[.,?!])*)")
RUN_ON = re.compile(r"([,?!])(?=[a-z])")


def normalize(text: str) -> str:
    """The empty string if there is nothing to say, or a number is too large to spell."""
    if not text.isascii():
        text = MICRO.sub(lambda match: f" {MICRO_UNITS[match[1]]}", SUPERSCRIPT.sub(_superscript, text))
        text = NOT_ASCII.sub(lambda match: _transliterate(match[0]), text.translate(SIGNS))
        text = SCALE.sub(lambda match: "celsius" if match[1] in "Cc" else "fahrenheit", text)
    text = _lower(read_names(" ".join(text.split())))
    text = CLITIC.sub("", " ".join(MARKUP.sub(" ", text.replace("&amp;", "&")).split()))
    text = QUOTED_INITIAL.sub(r"\1", LOOSE_APOSTROPHE.sub("'", text))
    text = LATIN.sub(lambda match: "that is" if match[1] else "for example", text)
    text = ABBREVIATION.sub(_expand, text)
    if DIGIT.search(text):
        try:
            text = spell_numbers(text)
        except NumberTooLarge:
            return ""
    text = DASH.sub(", ", ELLIPSIS.sub(". ", text)).translate(SYMBOLS)
    text = UNSPOKEN.sub(" ", QUOTE.sub(" ", text))
    text = RUN_ON.sub(r"\1 ", PAUSE.sub(_strongest_mark, text))
    return text.lstrip(" .,?!").rstrip(" ,")


def _transliterate(characters: str) -> str:
    # Emoji and other pictures would come out as their names.
    return anyascii("".join(" " if unicodedata.category(symbol) == "So" else symbol for symbol in characters))


def _superscript(match: re.Match[str]) -> str:
    """A power after a number, a variable, a unit or a bracket. After a word it marks a footnote, which is not read."""
    base, power = match[1], unicodedata.normalize("NFKC", match[2]).replace("−", "-").lstrip("+")
    if not base:
        return power
    is_power = base[-1].isdigit() or base[-1] == ")" or re.fullmatch(r"\d*(?:[^\W\d]|[kcm]m|ft|mi|mc)", base)
    return f"{base}^{power}" if is_power else base


def _lower(text: str) -> str:
    """Dots keep "US" from being read as "us"."""
    return INITIALISM.sub(lambda match: ".".join(match[1]) + ".", text).lower()


def _expand(match: re.Match[str]) -> str:
    return f"{ABBREVIATIONS[match[1]] if match[1] else DOTTED_ABBREVIATIONS[match[2]]} "


def _strongest_mark(match: re.Match[str]) -> str:
    """One mark for a run of them. After an abbreviation's dot, as in "u.s., and", the comma stays."""
    marks = match[1]
    return ".," if marks.replace(" ", "") == ".," else next(mark for mark in "?!.," if mark in marks)
