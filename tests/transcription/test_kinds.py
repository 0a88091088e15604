import re
from collections import Counter

import jiwer
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from speechrepro.transcription.inventions import credit_words, loop_words
from speechrepro.transcription.kinds import KINDS, explain
from speechrepro.transcription.likeness import Lexicon
from speechrepro.transcription.scoring import compare
from speechrepro.transcription.text import normalise
from tests.transcription.planted import LISTED, SPELLINGS, lyrics, misheard, score

REFRAIN = "vamos todos para el monte "


def kinds(sung, heard, language="es"):
    chunks = compare(sung, heard, SPELLINGS)[1]
    errors = explain(chunks, Lexicon(SPELLINGS, language), LISTED, loop_words(sung, heard), credit_words(sung, heard))
    return Counter(error.kind for error in errors)


def spliced(text, removed, added):
    words = text.split()
    return " ".join([*words[:30], added, *words[30 + removed :]])


PLANTS = [
    ("skipped_passages", lambda text: spliced(text, 25, "")),
    ("skipped_passages", lambda text: " ".join(text.split()[:40])),
    ("invented_passages", lambda text: spliced(text, 0, "te quiero mucho " * 8)),
    ("invented_passages", lambda text: spliced(text, 20, "vale vale " * 10)),
    ("invented_passages", lambda text: f"{text} Subtítulos realizados por la comunidad de Amara.org"),
    ("invented_passages", lambda text: spliced(text, 0, "hoy hablaremos sobre economía con nuestro invitado especial")),
    ("dialect_sounds", lambda text: re.sub(r"(?<=[aeiou])[srn]\b", "", text)),
    ("dialect_sounds", lambda text: re.sub("z|c(?=[ei])", "s", text).replace("ll", "y").replace("ada", "á")),
    ("accents", lambda text: re.sub(r"(?<=\w\w)o\b", "ó", text.translate(str.maketrans("áéíóú", "aeiou")))),
    ("split_or_joined", lambda text: re.sub(r"\b(la|el|de) ", r"\1", text)),
    ("split_or_joined", lambda text: re.sub(r"\b(\w{3})(\w{4,})", r"\1 \2", text)),
    ("laments", lambda text: re.sub(r"\bay\b", "", text)),
    ("laments", lambda text: re.sub(r"\bay\b", "ay ayayay ole ay ole", text)),
    ("culture_words", lambda text: re.sub("|".join(sorted(LISTED)), "ruedas", text)),
    ("other", lambda text: misheard(text, 0.15, np.random.default_rng(len(text)))),
]


@pytest.mark.parametrize("recordings", [3, 12])
@pytest.mark.parametrize(("kind", "plant"), PLANTS)
def test_a_planted_kind_ranks_first_among_stray_errors(kind, plant, recordings):
    random = np.random.default_rng(0)
    sung = lyrics(recordings, random)
    heard = [normalise(misheard(plant(text), 0.015, random), "es") for text in sung]
    errors = score(sung, {"m": [heard]})["transcription_errors"]
    first = errors.iloc[0]
    assert (first["kind"], first["rank"]) == (kind, 1)
    assert first["points"] > 0.6 * errors["points"].sum() and first["examples"]
    assert first["ci_low"] <= first["points"] <= first["ci_high"]
    assert errors["points"].sum() == pytest.approx(100 * jiwer.wer(sung, heard))
    assert first["resampled"] == ("passages" if recordings == 3 else "recordings")
    assert ("these recordings only" in first["note"]) == (recordings == 3)


def test_every_kind_is_planted():
    assert {kind for kind, _ in PLANTS} == set(KINDS)


@pytest.mark.parametrize(
    ("sung", "heard", "expected"),
    [
        ("mis dos pares", "mi do pare", {"dialect_sounds": 3}),  # though the spelling table makes pare padre
        ("voy para el río", "voy pal río", {"dialect_sounds": 2}),
        ("mi alma no es nada", "mi arma no es na", {"dialect_sounds": 2}),
        ("ven con los ojos", "ven ojo", {"dialect_sounds": 1, "other": 2}),
        ("en casa", "el casa", {"other": 1}),
        ("tú sí", "tu si", {"accents": 2}),
        ("un año", "un ano", {"other": 1}),
        ("por que no", "porque no", {"split_or_joined": 2}),
        ("acuérdate bien", "acuerda te bien", {"split_or_joined": 2}),
        ("ay ay ay ay ay qué pena", "qué pena", {"laments": 5}),
        ("ay qué pena", "hay qué pena", {"laments": 1}),
        ("mis duquelas negras", "mis escuelas negras", {"culture_words": 1}),
        ("uno dos tres cuatro", "uno", {"other": 3}),
        ("uno dos tres cuatro cinco", "uno", {"skipped_passages": 4}),
        ("sol luna mar de cielo río flor", "de", {"skipped_passages": 6}),
        ("ay tengo duquelas muy grandes", "", {"skipped_passages": 4, "laments": 1}),
        ("", "buenas tardes a todos", {"invented_passages": 4}),
        ("qué pena tengo", "gracias por ver", {"invented_passages": 3}),
        ("nochecita invernal", "no sé si tal ir ver", {"other": 6}),
        (REFRAIN * 5, "ramo lodo cara un puente " * 5, {"other": 25}),
        (REFRAIN * 5, "ramo lodo cara " * 8, {"other": 25}),  # a refrain that is misheard each time is no loop
        ("", "", {}),
    ],
)
def test_worked_cases(sung, heard, expected):
    assert kinds(sung, heard) == expected


def test_spanish_sounds_are_not_applied_to_other_languages():
    assert kinds("singing zeal", "singin seal", "en") == {"dialect_sounds": 1, "other": 1}


WORDS = st.sampled_from("a ay la las lo los de dela el él pa para pal camelo sol solo www ole".split())  # noqa: SIM905
TEXTS = st.lists(st.tuples(st.lists(WORDS, max_size=6), st.sampled_from([1, 1, 1, 7])), max_size=6).map(
    lambda parts: " ".join(word for words, times in parts for word in words * times)
)


@settings(max_examples=300)
@given(TEXTS, TEXTS)
def test_the_kinds_sum_to_jiwers_errors(sung, heard):
    counted = jiwer.process_words(sung, heard)
    assert kinds(sung, heard).total() == counted.substitutions + counted.deletions + counted.insertions


def test_passages_give_one_recording_an_interval_that_covers_its_rate():
    random = np.random.default_rng(0)
    sung = [" ".join(f"p{chr(97 + n % 26)}{chr(97 + n // 26)}a" for n in range(300))]
    errors = score(sung, {str(n): [[misheard(sung[0], 0.2, random)]] for n in range(60)})["transcription_errors"]
    covered = errors.query("kind == 'other'").eval("ci_low <= 20 <= ci_high")
    assert covered.mean() >= 0.88 and (errors["ci_high"] - errors["ci_low"]).max() < 20
