"""Models that write token by token and give no times, such as Moonshine. Chunks are joined by the words they share."""

import math
import re
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from speechrepro.core.audio import SAMPLE_RATE
from speechrepro.models.recognizers import DecodingOptions
from speechrepro.models.recognizers.pretrained import GRAIN, PretrainedRecognizer, Spans, chunks, finite

OVERLAP = 13 * GRAIN  # 2 s. Where two chunks agree on no word, what was sung in it counts twice
MOST_SHARED_WORDS, MOST_STRAY_WORDS = 8, 2
MOST_TOKENS_PER_SECOND = 20  # quick speech, letter by letter


def join(before: list[str], after: list[str]) -> tuple[int, int]:
    """How many words to keep of one chunk, and how many to drop from the start of the next.

    They are joined at the longest run of words that ends the one and begins the other. A few stray words may stand
    beyond it on either side, since a chunk's edge cuts through words.
    """
    ending, beginning = ([re.sub(r"\W", "", word).casefold() for word in words] for words in (before, after))
    matches = [
        (length, -late - early, len(before) - late, early + length)
        for late in range(MOST_STRAY_WORDS + 1)
        for early in range(MOST_STRAY_WORDS + 1)
        for length in range(1, min(MOST_SHARED_WORDS, len(before) - late, len(after) - early) + 1)
        # A word as common as "y" matches by chance, so a run must outweigh what it would drop.
        if 2 * length >= late + early and ending[: len(before) - late][-length:] == beginning[early:][:length]
    ]
    return max(matches)[2:] if matches else (len(before), 0)


class Seq2SeqRecognizer(PretrainedRecognizer):
    """It searches as its generation_config.json says, but never samples."""

    def __init__(self, folder: Path, device: torch.device, options: DecodingOptions, base: Path | None = None) -> None:
        super().__init__(folder, device, options)
        if (folder / "generation_config.json").exists():
            self.network.generation_config = transformers.GenerationConfig.from_pretrained(folder)
        # The checkpoint's own limit may suit a short sentence, and would cut a chunk off.
        self.network.generation_config.update(max_length=None, max_new_tokens=None)
        self.network.register_forward_hook(self._check)

    def family(self, config: Any) -> Any:
        auto = transformers.models.auto.modeling_auto
        mappings = (auto.MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING, auto.MODEL_FOR_TDT_MAPPING, auto.MODEL_FOR_RNNT_MAPPING)
        return next(each[type(config)] for each in mappings if type(config) in each)

    def _check(self, network: Any, inputs: Any, output: Any) -> None:
        finite(output.logits)

    def hear(self, wave: np.ndarray) -> tuple[str, Spans]:
        lines: list[list[str]] = []
        edges = []
        for start, chunk in chunks(wave, OVERLAP):
            words = self._write(chunk).split()
            if lines:
                kept, dropped = join(lines[-1], words)
                lines[-1], words = lines[-1][:kept], words[dropped:]
            lines.append(words)
            edges.append((start and start + OVERLAP / 2) / SAMPLE_RATE)
        spans = list(zip(edges, [*edges[1:], len(wave) / SAMPLE_RATE], map(" ".join, lines), strict=True))
        return " ".join(word for line in lines for word in line), spans

    def _write(self, chunk: np.ndarray) -> str:
        config, limit = self.network.config, {}
        if not hasattr(config, "blank_token_id"):  # a transducer ends with its audio
            positions = getattr(getattr(config, "decoder", config), "max_position_embeddings", math.inf)
            tokens = math.ceil(MOST_TOKENS_PER_SECOND * max(len(chunk) / SAMPLE_RATE, 1))
            limit["max_new_tokens"] = min(tokens, positions - 2)
        output = self.network.generate(**self.features(chunk), do_sample=False, **limit)
        return self.text(getattr(output, "sequences", output)[0].tolist())
