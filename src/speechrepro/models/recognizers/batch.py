"""Several recordings on the device, one to a slot. It answers their searches together, and picks their tokens."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from speechrepro.core.errors import InputError
from speechrepro.core.node import sized_as, to_device
from speechrepro.models.recognizers.arithmetic import Slots
from speechrepro.models.recognizers.network import Group, Network
from speechrepro.models.recognizers.rules import TokenRules
from speechrepro.models.recognizers.vocabulary import WRITES_ADDED_WORDS

LONGEST_DRAFT = 5
MEL_FRAMES_PER_HOUR = 360_000
# Each step reads 16 GB of keys and values for 64 of large-v3's windows, which should keep a GPU as busy as the host.
MOST_RECORDINGS = 64
SHARE_OF_FREE_MEMORY = 0.8


@dataclass(frozen=True)
class Sizes:
    """How much is done at once. This changes a transcript by rounding alone.

    recordings: in a pass.
    group: recordings that attend in one call, padded to the longest text among them.
    windows: encoded together.
    steps: tokens that the device picks for each recording before the host reads them.
    hours: of audio in the pass, beyond which no more recordings are let in.
    """

    recordings: int
    group: int = 1
    windows: int = 1
    steps: int = 1
    hours: float = math.inf

    @property
    def draft(self) -> int:
        """The host drafts, so it must see each token, and a draft's length must pad no other recording."""
        return LONGEST_DRAFT if self.steps == self.group == 1 else 0

    @classmethod
    def for_gpu(cls, network: Network, free_bytes: float = math.inf) -> Self:
        size, steps, windows, hours = network.dimensions, 16, 8, 6
        number = network.arithmetic.dtype.itemsize
        cache = 2 * size.n_text_layer * (size.n_audio_ctx + size.n_text_ctx) * size.n_text_state * number
        scores = (steps + 8) * size.n_vocab * 4  # the draws, and a step's copies of the logits
        encoder = 20 * size.n_audio_ctx * size.n_audio_state * number
        room = SHARE_OF_FREE_MEMORY * free_bytes - hours * MEL_FRAMES_PER_HOUR * size.n_mels * 4
        recordings = int(np.clip((room - windows * encoder) / (cache + scores), 1, MOST_RECORDINGS))
        return cls(recordings, recordings, min(windows, recordings), steps, hours)

    @classmethod
    def for_network(cls, network: Network) -> Self:
        if sized_as(network.device) == "cpu":
            # Six rows fill a tile of the integer kernels. In floating point, company would change the rounding.
            return cls(6 if network.arithmetic.name == "int8" else 1)
        if network.device.type != "cuda":
            return cls.for_gpu(network)
        torch.cuda.empty_cache()
        return cls.for_gpu(network, torch.cuda.mem_get_info(network.device)[0])


@dataclass(frozen=True)
class Listen:
    """Encode a window, and read the tokens that open its text. Answered by `Heard`."""

    mel: Tensor
    opening: list[int]
    start: int  # the place of <|startoftranscript|>


@dataclass(frozen=True)
class Heard:
    no_speech: float
    language: int  # the likeliest one's token


@dataclass(frozen=True)
class Write:
    """Carry on from `written`, which is empty at the start of an attempt. Answered by tokens and log probabilities.

    The answer runs on past the end of the text, and past a token that is not the `drafted` one.
    """

    opening: list[int]
    written: list[int]
    drafted: list[int]
    temperature: float
    seed: int


IDLE = Write([0], [], [], 0, 0)
Picks = list[tuple[int, float]]


def checked(logprob: float) -> float:
    """That of a token that is kept."""
    if logprob == math.inf:
        raise InputError(WRITES_ADDED_WORDS)
    if not math.isfinite(logprob):
        raise FloatingPointError("Whisper's scores overflowed; decode this checkpoint with `device: cpu`")
    return logprob


class Draws:
    """Each slot's random draws for its next few tokens. They follow from its attempt's seed, whatever its company."""

    def __init__(self, sizes: Sizes, rules: TokenRules, device: torch.device) -> None:
        self.block, self.length, self.vocabulary = sizes.steps, sizes.steps + sizes.draft, rules.vocabulary
        self.ring = torch.zeros(sizes.recordings, self.length, rules.columns, device=device)
        self.drawn: dict[int, tuple[torch.Generator | None, int]] = {}

    def prepare(self, slot: int, request: Write) -> None:
        if not request.written:
            meta = self.ring.is_meta  # which has no generator
            self.drawn[slot] = None if meta else torch.Generator(self.ring.device).manual_seed(request.seed), 0
        generator, count = self.drawn[slot]
        while count < len(request.written) + len(request.drafted) + self.block:
            block = self.ring[slot, count % self.length :][: self.block, : self.vocabulary]
            block.exponential_(generator=generator).log_()
            count += self.block
        self.drawn[slot] = generator, count

    def take(self, slots: Tensor, counts: Tensor) -> Tensor:
        return self.ring.flatten(0, 1).index_select(0, torch.add(counts % self.length, slots, alpha=self.length))


class Batch:
    """Slots must be taken lowest first: one that is idle, in a group that is not, decodes on from its last window."""

    def __init__(self, network: Network, sizes: Sizes, suppressed: Sequence[int] = ()) -> None:
        self.network, self.sizes, self.device = network, sizes, network.device
        self.rules = TokenRules(network.dimensions.n_vocab, suppressed, self.device)
        self.cache, self.draws = network.new_cache(sizes.recordings), Draws(sizes, self.rules, self.device)

    def listen(self, requests: Mapping[int, Listen]) -> dict[int, Heard]:
        """By slot. The host waits once."""
        order, starts = sorted(requests), []
        for first in range(0, len(order), self.sizes.windows):
            slots = Slots(order[first : first + self.sizes.windows], self.device)
            asked = [requests[slot] for slot in slots.numbers]
            self.network.encode(self.cache, slots, torch.stack([each.mel for each in asked]))
            states = self.network.read(self.cache, slots, [each.opening for each in asked])
            places = np.array([n * states.shape[1] + each.start for n, each in enumerate(asked)])
            starts.append(states.flatten(0, 1)[to_device(places, self.device)])
        logits = self.network.logits(torch.cat(starts))[:, : self.rules.vocabulary]
        silence, languages = logits.softmax(1)[:, self.rules.no_speech], self.rules.languages
        pairs = zip(order, torch.stack([silence, logits[:, languages].argmax(1).float()], 1).tolist(), strict=True)
        return {slot: Heard(no_speech, languages.start + int(language)) for slot, (no_speech, language) in pairs}

    def write(self, requests: Mapping[int, Write]) -> dict[int, Picks]:
        """By slot. Each gets `steps` tokens, or one more than it drafted. The host waits once."""
        spans: dict[int, list[int]] = {}
        for slot in sorted(requests):
            spans.setdefault(slot // self.sizes.group, []).append(slot)
        groups, temperatures, places = [], [], {}
        rows: list[tuple[int, ...]] = []
        for span in spans.values():
            slots, first = Slots(range(span[0], span[-1] + 1), self.device), len(rows)
            for slot in slots.numbers:
                request = requests.get(slot, IDLE)
                places[slot] = range(len(rows), len(rows) + 1 + len(request.drafted))
                rows += self._rows(slot, request)
                temperatures += [request.temperature] * len(places[slot])
                if request.temperature:
                    self.draws.prepare(slot, request)
            groups.append(Group(slots, len(places[span[0]]), 1 + max(row[1] for row in rows[first:])))
        sampling = to_device(np.array(temperatures, np.float32), self.device) if any(temperatures) else None
        tokens, logprobs = self._steps(groups, to_device(np.array(rows).T.copy(), self.device), sampling).tolist()
        return {
            slot: [(int(tokens[step][row]), logprobs[step][row]) for step in range(len(tokens)) for row in places[slot]]
            for slot in requests
        }

    def _rows(self, slot: int, request: Write) -> list[tuple[int, ...]]:
        """For the last token and each drafted one: its slot, position and number, and what the rules need to know."""
        text, latest = [*request.written, *request.drafted], max(request.written, default=0)
        rows: list[tuple[int, ...]] = []
        for count in range(len(request.written), len(text) + 1):
            last = text[max(0, count - 2) : count]
            position, token = len(request.opening) + count - 1, (last or request.opening)[-1]
            rows.append((slot, position, token, count, self.rules.state(last), latest))
        return rows

    def _steps(self, groups: Sequence[Group], rows: Tensor, temperatures: Tensor | None) -> Tensor:
        """[the tokens and then their log probabilities, steps, rows]. Nothing here is read by the host."""
        slots, positions, tokens, counts, states, latest = rows
        last_position, picks = self.network.dimensions.n_text_ctx - 1, []
        for step in range(self.sizes.steps):
            if step:
                positions, counts = (positions + 1).clamp_(max=last_position), counts + 1
                states, latest = self.rules.follow(states, tokens), torch.maximum(latest, tokens)
                groups = [Group(group.slots, group.width, group.end + 1) for group in groups]
            logits = self.network.logits(self.network.decode(self.cache, groups, slots, positions, tokens))
            noise = None if temperatures is None else self.draws.take(slots, counts).mul_(temperatures[:, None])
            tokens, logprobs = self.rules.choose(logits, states, latest, noise)
            picks.append((tokens, logprobs))
        return torch.stack([torch.stack(each).float() for each in zip(*picks, strict=True)])
