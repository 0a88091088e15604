"""Hold a reduced arithmetic to float32 on a fixed sample, and widen it for a checkpoint that it does not suit."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from whisper.audio import FRAMES_PER_SECOND, SAMPLE_RATE

from speechrepro.models.recognizers.arithmetic import FLOAT32, Slots, fastest_arithmetic
from speechrepro.models.recognizers.checkpoint import Dimensions
from speechrepro.models.recognizers.network import Network
from speechrepro.models.recognizers.spectrogram import log_mel
from speechrepro.models.recognizers.tokenizer import load_tokenizer

Response = tuple[Tensor, Tensor]  # to the sample: the encoder's frames, and the logits after each token

SOUND_SECONDS = 3
# A whole window in float32 would take a CPU as long as a short song does.
SECONDS_ON_CPU, SECONDS_ON_GPU = 4, 30
TEXT = " We sang until the morning came. Por la calle abajo va quien yo quiero, y no vuelve."
FORMANTS = [(730, 1090, 2440), (270, 2290, 3010), (570, 840, 2410), (530, 1840, 2480), (300, 870, 2240)]


class Errors(NamedTuple):
    """Against float32. `frames`: the relative error of the encoder's output. `scores`: the next token's mean KL."""

    frames: float
    scores: float


LIMITS = Errors(frames=0.15, scores=0.05)


def sung_vowels() -> np.ndarray:
    """Five vowels on a falling pitch, with a pause after each."""
    time = np.arange(SOUND_SECONDS * SAMPLE_RATE) / SAMPLE_RATE
    vowel, part = np.divmod(time * len(FORMANTS) / SOUND_SECONDS, 1)
    pitch, harmonics = 180 - 20 * time + 4 * np.sin(35 * time), np.arange(1, 31)[:, None]
    gains = sum(1 / (1 + ((harmonics * pitch - peak) / 80) ** 2) for peak in np.array(FORMANTS)[vowel.astype(int)].T)
    voice = (gains / harmonics * np.sin(2 * np.pi * harmonics * np.cumsum(pitch) / SAMPLE_RATE)).sum(0)
    wave: np.ndarray = 0.3 * voice * np.sin(np.pi * np.minimum(part / 0.8, 1))
    return wave.astype(np.float32)


def sample(dimensions: Dimensions, device: torch.device, seconds: int = SECONDS_ON_GPU) -> tuple[Tensor, list[int]]:
    """A window's spectrogram, and a text to read after it."""
    tokenizer = load_tokenizer(dimensions.n_vocab)
    text = [*tokenizer.sot_sequence, tokenizer.timestamp_begin, *tokenizer.encode(TEXT)][: dimensions.n_text_ctx]
    return log_mel(sung_vowels(), dimensions.n_mels, device)[None, :, : seconds * FRAMES_PER_SECOND], text


def errors_between(found: Response, true: Response) -> Errors:
    frames, true_frames = (functional.layer_norm(each.cpu().float(), each.shape[1:]) for each in (found[0], true[0]))
    scores, true_scores = (each.cpu().log_softmax(1) for each in (found[1], true[1]))
    divergence = functional.kl_div(scores, true_scores, reduction="batchmean", log_target=True)
    return Errors(float((frames - true_frames).norm() / true_frames.norm()), float(divergence))


def is_safe(arithmetic: str, errors: Errors) -> bool:
    """Logs its verdict."""
    safe = errors.frames <= LIMITS.frames and errors.scores <= LIMITS.scores  # false for NaN
    moved = f"frames by {errors.frames:.1%} and scores by {errors.scores:.2g} nats"
    print(f"{arithmetic} moves {moved}: using {arithmetic if safe else 'float32'}")
    return safe


@torch.inference_mode()
def respond(network: Network, seconds: int) -> Response:
    mel, text = sample(network.dimensions, network.device, seconds)
    cache, slot = network.new_cache(1), Slots([0], network.device)
    return network.encode(cache, slot, mel), network.logits(network.read(cache, slot, [text])[0])


def measure_errors(network: Network, reference: Network) -> Errors:
    """The two may be on different devices."""
    seconds = SECONDS_ON_CPU if reference.device.type == "cpu" else SECONDS_ON_GPU
    return errors_between(respond(network, seconds), respond(reference, seconds))


def safe_network(dimensions: Dimensions, weights: Mapping[str, Tensor], device: torch.device) -> Network:
    """In the device's fastest arithmetic if that is close to float32, and otherwise in float32."""
    network = Network(dimensions, weights, device, fastest_arithmetic(device))
    if network.arithmetic is FLOAT32:
        return network
    errors = measure_errors(network, Network(dimensions, weights, device, FLOAT32, single_use=True))
    if is_safe(network.arithmetic.name, errors):
        return network
    del network  # before the wider one takes its memory
    return Network(dimensions, weights, device, FLOAT32)
