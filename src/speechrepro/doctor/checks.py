"""Hold each step, as this device runs it by default, to the same step on the CPU in float32."""

from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
import torch

from speechrepro.models.encoders import FBANK, Encoder, sample
from speechrepro.models.encoders.fbank import Fbank
from speechrepro.models.encoders.precision import FRAME_TOLERANCE, LAYER_TOLERANCE, deviation
from speechrepro.models.encoders.untrained import SHAPES, untrained_ecapa, untrained_encoder
from speechrepro.models.kernels import fastest_dense, has_integer_kernels
from speechrepro.models.recognizers.arithmetic import FLOAT32, fastest_arithmetic
from speechrepro.models.recognizers.network import Network
from speechrepro.models.recognizers.precision import LIMITS, measure_errors
from speechrepro.models.recognizers.random_whisper import decode_noise, random_whisper
from speechrepro.models.voices import vits
from speechrepro.models.voices.stand_in import random_voice
from speechrepro.speechglue.dropout import kept_units
from speechrepro.speechglue.rehearsal import RandomFrames, made_up_trainer, sentences

CPU = torch.device("cpu")
# More examples than attention has groups on a GPU, so that some are padded.
SAMPLES = (9000, 500, 25_000, 2500, 16_000, 3000)
PROBE_TOLERANCE = 0.01  # of how far training has moved the parameters


class Outcome(NamedTuple):
    arithmetic: str
    error: float
    limit: float

    @property
    def passed(self) -> bool:
        return self.error <= self.limit  # false for NaN


Check = Callable[[torch.device], Outcome]


def _waves() -> list[np.ndarray]:
    """Unlike the sample that an encoder's precision was chosen on."""
    backwards = np.concatenate(sample.waves())[::-1]
    return [backwards[length:][:length].copy() for length in SAMPLES]


def _features(ours: Encoder, exact: Encoder, examples: Sequence[Any]) -> Outcome:
    layer, frame = deviation(ours.encode_packed(examples).states.cpu(), exact.encode_packed(examples).states)
    if frame > FRAME_TOLERANCE:
        return Outcome(ours.arithmetic, frame, FRAME_TOLERANCE)
    return Outcome(ours.arithmetic, layer, LAYER_TOLERANCE)


def encoder(shape: str, device: torch.device) -> Outcome:
    examples = [[text] for text in sentences(6, 4)] if shape.startswith("bert") else _waves()
    ours = untrained_encoder(shape, device, dense=fastest_dense(device))
    return _features(ours, untrained_encoder(shape, CPU, "float32"), examples)


def fbank(device: torch.device) -> Outcome:
    return _features(Fbank(FBANK, device, -1), Fbank(FBANK, CPU, -1), _waves())


def ecapa(device: torch.device) -> Outcome:
    return _features(untrained_ecapa(device), untrained_ecapa(CPU), _waves())


def dropout(device: torch.device) -> Outcome:
    """The share of units that differ."""
    ours, exact = (kept_units([np.random.PCG64(1), np.random.PCG64(2)], 2000, 256, each) for each in (device, CPU))
    return Outcome("int64", float((ours.cpu() != exact).float().mean()), 0)


def probe(device: torch.device) -> Outcome:
    """Half of its frames are held on the device, and some on the host."""
    arithmetic, moves = "float16" if device.type == "cuda" else "float32", []
    for each, shares in ((device, (0.5, 0.3)), (CPU, (0, 0))):
        source = RandomFrames(25, 1024, [3, 90, 17, 40, 1, 64, 25, 8] * 2, each, arithmetic)
        trainer = made_up_trainer(source, 8, (1, 2, 3), 0, *shares)
        start = trainer.state()["parameters"]
        deque(trainer.steps(12))
        moves.append(trainer.state()["parameters"] - start)
    return Outcome(arithmetic, float(np.linalg.norm(moves[0] - moves[1]) / np.linalg.norm(moves[1])), PROBE_TOLERANCE)


def voice(device: torch.device) -> Outcome:
    ours, exact, texts = random_voice(device), random_voice(CPU), sentences(4, 1)
    pairs = ((wave, exact.speak(texts[place])) for place, wave, _ in ours.speak_all(texts))
    errors = [np.linalg.norm(a - b) / np.linalg.norm(b) if len(a) == len(b) else np.inf for a, b in pairs]
    return Outcome(ours.arithmetic, float(np.max(errors)), vits.TOLERANCE)


def whisper(name: str, device: torch.device) -> Outcome:
    """The frames' error or the scores', whichever is nearer its limit."""
    dimensions, weights = random_whisper(name)
    ours = Network(dimensions, weights, device, fastest_arithmetic(device))
    errors = measure_errors(ours, Network(dimensions, weights, CPU, FLOAT32, single_use=True))
    if not np.isfinite([logprob for picks in decode_noise(ours, 2, 4) for _, logprob in picks]).all():
        return Outcome(ours.arithmetic.name, np.nan, 0)
    worst = int(np.argmax(np.divide(errors, LIMITS)))
    return Outcome(ours.arithmetic.name, errors[worst], LIMITS[worst])


def checks_for(device: torch.device) -> dict[str, Check]:
    """A CPU departs from float32 only in its integer products, if it has them."""
    speech = {f"encoder {shape}": partial(encoder, shape) for shape in SHAPES if not shape.startswith("bert")}
    checks: dict[str, Check] = {**speech, "whisper-small": partial(whisper, "small")}
    if device.type == "cpu":
        return checks if has_integer_kernels(device) else {}
    checks |= {f"encoder {shape}": partial(encoder, shape) for shape in SHAPES}
    checks |= {"encoder fbank": fbank} | ({"encoder ecapa": ecapa} if find_spec("speechbrain") else {})
    checks |= {"whisper-large-v3-turbo": partial(whisper, "large-v3-turbo"), "voice (VITS)": voice}
    return dict(sorted((checks | {"probe dropout": dropout, "probe training": probe}).items()))
