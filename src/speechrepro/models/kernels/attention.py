"""Self-attention within each of several examples laid end to end, at a cost that follows each one's own length."""

from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

from speechrepro.core.node import sized_as, to_device
from speechrepro.models.kernels import fused
from speechrepro.models.kernels.segments import Segments

# The most calls for a batch. More examples than that are padded, in groups of like length.
GROUPS = {"cpu": 1 << 30, "cuda": 4}
QUERIES, KEYS = 128, 64  # in a tile of the fused kernel
ALIGNMENT = 8  # torch copies a mask whose rows are not a multiple of this long


def like_lengths(lengths: np.ndarray, count: int) -> list[np.ndarray]:
    """The examples in `count` groups, such that padding each to its longest gives the fewest pairs of frames."""
    order = np.argsort(lengths, kind="stable")
    ends = np.arange(len(order) + 1)
    members = ends - ends[:, None]
    pairs = np.where(members > 0, members * np.append(0, lengths[order]) ** 2, np.inf)  # of a group [start, end]
    least, starts = pairs[0], []
    for _ in range(count - 1):
        totals = least[:, None] + pairs
        least = totals.min(0)
        starts.append(totals.argmin(0))
    cuts = [len(order)]
    for start in reversed(starts):
        cuts.insert(0, start[cuts[0]])
    return [order[start:end] for start, end in pairwise([0, *cuts])]


class _Padding(NamedTuple):
    """shapes: each group's examples and frames. rows: the packed row of each padded one. back: the reverse."""

    shapes: list[tuple[int, int]]
    rows: torch.Tensor | None = None
    back: torch.Tensor | None = None
    mask: torch.Tensor | None = None


class Attention:
    """For all the layers of one batch.

    by_distance: WavLM's [heads, 2 * reach + 1] bias for a key that lies from -reach to reach frames after its query.
    """

    def __init__(self, segments: Segments, heads: int, by_distance: torch.Tensor | None = None) -> None:
        self._segments, self._heads, self._by_distance = segments, heads, by_distance
        self._tables: dict[torch.dtype, torch.Tensor] = {}
        self._terms: dict[torch.dtype, tuple[list[torch.Tensor | None], torch.Tensor | None]] = {}

    def __call__(self, qkv: torch.Tensor, gates: torch.Tensor | None = None) -> torch.Tensor:
        """[frames, width] from [frames, 3 * width]. `gates` [frames, heads] scale the bias of each querying frame."""
        width, segments = qkv.shape[1] // 3, self._segments
        if qkv.dtype != torch.float32 and width // self._heads in (16, 32, 64) and fused.has_fused(qkv.device):
            out, table = qkv.new_empty(len(qkv), width), self._table(qkv.dtype)
            gates, longest = gates if gates is None else gates.contiguous(), int(segments.lengths.max())
            attend = fused.fused("attend", qkv.device)
            attend(qkv, segments.offsets, table, gates, out, self._heads, longest, [QUERIES, KEYS])
            return out
        qkv = qkv.unflatten(1, (3, self._heads, -1))
        if qkv.dtype not in self._terms:
            self._terms[qkv.dtype] = self._masks_and_bias(qkv.dtype)
        (masks, bias), outputs = self._terms[qkv.dtype], []
        group_gates = [] if gates is None else self._by_group(gates)
        for index, (group, mask) in enumerate(zip(self._by_group(qkv), masks, strict=True)):
            if bias is not None:
                gate, own = group_gates[index].mT[..., None], bias[:, : group.shape[1], : group.shape[1]]
                # The fused kernels take only a mask whose rows are contiguous.
                out = qkv.new_empty(len(group), *own.shape)
                mask = torch.mul(gate, own, out=out) if mask is None else torch.addcmul(mask, gate, own, out=out)
            query, key, value = group.permute(2, 0, 3, 1, 4)
            mixed = functional.scaled_dot_product_attention(query, key, value, mask)
            outputs.append(mixed.transpose(1, 2).flatten(0, 1))
        mixed, back = torch.cat(outputs).flatten(1), self._padding.back
        return mixed if back is None else mixed.index_select(0, back)

    def _table(self, dtype: torch.dtype) -> torch.Tensor | None:
        """The bias of one tile of queries, for keys out to where it no longer changes. It serves every tile."""
        if self._by_distance is not None and dtype not in self._tables:
            reach = (self._by_distance.shape[1] // 2 // QUERIES + 2) * QUERIES
            self._tables[dtype] = self._bias(QUERIES, range(-reach, reach + KEYS), dtype)
        return self._tables.get(dtype)

    def _bias(self, queries: int, keys: range, dtype: torch.dtype) -> torch.Tensor:
        """[heads, queries, keys], for queries from frame 0 on."""
        assert self._by_distance is not None
        reach = self._by_distance.shape[1] // 2
        distances = np.arange(keys.start + 1 - queries, keys.stop).clip(-reach, reach) + reach
        line = self._by_distance.index_select(1, to_device(distances, self._segments.device)).to(dtype)
        return line.unfold(1, len(keys), 1).flip(1).contiguous()

    def _by_group(self, rows: torch.Tensor) -> list[torch.Tensor]:
        shapes, padded = self._padding.shapes, self._padding.rows
        groups = (rows if padded is None else rows.index_select(0, padded)).split([n * size for n, size in shapes])
        return [group.unflatten(0, shape) for group, shape in zip(groups, shapes, strict=True)]

    @cached_property
    def _padding(self) -> _Padding:
        segments = self._segments
        lengths, device = segments.lengths, segments.device
        if len(lengths) <= GROUPS[sized_as(device)]:
            return _Padding([(1, length) for length in lengths.tolist()])
        groups = like_lengths(lengths, GROUPS[sized_as(device)])
        shapes = [(len(group), -(-int(lengths[group].max()) // ALIGNMENT) * ALIGNMENT) for group in groups]
        order, padded = np.concatenate(groups), Segments([size for n, size in shapes for _ in range(n)], device)
        last = padded.spread(lengths[order] - 1)
        # An example is padded with its own last frame: a mask would not stop another's NaN.
        rows = padded.spread(segments.starts[order]) + np.minimum(padded.positions, last)
        mask = np.where(padded.positions > last, -np.inf, 0).astype(np.float32)
        back = segments.rows_from(padded.starts[np.argsort(order)])
        return _Padding(shapes, to_device(rows, device), back, to_device(mask, device))

    def _masks_and_bias(self, dtype: torch.dtype) -> tuple[list[torch.Tensor | None], torch.Tensor | None]:
        shapes, mask = self._padding.shapes, self._padding.mask
        masks: list[torch.Tensor | None] = [None] * len(shapes)
        if mask is not None:
            groups = mask.to(dtype).split([n * size for n, size in shapes])
            masks = [group.view(n, 1, 1, size) for group, (n, size) in zip(groups, shapes, strict=True)]
        if self._by_distance is None:
            return masks, None
        longest = max(size for _, size in shapes)
        return masks, self._bias(longest, range(longest), dtype)
