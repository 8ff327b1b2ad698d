"""Dense blocks of distances, computed tile by tile."""

import math

import numpy as np

from gpuclust.backends.cpu.jit import helper, kernel, unordered_helper
from gpuclust.backends.cpu.multiply import WIDE
from gpuclust.backends.cpu.products import fill_by_product, finish_squares
from gpuclust.backends.cpu.rows import RawRows, exact_distance, raw_rows, read_cost, read_row, take
from gpuclust.backends.cpu.simd import vector_max
from gpuclust.backends.cpu.threads import Workers
from gpuclust.backends.protocol import SHORT_ROW, Block, Formula, Kind

_MOST_PADDING = 1 << 19  # numbers
_FLOAT64 = np.dtype(np.float64)


def distances(x: Block, y: Block, formula: Formula, p: float, out: np.ndarray, workers: Workers) -> None:
    (n, m), d = out.shape, x.values.shape[1]
    by_product = _by_product(formula, n, m, d)
    side = min(max(2**21 // d, 64), 1024, max(max(n, m) // 4, 256)) if by_product else max(32, min(256, 2**19 // d))
    symmetric = x is y
    corners = [(i, j) for i in range(0, n, side) for j in range(i if symmetric else 0, m, side)]

    def task(first: int, last: int) -> None:
        for i, j in corners[first:last]:
            _fill(x.slice(i, i + side), y.slice(j, j + side), formula, p, out.dtype, out, i, j)
            tile = out[i : i + side, j : j + side]
            if symmetric and i != j:
                out[j : j + side, i : i + side] = tile.T
            elif symmetric and by_product:  # it may have changed precision part of the way down
                np.minimum(tile, tile.T, out=tile)

    term_cost = 2 if by_product else 600 if formula == Formula.MINKOWSKI else 8
    workers.over_ranges(task, len(corners), min(side, n) * min(side, m) * (d * term_cost + 64))


def _by_product(formula: Formula, n: int, m: int, d: int) -> bool:
    padding = d * max(WIDE - m, 0)
    return formula <= Formula.HALF_SQEUCLIDEAN and d > SHORT_ROW and min(n, m) > 2 and padding <= _MOST_PADDING


def as_block(values: np.ndarray) -> Block:
    return Block(values, Kind.FLOAT64, np.ones(len(values)))


def distance_tile(x: Block, y: Block, formula: Formula, p: float = 2.0, result: np.dtype = _FLOAT64) -> np.ndarray:
    """The distances in float64, as precise as a `result` needs them."""
    _fill(x, y, formula, p, result, tile := np.empty((len(x.values), len(y.values))), 0, 0)
    return tile


def _fill(x: Block, y: Block, formula: Formula, p: float, result: np.dtype, out: np.ndarray, i: int, j: int) -> None:
    (n, d), m = x.values.shape, len(y.values)
    if _by_product(formula, n, m, d):
        fill_by_product(x, y, formula, result, out, i, j)
        return
    left, right, tile = np.empty((n, d)), np.empty((m, d)), np.empty((n, m))
    take(raw_rows(x), np.arange(n), left)
    take(raw_rows(y), np.arange(m), right)
    _directly(left, right, np.ascontiguousarray(right.T), int(formula), p, tile)
    out[i : i + n, j : j + m] = tile


def exact_tile(
    x: Block, y: Block, formula: Formula, p: float, workers: Workers, few: np.ndarray, many: np.ndarray
) -> np.ndarray:
    """The distances from a few of x's rows to many of y's, to the bit as a join gives them."""
    raw, d = raw_rows(y), y.values.shape[1]
    left, out = np.empty((len(few), d)), np.empty((len(few), len(many)))
    take(raw_rows(x), few, left)

    def task(start: int, stop: int) -> None:
        if formula <= Formula.HALF_SQEUCLIDEAN:
            _exact_squares(left, raw, many, start, stop, np.empty(d), int(formula), out)
            return
        for first in range(start, stop, 256):
            some = slice(first, min(first + 256, stop))
            out[:, some] = distance_tile(as_block(left), y.gather(many[some]), formula, p)

    workers.over_ranges(task, len(many), read_cost(d) * (1 + len(few) / 4))
    return out


@kernel
def _exact_squares(
    left: np.ndarray,
    rows: RawRows,
    many: np.ndarray,
    start: int,
    stop: int,
    value: np.ndarray,
    formula: int,
    out: np.ndarray,
) -> None:
    for c in range(start, stop):
        read_row(rows, many[c], value)
        for t in range(len(left)):
            out[t, c] = exact_distance(value, left[t])
    for t in range(len(left)):
        finish_squares(out[t][start:stop], formula)


@helper
def pair_distance(a: np.ndarray, b: np.ndarray, formula: int, p: float) -> float:
    """The key of one pair, for the two formulas whose last bits differ between backends."""
    if formula == Formula.MINKOWSKI:
        return minkowski(a, b, p)
    total = 0.0
    for j in range(len(a)):
        total += abs(a[j] - b[j])
    return total


@helper
def minkowski(a: np.ndarray, b: np.ndarray, p: float) -> float:
    largest = 0.0
    for j in range(len(a)):
        largest = vector_max(largest, abs(a[j] - b[j]))
    if largest == 0:
        return 0.0
    # Scaling would round equal sums apart, so it is only for powers that could overflow or underflow.
    unit, total = 1.0 if abs(math.log2(largest)) * p < 900 else largest, 0.0
    for j in range(len(a)):
        ratio = abs(a[j] - b[j]) / unit
        total += ratio ** int(p) if p <= 64 and p == int(p) else math.pow(ratio, p)
    return vector_max(unit * total ** (1 / p), largest)


@unordered_helper
def _jaccard(a: np.ndarray, b: np.ndarray) -> float:
    either = differ = 0
    for j in range(len(a)):
        either += (a[j] != 0) | (b[j] != 0)
        differ += (a[j] != 0) ^ (b[j] != 0)
    return differ / max(either, 1)


@kernel
def _directly(
    left: np.ndarray, right: np.ndarray, columns: np.ndarray, formula: int, p: float, tile: np.ndarray
) -> None:
    """`columns` is `right` transposed: running along it vectorises however short the rows are."""
    d = left.shape[1]
    for i in range(len(left)):
        row = tile[i]
        if formula == Formula.MINKOWSKI or formula == Formula.JACCARD:
            for j in range(len(row)):
                row[j] = _jaccard(left[i], right[j]) if formula == Formula.JACCARD else minkowski(left[i], right[j], p)
            continue
        row[:] = 0.0
        for c in range(d):
            a, column = left[i, c], columns[c]
            if formula == Formula.MANHATTAN:
                for j in range(len(row)):
                    row[j] += abs(a - column[j])
            elif formula == Formula.CHEBYSHEV:
                for j in range(len(row)):
                    row[j] = vector_max(row[j], abs(a - column[j]))
            elif formula == Formula.HAMMING:
                for j in range(len(row)):
                    row[j] += 1.0 if a != column[j] else 0.0
            else:
                for j in range(len(row)):
                    row[j] += (a - column[j]) * (a - column[j])
        if formula == Formula.HAMMING:
            for j in range(len(row)):
                row[j] /= d
        finish_squares(row, formula)
