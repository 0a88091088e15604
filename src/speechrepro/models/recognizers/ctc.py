"""CTC models: the likeliest token of each frame, with no language model."""

from itertools import pairwise
from typing import Any

import numpy as np
import transformers

from speechrepro.core.audio import SAMPLE_RATE
from speechrepro.models.recognizers.pretrained import GRAIN, PretrainedRecognizer, Spans, chunks, finite

OVERLAP = 25 * GRAIN  # 4 s
HOP = SAMPLE_RATE // 100  # a frame of any family is a whole number of these
MARGIN = 2  # frames by which two chunks may disagree on when a token came
PAUSE_SECONDS, LINE_SECONDS = 0.4, 8


def seam(ending: np.ndarray, beginning: np.ndarray, blank: int) -> int:
    """Where to pass from one chunk's frames to the next's, given those that they share.

    It is in the middle half, where both have context, and where both are blank if they ever are. Within a token,
    that token might be written twice or lost.
    """
    busy = np.convolve((ending != blank) + 1.0 * (beginning != blank), np.ones(2 * MARGIN), "same")
    middle = len(busy) // 2
    return min(range(middle // 2, middle + middle // 2 + 1), key=lambda frame: (busy[frame], abs(frame - middle)))


class CTCRecognizer(PretrainedRecognizer):
    def family(self, config: Any) -> Any:
        return transformers.MODEL_FOR_CTC_MAPPING[type(config)]

    def hear(self, wave: np.ndarray) -> tuple[str, Spans]:
        blank = self.tokenizer.pad_token_id
        blank = self.network.config.pad_token_id if blank is None else blank
        frames, seconds = self._frames(wave, blank)
        edges = np.flatnonzero(np.diff(frames, prepend=-1, append=-1)).tolist()
        runs = [(first * seconds, last * seconds, int(frames[first])) for first, last in pairwise(edges)]
        runs = [run for run in runs if run[2] != blank]
        text = self.text([token for _, _, token in runs])
        return text, self._lines(runs, has_spaces=" " in text.strip())

    def _frames(self, wave: np.ndarray, blank: int) -> tuple[np.ndarray, float]:
        """The token of each frame, and a frame's length in seconds."""
        frames, samples = np.zeros(0, np.int64), 0
        for start, chunk in chunks(wave, OVERLAP):
            tokens = self._tokens(chunk)
            if not start:
                frames, samples = tokens, HOP * max(round(len(chunk) / len(tokens) / HOP), 1)
                continue
            first = start // samples
            shared = min(len(frames) - first, len(tokens))
            cut = seam(frames[first:][:shared], tokens[:shared], blank)
            frames = np.concatenate([frames[: first + cut], tokens[cut:]])
        return frames, samples / SAMPLE_RATE

    def _tokens(self, chunk: np.ndarray) -> np.ndarray:
        features = self.features(chunk)
        tokens = finite(self.network(**features).logits).argmax(2)
        # Parakeet's front end may add a frame of padding, whose token means nothing.
        if "attention_mask" in features and hasattr(self.network, "_get_output_attention_mask"):
            heard = self.network._get_output_attention_mask(features["attention_mask"], tokens.shape[1])
            tokens = tokens[heard.bool()]
        return tokens.flatten().cpu().numpy()

    def _lines(self, runs: list[tuple[float, float, int]], has_spaces: bool) -> Spans:
        """A line ends between words: at a pause, or once it is long."""
        tokens = [token for _, _, token in runs]
        shown = {token for token in set(tokens) if self.text([token]).strip()}
        letters = [number for number, token in enumerate(tokens) if token in shown]
        lines = [[number, number] for number in letters[:1]]
        for before, number in pairwise(letters):
            now = runs[number][0]
            is_due = now - runs[before][1] >= PAUSE_SECONDS or now - runs[lines[-1][0]][0] >= LINE_SECONDS
            if is_due and (not has_spaces or " " in self.text(tokens[before : number + 1]).strip()):
                lines.append([number, number])
            lines[-1][1] = number
        return [(runs[first][0], runs[last][1], self.text(tokens[first : last + 1])) for first, last in lines]
