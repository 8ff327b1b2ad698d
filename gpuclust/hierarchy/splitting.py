"""Splitting from the top: always the widest cluster, by a measure and with a method that the caller gives."""

import heapq
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpuclust.hierarchy.tree import linkage_matrix
from gpuclust.scans.neighbours import Neighbours

_AHEAD = 15  # clusters for each other thread
_FEW_ROWS = 64  # too little work to hand over


class Cluster(NamedTuple):
    members: np.ndarray  # ascending
    width: float
    note: Any = None  # what measuring it left that a split can use


class Split(NamedTuple):
    parts: tuple[Cluster, Cluster]
    centres: np.ndarray | None = None


class Division(NamedTuple):
    """The leaves are the clusters that were not split. Within each, rows join at height 0."""

    linkage_matrix: np.ndarray
    leaves: int
    unsplit_width: float  # of the widest leaf that is large enough to split, or -1
    centres: list[Any]  # of each split, in order
    firsts: list[tuple[int, int]]  # and the first row of each of its parts


def divide(
    whole: Cluster,
    split: Callable[[Cluster], Split],
    most: int | None,
    threshold: float,
    too_small: int,
    search: Neighbours,
    threads: int,
) -> Division:
    def splittable(cluster: Cluster) -> bool:
        return len(cluster.members) > too_small and _width(cluster) >= threshold

    waiting, leaves, heights, centres = [_entry(whole)], [], [], []
    ends: list[tuple[int, int]] = []
    ready: dict[int, Split] = {}  # by first row
    search.progress.stage("splitting", "splits", most and most - 1)
    while waiting and len(ends) + 1 != most:
        _, first, cluster = heapq.heappop(waiting)
        if not splittable(cluster):
            leaves.append(cluster)
            continue
        if first not in ready:  # the next widest will most likely be split too, so other threads start on them
            ahead = min(_AHEAD * (threads - 1), len(waiting), ((most or search.n) - len(ends)) // 2)
            likely = heapq.nsmallest(ahead, waiting[: 4 * ahead]) if len(cluster.members) > _FEW_ROWS else []
            batch = [cluster, *(other for _, row, other in likely if row not in ready and splittable(other))]
            batch = batch[: 1 if len(batch) < threads else None]
            for done, result in search.workers.in_order(split, batch, min(threads, len(batch))):
                ready[done.members[0]] = result
        result = ready.pop(first)
        ends.append((result.parts[0].members[0], result.parts[1].members[0]))
        heights.append(_width(cluster))
        centres.append(result.centres)
        for part in result.parts:
            heapq.heappush(waiting, _entry(part))
        search.progress.advance()
    leaves += [cluster for *_, cluster in waiting]
    widest = max((_width(leaf) for leaf in leaves if len(leaf.members) > too_small), default=-1.0)
    inside = np.concatenate([_balanced(leaf.members) for leaf in leaves])
    merges = np.vstack([inside, np.array(ends[::-1], np.int64).reshape(-1, 2)])
    Z = linkage_matrix(merges, np.append(np.zeros(len(inside)), heights[::-1]))
    return Division(Z, len(leaves), widest, centres, ends)


def _width(cluster: Cluster) -> float:
    """Eleven digits leave out the backends' rounding, so that ties go to the lowest row."""
    return float(f"{cluster.width:.10e}")


def _entry(cluster: Cluster) -> tuple[float, int, Cluster]:
    return -_width(cluster), int(cluster.members[0]), cluster


def _balanced(members: np.ndarray) -> np.ndarray:
    """Merges of these rows into a shallow tree, as SciPy's tools recurse."""
    places = np.arange(1, len(members))
    places = places[np.argsort(places & -places, kind="stable")]
    return np.column_stack([members[places & (places - 1)], members[places]])
