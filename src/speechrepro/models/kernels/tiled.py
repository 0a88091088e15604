"""Triton kernels for a GPU. Each does in one pass over memory what torch's own operations do in several."""

import triton
import triton.language as tl
from torch import Tensor

VALUES_PER_PROGRAM = 2048
WARPS, STAGES = 4, 2  # of attention


@triton.jit(do_not_specialize=["count"])
def _normalise(  # type: ignore[no-untyped-def]
    rows, branch, gain, bias, total, wide, out, count, scale, eps,
    WIDTH: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr, GELU: tl.constexpr,
):  # fmt: skip
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    column = tl.arange(0, COLUMNS)[None, :]
    places, inside = row * WIDTH + column, (row < count) & (column < WIDTH)
    values = tl.load(rows + places, inside, 0).to(tl.float32)
    if branch is not None:
        values += scale * tl.load(branch + places, inside, 0).to(tl.float32)
    if total is not None:
        tl.store(total + places, values, inside)
    values = tl.where(inside, values - tl.sum(values, 1, keep_dims=True) / WIDTH, 0)
    values *= tl.rsqrt(tl.sum(values * values, 1, keep_dims=True) / WIDTH + eps)
    if gain is not None:
        values = values * tl.load(gain + column, column < WIDTH) + tl.load(bias + column, column < WIDTH)
    if wide is not None:
        tl.store(wide + places, values, inside)
    if GELU:
        values *= 0.5 + 0.5 * tl.erf(values * 0.5**0.5)
    tl.store(out + places, values, inside)


def normalise(
    rows: Tensor,
    branch: Tensor | None,
    gain: Tensor | None,
    bias: Tensor | None,
    total: Tensor | None,
    wide: Tensor | None,
    out: Tensor,
    scale: float,
    eps: float,
    gelu: bool,
) -> None:
    count, width = rows.shape
    columns = 1 << (width - 1).bit_length()
    each = max(1, VALUES_PER_PROGRAM // columns)
    _normalise[(-(-count // each),)](
        rows, branch, gain, bias, total, wide, out, count, scale, eps, width, each, columns, gelu
    )


@triton.jit
def _read_keys(  # type: ignore[no-untyped-def]
    mixed, peak, total, queries, keys, bias, gate, first, start, length, reach,
    ROW: tl.constexpr, WIDTH: tl.constexpr, HEAD: tl.constexpr, KEYS: tl.constexpr, LAST: tl.constexpr,
):  # fmt: skip
    """Take one more tile of keys into a running softmax, whose logits are in bits."""
    inside = first + tl.arange(0, KEYS) < length
    if LAST:
        key, value = (
            tl.load(keys + first * ROW, inside[:, None], 0),
            tl.load(keys + first * ROW + WIDTH, inside[:, None], 0),
        )
    else:
        key, value = tl.load(keys + first * ROW), tl.load(keys + first * ROW + WIDTH)
    logits = tl.dot(queries, tl.trans(key)) * (1.4426950408889634 * HEAD**-0.5)
    if bias is not None:
        shift = tl.multiple_of(tl.minimum(tl.maximum(first - start, -reach), reach), 16)
        logits += gate * tl.load(bias + shift)
    if LAST:
        logits = tl.where(inside[None, :], logits, -float("inf"))
    higher = tl.maximum(peak, tl.max(logits, 1))
    weights, fading = tl.exp2(logits - higher[:, None]), tl.exp2(peak - higher)
    mixed = tl.dot(weights.to(value.dtype), value, mixed * fading[:, None])
    return mixed, higher, total * fading + tl.sum(weights, 1)


@triton.jit
def _attend(  # type: ignore[no-untyped-def]
    qkv, offsets, table, gates, out,
    ROW: tl.constexpr, HEADS: tl.constexpr, HEAD: tl.constexpr, REACH: tl.constexpr,
    QUERIES: tl.constexpr, KEYS: tl.constexpr,
):  # fmt: skip
    start, head, example = tl.program_id(0) * QUERIES, tl.program_id(1), tl.program_id(2)
    offset = tl.load(offsets + example)
    length = tl.load(offsets + example + 1) - offset
    if start >= length:
        return
    within, channels = tl.arange(0, QUERIES)[:, None], head * HEAD + tl.arange(0, HEAD)[None, :]
    rows, inside = offset.to(tl.int64) + start + within, start + within < length
    queries = tl.load(qkv + rows * ROW + channels, inside, 0)
    keys = qkv + offset.to(tl.int64) * ROW + (tl.arange(0, KEYS)[:, None] * ROW + HEADS * HEAD + channels)
    bias, gate = table, gates
    if table is not None:
        bias = table + (head * QUERIES + within) * (2 * REACH + KEYS) + REACH + tl.arange(0, KEYS)[None, :]
        gate = tl.load(gates + rows * HEADS + head, inside, 0).to(tl.float32) * 1.4426950408889634
    mixed, total = tl.zeros((QUERIES, HEAD), tl.float32), tl.zeros((QUERIES,), tl.float32)
    peak, whole = total - float("inf"), (length - 1) // KEYS * KEYS
    for first in range(0, whole, KEYS):
        mixed, peak, total = _read_keys(
            mixed, peak, total, queries, keys, bias, gate, first, start, length, REACH,
            ROW, HEADS * HEAD, HEAD, KEYS, False,
        )  # fmt: skip
    mixed, peak, total = _read_keys(
        mixed, peak, total, queries, keys, bias, gate, whole, start, length, REACH, ROW, HEADS * HEAD, HEAD, KEYS, True
    )
    tl.store(out + rows * (HEADS * HEAD) + channels, mixed / total[:, None], inside)


def attend(
    qkv: Tensor,
    offsets: Tensor,
    table: Tensor | None,
    gates: Tensor | None,
    out: Tensor,
    heads: int,
    longest: int,
    tile: list[int],
) -> None:
    """tile: its queries and keys.
    table: [heads, queries, 2 * reach + keys]. A tile's bias starts at the column of its distance plus reach.
    """
    queries, keys = tile
    reach = 0 if table is None else (table.shape[2] - keys) // 2
    grid = -(-longest // queries), heads, len(offsets) - 1
    sizes = qkv.stride(0), heads, out.shape[1] // heads, reach, queries, keys
    _attend[grid](qkv, offsets, table, gates, out, *sizes, num_warps=WARPS, num_stages=STAGES)
