"""Error counts from jiwer, and the rates that follow from counts."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import jiwer
import numpy as np

from speechrepro.transcription.vocabulary import Spellings, without_accents

OPERATIONS = {"equal": "hit", "substitute": "substitution", "delete": "deletion", "insert": "insertion"}


@dataclass(frozen=True)
class Run:
    """Consecutive words that met the same fate."""

    operation: str
    reference: list[str]
    hypothesis: list[str]


def compare(
    reference: str, hypothesis: str, spellings: Spellings, listed: frozenset[str] = frozenset()
) -> tuple[dict[str, int], list[Run]]:
    """The counts and the word alignment of two normalised texts."""
    words = jiwer.process_words(reference, hypothesis)
    characters = jiwer.process_characters(reference, hypothesis)
    lenient = jiwer.process_words(spellings.lenient(reference), spellings.lenient(hypothesis))
    runs = list(_runs(words))
    culture = [run.operation for run in runs for word in run.reference if without_accents(word) in listed]
    counts = {
        "words": words.hits + words.substitutions + words.deletions,
        "hits": words.hits,
        "substitutions": words.substitutions,
        "deletions": words.deletions,
        "insertions": words.insertions,
        "characters": len(reference),
        "character_errors": characters.substitutions + characters.deletions + characters.insertions,
        "lenient_words": lenient.hits + lenient.substitutions + lenient.deletions,
        "lenient_errors": lenient.substitutions + lenient.deletions + lenient.insertions,
        "culture_words": len(culture),
        "culture_hits": culture.count("hit"),
    }
    return counts, runs


def _runs(words: jiwer.WordOutput) -> Iterator[Run]:
    for chunk in words.alignments[0]:
        yield Run(
            OPERATIONS[chunk.type],
            words.references[0][chunk.ref_start_idx : chunk.ref_end_idx],
            words.hypotheses[0][chunk.hyp_start_idx : chunk.hyp_end_idx],
        )


def percent(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return np.asarray(100 * part / np.where(whole > 0, whole, np.nan))


def rates(counts: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """In percent, for the counts of one recording or the summed counts of a group. NaN without reference words."""
    words, hits = counts["words"], counts["hits"]
    errors = counts["substitutions"] + counts["deletions"] + counts["insertions"]
    heard = hits + counts["substitutions"] + counts["insertions"]
    return {
        "wer": percent(errors, words),
        "cer": percent(counts["character_errors"], counts["characters"]),
        "mer": percent(errors, (errors + hits) * (words > 0)),
        "wil": 100 - percent(hits, words) * hits / np.maximum(heard, 1),
        "wer_lenient": percent(counts["lenient_errors"], counts["lenient_words"]),
        "culture_recall": percent(counts["culture_hits"], counts["culture_words"]),
    }
