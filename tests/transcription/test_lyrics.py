"""Lyrics as people paste them, against transcripts as Whisper writes them."""

import csv
from pathlib import Path

import jiwer
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from whisper.tokenizer import LANGUAGES

from speechrepro.core.errors import InputError
from speechrepro.transcription.lyrics import what_is_sung
from speechrepro.transcription.pairing import normalise_pair
from speechrepro.transcription.scoring import compare
from speechrepro.transcription.text import culture_share, normalise, read_spellings, read_word_list

CASES = Path(__file__).parents[3] / "shared/cases/scoring.csv"


def errors_and_words(language, lyrics, heard, detected=None):
    words = jiwer.process_words(*normalise_pair(what_is_sung(lyrics), heard, language, detected))
    return words.substitutions + words.deletions + words.insertions, len(words.references[0])


@pytest.mark.skipif(not CASES.exists(), reason="needs the shared cases")
def test_the_shared_cases():
    for case in csv.DictReader(CASES.read_text("utf-8").splitlines(keepends=True)):
        errors, words = errors_and_words(case["language"], case["lyrics"], case["heard"])
        assert 100 * errors / words <= float(case["most_wer"]), case


@pytest.mark.parametrize(
    ("language", "words", "digits"),
    [
        ("en", "in nineteen eighty four on the twenty first day by fifty percent", "In 1984, on the 21st day, by 50%."),
        ("en", "a hundred miles in two thousand five", "100 miles in 2005"),
        ("en", "twelve hundred men in nineteen oh five", "1,200 men in 1905"),
        ("en", "the eighties and the nineteen nineties", "the '80s and the 1990s"),
        ("en", "five million dollars or one dollar", "$5 million or $1"),
        ("en", "five dollars and fifty cents or ten pounds", "$5.50 or £10"),
        ("en", "at five o'clock or nine oh five on may second", "at 5:00 or 9:05 on May 2"),
        ("en", "rock and roll at minus five degrees", "rock & roll at -5°"),
        ("en", "three point one four per cent", "3.14%"),
        ("es", "el veinte por ciento de cinco euros", "el 20% de 5 €"),
        ("es", "tenía veintiún años y veintiuna rosas", "tenía 21 años y 21 rosas"),
        ("es", "doscientas noches y treinta y un días", "200 noches y 31 días"),
        ("es", "uno dos tres", "1, 2, 3"),
        ("es", "un dos tres", "1,2,3"),
        ("es", "uno dos tres", "123"),
        ("es", "el primer día la segunda vez el tercero", "el 1er día, la 2.ª vez, el 3º"),
        ("es", "tres euros con cincuenta", "3,50 €"),
        ("fr", "vingt et une nuits à quatre-vingt-dix pour cent", "21 nuits à 90 %"),
        ("fr", "la première fois dix mille septante-deux", "la 1re fois 10 072"),
        ("de", "am dritten Mai neunzehnhundertachtzig", "am 3. Mai 1980"),
        ("pt", "duas rosas", "2 rosas"),
        ("ru", "две розы и пять процентов", "2 розы и 5%"),
        ("tr", "yüzde yirmi", "%20"),
        ("zh", "一九八四年的百分之五十", "1984年的50%"),
        ("ja", "二十一歳", "２１歳"),
    ],
)
def test_digits_are_no_error_against_any_reading_of_them(language, words, digits):
    assert errors_and_words(language, words, digits) == (0, len(normalise(words, language).split()))
    assert errors_and_words(language, digits, words) == (0, len(normalise(digits, language).split()))
    for lyrics, heard in ((words, digits), (digits, words), (digits, digits)):
        assert errors_and_words("es", lyrics, heard, language) == (0, len(normalise(lyrics, "es").split()))


@pytest.mark.parametrize("detected", LANGUAGES)
def test_the_detected_language_has_no_say_in_the_word_count(detected):
    lyrics = "Tengo 21 años y 500 noches sin dormir"
    assert errors_and_words("es", lyrics, lyrics, detected) == (0, 8)
    assert errors_and_words("es", lyrics, "tengo veintiún años y quinientas noches sin dormir", detected) == (0, 8)
    assert errors_and_words("es", "el 20% & 1984", "ฉัน", detected) == (10, 10)


def test_a_wrong_number_counts_in_a_detected_language():
    assert errors_and_words("es", "j'ai 21 ans", "j'ai 30 ans", "fr") == (1, 3)
    assert errors_and_words("es", "la 1re fois", "la 1ère fois", "fr")[0] == 0


@pytest.mark.parametrize(
    ("language", "lyrics", "heard", "expected"),
    [
        ("es", "una pena", "un pena", (1, 2)),
        ("es", "veintiún años", "veintiuna años", (1, 2)),
        ("es", "veintiún años", "22 años", (1, 2)),
        ("es", "1 rosa y uno más", "una rosa y una más", (1, 5)),
        ("es", "la primera", "la 1º", (1, 2)),
        ("es", "uno dos tres", "1, 2, 4", (1, 3)),
        ("es", "cinco euros", "5 $", (1, 2)),
        ("es", "veinte", "20%", (2, 1)),
        ("en", "wait a second", "wait a 2", (1, 3)),
        ("en", "no one came once", "no one came 1", (1, 4)),
        ("en", "a boat", "1 boat", (1, 2)),
        ("en", "hundreds came", "100 came", (2, 2)),
        ("en", "nineteen eighty four", "1985", (1, 3)),
        ("en", "in 1984", "in", (3, 4)),
        ("fr", "un pull neuf", "une pull neuve", (2, 3)),
        ("es", "ay qué pena", "ay <|ru|> qué pe<|0.00|>na<|endoftext|>", (0, 3)),
        ("es", "ay qué pena", "ay qué pena 我们今天", (1, 3)),
        ("zh", "我们今天去海边唱歌", "我们今天，去海边唱歌。", (0, 9)),
        ("ja", "今日は海で歌を歌います", "今日は山で歌を歌います", (1, 11)),
        ("ja", "ｶﾞﾗｽのlove song", "ガラス の love song", (0, 6)),
        ("zh", "我們今天去海邊唱歌", "我们今天去海边唱歌", (0, 9)),
        ("th", "ฉันรักเธอ", "ฉัน รัก เธอ", (0, 7)),
        ("ko", "나는 너를 사랑해", "나는 너를 좋아해", (1, 3)),
        ("tr", "İki ırmak akar", "iki Irmak akar", (0, 3)),
        ("tr", "sık", "SİK", (1, 1)),
        ("az", "QIZIL İl", "qızıl il", (0, 2)),
        ("en", "I saw İzmir", "i saw Izmir", (0, 3)),
        ("en", "the boat is float\u200bing", "the boat is floating", (0, 4)),
        ("en", "\u202athe bo\u200eat is ﬂoat\u034fing\u3164", "the boat is floating", (0, 4)),
        ("ar", "حَبِيبـــي", "حبيبي", (0, 1)),
    ],
)
def test_real_errors_count_and_no_others(language, lyrics, heard, expected):
    assert errors_and_words(language, lyrics, heard) == expected


@pytest.mark.parametrize(
    "lyrics",
    [
        "[Verse 1]\nay qué pena\n[Chorus]\ntengo yo",
        '[Letra de "Pena"]\n\n[Intro]\n[Estrofa 2: Camarón]\nay qué pena\n\n[Pre-Estribillo]\ntengo yo\n[Solo]',
        "Verse 1:\nay qué pena\n\nCHORUS\ntengo yo\n(Guitar solo)",
        "(Puente)\nay qué pena [Música]\nCoro: tengo yo [?]",
        "[Verse 1] ay qué pena [Chorus] tengo yo",
        "Am   G7\nay qué pena\nF\ntengo yo",
        "Verse One:\n1. ay qué pena\n\n2. tengo yo",
        "[Am]ay qué pe[E7]na tengo yo",
        "[00:12.50]ay qué pena\n[00:15.20]tengo yo",
        "[ar:Alguien]\r\n[offset:+50]\r\n[00:12.50]<00:12.50>ay <00:13.00>qué pena\r\n[01:15]tengo yo",
        "1\n00:00:01,000 --> 00:00:02,000\n{\\an8}<i>ay qué pena</i>\n\n2\n00:00:03,000 --> 00:00:04,000\n♪ tengo yo ♪",
        "1 00:00:01,000 --> 00:00:02,000 ay qué pena 2 00:00:03,000 --> 00:00:04,000 tengo yo",
        "\ufeffWEBVTT\nKind: captions\n\nNOTE by me\nand you\n\nfirst\n00:01.000 --> 00:02.000 align:start\n"
        "<v La Niña>ay&nbsp;qué <c.red>pena</c>\n\n00:03.000 --> 00:04.000\ntengo yo",
        "0:00:01.000,0:00:02.000\nay qué pena\n\n0:00:03.000,0:00:04.000\ntengo yo",
        "[Script Info]\nTitle: x\n[Events]\nDialogue: 0,0:00:01.00,0:00:02.00,A,,0,0,0,,{\\k20}ay, qué pena\\Ntengo yo",
        '<?xml version="1.0"?><tt xmlns="x"><head>t</head><body><p begin="1s">ay qué pena<br/>tengo yo</p></body></tt>',
        "0:12\nay qué pena\n0:15\ntengo yo",
        "ay qué pena\ntengo yo\nWriter(s): Paul Simon\nLyrics powered by www.example.org",
        "Título: Pena\nLetra y música: Alguien\nay qué pena\ntengo yo\n© 1979 Alguien",
        "Capo 2\nIntro: Am G F E\nay qué pena\nG C D\ntengo yo",
        "Cejilla en el traste 3\nLam  Sol  Fa  Mi\nay qué pena\nRem Mi7\ntengo\nSol\nyo",
        "[Intro] G C D\ne|--0--2--|\n| Am | G |\n[Lam]ay qué pe[Sol]na\nDO   SOL7\ntengo yo",
        "I\nay qué pena\n\nII\ntengo yo",
        "ay qué\n\nII.\npena\n\nIII.\n\ntengo yo",
        "1\nay qué pena\n\n2\ntengo yo",
        "(upbeat music)\nay qué pena (sighs)\n(sighs)\n*crowd cheering*\ntengo yo",
        "[Applaudissements]\n[upbeat music]\nay qué pena\n[música flamenca]\ntengo yo [soft music]\n[eerie music]",
        "0:12 ay qué pena\n0:15 tengo yo",
        "[00:01.000 --> 00:02.000] ay qué pena\n[00:02.000 --> 00:04.000] tengo yo",
    ],
)
def test_markup_is_not_sung(lyrics):
    assert normalise(what_is_sung(lyrics), "es") == "ay qué pena tengo yo"


@pytest.mark.parametrize(
    ("lyrics", "sung"),
    [
        ("ay qué pena tengo (x2)", "ay qué pena tengo ay qué pena tengo"),
        ("ay pena (bis)\ntengo yo", "ay pena ay pena tengo yo"),
        ("[Coro]\nay ×3\n\nolé [2x]", "ay ay ay olé olé"),
        ("[00:10.00][00:30.00]ay pena\n[00:20.00]tengo", "ay pena tengo ay pena"),
        ("ay qué pena (qué pena) tengo [tengo yo]", "ay qué pena qué pena tengo tengo yo"),
        ("me dejas solo\n(solo)\nsolo\nel coro canta (música)", "me dejas solo solo solo el coro canta música"),
        ("5:30 y mi 4 x 4\nsigue", "cinco treinta y mi cuatro x cuatro sigue"),
        ("dos veces te vi <<mi niña>>\n(repite mi nombre)", "dos veces te vi mi niña repite mi nombre"),
        ("[Instrumental]", ""),
        ("la lune (ter)\nay *2\nfin", "la lune la lune la lune ay ay fin"),
        ("ay pena (bis)\ntengo (bis)\nyo (x3)", "ay pena ay pena tengo tengo yo yo yo"),
        ("Do Re Mi\nA B C\neasy as 1 2 3", "do re mi a b c easy as uno dos tres"),
        ("Am G\nLa La La\nSi\nte quiero", "la la la si te quiero"),
        ("Intro: La La La\nSim\nI\nlove you", "la la la sim i love you"),
        ("1\n2\n3\nya", "uno dos tres ya"),
        ("sweet music\n(sweet music)\nshe sighs (sighs)", "sweet music sweet music she sighs sighs"),
        ("Dime: ven\nY me dijo:\nYou might also like me", "dime ven y me dijo you might also like me"),
    ],
)
def test_repeats_are_written_out_and_sung_words_stay(lyrics, sung):
    assert normalise(what_is_sung(lyrics), "es") == sung


@pytest.mark.parametrize(
    "lyrics",
    [
        "ay pena\ntengo yo (x2)",
        "ay pena\n(x2)",
        "ay pena (x2) tengo yo",
        "ay pena / tengo yo (bis)",
        "[Chorus x2]\nay pena",
        "[Chorus]\nay pena\n\n[Verse]\ntengo\n\n[Chorus]",
        "Estribillo:\nay pena\n\ntengo\n\nEstribillo\n\nyo",
        "ay pena\n(se repite)",
        "ay pena\n[Repeat chorus]",
        "WEBVTT\n\n00:01.000 --> 00:02.000\nay<00:01.500><c> pena</c>\n\n00:02.000 --> 00:02.010\nay pena",
        "Coro x2\nay pena",
        "ay pena (2)",
        "|: ay pena :|",
        "[Camarón]\nay pena",
        "ay pena\n(Repeat and fade)",
        "ay pena\n(Repeat till fade out)",
        "ay pena\n\n(Au refrain)",
        "ay pena\n\nAl estribillo",
        "ay pena\n(D.C. al fine)",
        "quero te ter (ter)",
        "ay (bis)\npena\ntengo (bis)",
        "ay\nAm G\npena (x2)",
    ],
)
def test_lyrics_of_unsure_meaning_are_refused(lyrics):
    with pytest.raises(InputError, match=r"write|round brackets"):
        what_is_sung(lyrics)


@pytest.mark.parametrize(
    "line",
    [
        "12 ContributorsTranslationsEspañolHello Lyrics",
        "You might also like",
        "You might also likeI was wondering",
        "25Embed",
        "JUAN:",
        ">> SPEAKER 1: ay",
        "Juan: ay\nMaría: olé",
        "Música: Alguien",
        "Paroles : au clair de la lune",
        "G C D",
        "Do   Sol   Fa",
        "Intro: Do Sol Fa",
        "Lam Sol\nLa La La",
        "(eerie music)",
        "I\nlove\nI\nyou\nII",
    ],
)
def test_a_line_that_may_or_may_not_be_sung_is_refused(line):
    with pytest.raises(InputError, match="delete"):
        what_is_sung(f"{line}\nay pena")


def test_a_credit_does_not_take_the_lyrics_on_its_line_with_it():
    with pytest.raises(InputError, match="only line"):
        what_is_sung("Writer(s): Paul Simon hello darkness")


PIECES = st.sampled_from([*"0129.,:%$€&- º海", "1984", "un ", "uno ", "dos ", "st", "one ", "hundred "])
TEXTS = st.lists(PIECES, max_size=12).map("".join)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(TEXTS, TEXTS, st.sampled_from(["en", "es", "zh"]))
def test_the_lyrics_never_depend_on_the_transcript(lyrics, heard, language):
    assert normalise_pair(lyrics, heard, language)[0] == normalise(lyrics, language)
    assert len(set(normalise_pair(lyrics, lyrics, language))) == 1


@pytest.mark.parametrize("language", LANGUAGES)
def test_no_numeral_stops_the_scoring_in_any_language(language):
    numerals = "0 1% 1999 -3,5° $1.05 0,50 € 2. 3º 4th 9:05 1.000 & 123456789012.5 999999999999999 ٣ " + "7" * 5000
    assert errors_and_words(language, numerals, numerals)[0] == 0


def test_words_of_several_characters_can_be_listed(tmp_path):
    (tmp_path / "words.txt").write_text("海边\n唱歌\n", "utf-8")
    (tmp_path / "spellings.csv").write_text("written,standard\n海滨,海边\n", "utf-8")
    listed, spellings = read_word_list(tmp_path / "words.txt", "zh"), read_spellings(tmp_path / "spellings.csv", "zh")
    reference, heard = normalise_pair("去海边唱歌", "去海滨唱歌", "zh")
    counts, _ = compare(reference, heard, spellings, listed)
    assert (counts["culture_hits"], counts["culture_words"], counts["lenient_errors"]) == (1, 2, 0)
    assert (counts["character_errors"], counts["characters"]) == (1, 5)
    assert culture_share(reference, listed) == 4 / 5
