import unicodedata

import jiwer
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from speechrepro.core.errors import InputError
from speechrepro.transcription.inventions import credit_words, loop_words
from speechrepro.transcription.scoring import compare, rates
from speechrepro.transcription.text import culture_share, normalise, read_spellings, read_word_list

quick = settings(max_examples=200)
texts = st.text(max_size=40) | st.text("aeñÑÁé\u0301\u0303 \n\t.,¿?'º019", max_size=40)
lyrics = st.lists(st.sampled_from(["ay", "pena", "mía", "mia", "que", "pa"]), max_size=12).map(" ".join)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("¿Qué  pasó?\n¡Niña!", "qué pasó niña"),
        ("el [Música] (olé) va", "el música olé va"),
        (unicodedata.normalize("NFD", "Cañí ÚNICO"), "cañí único"),
        ("ay,ay-ay…♪ «sí»", "ay ay ay sí"),
        ("canta'o pa’ ti", "cantao pa ti"),
        ("tengo 21, y 2002.", "tengo veintiuno y dos mil dos"),
        ("1.000 o 1,000 o 2.000.000", "mil o mil o dos millones"),
        ("3,5 km", "tres coma cinco km"),
        ("1,2,3", "uno dos tres"),
        ("el 1º y la 2.ª, 007", "el primero y la segunda cero cero siete"),
    ],
)
def test_worked_normalisations(text, expected):
    assert normalise(text, "es") == expected


def test_numbers_follow_the_language():
    assert normalise("21", "en") == "twenty one"
    assert normalise("21", "eu") == "21"
    assert normalise("3,5", "it") == "tre virgola cinque"


@pytest.mark.parametrize("language", ["am", "fa", "id", "it", "kn", "te", "vi"])
def test_no_number_in_a_transcript_stops_the_scoring(language):
    for number in ("1999", "3,5", "123456789012.5", "999999999999999"):
        assert normalise(number, language)


@quick
@given(texts)
def test_normalising_is_idempotent_and_leaves_only_words(text):
    once = normalise(text, "es")
    assert normalise(once, "es") == once == " ".join(once.split())
    assert normalise(unicodedata.normalize("NFD", text), "es") == once
    assert all(c == " " or (unicodedata.category(c)[0] in "LMN" and not c.isdecimal()) for c in once)


@pytest.mark.parametrize(
    ("reference", "hypothesis", "expected"),
    [
        ("uno\ndos\ntres", "Uno dos tres.", (3, 0, 0, 0)),
        ("la pena", "la [Música] pena", (2, 0, 0, 1)),
        ("¿qué? ¡ay!", "que ay", (1, 1, 0, 0)),
        ("ni\u006e\u0303a mi\u0301a", "niña mía", (2, 0, 0, 0)),
        ("tres rosas", "3 rosas", (2, 0, 0, 0)),
        ("tres rosas", "", (0, 0, 2, 0)),
        ("", "tres rosas", (0, 0, 0, 2)),
        ("", "...", (0, 0, 0, 0)),
    ],
)
def test_worked_counts(reference, hypothesis, expected, spellings):
    counts, _ = compare(normalise(reference, "es"), normalise(hypothesis, "es"), spellings)
    assert tuple(counts[name] for name in ("hits", "substitutions", "deletions", "insertions")) == expected
    assert np.isnan(list(rates(counts).values())).all() == (not reference)


def edit_distance(one, other):
    row = list(range(len(other) + 1))
    for i, left in enumerate(one, start=1):
        above, row = row, [i]
        for j, right in enumerate(other):
            row.append(min(above[j] + (left != right), above[j + 1] + 1, row[j] + 1))
    return row[-1]


@quick
@given(lyrics, lyrics)
def test_counts_are_edit_distances_and_the_alignment_holds_both_texts(spellings, reference, hypothesis):
    counts, chunks = compare(reference, hypothesis, spellings)
    errors = counts["substitutions"] + counts["deletions"] + counts["insertions"]
    assert errors == edit_distance(reference.split(), hypothesis.split())
    assert counts["character_errors"] == edit_distance(reference, hypothesis)
    assert [word for chunk in chunks for word in chunk.reference] == reference.split()
    assert [word for chunk in chunks for word in chunk.hypothesis] == hypothesis.split()


@quick
@given(st.lists(st.tuples(lyrics.filter(bool), lyrics), min_size=1, max_size=4))
def test_pooled_rates_are_jiwers(spellings, pairs):
    counted = [compare(*pair, spellings)[0] for pair in pairs]
    pooled = rates({name: sum(counts[name] for counts in counted) for name in counted[0]})
    for metric in ("wer", "cer", "mer", "wil"):
        assert pooled[metric] == pytest.approx(100 * getattr(jiwer, metric)(*map(list, zip(*pairs, strict=True))))


def test_lenient_wer_forgives_accents_laments_and_andalusian_spellings(spellings):
    counts, _ = compare("ayayay he cantao pal niño olé ayyy qué pena", "he cantado para el niño que pena", spellings)
    assert (counts["lenient_words"], counts["lenient_errors"]) == (7, 0)
    assert spellings.lenient("año hay ahí ayer olor") == "año hay ahi ayer olor"


def test_a_bad_spelling_table_names_every_row(tmp_path):
    (path := tmp_path / "s.csv").write_text("written,standard\npa,para\npa,padre\n*ao,ado\nde la,dela\n")
    with pytest.raises(InputError) as caught:
        read_spellings(path, "es")
    assert [problem.split(", ")[1][:5] for problem in caught.value.problems] == ["row 3", "row 4", "row 5"]


def test_culture_words(tmp_path, spellings):
    (path := tmp_path / "words.txt").write_text("# places and things\r\nTriana\r\nduquelas;\r\nCádiz\r\n", "utf-16")
    listed = read_word_list(path, "es")
    assert culture_share("de cádiz a triana de triana", listed) == 2 / 4
    counts, _ = compare("de cádiz a triana de triana", "de cádiz a diana de triana", spellings, listed)
    assert rates(counts)["culture_recall"] == pytest.approx(200 / 3)
    for line in ("Puerto de Santa María", "duquela,pena"):
        path.write_text(f"Triana\n{line}\n", "utf-8")
        with pytest.raises(InputError, match="line 2"):
            read_word_list(path, "es")


def test_a_chorus_is_no_loop_even_when_misheard():
    assert loop_words("te amo te amo mi vida", "te amo " * 20)
    assert loop_words("ay", "uh" * 50)
    assert not loop_words("te amo " * 8, "te llamo " * 9)
    assert not loop_words("", "")


def test_credits_are_flagged_unless_sung():
    assert credit_words("pena", normalise("Subtítulos realizados por la comunidad de Amara.org", "es"))
    assert not credit_words("gracias por ver mi pena", "gracias por ver mi pena")
