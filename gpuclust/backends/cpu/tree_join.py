"""Neighbourhood queries on short rows: each row walks a k-d tree of the columns' set, nearer child first.

A box is measured with the same operations, in the same order, as a key. Rounding is monotonic, so no
key is under its box's, and pruning is exact. Minkowski keys are bounded by Chebyshev's.
"""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpuclust.backends.cpu.distances import minkowski
from gpuclust.backends.cpu.heads import spread
from gpuclust.backends.cpu.jit import helper, kernel, lesser
from gpuclust.backends.cpu.kdtree import LEAF, Tree, build_tree, lowest_members
from gpuclust.backends.cpu.simd import lowest_bit, vector_max
from gpuclust.backends.cpu.threads import Workers
from gpuclust.backends.cpu.visit import NO_LOCKS, could_rank, given_up, group_of, least_rank, limit_of, matters, record
from gpuclust.backends.protocol import Formula
from gpuclust.backends.queries import NOBODY, Goal, Query, nearest_query

FORMULAS = (Formula.SQEUCLIDEAN, Formula.MANHATTAN, Formula.CHEBYSHEV, Formula.MINKOWSKI)
_MIXED = -1
_BATCH = 1 << 17
_PROBES, _PROBED_NEIGHBOURS = 24, 10


class _Walk(NamedTuple):
    """The tree, as one query sees it."""

    tree: Tree
    positions: np.ndarray  # the position among the columns of each of tree.order, or NOBODY
    lowest: np.ndarray  # the least position under each node
    spokesman: np.ndarray  # a column under each node whose group is that of all the others, or _MIXED
    formula: int
    p: float
    once: bool  # whether a row meets only those before it in the tree
    locks: np.ndarray


class TreeJoin:
    wants_shuffle = False

    def __init__(self, x: np.ndarray, y: np.ndarray, formula: Formula, p: float, workers: Workers) -> None:
        """Joins the float64 rows x with y, which may be x."""
        self._x, self._y, self._formula, self._p, self._workers = x, y, int(formula), p, workers

    @cached_property  # many who open the scans never join
    def _tree(self) -> Tree:
        return build_tree(self._y.copy(), self._workers)

    @cached_property
    def _walking_order(self) -> np.ndarray:
        """Rows that walk in a tree's order find in the cache what the last one left there."""
        return self._tree.order if self._y is self._x else build_tree(self._x.copy(), self._workers).order

    def run(self, query: Query, rows: np.ndarray, columns: np.ndarray, done: Callable[[float], None]) -> None:
        tree = self._tree
        positions = _positions(columns, tree.order)
        lowest, spokesman = lowest_members(tree, positions), np.full(len(tree.boxes), _MIXED, np.int32)
        once = columns is rows and query.goal != Goal.NEAREST
        walk = _Walk(tree, positions, lowest, spokesman, self._formula, self._p, once, NO_LOCKS)
        if query.goal == Goal.NEAREST:
            _survey_all(query, walk)
        walkers = positions if columns is rows else _positions(rows, self._walking_order, query.first_row)
        places = np.flatnonzero(walkers != NOBODY)
        for first in range(0, len(places), _BATCH):
            done(first / len(places))

            def task(start: int, stop: int, some: np.ndarray = places[first : first + _BATCH]) -> None:
                scratch = np.empty(64, np.int64), np.empty(64), np.empty(LEAF)
                _walk_rows(query, walk, self._x, rows, walkers, some[start:stop], *scratch)

            self._workers.over_ranges(task, min(len(places) - first, _BATCH), 50_000 * self._x.shape[1])

    def searched_share(self) -> float:
        """The share of the leaves that a search for a few nearest rows must open, for a sample of x."""
        tree, rows = self._tree, spread(len(self._x), _PROBES)
        query = nearest_query(np.full((len(rows), _PROBED_NEIGHBOURS), np.inf), np.arange(len(tree.order)))
        self.run(query, rows, np.arange(len(tree.order)), lambda _: None)
        boxes = tree.boxes[len(tree.boxes) // 2 :][spread(len(tree.leaves), 1024)]
        gaps = np.maximum(np.maximum(boxes[:, 0] - self._x[rows, None], self._x[rows, None] - boxes[:, 1]), 0)
        return float((np.square(gaps).sum(axis=2) <= query.ranking.keys[:, -1:]).mean())


def _positions(members: np.ndarray, order: np.ndarray, first: int = 0) -> np.ndarray:
    positions = np.full(len(order), NOBODY, np.int32)
    positions[members[first:]] = np.arange(first, len(members), dtype=np.int32)
    return positions[order]


@helper
def _add_gap(total: float, gap: float, formula: int) -> float:
    if formula == Formula.SQEUCLIDEAN:
        return total + gap * gap
    return total + abs(gap) if formula == Formula.MANHATTAN else vector_max(total, abs(gap))


@helper
def _box_key(walk: _Walk, node: int, value: np.ndarray) -> float:
    boxes, total = walk.tree.boxes, 0.0
    for c in range(len(value)):
        gap = vector_max(vector_max(boxes[node, 0, c] - value[c], value[c] - boxes[node, 1, c]), 0.0)
        total = _add_gap(total, gap, walk.formula)
    return total


@helper
def _survey(query: Query, walk: _Walk, node: int) -> None:
    """Give the node a spokesman if all its columns are in one group. Groups only ever merge, so that stays true."""
    groups, first_leaf = query.column_groups, len(walk.lowest) // 2
    chosen = walk.lowest[node]
    if chosen == NOBODY or (node < first_leaf and walk.spokesman[2 * node + (walk.lowest[2 * node] == NOBODY)] < 0):
        return
    group = group_of(query, groups, chosen)
    if node >= first_leaf:
        start = (node - first_leaf) * LEAF
        for j in walk.positions[start : start + LEAF]:
            if j != NOBODY and group_of(query, groups, j) != group:
                return
    else:
        for child in range(2 * node, 2 * node + 2):
            j = walk.spokesman[child]
            if walk.lowest[child] != NOBODY and (j == _MIXED or group_of(query, groups, j) != group):
                return
    walk.spokesman[node] = chosen


@kernel
def _survey_all(query: Query, walk: _Walk) -> None:
    for node in range(len(walk.lowest) - 1, 0, -1):
        _survey(query, walk, node)


@kernel
def _walk_rows(
    query: Query,
    walk: _Walk,
    values: np.ndarray,
    rows: np.ndarray,
    walkers: np.ndarray,
    places: np.ndarray,
    nodes: np.ndarray,
    bounds: np.ndarray,
    keys: np.ndarray,
) -> None:
    """`nodes` and `bounds` are the stack, and `keys` is room for one leaf."""
    first_leaf, ranked, ranking = len(walk.lowest) // 2, query.goal == Goal.NEAREST, query.ranking
    for place in places:
        if given_up(query):
            return
        i = walkers[place]
        value = values[rows[i]]
        end = place if walk.once else len(walk.positions)
        nodes[0], bounds[0], depth = 1, 0.0, np.int64(end > 0)
        while depth:
            depth -= 1
            node, bound = nodes[depth], bounds[depth]
            if walk.lowest[node] == NOBODY:
                continue
            if ranked and not could_rank(ranking, i, walk.lowest[node], least_rank(ranking, i, bound), walk.locks):
                continue
            if query.goal == Goal.LINKS and walk.spokesman[node] == _MIXED:
                _survey(query, walk, node)
            j = walk.spokesman[node]
            if j != _MIXED and group_of(query, query.column_groups, j) == group_of(query, query.row_groups, i):
                continue
            if node >= first_leaf:
                start = (node - first_leaf) * LEAF
                _visit_leaf(query, walk, i, value, start, lesser(end - start, LEAF), keys)
                continue
            near, far = 2 * node, 2 * node + 1
            near_key, far_key = _box_key(walk, near, value), _box_key(walk, far, value)
            limit = limit_of(query, i)
            if walk.once and _first_place(far, first_leaf) >= end:
                far_key = np.nan  # fails every comparison
            if far_key < near_key or (far_key == near_key and walk.lowest[far] < walk.lowest[near]):
                near, far, near_key, far_key = far, near, far_key, near_key
            nodes[depth], bounds[depth] = far, far_key
            depth += far_key <= limit
            nodes[depth], bounds[depth] = near, near_key
            depth += near_key <= limit


@helper
def _first_place(node: int, first_leaf: int) -> int:
    while node < first_leaf:
        node *= 2
    return (node - first_leaf) * LEAF


@helper
def _visit_leaf(query: Query, walk: _Walk, i: int, value: np.ndarray, start: int, count: int, keys: np.ndarray) -> None:
    leaf, limit, marks = walk.tree.leaves[start // LEAF], limit_of(query, i), np.uint64(0)
    for t in range(LEAF):
        keys[t] = 0.0
    for c in range(len(value)):
        coordinate, others = value[c], leaf[c]
        for t in range(LEAF):
            keys[t] = _add_gap(keys[t], coordinate - others[t], walk.formula)
    for t in range(LEAF):
        marks |= np.uint64(keys[t] <= limit) << np.uint64(t)
    marks &= (np.uint64(1) << np.uint64(count)) - np.uint64(1)
    while marks:
        t = lowest_bit(marks)
        marks &= marks - np.uint64(1)
        j = walk.positions[start + t]
        if j != NOBODY and matters(query, i, j, keys[t], walk.locks):
            key = minkowski(value, leaf[:, t], walk.p) if walk.formula == Formula.MINKOWSKI else keys[t]
            record(query, i, j, key, walk.locks)
