"""A VITS of the LJSpeech voice's sizes on random weights, to check and time a device without coqui-tts or a download.

Its layers are transformers', which do the same arithmetic as Coqui's. It reads letters in place of phonemes.
"""

import math
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn
from transformers import VitsConfig, VitsModel

from speechrepro.models.voices.batched import VitsVoice
from speechrepro.models.voices.vits import Sizes

BLANK, LETTERS = 0, 37
FRAMES_PER_SYMBOL = 2.2  # before rounding up; it then reads about 15 characters a second, as the real voice does


def random_voice(device: torch.device, sizes: Sizes | None = None, **settings: Any) -> VitsVoice:
    """The same weights on any device. `settings` replace those of `VitsConfig`."""
    return VitsVoice(as_coqui(random_vits(**settings)), device, sizes)


def random_vits(**settings: Any) -> Any:
    """Called on `letter_ids`, a sentence at a time, this is the plain baseline."""
    config = VitsConfig(
        sampling_rate=22_050, vocab_size=LETTERS + 1, posterior_encoder_num_wavenet_layers=1, **settings
    )
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.default_generator.manual_seed(0)
        model = redraw_convolutions(VitsModel(config))
        affine = model.duration_predictor.flows[0]
        affine.log_scale.fill_(1)
        affine.translate.fill_(-math.e * math.log(FRAMES_PER_SYMBOL))
    return model.eval()


def redraw_convolutions(network: Any) -> Any:
    """Libraries start a flow at zero or a decoder nearly deaf, which would hide their faults from a check."""
    for layer in network.modules():
        if isinstance(layer, nn.Conv1d | nn.ConvTranspose1d):
            inputs = layer.in_channels // layer.groups * layer.kernel_size[0] / layer.stride[0]
            weight = torch.randn(layer.weight.shape) * 0.8 / inputs**0.5
            layer.weight = nn.Parameter(weight) if isinstance(layer.weight, nn.Parameter) else weight
    return network


def letter_ids(text: str) -> list[int]:
    return [symbol for letter in text for symbol in (BLANK, 1 + ord(letter) % LETTERS)] + [BLANK] * bool(text)


def as_coqui(model: Any) -> SimpleNamespace:
    """transformers' layers and settings under the names that `VitsVoice` looks for."""
    config, predictor = model.config, model.duration_predictor
    affine, *couplings = predictor.flows
    affine.translation = affine.translate
    for layer in (predictor, *couplings):
        layer.pre, layer.convs, layer.proj = layer.conv_pre, layer.conv_dds, layer.conv_proj
        layer.hidden_channels = config.hidden_size
    return SimpleNamespace(
        text_encoder=_TextEncoder(model.text_encoder),
        duration_predictor=predictor,
        flow=model.flow,
        waveform_decoder=model.decoder,
        tokenizer=SimpleNamespace(text_to_ids=letter_ids, characters=SimpleNamespace(blank_id=BLANK, pad_id=BLANK)),
        config=SimpleNamespace(audio=SimpleNamespace(sample_rate=config.sampling_rate)),
        args=SimpleNamespace(
            hidden_channels=config.flow_size,
            upsample_rates_decoder=config.upsample_rates,
            encoder_sample_rate=None,
            use_sdp=True,
            length_scale=1 / config.speaking_rate,
            inference_noise_scale=config.noise_scale,
            inference_noise_scale_dp=config.noise_scale_duration,
        ),
    )


class _TextEncoder(nn.Module):
    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network

    def forward(self, ids: Tensor, lengths: Tensor) -> list[Tensor]:
        mask = (torch.arange(ids.shape[1], device=ids.device) < lengths[:, None]).double()[:, :, None]
        hidden_keys = (1e4 * (mask.mT - 1))[:, None].expand(-1, -1, ids.shape[1], -1)
        return [each.mT for each in (*self.network(ids, mask, hidden_keys, return_dict=False)[:3], mask)]
