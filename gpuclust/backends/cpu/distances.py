"""Dense blocks of distances, computed tile by tile."""

import math

import numpy as np

from gpuclust.backends.cpu.jit import helper, kernel, unordered_helper
from gpuclust.backends.cpu.products import finish_squares, product_tile
from gpuclust.backends.cpu.rows import RawRows, exact_distance, raw_rows, read_cost, read_row, take
from gpuclust.backends.cpu.simd import vector_max
from gpuclust.backends.cpu.threads import Workers
from gpuclust.backends.protocol import SHORT_ROW, Block, Formula


def distances(x: Block, y: Block, formula: Formula, p: float, out: np.ndarray, workers: Workers) -> None:
    (n, m), d = out.shape, x.values.shape[1]
    by_product = _by_product(formula, n, m, d)
    side = max(32, min(512 if by_product else 256, 2**19 // d))
    symmetric = x is y
    corners = [(i, j) for i in range(0, n, side) for j in range(i if symmetric else 0, m, side)]

    def values(block: Block, start: int) -> np.ndarray:
        indices = np.arange(start, min(start + side, len(block.values)))
        tile = np.empty((len(indices), d))
        take(raw_rows(block), indices, tile)
        return tile

    def task(first: int, last: int) -> None:
        for i, j in corners[first:last]:
            tile = distance_tile(values(x, i), values(y, j), formula, p, out.dtype)
            if by_product and symmetric and i == j:
                tile = np.minimum(tile, tile.T)  # BLAS may round the two halves differently
            out[i : i + side, j : j + side] = tile
            if symmetric and i != j:
                out[j : j + side, i : i + side] = tile.T

    term_cost = 2 if by_product else 600 if formula == Formula.MINKOWSKI else 8
    workers.over_ranges(task, len(corners), min(side, n) * min(side, m) * (d * term_cost + 64))


def _by_product(formula: Formula, n: int, m: int, d: int) -> bool:
    return formula <= Formula.HALF_SQEUCLIDEAN and d > SHORT_ROW and min(n, m) > 2


def distance_tile(left: np.ndarray, right: np.ndarray, formula: Formula, p: float, result: np.dtype) -> np.ndarray:
    """The float64 distances between two sets of float64 rows, as precise as a `result` needs them."""
    if _by_product(formula, len(left), *right.shape):
        return product_tile(left, right, formula, result)
    tile = np.empty((len(left), len(right)))
    _directly(left, right, np.ascontiguousarray(right.T), int(formula), p, tile)
    return tile


def exact_tile(
    block: Block, formula: Formula, p: float, workers: Workers, few: np.ndarray, many: np.ndarray
) -> np.ndarray:
    """The distances between two lists of the block's rows, to the bit as a join gives them."""
    raw, d = raw_rows(block), block.values.shape[1]
    left, out = np.empty((len(few), d)), np.empty((len(few), len(many)))
    take(raw, few, left)

    def task(start: int, stop: int) -> None:
        if formula <= Formula.HALF_SQEUCLIDEAN:
            _exact_squares(left, raw, many, start, stop, np.empty(d), int(formula), out)
            return
        for first in range(start, stop, 256):
            some = slice(first, min(first + 256, stop))
            take(raw, many[some], right := np.empty((some.stop - first, d)))
            out[:, some] = distance_tile(left, right, formula, p, out.dtype)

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
