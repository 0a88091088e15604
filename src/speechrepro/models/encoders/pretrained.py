"""Load a transformers checkpoint, and the encoders that run transformers' own forward pass: Whisper's, and text."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from torch.nn.utils.rnn import pad_sequence

from speechrepro.core.audio import SAMPLE_RATE
from speechrepro.core.errors import InputError
from speechrepro.core.node import sized_as
from speechrepro.models.encoders.batching import Packed, product_type, run_batch, spans
from speechrepro.models.encoders.checks import tokenizer_folder
from speechrepro.models.folders import has_adapter, merge_adapter
from speechrepro.models.layouts import BUFFERS, encoder_layout, without_heads
from speechrepro.models.model import WHISPER_FRAMES_PER_SECOND, WHISPER_SECONDS, Model, read_settings
from speechrepro.models.weights import read_weights, weight_files

WINDOW, HOP = WHISPER_SECONDS * SAMPLE_RATE, SAMPLE_RATE // WHISPER_FRAMES_PER_SECOND
WINDOWS_PER_BATCH = {"cpu": 1, "cuda": 16}
TOKENS_PER_BATCH = {"cpu": 400, "cuda": 8000}
# Parts that inference never reads, and that published checkpoints often lack.
UNUSED = ("masked_spec_embed", "pooler.", "adapter.", "decoder.")


def load_pretrained(model: Model) -> Any:
    """The bare network in eval mode, with all of its weights or seeded and untrained. Heads are left behind."""
    folder, random_seed = model.base_folder, model.options["random_seed"]
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    if random_seed is not None:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(random_seed)
            network = transformers.AutoModel.from_config(config, dtype=torch.float32)
    else:
        # Given the folder, transformers would apply an adapter unchecked, and might fetch its base unpinned.
        layout = encoder_layout(model.kind, read_settings(folder))
        weights = without_heads(read_weights(weight_files(folder)), layout, folder)
        if model.kind == "whisper":
            config.decoder_layers = 0
        with torch.device("meta"):
            family = type(transformers.AutoModel.from_config(config, trust_remote_code=False))
        network, report = family.from_pretrained(
            None, config=config, state_dict=weights, dtype=torch.float32, output_loading_info=True
        )
        _check_weights(folder, network, report)
        if model.kind == "whisper":
            del network.decoder
        if has_adapter(model.folder):
            merge_adapter(network, model.folder)
    return network.eval().requires_grad_(False)


def _check_weights(folder: Path, network: Any, report: dict[str, Any]) -> None:
    # transformers only warns, and then fills what is missing with random numbers.
    parts = tuple(f"{name}." for name, _ in network.named_children())
    surplus = (key.removeprefix(f"{network.base_model_prefix}.") for key in report["unexpected_keys"])
    faults = {
        "lacks": sorted(key for key in report["missing_keys"] if not (key.startswith(UNUSED) or key.endswith(BUFFERS))),
        "has no place for": sorted(key for key in surplus if key.startswith(parts)),
    }
    problems = [
        f"{folder}: this {type(network).__name__} {fault} {len(keys)} of the encoder's weights, such as {keys[0]}"
        for fault, keys in faults.items()
        if keys
    ]
    if problems:
        raise InputError(*problems)


class WhisperEncoder:
    """Whisper always reads 30 s. Longer speech takes several windows, and frames past its end are left out."""

    def __init__(self, model: Model, device: torch.device, last_layer: int, _: object) -> None:
        network = load_pretrained(model)
        last_layer %= network.config.num_hidden_layers + 1
        self.layers: int = last_layer + 1
        self.width: int = network.config.d_model
        self._device, self._dtype, self._normalize = device, product_type(model, device), model.options["normalize"]
        self._encoder = network.encoder
        # One layer more is kept, so that the final norm does not fall on the last layer asked for.
        self._encoder.layers = self._encoder.layers[: last_layer + 1]
        self._encoder.to(device)
        self._log_mel = transformers.WhisperFeatureExtractor(network.config.num_mel_bins)

    def encode_packed(self, examples: Sequence[Any]) -> Packed:
        return Packed.of(self.encode(examples))

    def encode(self, waves: Sequence[np.ndarray]) -> list[torch.Tensor]:
        windows = [[wave[start : start + WINDOW] for start in range(0, max(len(wave), 1), WINDOW)] for wave in waves]
        flat = [window for own in windows for window in own]
        batches = spans([1] * len(flat), WINDOWS_PER_BATCH[sized_as(self._device)])
        states = (state for batch in batches for state in run_batch(self._forward, flat[batch], self._dtype))
        return [torch.cat([next(states) for _ in own], dim=1) for own in windows]

    def _forward(self, windows: Sequence[np.ndarray], dtype: torch.dtype) -> list[torch.Tensor]:
        mel = self._log_mel(list(windows), sampling_rate=SAMPLE_RATE, do_normalize=self._normalize, return_tensors="pt")
        with torch.autocast("cuda" if self._device.type == "cuda" else "cpu", dtype, enabled=dtype != torch.float32):
            hidden = self._encoder(mel.input_features.to(self._device), output_hidden_states=True).hidden_states
        frames = [max(1, math.ceil(len(window) / HOP)) for window in windows]
        return [
            torch.stack([layer[index, :count].float() for layer in hidden[: self.layers]])
            for index, count in enumerate(frames)
        ]


class TextEncoder:
    """Reads one sentence or a pair, in the tokenizer's own pair encoding, with segment ids left at zero."""

    def __init__(self, model: Model, device: torch.device, last_layer: int, _: object) -> None:
        self._network = load_pretrained(model).to(device)
        folder = tokenizer_folder(model.folder, model.base_folder)
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(
            folder, config=self._network.config, trust_remote_code=False
        )
        # Without its files, transformers makes a tokenizer that knows no word.
        if len(self._tokenizer) <= len(self._tokenizer.all_special_ids):
            raise InputError(f"{model.folder} has no tokenizer files; save the tokenizer beside the model")
        self._device, self._dtype = device, product_type(model, device)
        config = self._network.config
        self.layers: int = last_layer % (config.num_hidden_layers + 1) + 1
        self.width: int = config.hidden_size
        # A tokenizer may state no limit. RoBERTa and data2vec number their positions from after the padding id.
        padding = getattr(getattr(self._network, "embeddings", None), "padding_idx", -1)
        self._limit = min(self._tokenizer.model_max_length, config.max_position_embeddings - padding - 1)

    def encode_packed(self, examples: Sequence[Any]) -> Packed:
        return Packed.of(self.encode(examples))

    def encode(self, texts: Sequence[Sequence[str]]) -> list[torch.Tensor]:
        """Float32 [layers, tokens, width] for each example, special tokens included."""
        tokens = [self._tokenizer(*text, truncation=True, max_length=self._limit)["input_ids"] for text in texts]
        order = sorted(range(len(tokens)), key=lambda index: len(tokens[index]))  # like lengths need little padding
        states: dict[int, torch.Tensor] = {}
        for span in spans([len(tokens[index]) for index in order], TOKENS_PER_BATCH[sized_as(self._device)]):
            batch = [tokens[index] for index in order[span]]
            states.update(zip(order[span], run_batch(self._forward, batch, self._dtype), strict=True))
        return [states[index] for index in range(len(tokens))]

    def _forward(self, batch: Sequence[list[int]], dtype: torch.dtype) -> list[torch.Tensor]:
        rows = [torch.tensor(tokens) for tokens in batch]
        ids = pad_sequence(rows, batch_first=True, padding_value=self._tokenizer.pad_token_id or 0)
        mask = pad_sequence([torch.ones_like(row) for row in rows], batch_first=True)
        with torch.autocast("cuda" if self._device.type == "cuda" else "cpu", dtype, enabled=dtype != torch.float32):
            output = self._network(
                ids.to(self._device), attention_mask=mask.to(self._device), output_hidden_states=True
            )
        hidden = torch.stack(output.hidden_states).float()
        return [hidden[: self.layers, index, : len(tokens)] for index, tokens in enumerate(batch)]
