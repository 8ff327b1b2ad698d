"""Euclidean distances from matrix products, with direct differences where those lose too many digits.

For centred rows a and b, the result |a|^2 + |b|^2 - 2a.b is off by a share of |a|^2 + |b|^2. In
float64 that share is about 2d * 2**-53. In float32, with the dot product taken in chunks of m
columns that are then added in float64, it is at most (m + 8) * 2**-24, rounding of a and b included.
"""

from typing import NamedTuple

import numpy as np

from gpuclust.backends.cpu.jit import helper, kernel, lesser, unordered_helper
from gpuclust.backends.cpu.multiply import BLOCK_ROWS, WIDE, add_products
from gpuclust.backends.cpu.rows import RawRows, exact_distance, raw_rows, read_row
from gpuclust.backends.cpu.simd import GROUP, aligned_floats
from gpuclust.backends.protocol import Block, Formula

_CHUNK, _ROWS, _ORIGIN_ROWS = 64, 8 * BLOCK_ROWS, 32
# A result under this share of |a|^2 + |b|^2 is computed again.
_DOUBTFUL = {np.float64: 1e-4, np.float32: (_CHUNK + 8) * 2.0**-24 / 0.95e-5}
_UNDERFLOW = {np.float64: 0.0, np.float32: 2.0**-90}
_OUTLIER = 4  # times the mean squared distance from the mean
_MOST_DOUBTS = 0.03  # beyond this share of pairs, float32 saves nothing


class _Side(NamedTuple):
    rows: RawRows
    centred: np.ndarray  # a few rows at a time, or the panels of all the columns
    squares: np.ndarray
    value: np.ndarray  # room for one row


def fill_by_product(
    x: Block, y: Block, formula: Formula, result: np.dtype, out: np.ndarray, top: int, left: int
) -> None:
    """Put the distances in `out` from [top, left]. They are good to 1e-5 if `result` is float32."""
    n, (m, d), done = len(x.values), y.values.shape, 0
    origin, padded = np.zeros(d), m + -m % WIDE
    dots = aligned_floats(_ROWS, padded + GROUP // 2, real=np.float64)  # a power-of-two stride thrashes the cache
    for real in (np.float32, np.float64)[int(result != np.float32) :]:
        down = _Side(
            raw_rows(x), aligned_floats(min(_ROWS, n + -n % BLOCK_ROWS), d, real=real), np.empty(_ROWS), np.empty(d)
        )
        across = _Side(raw_rows(y), aligned_floats(padded // GROUP, d, GROUP, real=real), np.empty(m), np.empty(d))
        down.centred[n - done :] = across.centred[m // GROUP :] = 0
        _pack(across, origin, down.centred[0])
        bounds = _DOUBTFUL[real], _UNDERFLOW[real], _MOST_DOUBTS if real is np.float32 else 1.0
        if (done := _fill(down, across, origin, done, dots, *bounds, int(formula), out[top:], left)) == n:
            return


@unordered_helper
def _centre(row: np.ndarray, origin: np.ndarray, out: np.ndarray) -> float:
    square = 0.0
    for j in range(len(row)):
        out[j] = gap = row[j] - origin[j]
        square += gap * gap
    return square


@kernel
def _pack(side: _Side, origin: np.ndarray, centred: np.ndarray) -> None:
    """Set the origin to the mean of some columns, outliers apart, and fill their panels."""
    m, count, reach = len(side.squares), lesser(len(side.squares), _ORIGIN_ROWS), np.inf
    side.squares[:count] = 0.0
    for _ in range(2):
        origin[:], kept = 0.0, 0
        for t in range(count):
            if side.squares[t] <= reach:
                read_row(side.rows, t * m // count, side.value)
                kept += 1
                for j in range(len(origin)):
                    origin[j] += (side.value[j] - origin[j]) * (1 / kept)
        total = most = 0.0
        for t in range(count):
            read_row(side.rows, t * m // count, side.value)
            side.squares[t] = square = _centre(side.value, origin, centred)
            total, most = total + square, max(most, square)
        reach = _OUTLIER * total / count
        if most <= reach:
            break
    for c in range(m):
        read_row(side.rows, c, side.value)
        side.squares[c], panel, lane = _centre(side.value, origin, centred), side.centred[c // GROUP], c % GROUP
        for j in range(len(origin)):
            panel[j, lane] = centred[j]


@kernel
def _fill(
    down: _Side,
    across: _Side,
    origin: np.ndarray,
    first: int,
    dots: np.ndarray,
    share: float,
    floor: float,
    most_doubts: float,
    formula: int,
    out: np.ndarray,
    left: int,
) -> int:
    """From row `first`. Returns the row at which it stopped, which is early if too many pairs were doubtful."""
    n, m, d, doubts = len(down.rows.raw), len(across.squares), len(origin), 0
    for top in range(first, n, _ROWS):
        count = lesser(n - top, _ROWS)
        for t in range(count):
            read_row(down.rows, top + t, down.value)
            down.squares[t], dots[t] = _centre(down.value, origin, down.centred[t]), 0.0
        for column in range(0, m, WIDE * 4 // down.centred.itemsize):
            for start in range(0, d, _CHUNK):
                for block in range(0, count, BLOCK_ROWS):
                    add_products(down.centred, across.centred, dots, block, column, start, lesser(start + _CHUNK, d))
        for t in range(count):
            row, own, target, before = dots[t][:m], down.squares[t], out[top + t][left:], doubts
            for c in range(m):
                both = own + across.squares[c]
                row[c] = both - 2 * row[c]
                doubts += row[c] <= share * both + floor
            if doubts > most_doubts * m * (top + _ROWS):
                return top + t
            if doubts > before:
                read_row(down.rows, top + t, down.value)
                for c in range(m):
                    if row[c] <= share * (own + across.squares[c]) + floor:
                        read_row(across.rows, c, across.value)
                        row[c] = exact_distance(down.value, across.value)
            finish_squares(row, formula)
            for c in range(m):
                target[c] = row[c]
    return n


@helper
def finish_squares(squares: np.ndarray, formula: int) -> None:
    if formula == Formula.EUCLIDEAN:
        for j in range(len(squares)):
            squares[j] = np.sqrt(squares[j])
    elif formula == Formula.HALF_SQEUCLIDEAN:
        for j in range(len(squares)):
            squares[j] = squares[j] / 2 if squares[j] < 4 else 2.0
