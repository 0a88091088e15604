import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from speechrepro.speechglue.recognition import word_error_rate
from speechrepro.speechglue.text import normalize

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
    "( ) ...": "",
    "about " + "9" * 40: "",
}
PIECES = st.sampled_from([*"0123456789$£.,:-/'% °½", "st", "m", "am", "1,000", "n't", "Mr.", "million", "II", "٣", "²"])
TEXTS = st.one_of(st.text(), st.lists(PIECES, max_size=30).map("".join))


@pytest.mark.parametrize("written", SAID)
def test_says_what_a_speaker_would(written):
    assert normalize(written) == SAID[written]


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
