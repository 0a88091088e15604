"""The kind of each error in an alignment.

Between two hits, an alignment with the fewest errors has one for each word of the longer side. Which words it pairs
there is arbitrary, so they are paired again here by likeness. Each word of the longer side then gets one kind, and the
kinds sum to jiwer's count however the words are paired.
"""

import itertools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from speechrepro.transcription.inventions import refrain_words
from speechrepro.transcription.likeness import ACCENTS, DIALECT, SPLIT, Lexicon, Word, near_matches
from speechrepro.transcription.scoring import Chunk
from speechrepro.transcription.text import as_written, listed_spans

SKIPPED, INVENTED = "skipped_passages", "invented_passages"
LAMENTS, CULTURE, OTHER = "laments", "culture_words", "other"
KINDS = (SKIPPED, INVENTED, DIALECT, ACCENTS, SPLIT, LAMENTS, CULTURE, OTHER)

SHORTEST_PASSAGE = 4  # words that one side has beyond the other
MOST_LETTERS = 2 / 3  # of the longer side's, on the shorter. Garbled words are often fewer or more, but about as long
LONGEST_BRIDGE = 2  # words. A common one inside a skipped passage is often a hit by chance
DRIFT = 2  # words by which a near match may lie off the alignment
WORDS_IN_AN_EXAMPLE = 5
NOTHING = "∅"


class Error(NamedTuple):
    """`place` counts the words of the lyrics before it."""

    kind: str
    place: int
    example: str


@dataclass
class _Unmatched:
    """Places in the lyrics and the transcript with no hit or near match among them."""

    sung: range
    heard: range
    counts_sung: bool  # whether its errors are its words of the lyrics, or else those of the transcript
    is_passage: bool = False


class _Marks(NamedTuple):
    """Places in the lyrics, and then in the transcript."""

    culture: Collection[int]
    refrains: Collection[int]
    loops: Collection[int]
    credits: Collection[int]

    def is_invented(self, sung: int | None, heard: int | None) -> bool:
        return heard in self.credits or (heard in self.loops and sung not in self.refrains)


def explain(
    chunks: Sequence[Chunk], lexicon: Lexicon, listed: frozenset[str], loops: Collection[int], credits: Collection[int]
) -> list[Error]:
    """One for each substitution, deletion and insertion. `loops` and `credits` are places in the transcript."""
    sung = [lexicon.word(word) for chunk in chunks for word in chunk.reference]
    heard = [lexicon.word(word) for chunk in chunks for word in chunk.hypothesis]
    lyrics = [word.text for word in sung]
    culture = {place for span in listed_spans(lyrics, listed) for place in span}
    marks = _Marks(culture, refrain_words(" ".join(lyrics)) if loops else (), loops, credits)
    errors, unmatched = [], []
    for in_sung, in_heard in _between_hits(chunks):
        counts_sung, surplus = len(in_sung) >= len(in_heard), len(in_sung) - len(in_heard)
        ours, theirs = sung[in_sung.start : in_sung.stop], heard[in_heard.start : in_heard.stop]
        done_sung = done_heard = 0
        for kind, one, other in near_matches(ours, theirs):
            if not min(surplus, 0) - DRIFT <= one.start - other.start <= max(surplus, 0) + DRIFT:
                continue
            if marks.is_invented(in_sung[one.start], in_heard[other.start]):
                continue
            unmatched.append(
                _Unmatched(in_sung[done_sung : one.start], in_heard[done_heard : other.start], counts_sung)
            )
            example = f"{_quoted(ours, one)} → {_quoted(theirs, other)}"
            errors += [Error(kind, in_sung[one.start], example)] * len(one if counts_sung else other)
            done_sung, done_heard = one.stop, other.stop
        unmatched.append(_Unmatched(in_sung[done_sung:], in_heard[done_heard:], counts_sung))
    _mark_passages(unmatched, sung, heard)
    for each in unmatched:
        errors += _unmatched_errors(each, sung, heard, marks)
    return errors


def _between_hits(chunks: Sequence[Chunk]) -> Iterator[tuple[range, range]]:
    sung = heard = 0
    for is_hit, run in itertools.groupby(chunks, lambda chunk: chunk.operation == "hit"):
        starts = sung, heard
        for chunk in run:
            sung, heard = sung + len(chunk.reference), heard + len(chunk.hypothesis)
        if not is_hit:
            yield range(starts[0], sung), range(starts[1], heard)


def _mark_passages(unmatched: Sequence[_Unmatched], sung: Sequence[Word], heard: Sequence[Word]) -> None:
    """A passage is a stretch in which one side has many words beyond the other's, other than laments."""
    stretches: list[list[_Unmatched]] = []
    for each in unmatched:
        if len(each.sung) > len(each.heard) if each.counts_sung else len(each.heard) > len(each.sung):
            last = stretches[-1][-1] if stretches else None
            if not last or last.counts_sung != each.counts_sung or _bridge(last, each) > LONGEST_BRIDGE:
                stretches.append([])
            stretches[-1].append(each)
    for stretch in stretches:
        sides = (
            [sung[place].text for each in stretch for place in each.sung if sung[place].standard],
            [heard[place].text for each in stretch for place in each.heard if heard[place].standard],
        )
        more, fewer = sides if stretch[0].counts_sung else sides[::-1]
        bridges = sum(itertools.starmap(_bridge, itertools.pairwise(stretch)))
        is_long = len(more) - len(fewer) >= max(SHORTEST_PASSAGE, bridges + 1)
        for each in stretch:
            each.is_passage = is_long and len("".join(fewer)) <= MOST_LETTERS * len("".join(more))


def _bridge(first: _Unmatched, second: _Unmatched) -> int:
    return second.sung.start - first.sung.stop


def _unmatched_errors(part: _Unmatched, sung: Sequence[Word], heard: Sequence[Word], marks: _Marks) -> Iterator[Error]:
    """Laments and inventions are the first words to be left without a partner."""
    ours = sorted(part.sung, key=lambda place: not sung[place].standard)
    theirs = sorted(part.heard, key=lambda place: marks.is_invented(None, place) or not heard[place].standard)
    for one, other in itertools.islice(itertools.zip_longest(ours, theirs), len(ours if part.counts_sung else theirs)):
        words = (NOTHING if one is None else sung[one].text), (NOTHING if other is None else heard[other].text)
        is_lament = (one is not None and not sung[one].standard) or (other is not None and not heard[other].standard)
        example = " → ".join(words)
        if not sung or marks.is_invented(one, other) or (one is None and part.is_passage and not is_lament):
            kind, example = INVENTED, _quoted(heard, part.heard)
        elif is_lament:
            kind = LAMENTS
        elif other is None and part.is_passage:
            kind, example = SKIPPED, _quoted(sung, part.sung)
        else:
            kind = CULTURE if one in marks.culture else OTHER
        yield Error(kind, part.sung.start if one is None else one, example)


def _quoted(words: Sequence[Word], places: range) -> str:
    shown = as_written(" ".join(words[place].text for place in places[:WORDS_IN_AN_EXAMPLE]))
    return shown + " …" * (len(places) > WORDS_IN_AN_EXAMPLE)
