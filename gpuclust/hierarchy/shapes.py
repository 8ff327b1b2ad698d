"""What the key between two clusters is measured from, when no matrix holds it."""

from typing import NamedTuple

import numpy as np

from gpuclust.backends.cpu.condensed import place, row_offsets
from gpuclust.backends.cpu.jit import greater, helper, inner, kernel
from gpuclust.backends.cpu.rows import exact_distance
from gpuclust.hierarchy.merges import Merges, Rule, move_mean, ordered
from gpuclust.scans.metric import Metric


class Shapes(NamedTuple):
    """WARD and an AVERAGE of squares need only means. The others need every pair of the clusters' parts."""

    rule: int
    by_means: bool
    points: np.ndarray  # float64: the clusters' means, or their parts, which are then the distinct rows
    spreads: np.ndarray  # by means: each cluster's mean squared distance from its mean
    weights: np.ndarray  # the rows that each part stands for
    firsts: np.ndarray  # each cluster's parts are a linked list
    lasts: np.ndarray
    following: np.ndarray
    matrix: np.ndarray  # the condensed keys between the parts, if they are earlier clusters
    offsets: np.ndarray
    root: bool  # the distance between two points is the root of their squared distance,
    scale: float  # or this multiple of it

    def of(self, kept: np.ndarray) -> "Shapes":
        """Those of the clusters in this mask. It overwrites the means."""
        points = self.points[: _compact(self.points, kept)] if self.by_means else self.points
        return self._replace(
            points=points, spreads=self.spreads[kept], firsts=self.firsts[kept], lasts=self.lasts[kept]
        )


@kernel
def _compact(points: np.ndarray, kept: np.ndarray) -> int:
    count = 0
    for at in range(len(kept)):
        source, target = points[at], points[count]
        for c in range(len(source) if kept[at] else 0):
            target[c] = source[c]
        count += kept[at]
    return count


def point_shapes(rule: Rule, by_means: bool, points: np.ndarray, counts: np.ndarray, metric: Metric) -> Shapes:
    m, form = len(counts), (metric.name == "euclidean", float(metric.distances(1.0)))
    lists = np.arange(m), np.arange(m), np.full(m, -1)
    return Shapes(int(rule), by_means, points, np.zeros(m), counts, *lists, np.empty(0), np.empty(0, np.int64), *form)


def matrix_shapes(rule: Rule, keys: np.ndarray, sizes: np.ndarray) -> Shapes:
    shapes = point_shapes(rule, False, np.empty((0, 0)), sizes, Metric("precomputed"))
    return shapes._replace(matrix=keys, offsets=row_offsets(len(sizes)))


@inner
def cluster_key(shapes: Shapes, merges: Merges, one: int, other: int) -> float:
    (a, b), sizes = ordered(one, other), merges.sizes
    if shapes.by_means:
        square = exact_distance(shapes.points[a], shapes.points[b])
        if shapes.rule == Rule.WARD:
            return square / (0.5 / sizes[a] + 0.5 / sizes[b])
        return square + (shapes.spreads[a] + shapes.spreads[b])
    most, total, i = 0.0, 0.0, shapes.firsts[a]
    while i >= 0:
        j = shapes.firsts[b]
        while j >= 0:
            key = _part_key(shapes, i, j)
            most, total = greater(most, key), total + key * (shapes.weights[i] * shapes.weights[j])
            j = shapes.following[j]
        i = shapes.following[i]
    return most if shapes.rule == Rule.COMPLETE else total / (sizes[a] * sizes[b])


@helper
def _part_key(shapes: Shapes, i: int, j: int) -> float:
    if len(shapes.matrix):
        return shapes.matrix[place(shapes.offsets, i, j)]
    square = exact_distance(shapes.points[i], shapes.points[j])
    return np.sqrt(square) if shapes.root else square * shapes.scale


@helper
def unite_shapes(shapes: Shapes, a: int, b: int, share: float) -> None:
    """b is this share of the union."""
    if shapes.by_means:
        spreads, square = shapes.spreads, exact_distance(shapes.points[a], shapes.points[b])
        spreads[a] += share * (spreads[b] - spreads[a] + (1 - share) * square)
        move_mean(shapes.points[a], shapes.points[b], share)
    else:
        shapes.following[shapes.lasts[a]], shapes.lasts[a] = shapes.firsts[b], shapes.lasts[b]
