"""The CPU screen's float32 arithmetic, and why it never discards the right answer.

Write u = 2**-24. A row and a centre, in the frame and rounded to float32, are y and c, and D is
the true distance (not squared) in the frame.

**Direct differences.** Rounding moves y and c by at most 4u|y| and u|c| <= u(|y| + D), plus the
`fog` that does not shrink with them: flushed coordinates, and the rounding of the origin where rows
are framed in float32. Summing d squares in any order costs (d + 2)u of |y - c|^2. So the computed
|y - c| is within `blur` of D.

**The product.** Let p and q be the first h coordinates of y and c in an orthonormal basis, and s and
t the lengths of the rest. Then y.c <= p.q + st. With h = d no basis is used, and s = t = 0.

**Codes.** p and q may be rounded to int16 or int8, times a step of their own, which gives p' and q' with errors
of length e and f. As in kernels/bound.cuh, |p.q - p'.q'| <= e|c| + (|y| + e)f = E, and p'.q' is exact. So

    |y - c|^2 >= |y|^2 + (|c|^2 - 2p'.q' - 2E - 2st).

The bracket is the pair's *score*. With h = d, the truth is at most 4E above it.

**Slack.** In a basis, each coordinate of p is a float32 dot product, so p is off by at most r|y| with
r = sqrt(h)(d + 2)u. That costs 3r(|y|^2 + |c|^2) at most in 2p.q, and 3r|y|^2 in s^2 = |y|^2 - |p|^2. The sums in
the norms, and in a float32 product or else in e and f, cost under 4du of the same: zero is a code, so e <= |y|.
The score's own roundings, and squared errors that underflow, cost under (d + 96)u. `slack` is the total: squared
norms are shrunk by it, and the lengths and s^2 and t^2 are widened by it.
"""

import math
from typing import NamedTuple

import numpy as np

from gpuclust.backends.cpu.jit import greater, helper, kernel, lesser, unordered_helper
from gpuclust.backends.cpu.rows import RawRows, read_row
from gpuclust.backends.cpu.simd import element
from gpuclust.backends.protocol import Frame, Kind

U = 2.0**-24
FLUSH = 2.0**-40  # smaller coordinates become zero, because subnormal products are very slow


class Lens(NamedTuple):
    """A frame, and what the float32 arithmetic needs to go with it."""

    origin: np.ndarray
    zoom: float
    shift: np.ndarray  # origin * zoom, in float32
    fog: float


def lens_for(frame: Frame, kind: Kind) -> Lens:
    shift = frame.origin * frame.zoom
    rounding = 4 * U * math.sqrt(shift @ shift) if kind == Kind.FLOAT32 else 0.0
    return Lens(frame.origin, frame.zoom, shift.astype(np.float32), rounding + 4 * FLUSH * math.sqrt(len(shift)))


def slack(d: int, width: int) -> float:
    return (3 * math.sqrt(width) * (d + 2) * (width < d) + 5 * d + 96) * U


@helper
def blur(distance: float, square: float, lens: Lens) -> float:
    """How far a float32 distance can be from the true one, for a row of squared length `square`."""
    return (len(lens.origin) + 8) * U * distance + 6 * U * np.sqrt(square) + lens.fog


@helper
def score_limit(distance: float, square: float, lens: Lens, slack: float) -> np.float32:
    """A centre whose score is above this is farther from the row than `distance`."""
    reach = distance + blur(distance, square, lens)
    return np.float32(reach * reach * (1 + 4 * U) - square * (1 - slack))  # the spare u's cover this rounding


@helper
def squared_reach(key: float, square: float, lens: Lens) -> np.float32:
    """`score_limit` before the row's own length comes off, for an exact distance outside the frame.

    It is finite, so an infinite score never passes. It holds with either end's `square`, as the ends'
    lengths differ by D at most. Its spare u's let one pair's scores be moved by the gap between two reaches.
    """
    distance = lesser(np.sqrt(key + 1e-300) * lens.zoom, 2.0**60)
    reach = distance + blur(distance, square, lens)
    return np.float32(reach * reach * (1 + 64 * U))


@helper
def least_key(distance: float, lens: Lens) -> float:
    """The least exact distance, outside the frame, of a pair that is at least `distance` apart in it."""
    unframed = distance / lens.zoom
    return unframed * unframed if unframed > 1e-140 else 0.0  # smaller squares lose terms to underflow


@helper
def distance_floor(score: float, square: float, lens: Lens, slack: float) -> float:
    """The least distance that a centre with this score can have."""
    distance = np.sqrt(lesser(greater(score + square * (1 - slack), 0.0), 1e300))  # infinity less its blur is NaN
    return distance - blur(distance, square, lens)


@helper
def distance_ceiling(score: float, square: float, centre_square: float, lens: Lens, slack: float) -> float:
    """The greatest distance that a centre with this score can have, with all the coordinates and 4E added."""
    distance = np.sqrt(greater(score + square * (1 + slack) + 3 * slack * centre_square, 0.0))
    return distance + blur(distance, square, lens)


@unordered_helper
def squared_length(y: np.ndarray) -> np.float32:
    total = np.float32(0)
    for j in range(len(y)):
        total += y[j] * y[j]
    return total


@unordered_helper
def _squared_gap(y: np.ndarray, c: np.ndarray) -> np.float32:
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
def _flushed(coordinate: np.float32) -> np.float32:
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
def frame_points(points: np.ndarray, lens: Lens, framed: np.ndarray, squares: np.ndarray) -> None:
    for c in range(len(points)):
        _frame_value(points[c], lens, framed[c])
        squares[c] = squared_length(framed[c])
