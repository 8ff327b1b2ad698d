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

**Stages.** The stored coordinates are cut into stages of STAGE_WIDTH. Each stage adds its own part of
-2p.q, takes the -2st before it back out, and puts the -2st after it in. The product covers the first
stages, and the pairs that survive go on through the others one at a time. `slack` is always that
of all the stored stages, and grows with the rounding of their extra terms.

**Storage.** A row's stages are kept as int16, in steps of (1 + slack)|y| / 32767. That moves [p, s] by at most
2**-16 (1 + slack) sqrt(h + 1)|y|, and so a score by under 512 sqrt(h + 1)u of |y|^2 + |c|^2, if anything is pruned.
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
STAGE_FLOATS = 32  # two cache lines
STAGE_WIDTH = STAGE_FLOATS - 2  # coordinates; the other two floats are the lengths of the rest, after and before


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
    rotation = 3 * math.sqrt(width) * (d + 2) + 512 * math.sqrt(width + 1)
    stages = 2 * (width // STAGE_WIDTH + 1) ** 2 * STAGE_FLOATS
    return ((rotation + stages if width < d else 0) + 4 * d + 32) * U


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
    """The greatest distance that a centre with this score can have, in a plain product."""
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
