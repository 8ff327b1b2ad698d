"""Fixed-point sums of rows by label, and the centres they give."""

import numpy as np

from gpuclust.backends.cpu.jit import helper, kernel
from gpuclust.backends.cpu.rows import RawRows, exact_distance, read_row
from gpuclust.backends.protocol import SHIFT_UNIT, FixedPoint

# Adding this rounds a number under 2**51 to an integer and leaves it in the low bits: a
# conversion that vectorises on processors with no float64-to-int64 instruction.
_ROUNDER = 1.5 * 2.0**52
_ROUNDER_BITS = int(np.float64(_ROUNDER).view(np.int64))


@helper
def _add_row(
    rows: RawRows, i: int, weight: float, fixed: FixedPoint, sign: int, rest: np.ndarray, total: np.ndarray
) -> None:
    read_row(rows, i, rest[:-1])
    rest[-1] = 1.0
    for j in range(len(rest)):
        rest[j] = rest[j] * weight * fixed.scales[j]
    for limb in range(fixed.limbs):
        digits = total[limb]
        for j in range(len(rest)):
            rounded = rest[j] + _ROUNDER
            digit = np.float64(rounded).view(np.int64) - _ROUNDER_BITS
            digits[j] += digit if sign > 0 else -digit
            rest[j] = (rest[j] - (rounded - _ROUNDER)) * fixed.radix


@kernel
def move_rows(
    rows: RawRows,
    changed: np.ndarray,
    weights: np.ndarray,
    fixed: FixedPoint,
    old: np.ndarray,
    new: np.ndarray,
    first: int,
    last: int,
    rest: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Update the sums of clusters first..last-1 only, so that threads share no output."""
    for i in changed:
        for label, sign in ((old[i], -1), (new[i], 1)):
            if first <= label < last:
                _add_row(rows, i, weights[i], fixed, sign, rest, sums[label])


@kernel
def centroids(
    sums: np.ndarray,
    fixed: FixedPoint,
    previous: np.ndarray,
    unit: bool,
    tolerance: float,
    total: np.ndarray,
    out: np.ndarray,
    status: np.ndarray,
) -> None:
    d = out.shape[1]
    for c in range(len(out)):
        total[:] = 0.0
        for limb in range(fixed.limbs - 1, -1, -1):
            for j in range(d + 1):
                total[j] = total[j] * (1.0 / fixed.radix) + sums[c, limb, j]
        weight = total[d] / fixed.scales[d]
        centre = out[c]
        for j in range(d):
            centre[j] = total[j] / fixed.scales[j] / weight
        length = 1.0
        if unit and weight > 0:
            total[:] = 0.0
            length = np.sqrt(exact_distance(centre, total[:d]))
            for j in range(d):
                centre[j] /= length
        if not (weight > 0 and length > 0):
            for j in range(d):
                centre[j] = previous[c, j]
        status[0] += weight <= 0
        shift = exact_distance(centre, previous[c])
        if shift > 0:
            status[1] += max(1, int(np.ceil(min(shift / tolerance, 2.0) * SHIFT_UNIT)))
