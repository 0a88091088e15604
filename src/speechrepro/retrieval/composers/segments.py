"""DeepSets' compiled loops: find phi's line segments, score candidates, gather gradients.

The loops over hidden units are too short for numba to vectorise well, so they work on explicit
vectors of 16 floats, which LLVM maps to whatever the CPU has. Those primitives stay in this
file because numba's cache notices edits only to the file of the cached function.
"""
# mypy: allow-untyped-defs, allow-untyped-calls

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from speechrepro.retrieval.ranking import INACTIVE

LANES = 16
_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_ZEROS = ir.Constant(_FLOATS, None)


class _VectorType(types.Type):
    pass


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager, kind):
        super().__init__(manager, kind, _FLOATS)


_VECTOR = _VectorType("float32x16")


def _address(context, builder, signature, arguments):
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), _FLOATS.as_pointer())


@intrinsic
def _load(typing, array, index):
    """The 16 floats from a flat index of a contiguous array."""

    def emit(context, builder, signature, arguments):
        return builder.load(_address(context, builder, signature, arguments), align=4)

    return _VECTOR(array, types.intp), emit


@intrinsic
def _store(typing, array, index, vector):
    def emit(context, builder, signature, arguments):
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=4)

    return types.void(array, types.intp, _VECTOR), emit


@intrinsic
def _repeat(typing, number):
    def emit(context, builder, signature, arguments):
        first = builder.insert_element(_ZEROS, arguments[0], ir.IntType(32)(0))
        return builder.shuffle_vector(first, _ZEROS, ir.VectorType(ir.IntType(32), LANES)(None))

    return _VECTOR(types.float32), emit


@intrinsic
def _add(typing, left, right):
    return _VECTOR(_VECTOR, _VECTOR), lambda _, builder, __, pair: builder.fadd(*pair)


@intrinsic
def _multiply_add(typing, left, right, addend):
    def emit(context, builder, signature, arguments):
        product = builder.fmul(*arguments[:2], flags=["contract"])
        return builder.fadd(product, arguments[2], flags=["contract"])

    return _VECTOR(_VECTOR, _VECTOR, _VECTOR), emit


@intrinsic
def _positive_bits(typing, vector):
    def emit(context, builder, signature, arguments):
        return builder.bitcast(builder.fcmp_ordered(">", arguments[0], _ZEROS), ir.IntType(LANES))

    return types.uint16(_VECTOR), emit


@intrinsic
def _keep(typing, vector, bits):
    """The vector, with zeros where the bits are clear."""

    def emit(context, builder, signature, arguments):
        mask = builder.bitcast(arguments[1], ir.VectorType(ir.IntType(1), LANES))
        return builder.select(mask, arguments[0], _ZEROS)

    return _VECTOR(_VECTOR, types.uint16), emit


@intrinsic
def _sum(typing, vector):
    def emit(context, builder, signature, arguments):
        kind = ir.FunctionType(ir.FloatType(), [ir.FloatType(), _FLOATS])
        add = cgutils.get_or_insert_function(builder.module, kind, "llvm.vector.reduce.fadd.v16f32")
        return builder.call(add, [ir.FloatType()(0), arguments[0]], fastmath=("reassoc",))

    return types.float32(_VECTOR), emit


@njit(cache=True, error_model="numpy")
def _next_zero(offsets, slopes, after, before):
    """The first p between two bounds at which one of these lines crosses zero, else `before`."""
    for unit in range(len(offsets)):
        zero = -offsets[unit] / slopes[unit]
        before = min(before, zero) if zero > after else before
    return before


@njit(cache=True)
def find(offsets, slopes, next_weights, next_bias):
    """Cut p's range [0, 1] wherever a ReLU of phi switches, for each row of first-layer offsets.

    Returns each segment's start, middle and row, and where each row's segments begin and end.
    """
    width = len(slopes)
    most = len(offsets) * (width + 1) ** 2
    starts, middles = np.empty(most, np.float32), np.empty(most, np.float32)
    owners, bounds = np.empty(most, np.intp), np.zeros(len(offsets) + 1, np.intp)
    on, next_offsets, next_slopes = np.empty(width), np.empty(width), np.empty(width)
    count = 0
    for row in range(len(offsets)):
        for unit in range(width):
            on[unit], next_offsets[unit], next_slopes[unit] = 0, next_bias[unit], 0
        start = 0.0
        while start < 1:
            end = _next_zero(offsets[row], slopes, start, 1.0)
            for unit in range(width):
                change = (offsets[row, unit] + slopes[unit] * (start + end) / 2 > 0) - on[unit]
                if change:
                    on[unit] += change
                    offset, slope = change * offsets[row, unit], change * slopes[unit]
                    for target in range(width):
                        next_offsets[target] += offset * next_weights[unit, target]
                        next_slopes[target] += slope * next_weights[unit, target]
            while start < end:
                stop = _next_zero(next_offsets, next_slopes, start, end)
                starts[count], middles[count], owners[count] = start, (start + stop) / 2, row
                count += 1
                start = stop
        bounds[row + 1] = count
    return starts[:count], middles[:count], owners[:count], bounds


@njit(cache=True)
def rectify(lines, middles):
    """Apply ReLU in place to [offset or slope, segment, unit]; returns 1 where a unit is on."""
    on = np.empty((lines.shape[1], lines.shape[2]), np.float32)
    for segment in range(len(on)):
        offsets, slopes, middle = lines[0, segment], lines[1, segment], middles[segment]
        for unit in range(len(offsets)):
            passes = np.float32(offsets[unit] + slopes[unit] * middle > 0)
            on[segment, unit] = passes
            offsets[unit] *= passes
            slopes[unit] *= passes
    return on


@njit(cache=True)
def score(probability, rows, sizes, elements, starts, bounds, table, head):
    """rho's output less its last bias, and the trace that `gather` needs.

    `table` is [offset or slope, segment, unit]; `head` is rho's first bias and last weight.
    """
    (queries, attributes), candidates, width = rows.shape, probability.shape[1], table.shape[2]
    to_slope = table.shape[1] * width
    scores = np.empty((queries, candidates), np.float32)
    active = np.zeros(queries, np.intp)
    values = np.empty((queries, attributes, candidates), np.float32)
    places = np.empty((queries, attributes, candidates), np.int32)
    on = np.empty((queries, candidates, width // LANES), np.uint16)
    for query in range(queries):
        size = sizes[query]
        for attribute in range(attributes):
            if rows[query, attribute] == INACTIVE:
                continue
            p, element = probability[rows[query, attribute]], elements[query, attribute]
            value, place = values[query, active[query]], places[query, active[query]]
            active[query] += 1
            first, stride = np.int32(bounds[element] * width), np.int32(width)
            for candidate in range(size):
                value[candidate], place[candidate] = p[candidate], first
            for segment in range(bounds[element] + 1, bounds[element + 1]):
                start = starts[segment]
                for candidate in range(size):
                    place[candidate] += stride if p[candidate] >= start else np.int32(0)
        conditions = active[query]
        for candidate in range(size):
            total = _repeat(0)
            for block in range(width // LANES):
                hidden = _load(head, block * LANES)
                for condition in range(conditions):
                    at = places[query, condition, candidate] + block * LANES
                    here = _repeat(values[query, condition, candidate])
                    line = _multiply_add(_load(table, at + to_slope), here, _load(table, at))
                    hidden = _add(hidden, line)
                bits = _positive_bits(hidden)
                on[query, candidate, block] = bits
                weight = _load(head, width + block * LANES)
                total = _multiply_add(_keep(hidden, bits), weight, total)
            scores[query, candidate] = _sum(total)
        for candidate in range(size, candidates):
            scores[query, candidate] = -np.inf
    return scores, active, values, places, on


@njit(cache=True)
def gather(by_score, sizes, active, values, places, on, sums, bias_sums):
    """Add each score's gradient, plain and times p, to its segments' units that were on."""
    to_slope = sums.shape[1] * sums.shape[2]
    for query in range(len(sizes)):
        conditions = active[query]
        for candidate in range(sizes[query]):
            gradient = _repeat(by_score[query, candidate])
            for block in range(on.shape[2]):
                passed = _keep(gradient, on[query, candidate, block])
                _store(bias_sums, block * LANES, _add(_load(bias_sums, block * LANES), passed))
                for condition in range(conditions):
                    at = places[query, condition, candidate] + block * LANES
                    here = _repeat(values[query, condition, candidate])
                    _store(sums, at, _add(_load(sums, at), passed))
                    at += to_slope
                    _store(sums, at, _multiply_add(passed, here, _load(sums, at)))
