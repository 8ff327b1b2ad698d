"""Merging the closest pair each time, for linkages where a merge can bring a third cluster nearer.

Each cluster has a partner and a bound, and no pair is closer than its newer end's bound. So if the
least bound's partner is unchanged, that pair is the closest (after Müllner, 2011).

A space has `partner(merges, a, new)`, which gives a cluster and its key. For a new cluster it is the
nearest. For an older one it need only be the nearest of those that are no newer, or -1 with a lower bound.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpuclust.backends.cpu.jit import helper, kernel, lesser, method
from gpuclust.hierarchy.merges import TIE, Merges, ordered, record

_STEPS_A_CALL = 1024  # between chances for the progress bar and Ctrl-C
_partner, _merge = method("partner"), method("merge")


class _Queue(NamedTuple):
    bounds: np.ndarray  # a tournament, with the clusters' own in its second half
    partners: np.ndarray
    seen: np.ndarray  # the size that each partner had


def merge_greedily(space: Any, merges: Merges, done: Callable[[float], None]) -> None:
    """Make all the merges, in order."""
    m = len(merges.parent)
    queue = _Queue(np.full(2 << (m - 1).bit_length(), -1.0), np.full(m, -1), np.zeros(m))  # all ask for a partner
    first, width = len(queue.bounds) // 2, m
    while first:  # the tournament's unused places
        queue.bounds[first + width : 2 * first] = np.inf
        first, width = first // 2, -(-width // 2)
    while merges.made[0] < m - 1:
        _advance(space, merges, queue)
        done(merges.made[0] / m)


@kernel
def _advance(space: Any, merges: Merges, queue: _Queue) -> None:
    bounds, leaves = queue.bounds, len(queue.bounds) // 2
    for _ in range(_STEPS_A_CALL):
        if merges.made[0] == len(merges.keys):
            return
        node, tied = 1, max(bounds[1], bounds[1] * TIE)
        while node < leaves:
            node = 2 * node + (bounds[2 * node] > tied)
        a, key = node - leaves, bounds[node]
        b = queue.partners[a]
        new = b >= 0 and merges.parent[b] == b and merges.sizes[b] == queue.seen[a]
        if new:
            a, b = ordered(a, b)
            _merge(space, merges, a, b, key)
            record(merges, a, b, key)
            _set_bound(bounds, b, np.inf)
        b, key = _partner(space, merges, a, new)
        queue.partners[a], queue.seen[a] = b, merges.sizes[b]
        _set_bound(bounds, a, key)


@helper
def _set_bound(bounds: np.ndarray, cluster: int, bound: float) -> None:
    node = len(bounds) // 2 + cluster
    bounds[node] = bound
    while node > 1:
        node >>= 1
        bounds[node] = lesser(bounds[2 * node], bounds[2 * node + 1])
