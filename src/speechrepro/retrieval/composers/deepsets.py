"""DeepSets, computed exactly from tables of line segments.

For one attribute and state phi sees one number, p, so it is piecewise linear in p, and so is
rho's first layer applied to it. The matrix products therefore run once per segment, on its offset
and its slope, and a candidate costs one table row per condition.
"""

import math

import numpy as np

from speechrepro.retrieval.composers import Backward, segments
from speechrepro.retrieval.ranking import QueryBatch

LAYERS = ("phi.0", "phi.2", "rho.0", "rho.2")


class DeepSets:
    """phi reads each condition's probability and attribute, and rho scores the sum."""

    states = 1  # that phi can tell apart

    def __init__(self, attributes: int, width: int, seed: int) -> None:
        self.elements = _elements(attributes, self.states)
        self.padded_width = math.ceil(width / segments.LANES) * segments.LANES
        shapes = [(width, self.elements.shape[1]), (width, width), (width, width), (1, width)]
        drawn = _draw_like_torch(dict(zip(LAYERS, shapes, strict=True)), seed)
        self.parameters = np.concatenate([array.ravel() for array in drawn.values()])
        views = np.split(self.parameters, np.cumsum([array.size for array in drawn.values()]))
        self.weights = {
            name: view.reshape(array.shape) for (name, array), view in zip(drawn.items(), views, strict=False)
        }

    def forward(self, queries: QueryBatch) -> tuple[np.ndarray, Backward]:
        w1, b1, w2, b2, w3, b3, (w4,), b4 = self.weights.values()
        width, conditions = len(b1), queries.conditions
        at_zero = self.elements @ w1.T + b1
        starts, middles, element, bounds = segments.find(at_zero, w1[:, 0].copy(), w2.T.copy(), b2)

        # Each [2, segments, width] array holds a layer's offsets, then its slopes in p.
        first = np.empty((2, len(starts), width), np.float32)
        first[0], first[1] = at_zero[element], w1[:, 0]
        first_on = segments.rectify(first, middles)
        second = first @ w2.T
        second[0] += b2
        second_on = segments.rectify(second, middles)
        table = _aligned_zeros(2, len(starts), self.padded_width)
        np.matmul(second, w3.T, out=table[..., :width])
        head = np.zeros((2, self.padded_width), np.float32)
        head[0, :width], head[1, :width] = b3, w4

        wanted = np.arange(queries.attributes) * self.states
        wanted = wanted + conditions.channel[queries.rows] % self.states
        scores, active, values, places, on = segments.score(
            conditions.probability, queries.rows, queries.sizes, wanted, starts, bounds, table, head
        )

        def backward(by_score: np.ndarray) -> np.ndarray:
            sums, bias_sums = _aligned_zeros(*table.shape), _aligned_zeros(self.padded_width)
            segments.gather(by_score, queries.sizes, active, values, places, on, sums, bias_sums)
            by_w4 = np.einsum("ksu,ksu->u", sums, table)[:width] + bias_sums[:width] * b3
            by_table = sums[..., :width] * w4
            by_second = (by_table @ w3) * second_on
            by_first = (by_second @ w2) * first_on
            by_w1 = by_first[0].T @ self.elements[element]
            by_w1[:, 0] = by_first[1].sum(axis=0)
            gradients = (
                (by_w1, by_w1[:, 1]),  # the mask is always 1, so its weight acts as the bias does
                (_outer(by_second, first), by_second[0].sum(axis=0)),
                (_outer(by_table, second), bias_sums[:width] * w4),
                (by_w4, by_score.sum()),
            )
            return np.concatenate([part.ravel() for layer in gradients for part in layer])

        return scores + b4, backward


class DeepSetsR(DeepSets):
    """DeepSets+R: phi also reads the state that the condition asks for."""

    states = 2


def _elements(attributes: int, states: int) -> np.ndarray:
    """phi's input at p = 0 for each attribute and state: p, mask, attribute, perhaps state."""
    count = attributes * states
    parts = [np.zeros((count, 1)), np.ones((count, 1)), np.eye(attributes).repeat(states, axis=0)]
    if states > 1:
        parts.append(np.tile(np.eye(states), (attributes, 1)))
    return np.hstack(parts).astype(np.float32)


def _draw_like_torch(shapes: dict[str, tuple[int, int]], seed: int) -> dict[str, np.ndarray]:
    """The values that torch's Linear layers get after `torch.manual_seed(seed)`.

    torch takes the low 24 bits of each word of MT19937, which is NumPy's legacy generator.
    """
    twister = np.random.RandomState(seed % 2**32)
    drawn = {}
    for layer, (outputs, inputs) in shapes.items():
        bound = float(np.float32(1 / math.sqrt(inputs)))
        for name, shape in (("weight", (outputs, inputs)), ("bias", (outputs,))):
            unit = (twister.randint(2**32, size=shape, dtype=np.uint32) & (2**24 - 1)) / 2**24
            drawn[f"{layer}.{name}"] = (unit * 2 * bound - bound).astype(np.float32)
    return drawn


def _outer(by_output: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    width = inputs.shape[-1]
    return by_output.reshape(-1, width).T @ inputs.reshape(-1, width)


def _aligned_zeros(*shape: int) -> np.ndarray:
    """Float32 zeros that start on a cache line, so that no vector straddles two."""
    size = math.prod(shape)
    buffer = np.zeros(size + segments.LANES, np.float32)
    skip = -buffer.ctypes.data % (4 * segments.LANES) // 4
    return buffer[skip : skip + size].reshape(shape)
