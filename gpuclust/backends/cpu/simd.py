"""The few operations that numba will not vectorise by itself, as portable LLVM vector code."""

import math
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from gpuclust.backends.cpu.jit import intrinsic

GROUP = 16  # scores are written and read in whole groups of this many
_LANES = 32  # partial sums of the exact distance


def aligned_floats(*shape: int, real: type = np.float32) -> np.ndarray:
    """An empty array that starts on a cache line, so that vector loads do not straddle two."""
    size = math.prod(shape)
    raw: np.ndarray = np.empty(size + 16, real)
    skip = -raw.__array_interface__["data"][0] % 64 // raw.itemsize
    return raw[skip : skip + size].reshape(shape)


def _data(context: Any, builder: Any, array_type: Any, array: Any) -> tuple[Any, Any]:
    """An array's data pointer and its number of elements."""
    fields = context.make_array(array_type)(context, builder, array)
    return fields.data, fields.nitems


def _load_vector(builder: Any, pointer: Any, index: Any, vector: Any) -> Any:
    return builder.load(builder.gep(builder.bitcast(pointer, vector.as_pointer()), [index]), align=1)


def broadcast(builder: Any, value: Any, lanes: int) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, lanes)(None), value, cgutils.int32_t(0))
    return builder.shuffle_vector(first, first, ir.VectorType(cgutils.int32_t, lanes)(None))


def _lane_min(builder: Any, x: Any, y: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", x, y), x, y)


def _groups(builder: Any, size: Any) -> Any:
    return builder.udiv(builder.add(size, size.type(GROUP - 1)), size.type(GROUP))


def _fold(builder: Any, vector: Any, combine: Any) -> Any:
    """Combine the two halves of a vector until one element is left."""
    while (half := vector.type.count // 2) >= 1:
        picks = [ir.Constant(ir.VectorType(cgutils.int32_t, half), list(range(at, at + half))) for at in (0, half)]
        vector = combine(*(builder.shuffle_vector(vector, vector, pick) for pick in picks))
    return builder.extract_element(vector, cgutils.int32_t(0))


@intrinsic
def element(_: Any, raw: Any, index: Any, dtype: Any) -> Any:
    """Element `index` of a contiguous array read as `dtype`."""
    result = dtype.instance_type

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer, _ = _data(context, builder, raw, args[0])
        typed = builder.bitcast(pointer, context.get_value_type(result).as_pointer())
        return builder.load(builder.gep(typed, [args[1]], inbounds=True))

    return result(raw, types.intp, dtype), generate


@intrinsic
def set_element(_: Any, raw: Any, index: Any, value: Any) -> Any:
    """The reverse of `element`, in the type of `value`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        typed = builder.bitcast(_data(context, builder, raw, args[0])[0], args[2].type.as_pointer())
        builder.store(args[2], builder.gep(typed, [args[1]], inbounds=True))
        return context.get_dummy_value()

    return types.none(raw, types.intp, value), generate


@intrinsic
def prefetch(_: Any, array: Any) -> Any:
    """Start a contiguous array on its way to the cache."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data, count = _data(context, builder, array, args[0])
        start, word = builder.bitcast(data, cgutils.voidptr_t), cgutils.int32_t
        kind = ir.FunctionType(ir.VoidType(), [start.type, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        size = builder.mul(count, count.type(array.dtype.bitwidth // 8))
        with cgutils.for_range_slice(builder, count.type(0), size, count.type(64)) as (at, _):
            builder.call(function, [builder.gep(start, [at]), word(0), word(2), word(1)])  # to read, at level two
        return context.get_dummy_value()

    return types.none(array), generate


@intrinsic
def lowest_bit(_: Any, word: Any) -> Any:
    """The position of the lowest set bit of a uint64, or 64."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], cgutils.false_bit)

    return types.int64(types.uint64), generate


@intrinsic
def count_bits(_: Any, word: Any) -> Any:
    return types.int64(types.uint64), lambda context, builder, signature, args: builder.ctpop(args[0])


def _extreme(name: str) -> Any:
    """The min or max of two float64s that are not NaN. Unlike a comparison, it never becomes a slow masked store."""

    def define(_: Any, a: Any, b: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            double = ir.DoubleType()
            function = builder.module.declare_intrinsic(name, [double], ir.FunctionType(double, [double, double]))
            return builder.call(function, args, fastmath=["nnan"])

        return types.float64(types.float64, types.float64), generate

    return intrinsic(define)


vector_min, vector_max = _extreme("llvm.minnum"), _extreme("llvm.maxnum")


def fixed_shift(length: int) -> Any:
    """Moves a[start : start + length] up by one place, as one vector."""

    def define(_: Any, a: Any, start: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            source = builder.gep(_data(context, builder, a, args[0])[0], [args[1]])
            vector = ir.VectorType(context.get_data_type(a.dtype), length)
            target = builder.bitcast(builder.gep(source, [cgutils.intp_t(1)]), vector.as_pointer())
            builder.store(_load_vector(builder, source, cgutils.intp_t(0), vector), target, align=1)
            return context.get_dummy_value()

        return types.none(a, types.intp), generate

    return intrinsic(define)


def fixed_nearest(count: int) -> Any:
    """The first of `count` short float64 columns that is nearest to a point, and the two least exact distances."""
    vector, bits = ir.VectorType(ir.DoubleType(), count), ir.IntType(count)
    result = types.Tuple((types.int64, types.float64, types.float64))

    def define(_: Any, point: Any, columns: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            (left, size), (right, _) = (
                _data(context, builder, *pair) for pair in zip((point, columns), args, strict=True)
            )
            sums, lane_min = cgutils.alloca_once_value(builder, vector(None)), partial(_lane_min, builder)
            with cgutils.for_range(builder, size) as loop:
                own = broadcast(builder, builder.load(builder.gep(left, [loop.index])), count)
                gap = builder.fsub(own, _load_vector(builder, right, loop.index, vector))
                builder.store(builder.fadd(builder.load(sums), builder.fmul(gap, gap)), sums)
            best = _fold(builder, keys := builder.load(sums), lane_min)
            least = builder.bitcast(builder.fcmp_ordered("==", keys, broadcast(builder, best, count)), bits)
            first = builder.bitcast(builder.and_(least, builder.neg(least)), ir.VectorType(ir.IntType(1), count))
            second = _fold(builder, builder.select(first, vector([math.inf] * count), keys), lane_min)
            at = builder.zext(builder.cttz(least, cgutils.false_bit), ir.IntType(64))
            return context.make_tuple(builder, result, [at, best, second])

        return result(point, columns), generate

    return intrinsic(define)


@intrinsic
def laned_distance(_: Any, a: Any, b: Any) -> Any:
    """The exact distance between two long, contiguous float64 vectors (see `protocol`)."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        (left, size), (right, _) = (_data(context, builder, *pair) for pair in zip((a, b), args, strict=True))
        vector = ir.VectorType(ir.DoubleType(), _LANES)
        sums, last = (cgutils.alloca_once_value(builder, vector(None)) for _ in range(2))
        groups = builder.udiv(size, size.type(_LANES))
        with cgutils.for_range(builder, groups) as loop:
            gap = builder.fsub(*(_load_vector(builder, side, loop.index, vector) for side in (left, right)))
            builder.store(builder.fadd(builder.load(sums), builder.fmul(gap, gap)), sums)
        done = builder.mul(groups, size.type(_LANES))
        with cgutils.for_range(builder, builder.sub(size, done)) as loop:
            at = builder.add(done, loop.index)
            gap = builder.fsub(*(builder.load(builder.gep(side, [at])) for side in (left, right)))
            builder.store(builder.fmul(gap, gap), builder.gep(builder.bitcast(last, left.type), [loop.index]))
        return _fold(builder, builder.fadd(builder.load(sums), builder.load(last)), builder.fadd)

    return types.float64(a, b), generate


@intrinsic
def mark_at_most(_: Any, scores: Any, limit: Any, marks: Any) -> Any:
    """Set bit j of the uint64 array `marks` where scores[j] <= limit. Returns the least unmarked score."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        source, size = _data(context, builder, scores, args[0])
        words, _ = _data(context, builder, marks, args[2])
        vector, bits = ir.VectorType(ir.FloatType(), GROUP), ir.IntType(GROUP)
        limits = broadcast(builder, args[1], GROUP)
        infinity = vector([math.inf] * GROUP)
        lane_min = partial(_lane_min, builder)

        last_word = builder.udiv(builder.sub(size, size.type(1)), size.type(64))
        builder.store(ir.IntType(64)(0), builder.gep(words, [last_word]))  # it may be filled only in part
        least = cgutils.alloca_once_value(builder, infinity)
        with cgutils.for_range(builder, _groups(builder, size)) as loop:
            group = _load_vector(builder, source, loop.index, vector)
            marked = builder.fcmp_ordered("<=", group, limits)
            slot = builder.gep(builder.bitcast(words, bits.as_pointer()), [loop.index])
            builder.store(builder.bitcast(marked, bits), slot)
            builder.store(lane_min(builder.select(marked, infinity, group), builder.load(least)), least)
        return _fold(builder, builder.load(least), lane_min)

    return types.float32(scores, types.float32, marks), generate


@intrinsic
def least_two(_: Any, scores: Any) -> Any:
    """The position of the least score, and the next score up. It reads whole groups, as `mark_at_most` does."""
    result = types.Tuple((types.int32, types.float32))

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        source, size = _data(context, builder, scores, args[0])
        vector, places = ir.VectorType(ir.FloatType(), GROUP), ir.VectorType(cgutils.int32_t, GROUP)
        lane_min, infinity, lanes = partial(_lane_min, builder), vector([math.inf] * GROUP), range(GROUP)

        def merge(left: list[Any], right: list[Any]) -> list[Any]:
            """Each side is (least, its position, second), lane by lane."""
            wins = builder.fcmp_ordered("<", right[0], left[0])
            loser = builder.select(builder.fcmp_ordered(">", right[0], left[0]), right[0], left[0])
            second = lane_min(loser, left[2] if right[2] is None else lane_min(left[2], right[2]))
            return [lane_min(right[0], left[0]), builder.select(wins, right[1], left[1]), second]

        state = [cgutils.alloca_once_value(builder, start) for start in (infinity, places(None), infinity)]
        here = cgutils.alloca_once_value(builder, places(list(lanes)))
        with cgutils.for_range(builder, _groups(builder, size)) as loop:
            group = [_load_vector(builder, source, loop.index, vector), builder.load(here), None]
            for slot, value in zip(state, merge([builder.load(slot) for slot in state], group), strict=True):
                builder.store(value, slot)
            builder.store(builder.add(group[1], places([GROUP] * GROUP)), here)
        best = [builder.load(slot) for slot in state]
        for apart in (8, 4, 2, 1):
            swap = places([lane ^ apart for lane in lanes])
            best = merge(best, [builder.shuffle_vector(part, part, swap) for part in best])
        return context.make_tuple(
            builder, result, [builder.extract_element(part, cgutils.int32_t(0)) for part in best[1:]]
        )

    return result(scores), generate
