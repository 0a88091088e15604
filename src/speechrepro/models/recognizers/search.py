"""Whisper's long-form search over one recording: windows, prompts and temperature fallback.

It is a generator that yields what it needs of the device and is sent the answer, so that recordings can share a pass.
"""

from collections.abc import Generator
from dataclasses import dataclass
from itertools import pairwise, zip_longest
from typing import Any

import torch
from whisper.audio import FRAMES_PER_SECOND, N_FRAMES, pad_or_trim
from whisper.utils import compression_ratio

from speechrepro.models.recognizers import DecodingOptions, Transcript, segments_within
from speechrepro.models.recognizers.batch import Listen, Write
from speechrepro.models.recognizers.checkpoint import Dimensions
from speechrepro.models.recognizers.texts import Text, Texts
from speechrepro.models.recognizers.tokenizer import load_tokenizer
from speechrepro.models.recognizers.vocabulary import ENGLISH_ONLY

type Requests[Result] = Generator[Listen | Write, Any, Result]

FRAMES_PER_TIMESTAMP = 2
# An attempt is dropped once it is this many times as repetitive as a finished one may be.
HOPELESS = 1.5


class Drafter:
    """Drafts tokens for speculative decoding. Lyrics and loops repeat, so it drafts what followed last time."""

    def __init__(self, end: int) -> None:
        self.end = end
        self.follows: dict[tuple[int, ...], int] = {}

    def _context(self, tokens: list[int]) -> tuple[int, ...]:
        return tuple(min(token, self.end) for token in tokens[-2:])  # all timestamps look alike

    def learn(self, written: list[int]) -> None:
        self.follows[self._context(written[-3:-1])] = written[-1]

    def draft(self, written: list[int], room: int) -> list[int]:
        drafted: list[int] = []
        while len(drafted) < room:
            token = self.follows.get(self._context(written[-2:] + drafted), self.end)
            if token >= self.end:
                break
            drafted.append(token)
        return drafted


@dataclass(frozen=True)
class Attempt:
    tokens: list[int]
    temperature: float
    mean_logprob: float


class Search:
    def __init__(self, dimensions: Dimensions, options: DecodingOptions, key: str, longest_draft: int) -> None:
        self.vocabulary, self.options, self.seeds = dimensions.n_vocab, options, options.seeds(key)
        self.context, self.longest_draft = dimensions.n_text_ctx, longest_draft
        self.tokenizer = load_tokenizer(self.vocabulary, options.language)
        self.drafter = Drafter(self.tokenizer.eot)

    def transcribe(self, mel: torch.Tensor, samples: int) -> Requests[Transcript]:
        if self.options.language is None and self.vocabulary != ENGLISH_ONLY:
            yield from self._detect_language(mel[:, :N_FRAMES])
        frames, seek, prompt_start = mel.shape[1] - N_FRAMES, 0, 0
        prompt = self.options.initial_prompt
        written: list[int] = [] if prompt is None else self.tokenizer.encode(f" {prompt.strip()}")
        text_start, spans = len(written), []
        while seek < frames:
            size = min(N_FRAMES, frames - seek)
            window = pad_or_trim(mel[:, seek : seek + size], N_FRAMES)
            attempt = yield from self._decode_window(window, written[prompt_start:])
            if attempt is None:
                seek += size
                continue
            segments, advance = self._finished_segments(attempt.tokens, size)
            for start, end, tokens in segments:
                text = self.tokenizer.decode([token for token in tokens if token < self.tokenizer.eot])
                if text.strip():
                    written += tokens
                    spans.append(((seek + start) / FRAMES_PER_SECOND, (seek + end) / FRAMES_PER_SECOND, text))
            seek += advance or size
            if attempt.temperature > 0.5 or not self.options.condition_on_previous_text:
                prompt_start = len(written)
        language = self.tokenizer.language or "en"  # an English-only tokenizer names none
        return Transcript(
            self.tokenizer.decode(written[text_start:]).strip(), language, segments_within(samples, spans)
        )

    def _detect_language(self, mel: torch.Tensor) -> Requests[None]:
        heard = yield Listen(mel, [self.tokenizer.sot], 0)
        self.tokenizer = load_tokenizer(self.vocabulary, self.tokenizer.decode([heard.language]).strip("<|>"))

    def _decode_window(self, window: torch.Tensor, prompt: list[int]) -> Requests[Attempt | None]:
        """The first attempt that passes, or else the last; None for silence. All share one reading of the prompt."""
        options, tokenizer = self.options, self.tokenizer
        opening = [tokenizer.sot_prev, *prompt[1 - self.context // 2 :]] if prompt else []
        opening += tokenizer.sot_sequence
        heard = yield Listen(window, opening, len(opening) - len(tokenizer.sot_sequence))
        may_be_silence = heard.no_speech > options.no_speech_threshold
        for number, temperature in enumerate(options.temperatures, start=1):
            can_retry = number < len(options.temperatures)
            attempt = yield from self._attempt(opening, temperature, can_retry)
            doubtful = attempt.mean_logprob < options.logprob_threshold
            if doubtful and may_be_silence:
                return None
            if not doubtful and self._repetition(attempt.tokens) <= 1:
                break
        return attempt

    def _attempt(self, opening: list[int], temperature: float, can_retry: bool) -> Requests[Attempt]:
        seed, width = next(self.seeds), self.options.width(temperature)
        limit = min(self.context // 2, self.context + 1 - len(opening))
        texts = Texts(width, not temperature, self.tokenizer.eot)
        while True:
            room = min(self.longest_draft, limit - texts.length - 1)
            drafted = self.drafter.draft(texts.live[0].tokens, room) if width == 1 else []
            steps = yield Write(opening, texts.live, temperature, seed, drafted)
            for picks, expected in zip_longest(steps[: limit - texts.length], drafted):
                texts.advance(picks)
                if texts.is_over:
                    break
                if width == 1:
                    self.drafter.learn(texts.live[0].tokens)
                if expected not in (picks[0].token, None):
                    break  # the remaining picks follow from a wrong draft
            is_lost = can_retry and all(map(self._is_hopeless, [*texts.ended, *texts.live.values()]))
            if texts.is_over or texts.length == limit or is_lost:
                best = texts.best()
                return Attempt(best.tokens, temperature, best.mean_logprob)

    def _is_hopeless(self, text: Text) -> bool:
        """Only a confident loop is dropped: a doubtful one may yet be judged silence."""
        return text.mean_logprob > self.options.logprob_threshold and self._repetition(text.tokens) > HOPELESS

    def _repetition(self, tokens: list[int]) -> float:
        """The text's compression ratio over the highest that is allowed."""
        text = self.tokenizer.decode(tokens).strip()
        return float(compression_ratio(text)) / self.options.compression_ratio_threshold

    def _finished_segments(self, tokens: list[int], size: int) -> tuple[list[tuple[int, int, list[int]]], int | None]:
        """Each one's first frame, last frame and tokens, in a window of `size` frames.

        With them come the frames that they cover, if an unfinished segment must be heard again.
        """
        frames = [(token - self.tokenizer.timestamp_begin) * FRAMES_PER_TIMESTAMP for token in tokens]
        timed = [frame >= 0 for frame in frames]
        cuts = [n for n in range(1, len(tokens)) if timed[n - 1] and timed[n]]
        if not cuts:
            return [(0, max([0, *frames]) or size, tokens)], None
        is_whole = timed[-2:] == [False, True]
        edges = [0, *cuts, len(tokens)] if is_whole else [0, *cuts]
        segments = [(frames[start], frames[end - 1], tokens[start:end]) for start, end in pairwise(edges)]
        return segments, None if is_whole else segments[-1][1]
