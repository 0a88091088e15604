"""Check the synthetic speech: Whisper transcribes a seeded sample of each dev set's sentences."""

import re
from collections.abc import Sequence
from pathlib import Path

import jiwer
import numpy as np

from speechrepro.core.audio import from_pcm16
from speechrepro.core.files import PathLike, write_json
from speechrepro.core.node import pick_device
from speechrepro.core.progress import progress
from speechrepro.core.seeds import seed_from
from speechrepro.models.whisper import DEFAULT_ENGINE, DecodingOptions, load_engine
from speechrepro.speechglue.examples import Examples
from speechrepro.speechglue.speech import Shards
from speechrepro.speechglue.text import normalize


def word_error_rate(sentences: list[str], transcripts: list[str]) -> float:
    """Whisper writes digits and capitals, so it passes through the same normaliser. Punctuation does not count."""
    sides = (sentences, map(normalize, transcripts))
    said, heard = ([" ".join(re.findall(r"[a-z']+", text)) for text in side] for side in sides)
    return float(jiwer.wer(said, heard))


def recognize(
    examples_path: PathLike, audio: Sequence[PathLike], output: PathLike, device: str, *, folder: str, sample: int
) -> None:
    examples, shards = Examples.load(examples_path), Shards(audio)
    engine = load_engine(DEFAULT_ENGINE, Path(folder), pick_device(device), DecodingOptions("en"))
    checks = {}
    for split, rows in list(examples.splits.items())[1:]:
        distinct = np.unique(examples.parts[rows])
        chosen = np.random.default_rng(seed_from("recognizer", split)).permutation(distinct)[:sample]
        sentences = [examples.sentences[number] for number in chosen]
        recordings = ((examples.sentences[number], from_pcm16(shards.read(number))) for number in chosen)
        heard = dict(progress(engine.transcribe(recordings), f"recognising {split}", len(chosen)))
        checks[split] = {"wer": word_error_rate(sentences, [heard[text] for text in sentences]), "transcripts": heard}
    write_json(checks, output)
