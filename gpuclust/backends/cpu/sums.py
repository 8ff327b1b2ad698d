"""Fixed-point sums of rows by label, and the centres they give."""

import threading

import numpy as np

from gpuclust.backends.cpu.jit import helper, kernel
from gpuclust.backends.cpu.rows import RawRows, exact_distance, read_cost, read_row
from gpuclust.backends.cpu.threads import Workers
from gpuclust.backends.protocol import SHIFT_UNIT, FixedPoint

# Adding this rounds a number under 2**51 to an integer and leaves it in the low bits: a
# conversion that vectorises on processors with no float64-to-int64 instruction.
_ROUNDER = 1.5 * 2.0**52
_ROUNDER_BITS = int(np.float64(_ROUNDER).view(np.int64))
_MOST_PRIVATE_BYTES = 1 << 20


def move_rows(
    rows: RawRows,
    weights: np.ndarray,
    fixed: FixedPoint,
    old: np.ndarray,
    new: np.ndarray,
    sums: np.ndarray,
    workers: Workers,
) -> None:
    changed = (old != new).nonzero()[0]
    k, work_each = len(sums), 2 * read_cost(sums.shape[2])

    def move(some: np.ndarray, first: int, last: int, into: np.ndarray) -> None:
        _move(rows, some, weights, fixed, old, new, first, last, np.empty(sums.shape[2]), into)

    def move_privately(start: int, stop: int) -> None:
        private = np.zeros_like(sums)
        move(changed[start:stop], 0, k, private)
        with merging:
            np.add(sums, private, out=sums)

    if len(changed) > 64 * k * workers.count and sums.nbytes <= _MOST_PRIVATE_BYTES:
        merging = threading.Lock()  # many rows for few clusters: threads share out the rows
        workers.over_ranges(move_privately, len(changed), work_each)
    else:  # they share out the clusters, which needs no copies of the sums
        workers.over_ranges(lambda first, last: move(changed, first, last, sums), k, work_each * len(changed) / k)
    old[:] = new


@kernel
def _move(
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
    """Update the sums of clusters first..last-1 only."""
    for i in changed:
        leaves, joins = first <= old[i] < last, first <= new[i] < last
        if not (leaves or joins):
            continue
        read_row(rows, i, rest[:-1])
        rest[-1] = 1.0
        for j in range(len(rest)):
            rest[j] = rest[j] * weights[i] * fixed.scales[j]
        for limb in range(fixed.limbs):
            if leaves:
                _add_digits(rest, -1, sums[old[i], limb])
            if joins:
                _add_digits(rest, 1, sums[new[i], limb])
            unfinished = False
            for j in range(len(rest)):
                rest[j] = (rest[j] - (rest[j] + _ROUNDER - _ROUNDER)) * fixed.radix
                unfinished |= rest[j] != 0
            if not unfinished:  # the usual case for float32 rows
                break


@helper
def _add_digits(terms: np.ndarray, sign: int, total: np.ndarray) -> None:
    for j in range(len(terms)):
        total[j] += sign * (np.float64(terms[j] + _ROUNDER).view(np.int64) - _ROUNDER_BITS)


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
