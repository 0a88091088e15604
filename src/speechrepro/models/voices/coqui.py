"""Coqui TTS's VITS voices."""

from importlib.metadata import version
from typing import Any

from TTS.config import load_config
from TTS.tts.models.vits import Vits
from TTS.tts.utils.text.phonemizers import PHONEMIZERS, BasePhonemizer

from speechrepro.core.errors import InputError
from speechrepro.core.node import pick_device
from speechrepro.models.model import Model
from speechrepro.models.voices import coqui_files, weights_and_settings
from speechrepro.models.voices.batched import VitsVoice
from speechrepro.models.voices.espeak import to_ipa


class InProcessESpeak(BasePhonemizer):
    """Takes the place of Coqui's ESpeak, which starts the espeak-ng program for each clause."""

    def __init__(self, language: str) -> None:
        super().__init__({"en": "en-us", "zh-cn": "cmn"}.get(language, language), keep_puncs=True)

    @staticmethod
    def name() -> str:
        return "espeak_in_process"

    @classmethod
    def is_available(cls) -> bool:
        return True

    def version(self) -> str:
        return version("piper-tts")

    @staticmethod
    def supported_languages() -> list[str]:
        return []

    def is_supported_language(self, language: str) -> bool:
        return True  # `to_ipa` refuses one that espeak-ng lacks

    def _phonemize(self, text: str, separator: str) -> str:
        return to_ipa(text, self.language)


PHONEMIZERS[InProcessESpeak.name()] = InProcessESpeak


def load_coqui(model: Model, device_setting: str, threads: int) -> VitsVoice:
    checkpoint, settings = weights_and_settings(model, coqui_files)
    config = load_config(settings)
    if config.phonemizer in (None, "", "espeak"):
        config.phonemizer = InProcessESpeak.name()
    network = Vits(config)
    if network.embedded_speaker_dim or network.embedded_language_dim:
        raise InputError(f"{checkpoint} has several speakers or languages; give a voice that has one of each")
    network.load_checkpoint(config, checkpoint, eval=True)
    for layer in network.text_encoder.encoder.attn_layers:
        layer.register_forward_hook(_forget_attention)
    return VitsVoice(network, pick_device(device_setting))


def _forget_attention(layer: Any, inputs: Any, output: Any) -> None:
    """Coqui keeps each layer's weights for plots, and they grow with the square of a sentence's length."""
    layer.attn = None
