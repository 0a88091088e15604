"""Check the synthetic speech: Whisper transcribes a seeded sample of each dev set's sentences."""

import re

import jiwer
import numpy as np

from speechrepro.core.audio import from_pcm16
from speechrepro.core.files import write_json
from speechrepro.core.items import Items
from speechrepro.core.progress import progress
from speechrepro.core.seeds import seed_from
from speechrepro.core.worker import Work
from speechrepro.models.model import Model
from speechrepro.models.recognizers import DecodingOptions, load_recognizer
from speechrepro.speechglue.examples import Examples
from speechrepro.speechglue.text import normalize


def word_error_rate(sentences: list[str], transcripts: list[str]) -> float:
    """Whisper writes digits and capitals, so it passes through the same normaliser. Punctuation does not count."""
    references, hypotheses = (
        [" ".join(re.findall(r"[a-z']+", text)) for text in texts] for texts in (sentences, map(normalize, transcripts))
    )
    return float(jiwer.wer(references, hypotheses))


def recognize(work: Work, model: Model, sample: int) -> None:
    """Write the transcripts of up to `sample` sentences of each dev split, and their word error rate."""
    examples, speech = Examples.load(work.input("examples")), Items(work.input("speech"))
    engine = load_recognizer(model, work.device, DecodingOptions("en"))
    checks = {}
    for split, rows in list(examples.splits.items())[1:]:
        distinct = np.unique(examples.parts[rows])
        chosen = np.random.default_rng(seed_from("recognizer", split)).permutation(distinct)[:sample]
        sentences = [examples.sentences[number] for number in chosen]
        recordings = ((examples.sentences[number], from_pcm16(speech[number])) for number in chosen)
        transcripts = progress(engine.transcribe(recordings), f"recognising {split}", len(chosen))
        heard = {sentence: transcript.text for sentence, transcript in transcripts}
        checks[split] = {"wer": word_error_rate(sentences, [heard[text] for text in sentences]), "transcripts": heard}
    write_json({"arithmetic": engine.arithmetic, "splits": checks}, work.output / "recognition.json")
