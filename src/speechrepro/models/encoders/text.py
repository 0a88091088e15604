"""Text models. BERT and its close relatives run on tokens laid end to end, and the rest through transformers."""

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

import numpy as np
import torch
import transformers

from speechrepro.core.errors import InputError
from speechrepro.core.node import sized_as, to_device
from speechrepro.models.encoders import sample
from speechrepro.models.encoders.batching import PackedEncoder
from speechrepro.models.encoders.blocks import Block, Kernels, Modules, Residual
from speechrepro.models.encoders.checks import tokenizer_folder
from speechrepro.models.encoders.precision import Precision
from speechrepro.models.encoders.pretrained import hidden_states, load_pretrained
from speechrepro.models.kernels.attention import Attention
from speechrepro.models.kernels.segments import Segments
from speechrepro.models.model import Model

TOKENS_PER_BATCH = {"cpu": 1500, "cuda": 20_000}  # the second holds 32 examples of 512
PADDED_TOKENS_PER_BATCH = {"cpu": 1, "cuda": 20_000}  # a CPU would spend more on padding than a batch saves
# Where a family keeps its layers, and each layer its `Modules`.
BERT = (
    "encoder.layer attention.self.query attention.self.key attention.self.value attention.output.dense"
    " attention.output.LayerNorm intermediate.dense output.dense output.LayerNorm"
)
DISTILBERT = (
    "transformer.layer attention.q_lin attention.k_lin attention.v_lin attention.out_lin"
    " sa_layer_norm ffn.lin1 ffn.lin2 output_layer_norm"
)
FAMILIES = dict.fromkeys(("bert", "roberta", "xlm-roberta", "camembert", "data2vec-text"), BERT)
FAMILIES |= {"distilbert": DISTILBERT}
Tokenize = Callable[[Sequence[Sequence[str]], int], list[list[int]]]


class TextEncoder(PackedEncoder):
    """Reads one sentence or a pair, with segment ids left at zero. Special tokens have frames too.

    tokenize: gives the ids of each example, cut to a limit.
    """

    capacities = PADDED_TOKENS_PER_BATCH

    def __init__(self, network: Any, tokenize: Tokenize, device: torch.device, last_layer: int) -> None:
        config = network.config
        layers = last_layer % (config.num_hidden_layers + 1) + 1
        super().__init__(layers, config.hidden_size, device, self.capacities[sized_as(device)])
        self._network, self._tokenize = network.to(device), tokenize
        # RoBERTa and data2vec number their positions from after the padding id.
        self._padding_position = getattr(getattr(network, "embeddings", None), "padding_idx", -1)
        self._limit = config.max_position_embeddings - self._padding_position - 1

    def prepare(self, examples: Sequence[Sequence[str]]) -> list[list[int]]:
        return self._tokenize(examples, self._limit) if examples else []

    def frames(self, example: list[int]) -> int:
        return len(example)

    def sample(self) -> Sequence[Sequence[str]]:
        return sample.TEXTS

    def forward(self, batch: Sequence[list[int]], segments: Segments, states: torch.Tensor, run: Precision) -> None:
        mask = np.arange(segments.lengths.max()) < segments.lengths[:, None]
        ids = np.full(mask.shape, getattr(self._network.config, "pad_token_id", None) or 0)
        ids[mask] = np.concatenate(batch)
        inputs = {"input_ids": ids, "attention_mask": mask.astype(np.int64)}
        on_device = {name: to_device(array, self.device) for name, array in inputs.items()}
        hidden_states(self._network, on_device, to_device(np.flatnonzero(mask), self.device), states, run)


class BertEncoder(TextEncoder):
    capacities = TOKENS_PER_BATCH

    def __init__(self, network: Any, tokenize: Tokenize, device: torch.device, last_layer: int) -> None:
        super().__init__(network, tokenize, device, last_layer)
        layers, *modules = FAMILIES[network.config.model_type].split()
        self._kernels = Kernels()
        self._blocks = [
            Block(f"layer {number}", Modules(*attrgetter(*modules)(layer)), False, self._kernels)
            for number, layer in enumerate(attrgetter(layers)(network)[: self.layers - 1], 1)
        ]

    def release(self) -> None:
        self._kernels.clear()

    def forward(self, batch: Sequence[list[int]], segments: Segments, states: torch.Tensor, run: Precision) -> None:
        ids, padding = np.concatenate(batch), self._padding_position
        counted = [np.not_equal(own, padding) for own in batch]  # a padding token in the text takes no position
        positions = np.concatenate([np.cumsum(own) * own for own in counted]) + padding
        ids_here, positions_here = to_device(np.stack([ids, positions]), self.device).split(1)
        states[0] = self._network.embeddings(input_ids=ids_here, position_ids=positions_here)[0]
        attention = Attention(segments, self._network.config.num_attention_heads)
        stream = Residual.of(states[0])
        for block, out in zip(self._blocks, states[1:], strict=True):
            stream = block(stream, attention, run, out)
        stream.settled()


def load_text(model: Model, device: torch.device, last_layer: int) -> TextEncoder:
    network, folder = load_pretrained(model), tokenizer_folder(model.folder, model.base_folder)
    config = network.config
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, config=config, trust_remote_code=False)
    # Without its files, transformers makes a tokenizer that knows no word.
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise InputError(f"{model.folder} has no tokenizer files; save the tokenizer beside the model")

    def tokenize(texts: Sequence[Sequence[str]], limit: int) -> list[list[int]]:
        # An empty second sentence is none, as it is when the tokenizer is given one example.
        examples = [(first, *second) if any(second) else first for first, *second in texts]
        limit = min(limit, tokenizer.model_max_length)
        return list(tokenizer(examples, truncation=True, max_length=limit)["input_ids"])

    activation = getattr(config, "hidden_act", None) or getattr(config, "activation", None)
    is_bert = config.model_type in FAMILIES and activation == "gelu" and not getattr(config, "is_decoder", False)
    return (BertEncoder if is_bert else TextEncoder)(network, tokenize, device, last_layer)
