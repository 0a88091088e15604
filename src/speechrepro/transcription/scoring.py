"""Error counts from jiwer, and the rates that follow from counts."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import jiwer
import numpy as np
from rapidfuzz.distance import Levenshtein

from speechrepro.transcription.text import Spellings, as_written, is_by_character, listed_spans

OPERATIONS = {"equal": "hit", "substitute": "substitution", "delete": "deletion", "insert": "insertion"}


@dataclass(frozen=True)
class Chunk:
    """Consecutive words that met the same fate."""

    operation: str
    reference: list[str]
    hypothesis: list[str]


def compare(
    reference: str, hypothesis: str, spellings: Spellings, listed: frozenset[str] = frozenset()
) -> tuple[dict[str, int], list[Chunk]]:
    """The counts and the word alignment of two normalised texts."""
    words = jiwer.process_words(reference, hypothesis)
    written = (as_written(reference), as_written(hypothesis)) if is_by_character(reference) else (reference, hypothesis)
    lenient = spellings.lenient(reference).split(), spellings.lenient(hypothesis).split()
    chunks = list(_chunks(words))
    is_hit = [chunk.operation == "hit" for chunk in chunks for _ in chunk.reference]
    culture = [all(is_hit[place] for place in span) for span in listed_spans(reference.split(), listed)]
    counts = {
        "words": words.hits + words.substitutions + words.deletions,
        "hits": words.hits,
        "substitutions": words.substitutions,
        "deletions": words.deletions,
        "insertions": words.insertions,
        "characters": len(written[0]),
        "character_errors": Levenshtein.distance(*written),  # jiwer's own count, without its alignment
        "lenient_words": len(lenient[0]),
        "lenient_errors": Levenshtein.distance(*lenient),
        "culture_words": len(culture),
        "culture_hits": sum(culture),
    }
    return counts, chunks


def _chunks(words: jiwer.WordOutput) -> Iterator[Chunk]:
    for chunk in words.alignments[0]:
        yield Chunk(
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
