"""Several recordings on the device, one to a slot. It answers their searches together, and picks their tokens."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from speechrepro.core.node import sized_as, to_device
from speechrepro.models.recognizers.arithmetic import Slots
from speechrepro.models.recognizers.draws import Draws
from speechrepro.models.recognizers.network import Group, Network
from speechrepro.models.recognizers.rules import TokenRules
from speechrepro.models.recognizers.texts import Pick, Text

LONGEST_DRAFT = 5
MEL_FRAMES_PER_HOUR = 360_000
# Each step reads 16 GB of keys and values for 64 of large-v3's windows, which should keep a GPU as busy as the host.
MOST_RECORDINGS = 64
MOST_INTEGER_ROWS = 30  # more would only take memory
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
    def for_gpu(cls, network: Network, free_bytes: float = math.inf, texts: int = 1) -> Self:
        size, steps, windows, hours = network.dimensions, 16, 8, 6
        number, places = network.arithmetic.dtype.itemsize, _places(size.n_text_ctx, texts, steps)
        cache = 2 * size.n_text_layer * (size.n_audio_ctx + places) * size.n_text_state * number
        scores = texts * (steps + 8) * size.n_vocab * 4  # the draws, and a step's copies of the logits
        encoder = 20 * size.n_audio_ctx * size.n_audio_state * number
        room = SHARE_OF_FREE_MEMORY * free_bytes - hours * MEL_FRAMES_PER_HOUR * size.n_mels * 4
        recordings = int(np.clip((room - windows * encoder) / (cache + scores), 1, MOST_RECORDINGS))
        return cls(recordings, recordings, min(windows, recordings), steps, hours)

    @classmethod
    def for_network(cls, network: Network, texts: int = 1) -> Self:
        """`texts` is the most that an attempt holds."""
        if sized_as(network.device) == "cpu":
            # Six rows fill a tile of the integer kernels. In floating point, company would change the rounding.
            return cls(int(np.clip(MOST_INTEGER_ROWS // texts, 1, 6)) if network.arithmetic.name == "int8" else 1)
        if network.device.type != "cuda":
            return cls.for_gpu(network, texts=texts)
        torch.cuda.empty_cache()
        return cls.for_gpu(network, torch.cuda.mem_get_info(network.device)[0], texts)


def _places(context: int, texts: int, steps: int) -> int:
    """Enough for texts that share nothing but their opening, and for a pass that runs on beyond their limit."""
    return context + (texts - 1) * (context // 2) + texts * steps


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
    """Carry on from `texts`, by lane, which are equally long and start empty. Answered by the picks of each step.

    At temperature 0, several texts are a beam. Only a lone text has tokens `drafted`. The answer runs on past the end
    of a text, and past a token that is not the drafted one.
    """

    opening: list[int]
    texts: Mapping[int, Text] = field(default_factory=lambda: {0: Text([], [], 0.0)})
    temperature: float = 0
    seed: int = 0
    drafted: Sequence[int] = ()

    @property
    def length(self) -> int:
        return len(next(iter(self.texts.values())).tokens)

    @property
    def is_beam(self) -> bool:
        return len(self.texts) > 1 and not self.temperature

    @property
    def rows(self) -> int:
        return len(self.texts) + len(self.drafted)


IDLE = Write([0])
Steps = list[list[Pick]]


class _Row(NamedTuple):
    """A token to read: its slot, its position and itself, and what the draws and the rules need to know."""

    slot: int
    position: int
    token: int
    number: int
    lane: int
    state: int
    latest: int


class _Pass(NamedTuple):
    """The rows of a pass, as the host lays them out."""

    rows: np.ndarray  # a _Row each
    places: np.ndarray  # [rows, steps]
    seen: np.ndarray  # [rows, the cache's places]
    totals: np.ndarray  # the log probability of each row's text
    temperatures: np.ndarray


class Batch:
    """Slots must be taken lowest first: one that is idle, in a group that is not, decodes on from its last window.

    An attempt holds `beam_size` texts at temperature 0, and otherwise `best_of`.
    """

    def __init__(
        self, network: Network, sizes: Sizes, suppressed: Sequence[int] = (), beam_size: int = 1, best_of: int = 1
    ) -> None:
        self.network, self.sizes, self.device = network, sizes, network.device
        self.rules = TokenRules(network.dimensions.n_vocab, suppressed, self.device)
        self.places = _places(network.dimensions.n_text_ctx, max(beam_size, best_of), sizes.steps)
        self.cache = network.new_cache(sizes.recordings, self.places)
        self.draws = Draws(sizes.recordings, best_of, sizes.steps, sizes.steps + sizes.draft, self.rules)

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

    def write(self, requests: Mapping[int, Write]) -> dict[int, Steps]:
        """By slot. Each gets `steps` steps, or one more than it drafted. The host waits once."""
        spans: dict[int, list[int]] = {}
        for slot in sorted(requests):
            spans.setdefault(slot // self.sizes.group, []).append(slot)
        groups, parts, own_rows, count = [], [], {}, 0
        for span in spans.values():
            slots, width = Slots(range(span[0], span[-1] + 1), self.device), max(requests[slot].rows for slot in span)
            for slot in slots.numbers:
                request = requests.get(slot, IDLE)
                parts.append(self._lay_out(slot, request, width))
                own_rows[slot], count = range(count, count + request.rows), count + width
                if request.temperature:
                    if not request.length:
                        self.draws.restart(slot, request.seed)
                    self.draws.prepare(slot, request.length + len(request.drafted))
            ends = (
                max(part.places.max(), np.flatnonzero(part.seen.any(0)).max(initial=0)) for part in parts[-len(slots) :]
            )
            groups.append(Group(slots, width, 1 + int(max(ends))))
        whole = _Pass(*map(np.concatenate, zip(*parts, strict=True)))
        beams = np.array([own_rows[slot] for slot, request in requests.items() if request.is_beam])
        picked, places = self._steps(groups, whole, beams).tolist(), whole.places.T.tolist()
        return {slot: self._answer(request, own_rows[slot], picked, places) for slot, request in requests.items()}

    def _lay_out(self, slot: int, request: Write, width: int) -> _Pass:
        """A row for each text's last token and each drafted one, and then copies of those up to `width`."""
        rows: list[_Row] = []
        shared, totals = len(request.opening) - 1, np.zeros(width)
        seen = np.zeros((width, self.places), bool)
        seen[:, :shared] = True
        for lane, text in request.texts.items():
            tokens, latest = [*text.tokens, *request.drafted], max(text.tokens, default=0)
            for count in range(len(text.tokens), len(tokens) + 1):
                last = tokens[max(0, count - 2) : count]
                seen[len(rows), text.places], totals[len(rows)] = True, text.logprob
                token, state = (last or request.opening)[-1], self.rules.state(last)
                rows.append(_Row(slot, shared + count, token, count, lane % self.draws.lanes, state, latest))
        # The places of texts that a beam has given up are taken again, so attention reads little more than one text.
        places = np.flatnonzero(~seen.any(0))[: self.sizes.steps * width].reshape(-1, width).T
        for number in range(len(request.drafted)):
            seen[number + 1 :, places[number]] = True
        rows += rows[:1] * (width - len(rows))
        return _Pass(np.array(rows), places, seen, totals, np.full(width, request.temperature))

    def _answer(self, request: Write, rows: range, picked: list[list[list[float]]], places: list[list[int]]) -> Steps:
        lanes, steps = dict(zip(rows, [*request.texts, *[0] * len(request.drafted)], strict=True)), []
        for tokens, logprobs, sources, endings, place in zip(*picked, places, strict=True):
            picks = []
            for row, lane in lanes.items():
                source = int(sources[row]) if request.is_beam else row
                picks.append(Pick(lanes[source], lane, int(tokens[row]), logprobs[row], place[source]))
                if request.is_beam and endings[row] > -math.inf:
                    picks.append(Pick(lane, lane, self.rules.end, endings[row], place[row]))
            steps += [[pick] for pick in picks] if request.drafted else [picks]
        return steps

    def _steps(self, groups: Sequence[Group], whole: _Pass, beams: np.ndarray) -> Tensor:
        """[4, steps, rows]: the tokens, their log probabilities, the rows that they follow, and a beam's endings.

        An ending is the log probability that a row's text ends instead, or -inf if that is too low for the beam.
        `beams` has the rows of each. Nothing here is read by the host.
        """

        def sent(values: Any, dtype: type = np.int64) -> Tensor:
            return to_device(np.ascontiguousarray(values, dtype), self.device)

        slots, positions, tokens, counts, lanes, states, latest = sent(whole.rows.T)
        seen = sent(np.where(whole.seen, 0, -np.inf), np.float32).to(self.network.arithmetic.dtype)
        temperatures = sent(whole.temperatures, np.float32)[:, None] if whole.temperatures.any() else None
        own = sources = torch.arange(len(tokens), device=self.device)
        never = endings = torch.full(own.shape, -torch.inf, device=self.device)
        if len(beams):
            rows = sent(beams)
            totals = sent(whole.totals[beams], np.float32)
        last_position, picks = self.network.dimensions.n_text_ctx - 1, []
        for step, places in enumerate(sent(whole.places.T)):
            if step:
                if len(beams):
                    seen, states, latest = seen[sources], states[sources], latest[sources]
                positions, counts = (positions + 1).clamp_(max=last_position), counts + 1
                states, latest = self.rules.follow(states, tokens), torch.maximum(latest, tokens)
            paths = places, seen.scatter_(1, places[:, None], 0)
            logits = self.network.logits(self.network.decode(self.cache, groups, slots, positions, tokens, paths))
            noise = None if temperatures is None else self.draws.take(slots, counts, lanes).mul_(temperatures)
            tokens, scores = self.rules.choose(logits, states, latest, noise)
            if len(beams):
                parents, tokens[rows], ends = self.rules.extend_beams(scores[rows], totals)
                sources = own.index_put((rows,), rows.gather(1, parents))
                endings = never.index_put((rows,), torch.where(ends, scores[:, self.rules.end][rows], -torch.inf))
            logprobs = scores[sources, tokens]
            if len(beams):
                totals = totals.gather(1, parents) + logprobs[rows]
            picks.append((tokens, logprobs, sources, endings))
        return torch.stack([torch.stack(each).float() for each in zip(*picks, strict=True)])
