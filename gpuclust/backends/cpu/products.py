"""Euclidean distances from matrix products, with direct differences where those lose too many digits.

For centred rows a and b, the result |a|^2 + |b|^2 - 2a.b is off by a share of |a|^2 + |b|^2. In
float64 that share is about 2d * 2**-53. In float32, with the dot product taken in chunks of m
columns that are then added in float64, it is at most (m + 8) * 2**-24, rounding of a and b included.
"""

import numpy as np

from gpuclust.backends.cpu.jit import helper, kernel, unordered_helper
from gpuclust.backends.cpu.rows import exact_distance
from gpuclust.backends.protocol import Formula

_CHUNK = 64
# A result under this share of |a|^2 + |b|^2 is computed again.
_DOUBTFUL = {np.float64: 1e-4, np.float32: (_CHUNK + 8) * 2.0**-24 / 0.95e-5}
_UNDERFLOW = {np.float64: 0.0, np.float32: 2.0**-90}
_MOST_DOUBTS = 0.05  # beyond this share of pairs, float32 saves nothing


def product_tile(left: np.ndarray, right: np.ndarray, formula: Formula, result: np.dtype) -> np.ndarray:
    """The distances between two sets of float64 rows. They are good to 1e-5 if `result` is float32."""
    origin = left[:32].mean(axis=0)
    real = (
        np.float32 if result == np.float32 and _mostly_apart(left[:16] - origin, right[-16:] - origin) else np.float64
    )
    (a, left_squares), (b, right_squares) = (_centred(side, origin, real) for side in (left, right))
    if real is np.float64:
        tile = a @ b.T
    else:
        tile, part = np.zeros((len(a), len(b))), np.empty((len(a), len(b)), np.float32)
        for start in range(0, len(origin), _CHUNK):
            _accumulate(np.matmul(a[:, start : start + _CHUNK], b[:, start : start + _CHUNK].T, out=part), tile)
    _finish(left, right, left_squares, right_squares, _DOUBTFUL[real], _UNDERFLOW[real], int(formula), tile)
    return tile


def _mostly_apart(a: np.ndarray, b: np.ndarray) -> bool:
    both = (a * a).sum(axis=1)[:, None] + (b * b).sum(axis=1)
    return bool((both - 2 * a @ b.T <= _DOUBTFUL[np.float32] * both).mean() <= _MOST_DOUBTS)


def _centred(rows: np.ndarray, origin: np.ndarray, real: type) -> tuple[np.ndarray, np.ndarray]:
    centred: np.ndarray = np.empty(rows.shape, real)
    squares = np.empty(len(rows))
    _centre(rows, origin, centred, squares)
    return centred, squares


@unordered_helper
def _centre_row(row: np.ndarray, origin: np.ndarray, out: np.ndarray) -> float:
    square = 0.0
    for j in range(len(row)):
        out[j] = gap = row[j] - origin[j]
        square += gap * gap
    return square


@kernel
def _centre(rows: np.ndarray, origin: np.ndarray, out: np.ndarray, squares: np.ndarray) -> None:
    for i in range(len(rows)):
        squares[i] = _centre_row(rows[i], origin, out[i])


@kernel
def _accumulate(part: np.ndarray, total: np.ndarray) -> None:
    for i in range(len(part)):
        for j in range(part.shape[1]):
            total[i, j] += part[i, j]


@kernel
def _finish(
    left: np.ndarray,
    right: np.ndarray,
    left_squares: np.ndarray,
    right_squares: np.ndarray,
    share: float,
    floor: float,
    formula: int,
    tile: np.ndarray,
) -> None:
    """Turn a tile of dot products into distances."""
    for i in range(len(left)):
        row, doubtful = tile[i], False
        for j in range(len(row)):
            both = left_squares[i] + right_squares[j]
            row[j] = both - 2 * row[j]
            doubtful |= row[j] <= share * both + floor
        if doubtful:
            for j in range(len(row)):
                if row[j] <= share * (left_squares[i] + right_squares[j]) + floor:
                    row[j] = exact_distance(left[i], right[j])
        finish_squares(row, formula)


@helper
def finish_squares(squares: np.ndarray, formula: int) -> None:
    if formula == Formula.EUCLIDEAN:
        for j in range(len(squares)):
            squares[j] = np.sqrt(squares[j])
    elif formula == Formula.HALF_SQEUCLIDEAN:
        for j in range(len(squares)):
            squares[j] = squares[j] / 2 if squares[j] < 4 else 2.0
