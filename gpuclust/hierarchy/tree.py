"""SciPy's linkage matrix: making one from merges, and cutting it."""

import numpy as np

from gpuclust.backends.cpu.forest import find, unite
from gpuclust.backends.cpu.jit import kernel
from gpuclust.fitting.labels import number_in_order
from gpuclust.hierarchy.merges import TIE


def by_height(ends: np.ndarray, heights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Merges in ascending order. Each names its clusters by their lowest rows, and comes after its children."""
    raised = heights.copy()
    _raise_parents(ends, raised, np.zeros(len(ends) + 1))
    order = np.argsort(raised, kind="stable")
    ascending = raised[order]
    order = order[np.lexsort((order, np.cumsum(ascending > np.roll(ascending, 1) * TIE)))]  # ties stay as they came
    return ends[order], np.maximum.accumulate(raised[order])


@kernel
def _raise_parents(ends: np.ndarray, heights: np.ndarray, latest: np.ndarray) -> None:
    """Rounding may have left a merge under its child."""
    for e in range(len(ends)):
        a, b = ends[e]
        heights[e] = latest[a] = latest[b] = max(heights[e], latest[a], latest[b])


def linkage_matrix(ends: np.ndarray, heights: np.ndarray) -> np.ndarray:
    """From a row on each side of each merge, in order."""
    Z, n = np.empty((len(ends), 4)), len(ends) + 1
    Z[:, 2] = heights
    _name_nodes(np.ascontiguousarray(ends, np.int64), np.arange(n, dtype=np.int32), np.arange(n), Z)
    return Z


@kernel
def _name_nodes(ends: np.ndarray, parent: np.ndarray, nodes: np.ndarray, Z: np.ndarray) -> None:
    n = len(parent)
    for e in range(len(ends)):
        a, b = find(parent, ends[e, 0]), find(parent, ends[e, 1])
        left, right = min(nodes[a], nodes[b]), max(nodes[a], nodes[b])
        Z[e, 0], Z[e, 1] = left, right
        Z[e, 3] = (Z[left - n, 3] if left >= n else 1) + (Z[right - n, 3] if right >= n else 1)
        unite(parent, a, b)
        nodes[min(a, b)] = n + e


def top_nodes(Z: np.ndarray, k: int) -> np.ndarray:
    """For each row, the node that holds it before the last k - 1 merges."""
    n = len(Z) + 1
    owner = np.arange(2 * n - k)
    _hand_down(Z[: n - k, :2].astype(np.int64, order="C"), n, owner)
    return owner[:n]


@kernel
def _hand_down(children: np.ndarray, n: int, owner: np.ndarray) -> None:
    for e in range(len(children) - 1, -1, -1):
        owner[children[e, 0]] = owner[children[e, 1]] = owner[n + e]


def cut(Z: np.ndarray, k: int) -> np.ndarray:
    """k clusters, numbered in the order of their first rows."""
    return number_in_order(top_nodes(Z, k))
