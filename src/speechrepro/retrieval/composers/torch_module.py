"""Train a plain `torch.nn.Module` as a composer, with gradients from autograd.

The module is built as `Module(attributes, width)`, after `torch.manual_seed(seed)`. It is called once for each query,
as `module(probability, mask, state)`, and returns one score for each candidate. All three are float32
[candidates, attributes], with the speaker as attribute 0:

probability   that the candidate meets the attribute's condition; 1 where the query has none
mask          1 where the query has a condition, else 0
state         1 where it asks for different or higher, else 0

The module stays in eval mode, since a resumed run restores only its parameters.
"""

from collections.abc import Callable, Iterator

import numpy as np
import torch

from speechrepro.core.errors import InputError
from speechrepro.retrieval.composers import Backward
from speechrepro.retrieval.ranking import INACTIVE, QueryBatch


class TorchComposer:
    def __init__(self, kind: Callable[[int, int], torch.nn.Module], attributes: int, width: int, seed: int) -> None:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            self.module = kind(attributes, width).float().eval()
        self._trained = {name: each for name, each in self.module.named_parameters() if each.requires_grad}
        if not self._trained:
            raise InputError(f"the composer {type(self.module).__name__} has no parameters to train")
        self.parameters = torch.nn.utils.parameters_to_vector(self._trained.values()).detach().numpy()
        # The module's parameters become views of the array that the optimiser updates.
        torch.nn.utils.vector_to_parameters(torch.from_numpy(self.parameters), self._trained.values())
        self.weights = {name: each.detach().numpy() for name, each in self._trained.items()}

    def forward(self, queries: QueryBatch) -> tuple[np.ndarray, Backward]:
        scores = np.full((len(queries), queries.conditions.met.shape[1]), -np.inf, np.float32)
        with torch.no_grad():  # scoring thousands of queries must not keep their graphs
            for row, scored in zip(scores, self._scores(queries), strict=True):
                row[: len(scored)] = scored.numpy()

        def backward(by_score: np.ndarray) -> np.ndarray:
            pairs = zip(self._scores(queries), torch.from_numpy(by_score), strict=True)
            total = torch.stack([scored @ row[: len(scored)] for scored, row in pairs]).sum()
            gradients = torch.autograd.grad(total, list(self._trained.values()), materialize_grads=True)
            return torch.cat([each.flatten() for each in gradients]).numpy()

        return scores, backward

    def _scores(self, queries: QueryBatch) -> Iterator[torch.Tensor]:
        conditions = queries.conditions
        for rows, size in zip(queries.rows, queries.sizes.tolist(), strict=True):
            columns = (conditions.probability[rows, :size].T, rows != INACTIVE, conditions.channel[rows])
            inputs = (np.broadcast_to(each, (size, len(rows))).astype(np.float32, order="C") for each in columns)
            scored = self.module(*map(torch.from_numpy, inputs))
            if scored.shape != (size,):
                raise InputError(
                    f"the composer {type(self.module).__name__} must return one score for each of {size} candidates, "
                    f"and gave the shape {tuple(scored.shape)}"
                )
            yield scored
