"""Splitting from the top: always the widest cluster, by a measure and with a method that the caller gives."""

import heapq
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpuclust.hierarchy.tree import linkage_matrix
from gpuclust.progress import Progress


class Cluster(NamedTuple):
    members: np.ndarray  # ascending
    width: float
    note: Any = None  # what measuring it left that a split can use


def divide(
    whole: Cluster,
    split: Callable[[Cluster], tuple[Cluster, Cluster]],
    most: int | None,
    threshold: float,
    too_small: int,
    progress: Progress,
) -> tuple[np.ndarray, int, float]:
    """The linkage matrix, its leaves, and the width of the widest leaf that is large enough to split, or -1.

    The leaves are the clusters that were not split. Within each, rows join at height 0.
    """
    waiting, leaves, heights = [_entry(whole)], [], []
    ends: list[list[int]] = []
    progress.stage("splitting", "splits", most and most - 1)
    while waiting and len(ends) + 1 != most:
        cluster = heapq.heappop(waiting)[2]
        if len(cluster.members) <= too_small or cluster.width < threshold:
            leaves.append(cluster)
            continue
        parts = split(cluster)
        ends.append([part.members[0] for part in parts])
        heights.append(cluster.width)
        for part in parts:
            heapq.heappush(waiting, _entry(part))
        progress.advance()
    leaves += [cluster for *_, cluster in waiting]
    widest = max((leaf.width for leaf in leaves if len(leaf.members) > too_small), default=-1.0)
    inside = np.concatenate([_balanced(leaf.members) for leaf in leaves])
    merges = np.vstack([inside, np.reshape(ends[::-1], (-1, 2))])
    return linkage_matrix(merges, np.append(np.zeros(len(inside)), heights[::-1])), len(leaves), widest


def _entry(cluster: Cluster) -> tuple[float, int, Cluster]:
    """The widest comes first. Eleven digits leave out the backends' rounding, so that ties go to the lowest row."""
    return -float(f"{cluster.width:.10e}"), int(cluster.members[0]), cluster


def _balanced(members: np.ndarray) -> np.ndarray:
    """Merges of these rows into a shallow tree, as SciPy's tools recurse."""
    places = np.arange(1, len(members))
    places = places[np.argsort(places & -places, kind="stable")]
    return np.column_stack([members[places & (places - 1)], members[places]])
