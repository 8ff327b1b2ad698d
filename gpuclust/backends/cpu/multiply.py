"""Matrix products, as one register-blocked loop in LLVM's vector code.

The columns lie in *panels* of GROUP, word by word, so one load feeds all the rows of a block, and nothing is repacked
from one tile to the next. A *word* is a float, or 32 bits that hold `depth` codes: two int16 or four int8. Processors
multiply a vector of words in about the same time whatever they hold.
"""

from collections.abc import Iterator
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

_VECTOR_BYTES, _WIDE_VECTORS = (64, 4) if processor_has("avx512f") else (32, 2)
WIDE = _WIDE_VECTORS * _VECTOR_BYTES // 4  # the columns of 32 bits in a block, where there are enough


def _add_product(builder: Any, total: Any, a: Any, b: Any) -> Any:
    return builder.fadd(total, builder.fmul(a, b, flags=["contract"]), flags=["contract"])


def _add_words(builder: Any, depth: int, total: Any, row: Any, columns: Any) -> Any:
    if depth == 1:
        return _add_product(builder, total, row, columns)
    ints, lanes = total.type, total.type.count
    if _HAS_INT8:
        name = f"llvm.x86.avx512.{'vpdpbusd' if depth == 4 else 'vpdpwssd'}.{32 * lanes}"
        function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(ints, [ints] * 3), name)
        return builder.call(function, [total, row, columns])
    narrow, wide = (ir.VectorType(ir.IntType(bits), 2 * lanes) for bits in (16, 32))
    products = builder.mul(*(builder.sext(builder.bitcast(side, narrow), wide) for side in (row, columns)))
    halves = (builder.shuffle_vector(products, products, ints(list(range(at, 2 * lanes, 2)))) for at in (0, 1))
    return builder.add(total, builder.add(*halves))


class _Block:
    """Emits the code for BLOCK_ROWS rows from `top`, and `count` columns from `left`."""

    def __init__(self, builder: Any, top: Any, left: Any, count: int, word: Any, lanes: int) -> None:
        self.builder, self._top, self._left, self._lanes = builder, top, left, lanes
        self._word, self.columns = word, range(0, count, lanes)

    def _at(self, array: Any, kind: Any, *indices: Any) -> Any:
        builder, flat = self.builder, indices[0]
        for axis, index in enumerate(indices[1:], 1):
            size = cgutils.intp_t(GROUP) if axis == 2 else builder.extract_value(array.shape, axis)
            flat = builder.add(builder.mul(flat, size), cgutils.intp_t(index) if isinstance(index, int) else index)
        return builder.bitcast(builder.gep(array.data, [flat]), kind.as_pointer())

    def _plus(self, start: Any, offset: int) -> Any:
        return self.builder.add(start, cgutils.intp_t(offset))

    def of_row(self, array: Any, kind: Any, r: int, index: Any) -> Any:
        """One of row r's numbers, in every lane."""
        value = self.builder.load(self._at(array, kind, self._plus(self._top, r), index))
        return broadcast(self.builder, value, self._lanes)

    def of_columns(self, panels: Any, kind: Any, c: int, index: Any) -> Any:
        """One number of each column in the vector from c."""
        left, size = self._left, cgutils.intp_t(GROUP)
        group, lane = self._plus(self.builder.udiv(left, size), c // GROUP), self.builder.urem(left, size)
        place = self._at(panels, ir.VectorType(kind, self._lanes), group, index, self._plus(lane, c % GROUP))
        return self.builder.load(place, align=4)

    def place(self, out: Any, kind: Any, r: int, c: int) -> Any:
        return self._at(out, ir.VectorType(kind, self._lanes), self._plus(self._top, r), self._plus(self._left, c))

    def sums(self, depth: int, words: Any, panels: Any, span: Any, starts: list[Any]) -> Iterator[tuple[int, int, Any]]:
        """Each row and vector of columns, with its products over a span of the words."""
        builder = self.builder
        slots = [[cgutils.alloca_once_value(builder, start) for start in starts] for _ in range(BLOCK_ROWS)]
        with cgutils.for_range(builder, span[1], span[0]) as loop:
            vectors = [self.of_columns(panels, self._word, c, loop.index) for c in self.columns]
            for r, line in enumerate(slots):
                row = self.of_row(words, self._word, r, loop.index)
                for slot, vector in zip(line, vectors, strict=True):
                    builder.store(_add_words(builder, depth, builder.load(slot), row, vector), slot)
        for r, line in enumerate(slots):
            yield from ((r, c, builder.load(slot)) for c, slot in zip(self.columns, line, strict=True))


def _arrays(context: Any, builder: Any, signature: Any, args: Any) -> list[Any]:
    pairs = zip(signature.args, args, strict=True)
    return [context.make_array(kind)(context, builder, value) for kind, value in pairs if isinstance(kind, types.Array)]


def _scorer(depth: int, count: int) -> Any:
    """The scores of `bounds`, for one block."""
    real, lanes = ir.FloatType(), _VECTOR_BYTES // 4
    word = real if depth == 1 else cgutils.int32_t

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        words, factors, panels, terms, scores = _arrays(context, builder, signature, args)
        block, zero = _Block(builder, args[5], args[6], count, word, lanes), ir.VectorType(word, lanes)(None)
        starts = [block.of_columns(terms, word, c, OFFSET) if depth == 4 else zero for c in block.columns]
        for r, c, dot in block.sums(depth, words, panels, (None, builder.extract_value(panels.shape, 1)), starts):
            if c == 0:
                own = [block.of_row(factors, real, r, which) for which in range(SQUARE)]
            score = block.of_columns(terms, real, c, SQUARE)
            if depth > 1:
                dot = builder.fmul(builder.sitofp(dot, score.type), block.of_columns(terms, real, c, STEP))
                for which in (LENGTH, ERROR, REST):
                    score = _add_product(builder, score, own[which], block.of_columns(terms, real, c, which))
            builder.store(_add_product(builder, score, own[STEP], dot), block.place(scores, real, r, c), align=4)
        return context.get_dummy_value()

    def define(_: Any, words: Any, factors: Any, panels: Any, terms: Any, scores: Any, top: Any, left: Any) -> Any:
        return types.none(words, factors, panels, terms, scores, types.intp, types.intp), generate

    return intrinsic(define)


@intrinsic
def add_products(_: Any, words: Any, panels: Any, out: Any, top: Any, left: Any, start: Any, stop: Any) -> Any:
    """Add a span of the words' products to the float64 `out`, for WIDE float32 columns, or half as many float64."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        rows, columns, totals = _arrays(context, builder, signature, args)
        word, lanes = context.get_value_type(words.dtype), 8 * _VECTOR_BYTES // words.dtype.bitwidth
        block = _Block(builder, args[3], args[4], _WIDE_VECTORS * lanes, word, lanes)
        for r, c, dot in block.sums(1, rows, columns, args[5:], [ir.VectorType(word, lanes)(None)] * _WIDE_VECTORS):
            total = builder.load(place := block.place(totals, ir.DoubleType(), r, c), align=8)
            builder.store(builder.fadd(total, builder.fpext(dot, total.type)), place, align=8)
        return context.get_dummy_value()

    return types.none(words, panels, out, *[types.intp] * 4), generate


_float32, _int16, _int8 = (_scorer(depth, GROUP) for depth in (1, 2, max(WORD_COSTS)))
_wide_float32, _wide_int16, _wide_int8 = (_scorer(depth, WIDE) for depth in (1, 2, max(WORD_COSTS)))


@inner
def score_words(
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
    left = 0
    while left < columns:
        wide = WIDE > GROUP and columns - left > WIDE - GROUP
        for top in range(0, rows, BLOCK_ROWS):
            if wide and depth == 4:
                _wide_int8(words, factors, panels, terms, scores, top, left)
            elif wide and depth == 2:
                _wide_int16(words, factors, panels, terms, scores, top, left)
            elif wide:
                _wide_float32(words, factors, panels, terms, scores, top, left)
            elif depth == 4:
                _int8(words, factors, panels, terms, scores, top, left)
            elif depth == 2:
                _int16(words, factors, panels, terms, scores, top, left)
            else:
                _float32(words, factors, panels, terms, scores, top, left)
        left += WIDE if wide else GROUP
