"""Whisper's long-form search over one recording: windows, prompts and temperature fallback.

It is a generator that yields each decoder step and is sent the logits, so that recordings can share a pass.
"""

from collections.abc import Generator
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import torch
from whisper.audio import HOP_LENGTH, N_FRAMES, N_SAMPLES, log_mel_spectrogram, pad_or_trim
from whisper.tokenizer import Tokenizer, get_tokenizer
from whisper.utils import compression_ratio

from speechrepro.models.recognizers import DecodingOptions
from speechrepro.models.recognizers.checkpoint import count_languages, is_multilingual
from speechrepro.models.recognizers.network import Network, Step, Window

Result = TypeVar("Result")
Steps = Generator[Step, torch.Tensor, Result]

FRAMES_PER_TIMESTAMP = 2
# An attempt is dropped once it is this many times as repetitive as a finished one may be.
HOPELESS = 1.5
LATEST_FIRST_TIMESTAMP = 50  # 1 s
LONGEST_DRAFT = 5


def log_mel(wave: np.ndarray, bands: int) -> torch.Tensor:
    """Whisper's spectrogram of a recording and 30 s of silence, computed in pieces to bound the memory."""
    padded, margin = np.pad(wave, (0, N_SAMPLES)), 2 * HOP_LENGTH
    pieces = []
    for start in range(0, len(padded) - HOP_LENGTH + 1, N_SAMPLES):
        before = min(start, margin)
        piece = log_mel_spectrogram(padded[start - before : start + N_SAMPLES + margin], bands)
        pieces.append(piece[:, before // HOP_LENGTH :][:, :N_FRAMES])
    mel = torch.cat(pieces, dim=1)
    return mel.clamp_(min=float(mel.max()) - 2)  # 80 dB under the loudest point of the whole


class TokenRules:
    """Whisper's rules for choosing the next token."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.end, self.first_time = tokenizer.eot, tokenizer.timestamp_begin
        controls = ("transcribe", "translate", "sot", "sot_prev", "sot_lm", "no_speech", "no_timestamps")
        self.banned = np.array([*tokenizer.non_speech_tokens, *(getattr(tokenizer, name) for name in controls)])

    def choose(
        self, logits: torch.Tensor, written: list[int], temperature: float, random: torch.Generator
    ) -> tuple[int, float]:
        """The token to follow `written`, and its log probability."""
        logits = logits.clone()
        scores = logits.numpy()
        self._forbid(scores, written)
        top = scores.max()
        if not np.isfinite(top):
            raise FloatingPointError("Whisper's scores overflowed; decode this checkpoint with `device: cpu`")
        odds = np.exp(scores - top)
        if odds[self.first_time :].sum() > odds[: self.first_time].max():  # timestamps compete together
            scores[: self.first_time], odds[: self.first_time] = -np.inf, 0
        if temperature == 0:
            token = int(scores.argmax())
        else:
            token = int(torch.multinomial((logits / temperature).softmax(0), 1, generator=random))
        return token, float(scores[token] - top - np.log(odds.sum()))

    def _forbid(self, scores: np.ndarray, written: list[int]) -> None:
        """Text stands between a pair of timestamps, and time only moves forward."""
        scores[self.banned] = -np.inf
        times = scores[self.first_time :]
        if not written:
            scores[: self.first_time] = times[LATEST_FIRST_TIMESTAMP + 1 :] = -np.inf
            return
        latest = max(written) - self.first_time
        if written[-1] < self.first_time:
            times[: latest + 1] = -np.inf
        elif len(written) == 1 or written[-2] >= self.first_time:  # a segment has just opened
            times[:] = -np.inf
        else:  # one has just closed: open the next, or end
            scores[: self.end] = times[:latest] = -np.inf


class Drafter:
    """Drafts tokens for speculative decoding. Lyrics and loops repeat, so it drafts what followed last time."""

    def __init__(self, end: int) -> None:
        self.end = end
        self.follows: dict[tuple[int, ...], int] = {}

    def _context(self, tokens: list[int]) -> tuple[int, ...]:
        return tuple(min(token, self.end) for token in tokens[-2:])  # all timestamps look alike

    def learn(self, written: list[int], token: int) -> None:
        self.follows[self._context(written)] = token

    def draft(self, written: list[int], room: int) -> list[int]:
        drafted: list[int] = []
        while len(drafted) < min(room, LONGEST_DRAFT):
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
    def __init__(self, network: Network, options: DecodingOptions, key: str) -> None:
        self.network, self.options, self.seeds = network, options, options.seeds(key)
        self.context = network.dimensions.n_text_ctx
        self.tokenizer = self._tokenizer(options.language)
        self.rules, self.drafter = TokenRules(self.tokenizer), Drafter(self.tokenizer.eot)

    def _tokenizer(self, language: str | None) -> Tokenizer:
        size = self.network.dimensions
        return get_tokenizer(is_multilingual(size), num_languages=count_languages(size), language=language)

    def transcribe(self, mel: torch.Tensor) -> Steps[str]:
        if self.options.language is None and is_multilingual(self.network.dimensions):
            yield from self._detect_language(mel[:, :N_FRAMES])
        frames, seek, prompt_start = mel.shape[1] - N_FRAMES, 0, 0
        written: list[int] = []
        while seek < frames:
            size = min(N_FRAMES, frames - seek)
            window = self.network.encode(pad_or_trim(mel[:, seek : seek + size], N_FRAMES))
            attempt = yield from self._decode_window(window, written[prompt_start:])
            if attempt is None:
                seek += size
                continue
            kept, advance = self._finished_segments(attempt.tokens)
            written += kept
            seek += advance or size
            if attempt.temperature > 0.5 or not self.options.condition_on_previous_text:
                prompt_start = len(written)
        return str(self.tokenizer.decode(written)).strip()

    def _detect_language(self, mel: torch.Tensor) -> Steps[None]:
        logits = yield Step(self.network.encode(mel), 0, [self.tokenizer.sot], 1)
        likeliest = int(logits[0, list(self.tokenizer.all_language_tokens)].argmax())
        self.tokenizer = self._tokenizer(self.tokenizer.all_language_codes[likeliest])

    def _decode_window(self, window: Window, prompt: list[int]) -> Steps[Attempt | None]:
        """The first attempt that passes, or else the last; None for silence. All share one reading of the prompt."""
        options, tokenizer = self.options, self.tokenizer
        opening = [tokenizer.sot_prev, *prompt[1 - self.context // 2 :]] if prompt else []
        opening += tokenizer.sot_sequence
        logits = yield Step(window, 0, opening, len(tokenizer.sot_sequence))
        may_be_silence = float(logits[0].softmax(0)[tokenizer.no_speech]) > options.no_speech_threshold
        for number, temperature in enumerate(options.temperatures, start=1):
            can_retry = number < len(options.temperatures)
            attempt = yield from self._attempt(window, len(opening), logits[-1:], temperature, can_retry)
            doubtful = attempt.mean_logprob < options.logprob_threshold
            if doubtful and may_be_silence:
                return None
            if not doubtful and self._repetition(attempt.tokens) <= 1:
                break
        return attempt

    def _attempt(
        self, window: Window, start: int, logits: torch.Tensor, temperature: float, can_retry: bool
    ) -> Steps[Attempt]:
        random = torch.Generator().manual_seed(next(self.seeds))
        limit, total = min(self.context // 2, self.context + 1 - start), 0.0
        tokens: list[int] = []
        drafted: list[int] = []
        while True:
            for row, expected in zip(logits, [*drafted, None], strict=True):
                token, logprob = self.rules.choose(row, tokens, temperature, random)
                total += logprob
                if token != self.tokenizer.eot:
                    self.drafter.learn(tokens, token)
                    tokens.append(token)
                if token != expected:
                    break  # the remaining rows follow from a wrong draft
            mean_logprob = total / (len(tokens) + 1)
            # Only a confident loop is dropped: a doubtful one may yet be judged silence.
            can_drop = can_retry and mean_logprob > self.options.logprob_threshold
            if (
                token == self.tokenizer.eot
                or len(tokens) == limit
                or (can_drop and self._repetition(tokens) > HOPELESS)
            ):
                return Attempt(tokens, temperature, mean_logprob)
            drafted = self.drafter.draft(tokens, room=limit - len(tokens) - 1)
            logits = yield Step(window, start + len(tokens) - 1, [token, *drafted], 1 + len(drafted))

    def _repetition(self, tokens: list[int]) -> float:
        """The text's compression ratio over the highest that is allowed."""
        text = self.tokenizer.decode(tokens).strip()
        return float(compression_ratio(text)) / self.options.compression_ratio_threshold

    def _finished_segments(self, tokens: list[int]) -> tuple[list[int], int | None]:
        """The tokens to keep, and the frames that they cover if an unfinished segment must be heard again."""
        first_time = self.tokenizer.timestamp_begin
        timed = [token >= first_time for token in tokens]
        cuts = [n for n in range(1, len(tokens)) if timed[n - 1] and timed[n]]
        if not cuts or timed[-2:] == [False, True]:
            cuts, advance = [*cuts, len(tokens)], None
        else:
            advance = (tokens[cuts[-1] - 1] - first_time) * FRAMES_PER_TIMESTAMP
        segments = (tokens[start:end] for start, end in zip([0, *cuts], cuts, strict=False))
        return [token for segment in segments if self.tokenizer.decode(segment).strip() for token in segment], advance
