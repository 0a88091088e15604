"""The error rates that end a run."""

from collections.abc import Iterator

from speechrepro.report.headlines import aligned, scores_in_words
from speechrepro.report.results import Results


def headlines(results: Results) -> Iterator[str]:
    rates = results["transcription"].query("condition == 'original' and feature == 'all'")
    wer, cer = (rates[rates["metric"] == metric] for metric in ("wer", "cer"))
    by_character = "scored_by" in rates and rates["scored_by"].str.contains("character").any()
    header = ["error rate (%)", "WER (by character, in part or whole)" if by_character else "WER", "CER"]
    yield from aligned([header, *zip(wer["model"], scores_in_words(wer), scores_in_words(cer), strict=True)])
