"""Sums of the rows, weighted by their distance from each of some points (see `Backend.weighted_sums`)."""

import numpy as np

from gpuclust.backends.cpu.distances import as_block, distance_tile
from gpuclust.backends.cpu.jit import kernel
from gpuclust.backends.cpu.rows import exact_distance, raw_rows, take
from gpuclust.backends.cpu.threads import Workers
from gpuclust.backends.protocol import Block, Formula, Weighting

_POINTS, _ROWS = 256, 512  # a tile
_LEAST_TASKS = 32  # fixed, so that the order of the additions does not depend on the threads


def weighted_sums(
    block: Block, points: np.ndarray, weighting: Weighting, limit: float, workers: Workers
) -> tuple[np.ndarray, np.ndarray]:
    (n, d), raw = block.values.shape, raw_rows(block)
    tops = range(0, len(points), _POINTS)
    shares = min(-(-_LEAST_TASKS // len(tops)), -(-n // _ROWS))  # few points leave the threads to share the rows
    sums, totals = np.zeros((shares, len(points), d)), np.zeros((shares, len(points)))

    def task(first: int, last: int) -> None:
        for job in range(first, last):
            share, top = job % shares, tops[job // shares]
            some, room = slice(top, top + _POINTS), np.empty((_ROWS, d))
            for start in range(share * _ROWS, n, shares * _ROWS):
                values = room[: n - start]
                take(raw, np.arange(start, start + len(values)), values)
                weights = distance_tile(as_block(points[some]), as_block(values), Formula.SQEUCLIDEAN)
                if weighting == Weighting.FLAT:
                    _flat_weights(weights, points[some], values, limit)
                else:
                    np.minimum(weights, 1500 * limit, out=weights)  # as good as infinity, and safe to divide
                    np.exp(np.divide(weights, -2 * limit, out=weights), out=weights)
                sums[share, some] += weights @ values
                totals[share, some] += weights.sum(axis=1)

    workers.over_ranges(task, len(tops) * shares, min(len(points), _POINTS) * n / shares * (4 * d + 128))
    return sums.sum(axis=0), totals.sum(axis=0)


@kernel
def _flat_weights(tile: np.ndarray, points: np.ndarray, values: np.ndarray, limit: float) -> None:
    """Turn squared distances that are good to 1e-5 into ones and zeros."""
    for i in range(len(tile)):
        row, doubtful = tile[i], False
        for j in range(len(row)):
            doubtful |= abs(row[j] - limit) <= 2e-5 * limit
        for j in range(len(row) if doubtful else 0):
            if abs(row[j] - limit) <= 2e-5 * limit:
                row[j] = exact_distance(points[i], values[j])
        for j in range(len(row)):
            row[j] = 1.0 if row[j] <= limit else 0.0
