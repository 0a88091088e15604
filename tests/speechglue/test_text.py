import csv
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from speechrepro.speechglue.recognition import word_error_rate
from speechrepro.speechglue.text import normalize

CASES = Path(__file__).parents[3] / "shared/cases/speaking.csv"
SAID = {
    "I do n't .": "i don't.",
    "He doesn 't , ca n't ; O 'Neill 's": "he doesn't, can't, o'neill's",
    "`` Well-known '' : the students' naïve café ...": "well known, the students' naive cafe.",
    "AT&T, i.e. Mr. Lee vs. Dr. No, e.g. today": "at and t, that is mister lee versus doctor no, for example today",
    "the 21st, 2nd and 1,000th": "the twenty first, second and one thousandth",
    "1,234 or 3.14": "one thousand two hundred thirty four or three point one four",
    "0.5, not .5 or 007": "zero point five, not point five or zero zero seven",
    "in 1999, 2005 and the '70s": "in nineteen ninety nine, two thousand five and the seventies",
    "1990-1995 on June 14": "nineteen ninety to nineteen ninety five on june fourteenth",
    "$ 1.63, $1, £0.01": "one dollar and sixty three cents, one dollar, one penny",
    "US$27.5 billion or €3bn": "twenty seven point five billion dollars or three billion euros",
    "at 10:06 a.m., 9:00 or 5pm today": "at ten oh six a.m., nine o'clock or five p.m. today",
    "-5 °C, 1 km, 8%": "minus five degrees celsius, one kilometer, eight percent",
    "Henry VIII, World War II, No. 2": "henry the eighth, world war two, number two",
    "The US told us": "the u.s. told us",
    "( f ) rom 3/4 😀": "from three quarters",
    "I said no. He left": "i said no. he left",
    "Drax ’ s loss , you don ' t know": "drax's loss, you don't know",
    "$5-10 million or $3-$4": "five to ten million dollars or three to four dollars",
    "June 8-10, 9:00-5:30": "june eighth to ten, nine o'clock, five thirty",
    "on Sept. 11 or Jan. 5": "on september eleventh or january fifth",
    "She lives on Baker St. near the park.": "she lives on baker street near the park.",
    "He drove down Ocean Dr. at night.": "he drove down ocean drive at night.",
    "Go to 42nd St. It is near St Paul's, off Abbey Rd.": (
        "go to forty second street. it is near saint paul's, off abbey road."
    ),
    "On Monday Dr. Lee climbed Mount St. Helens": "on monday doctor lee climbed mount saint helens",
    "the Wall St. Journal and Catholic St. Mary's": "the wall street journal and catholic saint mary's",
    "from wall st. to st. louis": "from wall street to saint louis",
    "The ship was named for King George V. It sank in May.": (
        "the ship was named for king george the fifth. it sank in may."
    ),
    "Elizabeth I of England, Pope Leo X and Louis XI": (
        "elizabeth the first of england, pope leo the tenth and louis the eleventh"
    ),
    "Charles I was king, and I told Charles I was not": "charles the first was king, and i told charles i was not",
    "George v. Smith, India v Kenya, John V. Lindsay": "george versus smith, india versus kenya, john v. lindsay",
    "Louis XIV's court, ROE V. WADE": "louis the fourteenth's court, roe versus wade",
    "shakespeare 's henry v is long": "shakespeare's henry the fifth is long",
    "The bridge fell in World War I and was rebuilt.": "the bridge fell in world war one and was rebuilt.",
    "WWII, Phase I, Super Bowl XL": "world war two, phase one, super bowl forty",
    "the part I like, after the war I left": "the part i like, after the war i left",
    "Malcolm X, Vi Simpson, President Xi, an IV, size XL": "malcolm x, vi simpson, president xi, an iv, size xl",
    "It lost -$5 a share.": "it lost minus five dollars a share.",
    "Growth was -.5 percent.": "growth was minus point five percent.",
    "−£3, $-2, x=-1, the bill - $4": (
        "minus three pounds, minus two dollars, x equals minus one, the bill, four dollars"
    ),
    "It holds 10⁶ cells.": "it holds ten to the sixth cells.",
    "10⁻³, 2^10, x², 1.5e6": (
        "ten to the minus three, two to the tenth, x squared, one point five times ten to the sixth"
    ),
    "5 km², 3 m³, a note¹": "five square kilometers, three cubic meters, a note",
    "p < .05, ~30, ≥2, 1⅓, 4 µg": (
        "p less than point zero five, about thirty, at least two, one and one third, four micrograms"
    ),
    "( ) ...": "",
    "about " + "9" * 40: "",
}
PIECES = st.sampled_from(
    [*"0123456789$£.,:-/'% °½^⁶<~V", "st", "m", "am", "1,000", "n't", "Mr.", "million", "II", "٣", "²"]
)
TEXTS = st.one_of(st.text(), st.lists(PIECES, max_size=30).map("".join))


@pytest.mark.parametrize("written", SAID)
def test_says_what_a_speaker_would(written):
    assert normalize(written) == SAID[written]


@pytest.mark.skipif(not CASES.exists(), reason="needs the shared cases")
def test_the_shared_cases():
    for case in csv.DictReader(CASES.read_text("utf-8").splitlines()):
        assert case["contains"] in normalize(case["text"])


@settings(derandomize=True, max_examples=600, deadline=None)
@given(TEXTS)
def test_any_text_comes_out_speakable_or_empty(text):
    said = normalize(text)
    assert re.fullmatch(r"([a-z][a-z '.,?!]*)?", said)
    assert not re.search(r"  | [.,?!]| $", said)


@settings(derandomize=True, deadline=None)
@given(st.integers(2100, 10**36 - 1))
def test_a_number_is_spelled_alike_with_or_without_commas(number):
    assert normalize(f"{number:,}") == normalize(str(number)) != normalize(str(number - 1)) != ""


def test_the_recogniser_is_not_charged_for_digits_or_punctuation():
    assert word_error_rate(["i have two cats.", "go home"], [" I have 2 cats", "Go, Rome!"]) == pytest.approx(1 / 6)
    assert word_error_rate(["go home"], [""]) == 1
