"""The exact minimum spanning tree under mutual reachability, by Borůvka's rounds, in O(n) memory.

An edge weighs max(its key, both ends' core keys). Each row has a short list of edges, which starts as
its nearest neighbours, and a *floor* that no edge out of its component, and not on its list, is under.
Most rounds are settled from the lists. Only a row whose floor is under its component's lightest known
edge is scanned again. Among tied edges any will do: the hierarchy is the same.
"""

from typing import NamedTuple

import numpy as np

from gpuclust.backends.cpu.forest import flatten, unite_pairs
from gpuclust.backends.cpu.jit import kernel
from gpuclust.backends.queries import Blend
from gpuclust.scans.copies import first_copies
from gpuclust.scans.neighbours import Biases, Neighbours

MOST_LISTED = 24
_SCOUT_EVERY = 32


class _Lightest(NamedTuple):
    """For each component, by its root: the lightest known edge out of it."""

    keys: np.ndarray
    ends: np.ndarray


def spanning_tree(search: Neighbours, min_samples: int, alpha: float = 1.0) -> tuple[np.ndarray, np.ndarray]:
    """The (n - 1, 2) ends and the ascending lengths of the edges. Infinite ones join the parts of a sparse graph."""
    everyone = np.arange(search.n)
    built_in = search.metric.function is None  # a function need not give copies zero
    first = first_copies(search.rows, min_samples + 1) if search.rows and built_in else everyone
    # No core distance needs more than min_samples copies of a row. The rest hang from the first, at no length.
    order = np.argsort(first, kind="stable")
    needed = np.zeros(search.n, bool)
    needed[order] = everyone - np.searchsorted(first[order], first[order]) < min_samples
    members, surplus = np.flatnonzero(needed), np.flatnonzero(~needed)
    ends, levels = _boruvka(search.among(members), min_samples, alpha)
    ends = np.vstack([np.column_stack([first[surplus], surplus]), members[ends]]).astype(np.int32)
    return ends, np.append(np.zeros(len(surplus)), levels)


def _boruvka(search: Neighbours, min_samples: int, alpha: float) -> tuple[np.ndarray, np.ndarray]:
    n, metric = search.n, search.metric
    others, keys, cores = search.nearest_and_kth(min(min_samples + 3, MOST_LISTED), min_samples - 1)
    cores = metric.stretched(cores, alpha)  # max(core, distance / alpha) orders edges as max(alpha core, distance)
    floors = np.maximum(keys[:, -1], cores)
    np.maximum(keys, cores[:, None], out=keys)
    np.maximum(keys, cores[others], out=keys)
    raised = Biases(cores, cores, Blend.FLOOR)
    found, found_keys = np.full((n, 1), -1, np.int32), np.full((n, 1), np.inf)  # each row's latest scan

    parent, everyone = np.arange(n, dtype=np.int32), np.arange(n)
    ends, weights, count = np.empty((n - 1, 2), np.int32), np.full(n - 1, np.inf), 0
    while count < n - 1:
        lightest = _Lightest(np.full(n, np.inf), np.empty((n, 2), np.int32))
        _offer(everyone, others, keys, parent, lightest)
        _offer(everyone, found, found_keys, parent, lightest)
        # The largest component may sit a round out: an edge to it is found from the other side, at less cost.
        resting = np.bincount(parent).argmax()
        doubtful = np.flatnonzero((floors < lightest.keys[parent]) & (parent != resting))
        # A few rows go first, and what they find spares most of the others.
        for rows in (doubtful[::_SCOUT_EVERY], doubtful)[len(doubtful) < 16 * _SCOUT_EVERY :]:
            if not len(rows := rows[floors[rows] < lightest.keys[parent[rows]]]):
                continue
            bounds = lightest.keys[parent[rows]]
            stage = f"spanning tree, {n - count:,} parts"
            found[rows], found_keys[rows] = search.nearest(
                1, rows, None, np.nextafter(bounds, 0), parent, raised, stage
            )
            floors[rows] = np.minimum(found_keys[rows, 0], bounds)
            _offer(rows, found, found_keys, parent, lightest)
        lightest.keys[resting] = np.inf
        if not len(roots := np.flatnonzero(lightest.keys < np.inf)):
            ends[count:, 0], ends[count:, 1] = 0, np.unique(parent)[1:]
            break
        joined = np.empty(len(roots), bool)
        unite_pairs(parent, lightest.ends[roots], joined)  # a cycle of lightest edges is all ties, so any may go
        flatten(parent)
        new = slice(count, count + joined.sum())
        ends[new], weights[new], count = lightest.ends[roots[joined]], lightest.keys[roots[joined]], new.stop
    order = np.argsort(weights)
    return ends[order], metric.distances(metric.stretched(weights[order], 1 / alpha))


@kernel
def _offer(rows: np.ndarray, others: np.ndarray, keys: np.ndarray, roots: np.ndarray, lightest: _Lightest) -> None:
    """Offer the listed edges of some rows to the components at both ends."""
    for i in rows:
        for t in range(others.shape[1]):
            j = others[i, t]
            if j < 0 or roots[i] == roots[j]:
                continue
            for root in (roots[i], roots[j]):
                if keys[i, t] < lightest.keys[root]:
                    lightest.keys[root], lightest.ends[root, 0], lightest.ends[root, 1] = keys[i, t], i, j
