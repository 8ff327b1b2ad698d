"""A k-d tree over short float64 rows, with leaves of a fixed size that are measured as vectors.

It is an implicit binary heap: the root is node 1, node t has children 2t and 2t + 1, and the leaves
fill the bottom level from the left.
"""

from typing import NamedTuple

import numpy as np

from gpuclust.backends.cpu.jit import greater, helper, kernel, lesser
from gpuclust.backends.cpu.threads import Workers
from gpuclust.backends.queries import NOBODY

LEAF = 32


class Tree(NamedTuple):
    order: np.ndarray  # (n,) the rows, leaf by leaf
    leaves: np.ndarray  # (leaves, d, LEAF) their coordinates, padded with infinity
    boxes: np.ndarray  # (nodes, 2, d) each node's least and greatest coordinates; inside out if it is empty


def build_tree(values: np.ndarray, workers: Workers) -> Tree:
    """`values` is overwritten."""
    (n, d), order = values.shape, np.arange(len(values))
    count = -(-n // LEAF)
    width = 1 << (count - 1).bit_length()
    tree = Tree(order, np.full((count, d, LEAF), np.inf), np.empty((2 * width, 2, d)))
    tree.boxes[:, 0], tree.boxes[:, 1] = np.inf, -np.inf
    for level in range(width.bit_length()):
        span = LEAF * width >> level

        def task(first: int, last: int, base: int = 1 << level, span: int = span) -> None:
            _split_nodes(tree, values, base, span, first, last)

        workers.over_ranges(task, -(-n // span), 200 * d * span)
    return tree


@kernel
def _split_nodes(tree: Tree, values: np.ndarray, base: int, span: int, first: int, last: int) -> None:
    """Box some nodes of the level that starts at node `base`, and halve each across its longest side."""
    for t in range(first, last):
        start, stop = t * span, lesser((t + 1) * span, len(values))
        low, high, axis = tree.boxes[base + t, 0], tree.boxes[base + t, 1], 0
        for c in range(len(low)):
            least, most = np.inf, -np.inf
            for i in range(start, stop):
                least, most = lesser(values[i, c], least), greater(values[i, c], most)
            low[c], high[c] = least, most
            axis = c if most - least > high[axis] - low[axis] else axis
        if span == LEAF:
            for i in range(start, stop):
                for c in range(len(low)):
                    tree.leaves[t, c, i - start] = values[i, c]
        elif start + span // 2 < stop:
            _select(values, tree.order, axis, start, stop - 1, start + span // 2)


@helper
def _select(values: np.ndarray, order: np.ndarray, axis: int, left: int, right: int, middle: int) -> None:
    """Hoare's selection: nothing before `middle` ends up above anything from it on."""
    noise = np.uint64(middle)
    while left < right:
        noise = noise * np.uint64(6364136223846793005) + np.uint64(1)  # no order of the rows makes every pivot poor
        pivot = values[left + np.int64(noise >> np.uint64(33)) % (right - left + 1), axis]
        i, j = left, right
        while i <= j:
            while values[i, axis] < pivot:
                i += 1
            while values[j, axis] > pivot:
                j -= 1
            if i <= j:
                order[i], order[j] = order[j], order[i]
                for c in range(values.shape[1]):
                    values[i, c], values[j, c] = values[j, c], values[i, c]
                i, j = i + 1, j - 1
        left, right = (i if j < middle else left), (j if middle < i else right)


def lowest_members(tree: Tree, positions: np.ndarray) -> np.ndarray:
    """The least of `positions`, which go with `tree.order`, under each node."""
    width = len(tree.boxes) // 2
    lowest = np.full(2 * width, NOBODY, np.int32)
    lowest[width : width + len(tree.leaves)] = np.minimum.reduceat(positions, np.arange(0, len(positions), LEAF))
    while width := width // 2:
        lowest[width : 2 * width] = np.minimum(lowest[2 * width : 4 * width : 2], lowest[2 * width + 1 : 4 * width : 2])
    return lowest
