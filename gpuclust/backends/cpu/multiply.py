"""The screen's matrix product, as a register-blocked loop in LLVM's vector code (see `bounds` for the score).

A *word* is 32 bits that hold `depth` coordinates: one float32, two int16 or four int8. Processors multiply a vector of
words in about the same time whatever they hold. The columns lie in *panels* of GROUP, word by word, so one load feeds
all the rows of a block, and nothing is repacked from one tile to the next.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from gpuclust.backends.cpu.jit import inner, intrinsic, processor_has
from gpuclust.backends.cpu.simd import GROUP, broadcast

BLOCK_ROWS = 6  # with the vectors of columns, these fill the registers
# A column's terms. A row has the first four, as the factors that go with them.
STEP, LENGTH, ERROR, REST, SQUARE, OFFSET = range(6)
# The instruction for int8 takes one side unsigned. So rows are raised by 128, and sums start from a column's OFFSET.
_HAS_INT8 = processor_has("avx512vnni") or processor_has("avxvnni")
# The time that a word takes, at each depth that is worth having.
WORD_COSTS = {1: 1, 2: 1 if processor_has("sse2") else 4} | ({4: 1} if _HAS_INT8 else {})

_LANES, _WIDE_GROUPS = (16, 4) if processor_has("avx512f") else (8, 1)
_INTS, _FLOATS = ir.VectorType(cgutils.int32_t, _LANES), ir.VectorType(ir.FloatType(), _LANES)


def _add_product(builder: Any, total: Any, a: Any, b: Any) -> Any:
    return builder.fadd(total, builder.fmul(a, b, flags=["contract"]), flags=["contract"])


def _add_words(builder: Any, depth: int, total: Any, row: Any, columns: Any) -> Any:
    if depth == 1:
        return _add_product(builder, total, row, columns)
    if depth == 4 or _HAS_INT8:
        name = f"llvm.x86.avx512.{'vpdpbusd' if depth == 4 else 'vpdpwssd'}.{32 * _LANES}"
        function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(_INTS, [_INTS] * 3), name)
        return builder.call(function, [total, row, columns])
    narrow, wide = (ir.VectorType(ir.IntType(bits), 2 * _LANES) for bits in (16, 32))
    products = builder.mul(*(builder.sext(builder.bitcast(side, narrow), wide) for side in (row, columns)))
    halves = (builder.shuffle_vector(products, products, _INTS(list(range(at, 2 * _LANES, 2)))) for at in (0, 1))
    return builder.add(total, builder.add(*halves))


def _block(depth: int, groups: int) -> Any:
    """Scores BLOCK_ROWS rows from `top` against this many panels from `group`."""
    vector = _FLOATS if depth == 1 else _INTS
    places = [(g, lane) for g in range(groups) for lane in range(0, GROUP, _LANES)]

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        top, group = args[5:]
        words, factors, panels, terms, scores = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args[:5], args, strict=False)
        )

        def at(array: Any, kind: Any, first: Any, offset: int, *others: Any) -> Any:
            """A pointer to array[first + offset, *others], as `kind`."""
            index = builder.add(first, cgutils.intp_t(offset))
            for axis, other in enumerate(others, 1):
                size = cgutils.intp_t(GROUP) if axis == 2 else builder.extract_value(array.shape, axis)
                index = builder.add(
                    builder.mul(index, size), cgutils.intp_t(other) if isinstance(other, int) else other
                )
            return builder.bitcast(builder.gep(array.data, [index]), kind.as_pointer())

        def term(which: int, g: int, lane: int, kind: Any = _FLOATS) -> Any:
            return builder.load(at(terms, kind, group, g, which, lane), align=4)

        starts = [term(OFFSET, *place, _INTS) if depth == 4 else vector(None) for place in places]
        sums = [[cgutils.alloca_once_value(builder, start) for start in starts] for _ in range(BLOCK_ROWS)]
        with cgutils.for_range(builder, builder.extract_value(panels.shape, 1)) as loop:
            columns = [builder.load(at(panels, vector, group, g, loop.index, lane), align=4) for g, lane in places]
            for r, slots in enumerate(sums):
                row = broadcast(builder, builder.load(at(words, vector.element, top, r, loop.index)), _LANES)
                for slot, column in zip(slots, columns, strict=True):
                    builder.store(_add_words(builder, depth, builder.load(slot), row, column), slot)

        left = builder.mul(group, cgutils.intp_t(GROUP))
        for r, slots in enumerate(sums):
            own = [
                broadcast(builder, builder.load(at(factors, ir.FloatType(), top, r, which)), _LANES)
                for which in range(SQUARE)
            ]
            for slot, (g, lane) in zip(slots, places, strict=True):
                score, dot = term(SQUARE, g, lane), builder.load(slot)
                if depth > 1:
                    dot = builder.fmul(builder.sitofp(dot, _FLOATS), term(STEP, g, lane))
                    for which in (LENGTH, ERROR, REST):
                        score = _add_product(builder, score, own[which], term(which, g, lane))
                target = at(scores, _FLOATS, top, r, builder.add(left, cgutils.intp_t(g * GROUP + lane)))
                builder.store(_add_product(builder, score, own[STEP], dot), target, align=4)
        return context.get_dummy_value()

    def define(_: Any, words: Any, factors: Any, panels: Any, terms: Any, scores: Any, top: Any, group: Any) -> Any:
        return types.none(words, factors, panels, terms, scores, types.intp, types.intp), generate

    return intrinsic(define)


_float32, _int16, _int8 = (_block(min(depth, max(WORD_COSTS)), 1) for depth in (1, 2, 4))
_wide_float32, _wide_int16, _wide_int8 = (_block(min(depth, max(WORD_COSTS)), _WIDE_GROUPS) for depth in (1, 2, 4))


@inner
def multiply(
    depth: int,
    words: np.ndarray,
    factors: np.ndarray,
    rows: int,
    panels: np.ndarray,
    terms: np.ndarray,
    columns: int,
    scores: np.ndarray,
) -> None:
    """Score the first `rows` against the first `columns`, going on to the end of the last block and group."""
    group, groups = 0, (columns + GROUP - 1) // GROUP
    while group < groups:
        wide = _WIDE_GROUPS > 1 and group + _WIDE_GROUPS <= groups
        for top in range(0, rows, BLOCK_ROWS):
            if wide and depth == 4:
                _wide_int8(words, factors, panels, terms, scores, top, group)
            elif wide and depth == 2:
                _wide_int16(words, factors, panels, terms, scores, top, group)
            elif wide:
                _wide_float32(words, factors, panels, terms, scores, top, group)
            elif depth == 4:
                _int8(words, factors, panels, terms, scores, top, group)
            elif depth == 2:
                _int16(words, factors, panels, terms, scores, top, group)
            else:
                _float32(words, factors, panels, terms, scores, top, group)
        group += _WIDE_GROUPS if wide else 1
