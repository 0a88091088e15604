"""Whisper with random weights of a published checkpoint's sizes, to check and time a device.

This needs no download, and does not import openai-whisper.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from speechrepro.core.node import to_device
from speechrepro.models.layouts import whisper_layout
from speechrepro.models.model import guess_settings
from speechrepro.models.recognizers import FIXED, HEAD_WIDTH, PARTS
from speechrepro.models.recognizers.arithmetic import Arithmetic, fastest_arithmetic
from speechrepro.models.recognizers.batch import Batch, Listen, Sizes, Write
from speechrepro.models.recognizers.checkpoint import Dimensions, dimensions_of, renamed
from speechrepro.models.recognizers.network import Network
from speechrepro.models.recognizers.texts import Texts
from speechrepro.models.recognizers.vocabulary import LARGE_V3_BANDS, WITH_CANTONESE


def random_whisper(
    name: str, device: torch.device | str = "cpu", **changes: int
) -> tuple[Dimensions, dict[str, torch.Tensor]]:
    """The first two arguments of `Network`, for a name such as "small", "large-v3" or "large-v3-turbo".

    `changes` replace settings of its config.json. The weights are drawn on `device`, alike at each call. Such a model
    is always in doubt and never ends its text, so each temperature writes all 224 tokens for each window.
    """
    config: dict[str, Any] = {**guess_settings(name, is_whisper=True), **FIXED}
    config |= {"num_mel_bins": 80, "max_target_positions": 448}
    config |= {"num_mel_bins": LARGE_V3_BANDS, "vocab_size": WITH_CANTONESE} if "v3" in name else {}
    config |= changes
    for part in PARTS:
        config |= {f"{part}_ffn_dim": 4 * config["d_model"], f"{part}_attention_heads": config["d_model"] // HEAD_WIDTH}
    generator = None if str(device) == "meta" else torch.Generator(device).manual_seed(0)
    weights = {}
    for key, shape in whisper_layout(config, PARTS).items():
        centre = float(key.endswith("norm.weight"))
        weight = torch.empty(shape, device=device)
        weights[renamed(key)] = weight.uniform_(centre - 0.04, centre + 0.04, generator=generator)
    return dimensions_of(config, config["vocab_size"]), weights


def random_network(name: str, device: torch.device, arithmetic: Arithmetic | None = None) -> Network:
    """By default in the device's fastest arithmetic."""
    return Network(*random_whisper(name, device), device, arithmetic or fastest_arithmetic(device))


@torch.inference_mode()
def decode_noise(network: Network, recordings: int, tokens: int) -> list[list[tuple[int, float]]]:
    """Encode a window of noise for each recording, all in one pass, and pick `tokens` tokens for each, greedily.

    It takes the device's own sizes, and returns once the device is done. With no tokens it only encodes.
    """
    size, sizes = network.dimensions, replace(Sizes.for_network(network), recordings=recordings)
    batch, opening = Batch(network, sizes), [0, 1, 2]
    noise = np.random.default_rng(0).random((recordings, size.n_mels, 2 * size.n_audio_ctx), np.float32)
    batch.listen({slot: Listen(mel, opening, 0) for slot, mel in enumerate(to_device(noise, network.device))})
    picks: list[list[tuple[int, float]]] = [[] for _ in range(recordings)]
    texts = [Texts(1, is_beam=False, end=-1) for _ in range(recordings)]  # which never end
    while len(picks[0]) < tokens:
        for slot, steps in batch.write({slot: Write(opening, each.live) for slot, each in enumerate(texts)}).items():
            for (pick,) in steps:
                texts[slot].advance([pick._replace(logprob=0)])  # the caller judges a score that is not finite
                picks[slot].append((pick.token, pick.logprob))
    return [each[:tokens] for each in picks]
