"""Union-find that threads can share. A parent is never above its child, so a set's root is its lowest member."""

import numpy as np

from gpuclust.backends.cpu import atomics
from gpuclust.backends.cpu.jit import helper, kernel


@helper
def find(parent: np.ndarray, i: int) -> np.int64:
    node, above = np.int64(i), np.int64(atomics.load(parent, i))
    while above != node:
        top = np.int64(atomics.load(parent, above))
        if top == above:
            return above
        atomics.store(parent, node, top)  # any ancestor will do, so a race here loses nothing
        node, above = above, top
    return node


@helper
def unite(parent: np.ndarray, i: int, j: int) -> bool:
    """Returns whether the two were in different sets."""
    while True:
        a, b = find(parent, i), find(parent, j)
        low, high = (a, b) if a < b else (b, a)
        if a == b or atomics.replace(parent, high, high, low):
            return a != b


@kernel
def flatten(parent: np.ndarray) -> None:
    """Point every member straight at its root."""
    for i in range(len(parent)):
        parent[i] = parent[parent[i]]


@kernel
def unite_pairs(parent: np.ndarray, ends: np.ndarray, joined: np.ndarray) -> None:
    """Unite each pair in turn, and mark in `joined` those that closed no cycle."""
    for e in range(len(ends)):
        joined[e] = unite(parent, ends[e, 0], ends[e, 1])
