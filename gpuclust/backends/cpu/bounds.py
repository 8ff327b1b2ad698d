"""The CPU screen's float32 arithmetic, and why it never discards the right answer.

Write u = 2**-24. A row and a centre, in the frame and rounded to float32, are y and c, and D is
the true distance (not squared) in the frame.

**Direct differences.** Rounding moves y and c by at most 4u|y| and u|c| <= u(|y| + D), plus the
`fog` that does not shrink with them: flushed coordinates, and the rounding of the origin where rows
are framed in float32. Summing d squares in any order costs (d + 2)u of |y - c|^2. So the computed
|y - c| is within `blur` of D.

**The product.** Let p and q be the first h coordinates of y and c in an orthonormal basis, and s and
t the lengths of the rest. Then y.c <= p.q + st, so

    |y - c|^2 >= |y|^2 + [p, s, 1] . [-2q, -2t, |c|^2].

The dot product is the pair's *score*, and one matrix product gives a tile of them. With h = d no
basis is used, and s = t = 0. Otherwise each coordinate of p is a float32 dot product, so p is off by
at most e|y| with e = sqrt(h)(d + 2)u. That costs 3e(|y|^2 + |c|^2) at most in 2p.q, and 3e|y|^2 in
s^2 = |y|^2 - |p|^2. The sums in the norms and the score cost under (4d + 32)u of the same. `slack`
is the total: squared norms are shrunk by it, and s^2 and t^2 are widened by it.

**The deep score.** More coordinates are stored than the product uses. A pair that survives it swaps
its term -2st for the rest of them, which gives the score at the stored width. `slack` is therefore
always that of the stored width.
"""

import math
from typing import NamedTuple

import numpy as np

from gpuclust.backends.cpu.jit import helper, kernel, unordered_helper
from gpuclust.backends.cpu.rows import RawRows, read_row
from gpuclust.backends.cpu.simd import element, short_dot
from gpuclust.backends.protocol import Frame, Kind

U = 2.0**-24
FLUSH = 2.0**-40  # smaller coordinates become zero, because subnormal products are very slow
DEEP_ENDING = 8  # columns that follow the coordinates in a deep factor


class Lens(NamedTuple):
    """A frame, and what the float32 arithmetic needs to go with it."""

    origin: np.ndarray
    zoom: float
    shift: np.ndarray  # origin * zoom, in float32
    fog: float


class Columns(NamedTuple):
    """Centres, ready to be scanned in `order`."""

    points: np.ndarray  # (k, d) float64
    framed: np.ndarray  # (k, d) float32
    order: np.ndarray  # the centre at each position
    position: np.ndarray  # the position of each centre
    factor: np.ndarray  # [-2q, -2t, |c|^2] by position, padded to whole groups of marks
    deep: np.ndarray  # the deep score's factor, by position; no columns in a plain product
    slack: float


class Tile(NamedTuple):
    """Some rows, scored against the first columns."""

    members: np.ndarray  # the rows' numbers
    scores: np.ndarray
    deep: np.ndarray


def lens_for(frame: Frame, kind: Kind) -> Lens:
    shift = frame.origin * frame.zoom
    rounding = 4 * U * math.sqrt(shift @ shift) if kind == Kind.FLOAT32 else 0.0
    return Lens(frame.origin, frame.zoom, shift.astype(np.float32), rounding + 4 * FLUSH * math.sqrt(len(shift)))


def slack(d: int, width: int) -> float:
    rotation = math.sqrt(width) * (d + 2) * U if width < d else 0.0
    return 3 * rotation + (4 * d + 32) * U


@helper
def blur(distance: float, square: float, lens: Lens) -> float:
    """How far a float32 distance can be from the true one, for a row of squared length `square`."""
    return (len(lens.origin) + 8) * U * distance + 6 * U * np.sqrt(square) + lens.fog


@helper
def score_limit(distance: float, square: float, lens: Lens, slack: float) -> float:
    """A centre whose score is above this is farther from the row than `distance`."""
    reach = distance + blur(distance, square, lens)
    return np.float32(reach * reach * (1 + 4 * U) - square * (1 - slack))  # the spare u's cover this rounding


@helper
def distance_floor(score: float, square: float, lens: Lens, slack: float) -> float:
    """The least distance that a centre with this score can have."""
    distance = np.sqrt(min(max(score + square * (1 - slack), 0.0), 1e300))
    return distance - blur(distance, square, lens)


@unordered_helper
def squared_length(y: np.ndarray) -> float:
    total = np.float32(0)
    for j in range(len(y)):
        total += y[j] * y[j]
    return total


@unordered_helper
def _squared_gap(y: np.ndarray, c: np.ndarray) -> float:
    total = np.float32(0)
    for j in range(len(y)):
        gap = y[j] - c[j]
        total += gap * gap
    return total


@helper
def distance_range(y: np.ndarray, square: float, c: np.ndarray, lens: Lens) -> tuple[float, float]:
    distance = np.sqrt(np.float64(_squared_gap(y, c)))
    error = blur(distance, square, lens)
    return distance - error, distance + error


@helper
def _flushed(coordinate: float) -> float:
    return coordinate if abs(coordinate) >= np.float32(FLUSH) else np.float32(0)


@helper
def _frame_value(value: np.ndarray, lens: Lens, y: np.ndarray) -> None:
    for j in range(len(value)):
        y[j] = _flushed(np.float32((value[j] - lens.origin[j]) * lens.zoom))


@helper
def frame_row(rows: RawRows, i: int, lens: Lens, value: np.ndarray, y: np.ndarray) -> None:
    """Put row i in the frame. `value` is scratch space."""
    gain = rows.scale[i] * lens.zoom
    if rows.kind == Kind.FLOAT32 and 1e-30 < gain < 1e30:  # several times faster than going through float64
        raw, factor = rows.raw[i], np.float32(gain)
        for j in range(len(value)):
            y[j] = _flushed(element(raw, j, np.float32) * factor - lens.shift[j])
    else:
        read_row(rows, i, value)
        _frame_value(value, lens, y)


@kernel
def frame_points(points: np.ndarray, lens: Lens, framed: np.ndarray) -> None:
    for c in range(len(points)):
        _frame_value(points[c], lens, framed[c])


@helper
def deep_score(tile: Tile, t: int, columns: Columns, at: int) -> float:
    score = tile.scores[t, at]
    return score + short_dot(tile.deep[t], columns.deep[at]) if columns.deep.shape[1] else score


@helper
def _split_head(head: np.ndarray, square: float, slack: float, times: float, factor: np.ndarray, deep: np.ndarray) -> None:
    """Write times * [p, s] to `factor`, and times * [the other coordinates, s beyond them, s, zeros] to `deep`."""
    width, widened = len(factor) - 2, square * (1 + slack)
    first, others = head[:width], head[width:]
    for j in range(width):
        factor[j] = np.float32(times) * first[j]
    for j in range(len(others)):
        deep[j] = np.float32(times) * others[j]
    rest = widened - squared_length(first)
    factor[width] = times * np.sqrt(max(rest, 0.0))
    ending = deep[len(others) :]
    ending[:] = 0.0
    ending[0], ending[1] = times * np.sqrt(max(rest - squared_length(others), 0.0)), factor[width]


@kernel
def fill_columns(heads: np.ndarray, columns: Columns) -> None:
    """Set the right-hand factors from the centres' stored coordinates. The padding scores the most there is."""
    factor, deep = columns.factor, columns.deep
    factor[:] = 0.0
    factor[:, -1] = np.finfo(np.float32).max
    for at, centre in enumerate(columns.order):
        square = squared_length(columns.framed[centre])
        if deep.shape[1]:
            _split_head(heads[centre], square, columns.slack, -2.0, factor[at], deep[at])
            deep[at, 1 - DEEP_ENDING] *= -1  # takes -2st back out
        else:
            for j in range(heads.shape[1]):
                factor[at, j] = -2 * heads[centre, j]
        factor[at, -1] = square * (1 - columns.slack)


@kernel
def fill_plain_tile(
    rows: RawRows, lens: Lens, members: np.ndarray, value: np.ndarray, squares: np.ndarray, factor: np.ndarray
) -> None:
    """The left-hand factor with h = d. Also records each row's squared length."""
    d = len(value)
    for t, i in enumerate(members):
        frame_row(rows, i, lens, value, factor[t])
        squares[i] = squared_length(factor[t][:d])
        factor[t, d], factor[t, d + 1] = 0.0, 1.0


@kernel
def fill_head_tile(
    heads: np.ndarray, squares: np.ndarray, members: np.ndarray, slack: float, factor: np.ndarray, deep: np.ndarray
) -> None:
    """The left-hand factors with h < d."""
    for t, i in enumerate(members):
        _split_head(heads[i], squares[i], slack, 1.0, factor[t], deep[t])
        factor[t, -1] = 1.0
