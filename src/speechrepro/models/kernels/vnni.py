"""Integer kernels for CPUs with AVX-512 VNNI: 16-bit linear layers, and 8-bit linear layers and attention.

Each row has its own scale and integer sums are exact, so a row's result never depends on the other rows.
Everything is in one file because numba's cache does not notice a change in a function that another file defines.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import config, njit, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic

TILE_ROWS, PANEL, LANES = 6, 64, 16  # a tile's sums fill 24 of the 32 vector registers
BLOCK_ROWS = 16 * TILE_ROWS
MIXING_STAGES = 4
PLAIN, NORMALISED, GELU = range(3)
OFFSET, SCALE, BIAS = range(3)
# The Euclidean lengths of 16-bit codes. Their product bounds every sum, and is under 2**31.
ROW_LENGTH, WEIGHT_LENGTH = 32_000, 65_000

f32 = np.float32
kernel = njit(cache=True, fastmath=True, nogil=True, error_model="numpy")


def can_compile() -> bool:
    """Asks numba and not the CPU: under NUMBA_CPU_NAME=generic, LLVM would abort on these kernels."""
    features = config.CPU_FEATURES  # type: ignore[attr-defined]
    return "+avx512vnni" in (get_host_cpu_features() if features is None else features)


@intrinsic
def _tile(_: Any, codes: Any, scales: Any, row: Any, panel: Any, columns: Any, out: Any, column: Any) -> Any:
    """Six rows of `codes` times one panel, scaled back to floats, into `out` at (row, column)."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        codes, scales, row, panel, columns, out, column = (
            context.make_array(kind)(context, builder, value) if isinstance(kind, types.Array) else value
            for kind, value in zip(signature.args, values, strict=True)
        )
        int32, index = ir.IntType(32), ir.IntType(64)
        ints, floats = ir.VectorType(int32, LANES), ir.VectorType(ir.FloatType(), LANES)
        per_lane = 32 // signature.args[0].dtype.bitwidth
        instruction = f"llvm.x86.avx512.{'vpdpbusd' if per_lane == 4 else 'vpdpwssd'}.512"
        dot = cgutils.get_or_insert_function(builder.module, ir.FunctionType(ints, [ints] * 3), instruction)

        def at(array: Any, kind: Any, *offsets: Any) -> Any:
            pointer = array.data
            for offset in offsets:
                pointer = builder.gep(pointer, [index(offset) if isinstance(offset, int) else offset])
            return builder.bitcast(pointer, kind.as_pointer())

        def spread(value: Any, kind: Any) -> Any:
            first = builder.insert_element(kind(None), value, int32(0))
            return builder.shuffle_vector(first, first, ints(None))

        depth, width = (builder.extract_value(array.shape, 1) for array in (codes, out))
        rows = [builder.add(row, index(r)) for r in range(TILE_ROWS)]
        starts = range(0, PANEL, LANES)
        sums = [[cgutils.alloca_once_value(builder, ints(None)) for _ in starts] for _ in rows]
        with cgutils.for_range_slice(builder, index(0), depth, index(per_lane)) as (k, _):
            line = builder.mul(k, index(PANEL // per_lane))
            weights = [builder.load(at(panel, ints, line, c), align=1) for c in starts]
            for r, totals in zip(rows, sums, strict=True):
                inputs = spread(builder.load(at(codes, int32, builder.mul(r, depth), k), align=1), ints)
                for total, weight in zip(totals, weights, strict=True):
                    builder.store(builder.call(dot, [builder.load(total), inputs, weight]), total)
        for r, totals in zip(rows, sums, strict=True):
            row_scale = spread(builder.load(at(scales, ir.FloatType(), r)), floats)
            for c, total in zip(starts, totals, strict=True):
                offset, scale, bias = (builder.load(at(columns, floats, n * PANEL + c), align=4) for n in range(3))
                value = builder.fadd(builder.sitofp(builder.load(total), floats), offset)
                value = builder.fadd(builder.fmul(builder.fmul(value, scale), row_scale), bias)
                builder.store(value, at(out, floats, builder.mul(r, width), column, c), align=4)

    return types.void(codes, scales, types.intp, panel, columns, out, types.intp), generate


@kernel
def _product(codes: Any, scales: Any, rows: int, panels: Any, columns: Any, out: Any) -> None:
    """The first `rows` rows; the arrays must have room for whole tiles."""
    for p in range(len(panels)):
        for row in range(0, rows, TILE_ROWS):
            _tile(codes, scales, row, panels[p], columns[p], out, p * PANEL)  # type: ignore[call-arg]


@kernel
def linear16(values: Any, stride: int, depth: int, panels: Any, columns: Any, out: Any) -> None:
    """Rows of `depth` values start every `stride`, so a convolution's overlapping patches need no copy."""
    codes, scales = np.zeros((BLOCK_ROWS, 2 * panels.shape[1]), np.int16), np.zeros(BLOCK_ROWS, f32)
    rows = (len(values) - depth) // stride + 1
    for start in range(0, rows, BLOCK_ROWS):
        count = min(BLOCK_ROWS, rows - start)
        for r in range(count):
            row, coded, squares = values[(start + r) * stride :], codes[r], 0.0
            for k in range(depth):
                squares += np.float64(row[k]) * np.float64(row[k])
            scales[r] = np.sqrt(squares) / ROW_LENGTH + 1e-35
            inverse = f32(1) / scales[r]
            for k in range(depth):
                coded[k] = np.int16(np.int32(np.rint(row[k] * inverse)))
        _product(codes, scales, count, panels, columns, out[start:])


@kernel
def _exp2(x: Any) -> Any:
    x = min(max(x, f32(-60)), f32(60))
    whole = np.floor(x)
    part = x - whole
    fraction = f32(1) + part * (f32(0.6951) + part * (f32(0.2276) + part * f32(0.0773)))
    return fraction * np.int32(np.int32(whole + f32(127)) << 23).view(f32)


@kernel
def _largest(values: Any) -> Any:
    """The largest magnitude, by bit pattern: an integer maximum always vectorises."""
    bits, top = values.view(np.int32), np.int32(1 << 23)
    for k in range(len(bits)):
        top = max(top, np.int32(bits[k] & 0x7FFFFFFF))
    return np.int32(top).view(f32)


@kernel
def _quantise(values: Any, codes: Any) -> Any:
    """Write codes centred on 128, and return the size of one step."""
    step = max(_largest(values), f32(1e-20)) / f32(127)
    inverse = f32(1) / step
    for k in range(len(values)):
        codes[k] = np.uint8(np.int32(values[k] * inverse + f32(128.5)))
    return step


@kernel
def _mix(values: Any) -> None:
    """A Walsh-Hadamard transform, which shares an outlier among 16 values. Applied to both sides, it cancels."""
    for stage in range(MIXING_STAGES):
        half = len(values) >> (stage + 1)
        for start in range(0, len(values), 2 * half):
            low, high = values[start : start + half], values[start + half : start + 2 * half]
            for k in range(half):
                low[k], high[k] = low[k] + high[k], low[k] - high[k]


@kernel
def _prepare(row: Any, mode: Any, gain: Any, out: Any) -> None:
    if mode == NORMALISED:
        total = squares = f32(0)
        for k in range(len(row)):
            total += row[k]
        mean = total / f32(len(row))
        for k in range(len(row)):
            squares += (row[k] - mean) * (row[k] - mean)
        inverse = f32(1) / np.sqrt(squares / f32(len(row)) + f32(1e-5))
        for k in range(len(row)):
            out[k] = (row[k] - mean) * inverse * gain[k]
    elif mode == GELU:
        for k in range(len(row)):
            x = row[k]
            out[k] = gain[k] * x / (f32(1) + _exp2(x * (f32(-2.302208) - f32(0.102943) * x * x)))
    else:
        for k in range(len(row)):
            out[k] = row[k] * gain[k]
    _mix(out)


@kernel
def _pack_column(values: Any, codes: Any, column: int, bias: Any, panels: Any, columns: Any) -> None:
    """A panel holds 64 columns, as four signed bytes of each column after another."""
    p, c = divmod(column, PANEL)
    columns[p, SCALE, c] = _quantise(values, codes)
    total = np.int32(0)
    for k in range(len(codes)):
        total = np.int32(total + codes[k])
    columns[p, OFFSET, c] = -128 * (total - 128 * len(codes))
    columns[p, BIAS, c] = bias
    fours = codes.view(np.uint32)
    for k in range(len(fours)):
        panels[p, k, c] = fours[k] ^ 0x80808080


@kernel
def pack_weights(weight: Any, gain: Any, bias: Any, panels: Any, columns: Any) -> None:
    """Pack `weight * gain`, with the mixing undone in advance."""
    values, codes = np.empty(weight.shape[1], f32), np.empty(weight.shape[1], np.uint8)
    for n in range(len(weight)):
        _prepare(weight[n], np.intp(PLAIN), gain, values)
        _pack_column(values, codes, n, bias[n], panels, columns)
        columns[n // PANEL, SCALE, n % PANEL] /= 1 << MIXING_STAGES


@kernel
def linear(rows: Any, mode: int, gain: Any, panels: Any, columns: Any, out: Any) -> None:
    values = np.empty(rows.shape[1], f32)
    codes, scales = np.empty((BLOCK_ROWS, rows.shape[1]), np.uint8), np.zeros(BLOCK_ROWS, f32)
    for start in range(0, len(rows), BLOCK_ROWS):
        count = min(BLOCK_ROWS, len(rows) - start)
        for r in range(count):
            _prepare(rows[start + r], mode, gain, values)
            scales[r] = _quantise(values, codes[r])
        _product(codes, scales, count, panels, columns, out[start:])


@kernel
def pack_keys_and_values(rows: Any, first: int, keys: Any, key_columns: Any, values: Any, value_columns: Any) -> None:
    """Pack each head's keys and values, which lie side by side in `rows` from column `first`, around their means."""
    heads, length, padded = len(keys), len(rows), keys.shape[1] * PANEL
    means = np.zeros(2 * heads * PANEL, f32)
    for t in range(length):
        row = rows[t, first:]
        for k in range(len(means)):
            means[k] += row[k] / f32(length)
    key, transposed = np.empty(PANEL, f32), np.zeros((PANEL, padded + LANES), f32)
    key_codes, value_codes = np.empty(PANEL, np.uint8), np.empty(padded, np.uint8)
    for head in range(heads):
        key_mean, value_mean = means[head * PANEL :], means[(heads + head) * PANEL :]
        for t in range(length):
            raw_key, raw_value = rows[t, first + head * PANEL :], rows[t, first + (heads + head) * PANEL :]
            for d in range(PANEL):
                key[d] = raw_key[d] - key_mean[d]  # the softmax ignores a shift that all keys share
            _pack_column(key, key_codes, t, f32(0), keys[head], key_columns[head])
            for d in range(PANEL):
                transposed[d, t] = raw_value[d] - value_mean[d]
        for d in range(PANEL):
            _pack_column(transposed[d, :padded], value_codes, d, f32(0), values[head], value_columns[head])
            value_columns[head, 0, OFFSET, d], value_columns[head, 0, BIAS, d] = 0, value_mean[d]


@kernel
def _softmax(scores: Any, high: Any, low: Any) -> Any:
    """Weights as two bytes each, since one would round a long tail to nothing. Returns their sum."""
    sixty_fourths, total = np.int32(-(1 << 30)), np.int32(0)
    for t in range(len(scores)):
        sixty_fourths = max(sixty_fourths, np.int32(scores[t] * f32(64)))
    top = f32(sixty_fourths) / f32(64)
    for t in range(len(scores)):
        weight = np.int32(_exp2(scores[t] - top) * f32(64000) + f32(0.5))
        high[t], low[t] = np.uint8(weight >> 8), np.uint8(weight)
        total = np.int32(total + weight)
    return f32(total)


@kernel
def attend(queries: Any, length: int, keys: Any, key_columns: Any, values: Any, value_columns: Any, out: Any) -> None:
    """Attention of the first columns of `queries` over `length` packed keys and values."""
    padded = keys.shape[1] * PANEL
    codes, steps = np.zeros((TILE_ROWS, PANEL), np.uint8), np.zeros(TILE_ROWS, f32)
    scores, mixed = np.empty((TILE_ROWS, padded), f32), np.empty((2 * TILE_ROWS, PANEL), f32)
    weights, shares = np.zeros((2 * TILE_ROWS, padded), np.uint8), np.zeros(2 * TILE_ROWS, f32)
    to_exponent = f32(np.log2(np.e) / np.sqrt(PANEL))
    for head in range(len(keys)):
        left, mean = head * PANEL, value_columns[head, 0, BIAS]
        for start in range(0, len(queries), TILE_ROWS):
            count = min(TILE_ROWS, len(queries) - start)
            for r in range(count):
                steps[r] = _quantise(queries[start + r, left : left + PANEL], codes[r]) * to_exponent
            _product(codes, steps, count, keys[head], key_columns[head], scores)
            for r in range(count):
                total = _softmax(scores[r, :length], weights[2 * r], weights[2 * r + 1])
                shares[2 * r], shares[2 * r + 1] = f32(256) / total, f32(1) / total
            _product(weights, shares, 2 * count, values[head], value_columns[head], mixed)
            for r in range(count):
                row = out[start + r, left : left + PANEL]
                for d in range(PANEL):
                    row[d] = mixed[2 * r, d] + mixed[2 * r + 1, d] - mean[d]  # both bytes brought the mean back
