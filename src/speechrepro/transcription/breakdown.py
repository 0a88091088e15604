"""Each model's WER, split into kinds of error that sum to it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from speechrepro.transcription.kinds import CULTURE, KINDS, Error
from speechrepro.transcription.resampling import ENOUGH_FOR_AN_INTERVAL, as_observed, interval, resamples
from speechrepro.transcription.scoring import percent

COLUMNS = ["model", "kind", "words", "points", "ci_low", "ci_high", "examples", "rank", "resampled", "note"]
RECORDINGS, PASSAGES = "recordings", "passages"
PASSAGE_WORDS = 20  # about what is sung in one of Whisper's 30 s windows, whose errors go together
EXAMPLES = 3


@dataclass(frozen=True)
class Tally:
    """One model's errors, in units that are `RECORDINGS` or `PASSAGES`."""

    unit: str
    words: np.ndarray  # [unit]
    errors: np.ndarray  # [unit, seed, kind]

    @property
    def note(self) -> str:
        """What an interval over these units cannot say."""
        size, seeds, _ = self.errors.shape
        notes = {
            "holds for these recordings only": self.unit == PASSAGES,
            "one run, so it leaves out the noise of sampling": self.unit == PASSAGES and seeds == 1,
            f"too few {self.unit} for a trustworthy interval": size < ENOUGH_FOR_AN_INTERVAL,
        }
        return "; ".join(note for note, applies in notes.items() if applies)


def count_errors(words: Sequence[int], errors: Sequence[Sequence[Sequence[Error]]], unit: str) -> Tally:
    """`words` is by recording, and `errors` by seed and recording. Each lyric is cut into passages of equal length."""
    cuts = [max(1, round(count / PASSAGE_WORDS)) if unit == PASSAGES else 1 for count in words]
    starts, numbers = np.cumsum([0, *cuts]).tolist(), {kind: number for number, kind in enumerate(KINDS)}
    sizes, counted = np.zeros(starts[-1]), np.zeros((starts[-1], len(errors), len(KINDS)))
    for recording, (count, parts, start) in enumerate(zip(words, cuts, starts, strict=False)):
        units = start + np.arange(max(1, count)) * parts // max(1, count)
        np.add.at(sizes, units[:count], 1)
        for seed, found in enumerate(each[recording] for each in errors):
            places = np.array([error.place for error in found], int).clip(max=len(units) - 1)
            np.add.at(counted[:, seed], (units[places], np.array([numbers[error.kind] for error in found], int)), 1)
    return Tally(unit, sizes, counted)


def unit_for(recordings: int) -> str:
    return RECORDINGS if recordings >= ENOUGH_FOR_AN_INTERVAL else PASSAGES


def error_table(
    words: Mapping[str, Sequence[int]],
    errors: Mapping[str, Sequence[Sequence[Sequence[Error]]]],
    draws: int,
    has_word_list: bool,
) -> pd.DataFrame:
    """By model, as for `count_errors`. With several seeds, `words` and `points` are their means."""
    tables = []
    for model in errors:
        tally = count_errors(words[model], errors[model], unit_for(len(words[model])))
        size, seeds, _ = tally.errors.shape
        samples = np.concatenate(
            [
                percent(each.sums(tally.errors), each.units @ tally.words[:, None])
                for each in resamples(size, seeds, draws)
            ]
        )
        table = pd.DataFrame({"model": model, "kind": KINDS, "words": as_observed(size, seeds).sums(tally.errors)[0]})
        table["points"] = percent(table["words"].to_numpy(), tally.words.sum())
        table[["ci_low", "ci_high"]] = [interval(each, size) for each in samples.T]
        table["examples"] = _examples(errors[model])
        table["rank"] = table["words"].round(6).rank(method="min", ascending=False).where(table["words"] > 0)
        table = table.assign(resampled=tally.unit, note=tally.note)
        if not has_word_list:
            table.loc[table["kind"] == CULTURE, "note"] = "none are known: set `word_list`"
        tables.append(table.sort_values("rank", kind="stable"))
    return pd.concat(tables)[COLUMNS]


def _examples(errors: Sequence[Sequence[Sequence[Error]]]) -> list[str]:
    """For each kind, those that cost the most words."""
    counted: dict[str, Counter[str]] = {kind: Counter() for kind in KINDS}
    for error in (error for seed in errors for recording in seed for error in recording):
        counted[error.kind][error.example] += 1
    return ["; ".join(example for example, _ in each.most_common(EXAMPLES)) for each in counted.values()]
