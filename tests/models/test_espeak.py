import shutil
import subprocess

import pytest
from piper_tts.phonemize_espeak import EspeakPhonemizer

from speechrepro.core.errors import InputError
from speechrepro.models.voices.espeak import to_ipa

# As the program of espeak-ng 1.51 prints them.
PRINTED = {
    "and": "ˈænd",
    "of the": "ʌvðˈə",
    "four more north": "fˈoːɹ mˈoːɹ nˈɔːɹθ",
    "the end of all the story": "ðɪ ˈɛnd ʌv ˈɔːl ðə stˈoːɹi",
    "being a jalapeno": "bˌiːɪŋ ɐ hˌɑːləpˈeɪnʲoʊ",
    "'": "",
    "": "",
}


@pytest.mark.parametrize("text", PRINTED)
def test_phonemes_are_the_programs_and_need_none(text, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert to_ipa(text, "en-us") == PRINTED[text]


def test_a_text_longer_than_one_clause_is_read_to_its_end():
    phonemes = to_ipa("four north " * 300 + "rain", "en-us")
    assert (phonemes.count("oːɹ"), phonemes.count("ɔːɹ"), phonemes[-5:]) == (300, 300, "ɹˈeɪn")


def test_piper_and_this_share_the_library_in_peace(capfd):
    before = EspeakPhonemizer().phonemize("es", "buenos días")
    assert to_ipa("and", "en-us") == PRINTED["and"]
    assert EspeakPhonemizer().phonemize("es", "buenos días") == before
    assert to_ipa("and", "en-us") == PRINTED["and"]
    assert capfd.readouterr() == ("", "")


def test_languages():
    assert to_ipa("bonjour", "fr-fr") == "bɔ̃ʒˈuʁ"
    with pytest.raises(InputError, match="no voice for the language `zz`"):
        to_ipa("rain", "zz")


def test_real_sentences_against_the_program(root):
    sheet = root.parent / "shared/data/glue/SST-2/dev.tsv"
    if not (shutil.which("espeak-ng") and sheet.exists()):
        pytest.skip("needs the espeak-ng program and GLUE")
    if " 1.51" not in subprocess.check_output(["espeak-ng", "--version"], text=True):
        pytest.skip("other releases spell English otherwise")
    texts = [" ".join(filter(str.isalpha, line.split())) for line in sheet.read_text().splitlines()[1:51]]
    for text in (text for text in texts if "has been" not in text):  # the dictionary has changed there
        printed = subprocess.check_output(["espeak-ng", "-q", "-b", "1", "-v", "en-us", "--ipa", text], text=True)
        assert to_ipa(text, "en-us") == printed.strip()
