"""Neighbourhood queries with nothing to prune: over dense tiles of distances, or over a sparse graph's edges."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from gpuclust.backends.cpu.distances import pair_distance
from gpuclust.backends.cpu.jit import kernel
from gpuclust.backends.cpu.visit import NO_LOCKS, given_up, limit_of, matters, record
from gpuclust.backends.protocol import Formula
from gpuclust.backends.queries import NOBODY, Goal, Query

_SIDE = 1024
_ROUNDING = 2e-5  # twice what `Backend.distances` allows itself
NO_ROWS = np.empty((0, 0))


class DistanceTile(NamedTuple):
    """float64 distances. With `left` and `right`, they are only near those that `formula` gives on the host."""

    distances: np.ndarray
    left: np.ndarray = NO_ROWS
    right: np.ndarray = NO_ROWS
    formula: int = int(Formula.MANHATTAN)
    p: float = 1.0


class DenseJoin:
    wants_shuffle = False

    def __init__(self, measure: Callable[[np.ndarray, np.ndarray], DistanceTile], side: int = _SIDE) -> None:
        self._measure, self._side = measure, side

    def run(self, query: Query, rows: np.ndarray, columns: np.ndarray, done: Callable[[float], None]) -> None:
        symmetric, side = columns is rows, self._side
        for top in range(query.first_row, len(rows), side):
            done((top / len(rows)) ** (1 + symmetric))
            some = rows[top : top + side]
            for left in range(0, top + 1 if symmetric else len(columns), side):
                others = some if symmetric and left == top else columns[left : left + side]
                if not _visit_tile(query, self._measure(some, others), top, left, symmetric, NO_LOCKS):
                    return


class GraphJoin:
    """A missing edge is an infinite distance. A graph that is joined with itself is symmetric."""

    wants_shuffle = False

    def __init__(self, graph: sparse.csr_array) -> None:
        self._arrays = graph.indptr.astype(np.int64), graph.indices.astype(np.int32, copy=False), graph.data
        self._width = graph.shape[1]

    def run(self, query: Query, rows: np.ndarray, columns: np.ndarray, done: Callable[[float], None]) -> None:
        positions = np.full(self._width, NOBODY, np.int32)
        positions[columns] = np.arange(len(columns))
        _visit_graph(query, *self._arrays, rows, positions, columns is rows and query.goal != Goal.NEAREST, NO_LOCKS)


@kernel
def _visit_tile(query: Query, tile: DistanceTile, top: int, left: int, symmetric: bool, locks: np.ndarray) -> bool:
    """Returns whether the query goes on."""
    mirrored, rounded = symmetric and query.goal == Goal.NEAREST, len(tile.left) > 0
    shrink = 1 - _ROUNDING if rounded else 1.0
    for t in range(len(tile.distances)):
        i, distances = top + t, tile.distances[t]
        limit = limit_of(query, i)
        for c in range(t if symmetric and top == left else len(distances)):
            j, least = left + c, distances[c] * shrink
            for_row = least <= limit and matters(query, i, j, least, locks)
            for_column = mirrored and least <= limit_of(query, j) and matters(query, j, i, least, locks)
            if for_row or for_column:
                key = pair_distance(tile.left[t], tile.right[c], tile.formula, tile.p) if rounded else least
                if for_row:
                    record(query, i, j, key, locks)
                if for_column:
                    record(query, j, i, key, locks)
    return not given_up(query)


@kernel
def _visit_graph(
    query: Query,
    starts: np.ndarray,
    others: np.ndarray,
    keys: np.ndarray,
    rows: np.ndarray,
    positions: np.ndarray,
    once: bool,
    locks: np.ndarray,
) -> None:
    for i in range(len(rows)):
        for e in range(starts[rows[i]], starts[rows[i] + 1]):
            j = np.int64(positions[others[e]])
            if j < (i if once else NOBODY) and matters(query, i, j, keys[e], locks):
                record(query, i, j, keys[e], locks)
