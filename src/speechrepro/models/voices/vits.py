"""VITS on many sentences at once, with the layers of Coqui's model. Each comes out as `Vits.inference` gives it alone.

Coqui's own method draws noise for the whole batch, lets padding into the decoder, and waits for the device 40 times.
"""

import copy
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, pad, softplus
from torch.nn.utils import parametrize

from speechrepro.core.errors import InputError
from speechrepro.core.node import to_device

SMALLEST = 1e-3  # of a spline's bins, as a share of its range, and of its slopes
TOLERANCE = 0.005  # of float16's error in a sentence, as a share of its root mean square: 46 dB down


class Sizes(NamedTuple):
    """How a device takes its sentences, which changes only rounding.

    window: the sentences that are sorted by length together.
    room: the symbols or frames in a batch, padding included. A longer sentence goes alone.
    symbol_bits, frame_bits: the leading binary digits to which a batch's length is rounded up. With 4, there are 8
      lengths in an octave, so that cuDNN plans few shapes.
    float16: whether the decoder, which is nearly all the arithmetic, tries it.
    """

    window: int
    room: int
    symbol_bits: int
    frame_bits: int
    float16: bool = False


# A CPU gains nothing from batches, and pays for their padding.
SIZES = {"cpu": Sizes(16, 0, 32, 32), "cuda": Sizes(1024, 8192, 2, 4, float16=True)}


class Sentence(NamedTuple):
    """All its noise comes from `seed`, drawn on the host so that every device gets the same."""

    ids: Sequence[int]
    seed: int

    def duration_noise(self) -> np.ndarray:
        return np.random.default_rng([self.seed, 0]).standard_normal((2, len(self.ids)), np.float32)

    def frame_noise(self, frames: int, channels: int) -> np.ndarray:
        return np.random.default_rng([self.seed, 1]).standard_normal((frames, channels), np.float32)


class Batch(NamedTuple):
    """`members` are places in a list of sentences. Rows beyond them are padding."""

    members: list[int]
    rows: int
    length: int


def batches(lengths: Sequence[int], room: int, bits: int) -> Iterator[Batch]:
    """Longest first. A length has one number of rows, except that the last batch may halve it."""
    left = sorted(range(len(lengths)), key=lambda each: -lengths[each])
    while left:
        step = 1 << max(lengths[left[0]].bit_length() - bits, 0)
        length = -(-lengths[left[0]] // step) * step
        rows = max(room // length, 1)
        while rows // 2 >= len(left):
            rows //= 2
        yield Batch(left[:rows], rows, length)
        left = left[rows:]


class BatchedVits:
    """Takes over the layers of `network`, a `TTS.tts.models.vits.Vits`.

    Durations are rounded up to whole frames, so the last bit of one can shift all the speech after it. The text's
    layers therefore run in float64. They are a hundredth of the arithmetic.
    """

    def __init__(self, network: Any, device: torch.device, sizes: Sizes) -> None:
        self._args, self._device, self._sizes = network.args, device, sizes
        self._stretch = 1
        if self._args.encoder_sample_rate and self._args.interpolate_z:
            self._stretch = int(network.interpolate_factor)
        self._hop = self._stretch * math.prod(self._args.upsample_rates_decoder)
        self._encoder = _ready(network.text_encoder, device, torch.float64)
        self._predictor = _ready(network.duration_predictor, device, torch.float64)
        self._flow = _ready(network.flow, device, torch.float32)
        decoder = _ready(network.waveform_decoder, device, torch.float32)
        self._decoders = {"float16": _Unpadded(copy.deepcopy(decoder).half())} if sizes.float16 else {}
        self._decoders["float32"] = _Unpadded(decoder)
        self.arithmetic = "float32"

    def try_float16(self, sample: Sequence[Sentence]) -> None:
        """Take it from now on if it speaks each of `sample` as float32 does."""
        if not sample:
            return
        wide, narrow = (dict(self.speak(sample, each)) for each in ("float32", "float16"))
        error = np.max([np.linalg.norm(narrow[each] - wave) / np.linalg.norm(wave) for each, wave in wide.items()])
        self.arithmetic = "float16" if error <= TOLERANCE else "float32"
        print(f"float16 moves the voice by {error:.2%} ({TOLERANCE:.1%} is allowed), so it speaks in {self.arithmetic}")

    def speak(self, sentences: Sequence[Sentence], arithmetic: str | None = None) -> Iterator[tuple[int, np.ndarray]]:
        """Each one's place and samples, in any order. The device works on a batch while the caller has the last."""
        priors, symbols = self._align(sentences)
        decoder = self._decoders[arithmetic or self.arithmetic]
        running: Tensor | None = None
        members: list[int] = []
        lengths = [len(each) for each in symbols]
        for batch in batches(lengths, self._sizes.room, self._sizes.frame_bits):
            inputs = self._frame_inputs(batch, sentences, symbols)
            done = self._collect(running, members, lengths)
            running, members = decoder(*self._latents(priors, *inputs), lengths[batch.members[-1]]), batch.members
            yield from done
        yield from self._collect(running, members, lengths)

    def _collect(self, waves: Tensor | None, members: list[int], lengths: list[int]) -> list[tuple[int, np.ndarray]]:
        rows = () if waves is None else waves.cpu().numpy()
        return [(each, row[: lengths[each] * self._hop]) for each, row in zip(members, rows, strict=False)]

    def _align(self, sentences: Sequence[Sentence]) -> tuple[Tensor, list[np.ndarray]]:
        """A table of every symbol's prior, and for each sentence, the row of that table for each of its frames."""
        counts = [len(sentence.ids) for sentence in sentences]
        encoded, starts, start = [], {}, 0
        for members, rows, length in batches(counts, self._sizes.room, self._sizes.symbol_bits):
            ids, noise = np.zeros((rows, length), np.int64), np.zeros((rows, 2, length))
            lengths = np.zeros(rows, np.int64)
            for row, each in enumerate(members):
                lengths[row], starts[each] = counts[each], start + row * length
                ids[row, : counts[each]] = sentences[each].ids
                noise[row, :, : counts[each]] = sentences[each].duration_noise()
            encoded.append(self._encode(*(to_device(array, self._device) for array in (ids, lengths, noise))))
            start += rows * length
        priors, on_device = (torch.cat(parts) for parts in zip(*encoded, strict=True))
        durations = on_device.cpu().numpy()
        if not np.isfinite(durations).all():
            raise InputError("the voice gives durations that are not finite; its weights may be damaged")
        places = (np.arange(count) + starts[each] for each, count in enumerate(counts))
        return priors, [place.repeat(durations[place].astype(np.int64)) for place in places]

    def _encode(self, ids: Tensor, lengths: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Each symbol's mean beside its deviation, and its number of frames."""
        hidden, mean, log_deviation, mask = self._encoder(ids, lengths)
        if self._args.use_sdp:
            logs = _sample_log_durations(self._predictor, hidden, mask, noise * self._args.inference_noise_scale_dp)
        else:
            logs = self._predictor(hidden, mask)
        priors = torch.cat([mean, log_deviation.exp() * self._args.inference_noise_scale], 1).float()
        return priors.transpose(1, 2).flatten(0, 1), (logs.exp() * self._args.length_scale).ceil().flatten()

    def _frame_inputs(self, batch: Batch, sentences: Sequence[Sentence], symbols: list[np.ndarray]) -> list[Tensor]:
        places, lengths = np.zeros((batch.rows, batch.length), np.int64), np.ones(batch.rows, np.int64)
        noise = np.zeros((batch.rows, batch.length, self._args.hidden_channels), np.float32)
        for row, each in enumerate(batch.members):
            lengths[row] = frames = len(symbols[each])
            places[row, :frames] = symbols[each]
            noise[row, :frames] = sentences[each].frame_noise(frames, noise.shape[2])
        return [to_device(array, self._device) for array in (places, noise, lengths)]

    def _latents(self, priors: Tensor, places: Tensor, noise: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """The decoder's input, and which of its frames are padding."""
        mean, deviation = priors[places].chunk(2, 2)
        frames = torch.arange(places.shape[1], device=self._device)
        mask = (frames < lengths[:, None])[:, None]
        latent = self._flow(mean.addcmul(noise, deviation).transpose(1, 2) * mask, mask.float(), reverse=True)
        if self._stretch > 1:  # Alone, a sentence's last frame would have no next one to lean towards.
            held = frames.minimum(lengths[:, None] - 1)[:, None].expand_as(latent)
            latent = interpolate(latent.gather(2, held), scale_factor=self._stretch, mode="linear")
        return latent, ~mask


class _Unpadded:
    """Runs the decoder as if each row ended where its padding starts, by zeroing that after each convolution."""

    def __init__(self, network: nn.Module) -> None:
        self._network, self._dtype = network, next(network.parameters()).dtype
        for layer in network.modules():
            if isinstance(layer, nn.Conv1d | nn.ConvTranspose1d):
                layer.register_forward_hook(lambda _layer, _inputs, output: self._zero(output))

    def __call__(self, inputs: Tensor, padding: Tensor, shortest: int) -> Tensor:
        """`padding` is [rows, 1, frames]. Only the frames from `shortest` on are touched, which are few."""
        self._frames, self._shortest, self._padding = padding.shape[2], shortest, padding[:, :, shortest:, None]
        output: Tensor = self._network(self._zero(inputs.to(self._dtype)))
        return output[:, 0].float()

    def _zero(self, values: Tensor) -> Tensor:
        values.unflatten(2, (self._frames, -1))[:, :, self._shortest :].masked_fill_(self._padding, 0)
        return values


def _ready(network: nn.Module, device: torch.device, dtype: torch.dtype) -> Any:
    """For inference, with each weight norm folded into its weight."""
    for layer in list(network.modules()):
        if parametrize.is_parametrized(layer, "weight"):
            parametrize.remove_parametrizations(layer, "weight")
    return network.eval().requires_grad_(False).to(device, dtype)


def _sample_log_durations(predictor: Any, hidden: Tensor, mask: Tensor, noise: Tensor) -> Tensor:
    """Run the stochastic predictor's flows backwards. Its first coupling moves only the channel that is dropped."""
    context = predictor.proj(predictor.convs(predictor.pre(hidden), mask)) * mask
    affine, _, *couplings = predictor.flows
    moved, kept = noise.split(1, 1)
    for coupling in reversed(couplings):
        shape = coupling.proj(coupling.convs(coupling.pre(kept), mask, context))
        kept, moved = _invert_spline(coupling, shape, moved) * mask, kept
    logs: Tensor = (kept - affine.translation[0]) / affine.log_scale[0].exp()
    return logs


def _invert_spline(coupling: Any, shape: Tensor, y: Tensor) -> Tensor:
    """The x that a rational quadratic spline (Durkan et al., 2019) maps to `y`. Outside its bound, that is y.

    `shape` has the bins' raw widths, their raw heights, and the raw slopes between them, along its second axis.
    """
    bins, bound = coupling.num_bins, coupling.tail_bound
    shares = (shape[:, : 2 * bins].unflatten(1, (2, bins)) / math.sqrt(coupling.hidden_channels)).softmax(2)
    ends = (SMALLEST + (1 - SMALLEST * bins) * shares).cumsum(2)
    xs, ys = ((2 * pad(ends, (0, 0, 1, 0)) - 1) * bound).unbind(1)
    slopes = pad(SMALLEST + softplus(shape[:, 2 * bins :]), (0, 0, 1, 1), value=1)
    first = (y >= ys[:, 1:-1]).sum(1, keepdim=True)
    knots = torch.cat([first, first + 1], 1)
    (x0, x1), (y0, y1), (slope0, slope1) = (each.gather(1, knots).split(1, 1) for each in (xs, ys, slopes))
    chord, risen = (y1 - y0) / (x1 - x0), (y - y0) / (y1 - y0)
    # The share t of the bin's width solves a t² + b t = chord * risen, where a + b = chord.
    b = slope0 - risen * (slope0 + slope1 - 2 * chord)
    share = 2 * chord * risen / (b + (b.square() + 4 * (chord - b) * chord * risen).sqrt())
    return torch.where(y.abs() <= bound, x0 + share * (x1 - x0), y)
