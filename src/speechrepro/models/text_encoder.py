"""A frozen text model's hidden states."""

from collections.abc import Sequence
from pathlib import Path

import torch
import transformers
from torch.nn.utils.rnn import pad_sequence

from speechrepro.core.errors import InputError
from speechrepro.models.batching import product_type, run_batch, spans
from speechrepro.models.checkpoints import load_model

TOKENS_PER_BATCH = {"cpu": 400, "cuda": 8000}


class TextEncoder:
    """Reads one sentence or a pair, in the tokenizer's own pair encoding, with segment ids left at zero."""

    def __init__(self, folder: Path, device: torch.device, precision: str = "auto") -> None:
        self._model = load_model(folder).to(device)
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        # Without its files, transformers makes a tokenizer that knows no word.
        if len(self._tokenizer) <= len(self._tokenizer.all_special_ids):
            raise InputError(f"{folder} has no tokenizer files; save the tokenizer beside the model")
        self._device, self._dtype = device, product_type(device, precision)
        config = self._model.config
        self.layers: int = config.num_hidden_layers + 1
        self.width: int = config.hidden_size
        # A tokenizer may state no limit. RoBERTa and data2vec number their positions from after the padding id.
        padding = getattr(getattr(self._model, "embeddings", None), "padding_idx", -1)
        self._limit = min(self._tokenizer.model_max_length, config.max_position_embeddings - padding - 1)

    def encode(self, texts: Sequence[Sequence[str]]) -> list[torch.Tensor]:
        """Float32 [layers, tokens, width] for each example, special tokens included."""
        tokens = [self._tokenizer(*text, truncation=True, max_length=self._limit)["input_ids"] for text in texts]
        order = sorted(range(len(tokens)), key=lambda index: len(tokens[index]))  # like lengths need little padding
        states: dict[int, torch.Tensor] = {}
        for span in spans([len(tokens[index]) for index in order], TOKENS_PER_BATCH[self._device.type]):
            batch = [tokens[index] for index in order[span]]
            states.update(zip(order[span], run_batch(self._forward, batch, self._dtype), strict=True))
        return [states[index] for index in range(len(tokens))]

    def _forward(self, batch: Sequence[list[int]], dtype: torch.dtype) -> list[torch.Tensor]:
        rows = [torch.tensor(tokens) for tokens in batch]
        ids = pad_sequence(rows, batch_first=True, padding_value=self._tokenizer.pad_token_id or 0)
        mask = pad_sequence([torch.ones_like(row) for row in rows], batch_first=True)
        with torch.autocast(self._device.type, dtype, enabled=dtype != torch.float32):
            output = self._model(ids.to(self._device), attention_mask=mask.to(self._device), output_hidden_states=True)
        hidden = torch.stack(output.hidden_states).float()
        return [hidden[:, index, : len(tokens)] for index, tokens in enumerate(batch)]
