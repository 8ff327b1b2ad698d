"""The space of a reducible linkage with no matrix: each cluster lists a few near ones, and has a floor for the rest.

A scan fills the lists. A merge never brings a third cluster nearer, so floors stay true, and a key whose far
end has since merged is still a lower bound. It is measured again only when it leads its list. A union takes
over both parts' lists, with bounds from Lance and Williams's formula. A cluster whose list falls behind its
floor waits for the next scan, or spends some credit on measuring all the others itself.
"""

from typing import NamedTuple

import numpy as np

from gpuclust.backends.cpu.forest import find
from gpuclust.backends.cpu.jit import greater, helper, inner, lesser
from gpuclust.hierarchy.merges import TIE, Merges, Rule, merged_key, precedes
from gpuclust.hierarchy.shapes import Shapes, cluster_key, unite_shapes

LISTED, CAPACITY = 10, 24  # entries from a scan, and the most that a list holds


class ListSpace(NamedTuple):
    shapes: Shapes
    others: np.ndarray  # (clusters, CAPACITY)
    keys: np.ndarray
    seen: np.ndarray  # the far end's size when the key was measured, or 0 for a mere bound
    lengths: np.ndarray
    floors: np.ndarray
    credit: np.ndarray  # (scans left, scans earned by each merge)
    pooled: np.ndarray  # room for two lists' far ends
    bounds: np.ndarray  # and for the bounds to them from each part

    @helper
    def nearest(self, merges: Merges, a: int, previous: int, link: float) -> tuple[np.int64, float]:
        others, keys, seen = self.others[a], self.keys[a], self.seen[a]
        while True:
            best, length, floor = 0, self.lengths[a], self.floors[a]
            for t in range(1, length):
                if precedes(keys[t], others[t], keys[best], others[best]):
                    best = t
            key = keys[best] if length else np.inf
            if previous >= 0 and link <= lesser(key, floor) * TIE:
                return np.int64(previous), link
            if not length or key > floor * TIE:
                if self.credit[0] < 1:
                    return np.int64(-1), np.inf
                _scan(self, merges, a)
                continue
            other = find(merges.parent, others[best])
            if other == others[best] and seen[best] == merges.sizes[other]:
                return other, key
            known = other == a
            for t in range(length):
                known |= others[t] == other and seen[t] == merges.sizes[other]
            if known:
                others[best], keys[best], seen[best] = others[length - 1], keys[length - 1], seen[length - 1]
                self.lengths[a] -= 1
            else:
                others[best], keys[best], seen[best] = (
                    other,
                    cluster_key(self.shapes, merges, a, other),
                    merges.sizes[other],
                )

    @helper
    def merge(self, merges: Merges, a: int, b: int, key: float) -> None:
        rule, sizes, count = self.shapes.rule, merges.sizes, 0
        floors = self.floors[a], self.floors[b]
        for side, part in enumerate((a, b)):
            for t in range(self.lengths[part]):
                other, at = find(merges.parent, self.others[part, t]), 0
                if other in (a, b):
                    continue
                while at < count and self.pooled[at] != other:
                    at += 1
                if at == count:
                    self.pooled[at], self.bounds[0, at], self.bounds[1, at] = other, floors[0], floors[1]
                    count += 1
                self.bounds[side, at] = lesser(self.bounds[side, at], self.keys[part, t])
        floor = merged_key(rule, floors[0], floors[1], key, sizes[a], sizes[b], 1.0)
        # Ward's bound runs between those for a third cluster of one row and of very many.
        self.floors[a], self.lengths[a] = lesser(floor, floors[0] + floors[1] - key) if rule == Rule.WARD else floor, 0
        for at in range(count):
            other = self.pooled[at]
            bound = merged_key(rule, self.bounds[0, at], self.bounds[1, at], key, sizes[a], sizes[b], sizes[other])
            _offer(self, a, other, bound, 0)
        unite_shapes(self.shapes, a, b, sizes[b] / (sizes[a] + sizes[b]))
        self.credit[0] += self.credit[1]


def list_space(shapes: Shapes, sizes: np.ndarray, found: np.ndarray, keys: np.ndarray, credit: np.ndarray) -> ListSpace:
    """From each cluster's nearest others, in order. With none, it must earn or be given credit."""
    m, listed = found.shape
    others, seen = np.empty((2, m, CAPACITY), np.int32)
    wide = np.empty((m, CAPACITY))
    others[:, :listed], wide[:, :listed], seen[:, :listed] = found, keys, sizes[found]
    floors = np.full(m, np.inf) if listed == m - 1 else keys[:, -1].copy() if listed else np.zeros(m)
    room = np.empty(2 * CAPACITY, np.int64), np.empty((2, 2 * CAPACITY))
    return ListSpace(shapes, others, wide, seen, np.full(m, listed), floors, credit, *room)


@inner
def _offer(space: ListSpace, a: int, other: int, key: float, seen: float) -> None:
    """List another cluster, or lower the floor to whichever is left out."""
    keys, at = space.keys[a], space.lengths[a]
    if key > space.floors[a] * TIE:
        return
    if at < CAPACITY:
        space.lengths[a] += 1
    else:
        at, others = 0, space.others[a]
        for t in range(1, CAPACITY):
            at = t if precedes(keys[at], others[at], keys[t], others[t]) else at
        space.floors[a] = lesser(space.floors[a], greater(key, keys[at]))
        if not precedes(key, other, keys[at], others[at]):
            return
    space.others[a, at], keys[at], space.seen[a, at] = other, key, seen


@inner
def _scan(space: ListSpace, merges: Merges, a: int) -> None:
    space.credit[0] -= 1
    space.floors[a], space.lengths[a] = np.inf, 0
    for other in range(len(merges.parent)):
        if merges.parent[other] == other and other != a:
            _offer(space, a, other, cluster_key(space.shapes, merges, a, other), merges.sizes[other])
