"""The spaces that hold a condensed matrix: one that is updated by Lance and Williams's formula, and medoids."""

from typing import NamedTuple

import numpy as np

from gpuclust.backends.cpu.condensed import place, row_offsets
from gpuclust.backends.cpu.jit import helper
from gpuclust.backends.protocol import Fold
from gpuclust.data.memory import Budget
from gpuclust.data.precomputed import CondensedDistances
from gpuclust.hierarchy.merges import TIE, Merges, Rule, merged_key, precedes
from gpuclust.scans.groups import Groups, condensed, require_addable
from gpuclust.scans.neighbours import Neighbours


def matrix_bytes(m: int) -> int:
    return 4 * m * (m - 1)


def claim_matrix(budget: Budget, n: int, what: str, remedy: str) -> None:
    budget.claim_host(matrix_bytes(n), f"{what}, on the distances between {n:,} rows,", remedy)


def row_distances(search: Neighbours, to_square: bool) -> np.ndarray:
    if isinstance(search.matrix, CondensedDistances):
        return require_addable(np.maximum(search.matrix.values, 0, dtype=np.float64), to_square)
    distances = condensed(search, Groups.singles(np.arange(search.n)), Fold.MAX)
    return distances if search.metric.squared else require_addable(distances, to_square)


class MatrixSpace(NamedTuple):
    keys: np.ndarray
    offsets: np.ndarray
    rule: int
    alive: np.ndarray  # ascending, followed by one unused place for each merge
    # For MEDOID the matrix stays that of the rows. Otherwise each cluster stands for itself.
    medoids: np.ndarray
    sums: np.ndarray  # each row's distances to its own cluster
    following: np.ndarray  # the next row of the same cluster, or -1

    @helper
    def nearest(self, merges: Merges, a: int, previous: int, link: float) -> tuple[np.int64, float]:
        best, least = _scan(self, merges, a, 0)
        return (np.int64(previous), link) if previous >= 0 and link <= least * TIE else (best, least)

    @helper
    def partner(self, merges: Merges, a: int, new: bool) -> tuple[np.int64, float]:
        return _scan(self, merges, a, a if merges.sizes[a] == 1 else 0)  # of two rows, the lower counts as newer

    @helper
    def merge(self, merges: Merges, a: int, b: int, key: float) -> None:
        alive, sizes, keys = self.alive[: len(self.alive) - merges.made[0]], merges.sizes, self.keys
        later = alive[np.searchsorted(alive, b) :]
        for t in range(len(later) - 1):
            later[t] = later[t + 1]
        rule, own, theirs = self.rule, sizes[a], sizes[b]
        for other in alive[: 0 if rule == Rule.MEDOID else -1]:
            if other != a:
                here, to_b = place(self.offsets, a, other), keys[place(self.offsets, b, other)]
                keys[here] = merged_key(rule, keys[here], to_b, key, own, theirs, sizes[np.uint64(other)])
        if self.rule == Rule.MEDOID:
            _merge_medoids(self, a, b)


def matrix_space(keys: np.ndarray, m: int, rule: Rule) -> MatrixSpace:
    """It overwrites `keys`."""
    return MatrixSpace(keys, row_offsets(m), int(rule), np.arange(m), np.arange(m), np.zeros(m), np.full(m, -1))


@helper
def _scan(space: MatrixSpace, merges: Merges, a: int, first: int) -> tuple[np.int64, float]:
    """The nearest of the clusters from `first` on."""
    alive, own, keys = space.alive[: len(space.alive) - merges.made[0]], space.medoids[a], space.keys
    best, least, goal = np.int64(-1), np.inf, np.inf
    for other in alive[np.searchsorted(alive, first) :]:
        if other != a:
            key = keys[
                place(space.offsets, own, space.medoids[np.uint64(other)] if space.rule == Rule.MEDOID else other)
            ]
            if key < goal:
                best, least, goal = other, key, key / TIE
    return best, least


@helper
def _merge_medoids(space: MatrixSpace, a: int, b: int) -> None:
    sums, following = space.sums, space.following
    i = last = a
    while i >= 0:
        j = b
        while j >= 0:
            distance = space.keys[place(space.offsets, i, j)]
            sums[i] += distance
            sums[j] += distance
            j = following[j]
        i, last = following[i], i
    following[last] = b
    best = i = a
    while i >= 0:
        if precedes(sums[i], i, sums[best], best):
            best = i
        i = following[i]
    space.medoids[a] = best
