"""HDBSCAN's tree of clusters (Campello et al., 2013 and 2015): condensing, selection, and each row's scores.

A *level* is a mutual-reachability distance, and density is one over it. All the edges of one level
leave together, so the tree does not depend on which of several tied edges the spanning tree holds.
"""

from typing import NamedTuple

import numpy as np

from gpuclust.backends.cpu.forest import find, unite
from gpuclust.backends.cpu.jit import helper, kernel

DUPLICATE_LEVEL = 1e-5  # of the median level: rows that leave below this are copies, up to rounding


class CondensedTree(NamedTuple):
    """Children come before their parent, and the root is last."""

    parent: np.ndarray  # of each cluster
    birth: np.ndarray  # the level at which it splits from its parent
    size: np.ndarray  # its rows at birth
    mass: np.ndarray  # the sum of the densities at which they leave it
    home: np.ndarray  # of each row: the last cluster that it is in
    level: np.ndarray  # the level at which it leaves that


class _Parts(NamedTuple):
    """The components of the edges so far, by their roots."""

    forest: np.ndarray
    size: np.ndarray
    cluster: np.ndarray  # -1 while it is too small to be one
    carrier: np.ndarray  # a forest of the small ones only: a row leaves where its root here does
    seen: np.ndarray  # the first edge of the last level that touched it
    touched: np.ndarray  # a list of the roots that the current level touches
    large: np.ndarray  # how many of the parts that it is being merged from are clusters
    staying: np.ndarray  # their rows
    target: np.ndarray  # the cluster that the merged part will be


def condense(ends: np.ndarray, levels: np.ndarray, min_cluster_size: int) -> CondensedTree:
    """From a spanning tree's edges in ascending order, over at least `min_cluster_size` rows."""
    n, most = len(ends) + 1, 2 * (len(ends) + 1) // min_cluster_size

    def filled(count: int, value: int) -> np.ndarray:
        return np.full(count, value, np.int32)

    rows = np.arange(n, dtype=np.int32)
    parts = _Parts(rows, filled(n, 1), filled(n, -1), rows.copy(), *(filled(n, value) for value in (-1, 0, 0, 0, -1)))
    tree = CondensedTree(
        filled(most, -1), np.full(most, np.inf), filled(most, 0), np.zeros(most), filled(n, -1), np.empty(n)
    )
    count = _condense(ends, levels, min_cluster_size, parts, tree)
    return CondensedTree._make([*(part[:count] for part in tree[:4]), tree.home, tree.level])


@kernel
def _condense(ends: np.ndarray, levels: np.ndarray, least: int, parts: _Parts, tree: CondensedTree) -> int:
    first = clusters = 0
    while first < len(ends):
        last, count = first, 0
        while last < len(ends) and levels[last] == levels[first]:
            for end in ends[last]:
                root = find(parts.forest, end)
                if parts.seen[root] != first:
                    parts.seen[root], parts.touched[count] = first, root
                    count += 1
            last += 1
        for e in range(first, last):
            unite(parts.forest, ends[e, 0], ends[e, 1])
        clusters = _merge_level(parts.touched[:count], levels[first], least, parts, tree, clusters)
        first = last
    for i in range(len(tree.home)):
        carrier = find(parts.carrier, i)
        tree.home[i], tree.level[i] = tree.home[carrier], tree.level[carrier]
    return clusters


@helper
def _merge_level(roots: np.ndarray, level: float, least: int, parts: _Parts, tree: CondensedTree, clusters: int) -> int:
    """Account for the parts that one level has just united. Returns the new number of clusters."""
    for root in roots:
        whole = find(parts.forest, root)
        if parts.cluster[root] >= 0:  # if it proves to be the only one, it lives on and is born later
            parts.large[whole] += 1
            parts.staying[whole] += parts.size[root]
            parts.target[whole] = parts.cluster[root]
    for root in roots:
        whole = find(parts.forest, root)
        if whole != root:
            parts.size[whole] += parts.size[root]
    for whole in roots:
        if parts.forest[whole] == whole and parts.size[whole] >= least:
            if parts.large[whole] != 1:
                parts.target[whole], parts.staying[whole] = clusters, 0
                clusters += 1
            target = parts.target[whole]
            tree.size[target] = parts.size[whole]
            tree.mass[target] += (parts.size[whole] - parts.staying[whole]) / level
    for root in roots:
        whole, cluster = find(parts.forest, root), parts.cluster[root]
        target = parts.target[whole]
        if parts.size[whole] < least:
            parts.carrier[root] = whole
        elif cluster < 0:
            tree.home[root], tree.level[root] = target, level
        elif cluster != target:
            tree.parent[cluster], tree.birth[cluster] = target, level
    for whole in roots:
        parts.cluster[whole], parts.large[whole], parts.staying[whole] = parts.target[whole], 0, 0
    return clusters


def select(tree: CondensedTree, leaves: bool, epsilon: float, max_size: int, allow_root: bool) -> np.ndarray:
    """For each cluster, the selected cluster that holds it, or -1."""
    count = len(tree.parent)
    if leaves:
        chosen = np.bincount(tree.parent[:-1], minlength=count) == 0
    else:
        chosen = np.empty(count, bool)
        _excess_of_mass(tree, tree.mass - tree.size / tree.birth, max_size, np.zeros(count), chosen)
    chosen[-1] &= allow_root
    owner = _topmost(tree.parent, chosen)
    if epsilon:  # a cluster born below epsilon gives way to its lowest ancestor that was not
        stops = (tree.birth >= epsilon) | ((tree.parent == count - 1) & (not allow_root))
        lowest = np.where(stops, np.arange(count), tree.parent)
        while not np.array_equal(further := lowest[lowest], lowest):
            lowest = further
        owner = _topmost(tree.parent, np.bincount(lowest[owner[owner >= 0]], minlength=count) > 0)
    return owner


@kernel
def _excess_of_mass(
    tree: CondensedTree, stability: np.ndarray, most: int, below: np.ndarray, chosen: np.ndarray
) -> None:
    for cluster in range(len(chosen)):
        chosen[cluster] = stability[cluster] >= below[cluster] and tree.size[cluster] <= most
        if tree.parent[cluster] >= 0:
            below[tree.parent[cluster]] += stability[cluster] if chosen[cluster] else below[cluster]


def _topmost(parent: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    owner = np.where(chosen, np.arange(len(parent)), -1)
    _inherit(parent, owner)
    return owner


@kernel
def _inherit(parent: np.ndarray, owner: np.ndarray) -> None:
    for cluster in range(len(parent) - 2, -1, -1):
        if owner[parent[cluster]] >= 0:
            owner[cluster] = owner[parent[cluster]]


def last_levels(tree: CondensedTree) -> np.ndarray:
    """The level at which each cluster splits or vanishes. Duplicates would swamp it, and are left out."""
    levels, clusters = np.append(tree.level, tree.birth[:-1]), np.append(tree.home, tree.parent[:-1])
    telling = levels[(levels > 0) & (levels < np.inf)]
    distinct = levels > (DUPLICATE_LEVEL * np.median(telling) if len(telling) else 0)
    last = np.full(len(tree.parent), np.inf)
    np.minimum.at(last, clusters[distinct], levels[distinct])
    return last


def relative_density(levels: np.ndarray, peaks: np.ndarray) -> np.ndarray:
    """The density at each level as a share of that at its peak level, up to 1."""
    return np.divide(peaks, levels, out=(levels < np.inf).astype(float), where=levels > peaks)


def outlier_scores(tree: CondensedTree, last: np.ndarray) -> np.ndarray:
    """GLOSH: how much less dense a row is than the densest place under the cluster that it leaves."""
    deepest = last.copy()
    _raise_deepest(tree.parent, deepest)
    return 1 - relative_density(tree.level, deepest[tree.home])


@kernel
def _raise_deepest(parent: np.ndarray, deepest: np.ndarray) -> None:
    for cluster in range(len(parent) - 1):
        deepest[parent[cluster]] = min(deepest[parent[cluster]], deepest[cluster])
