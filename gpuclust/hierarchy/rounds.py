"""Reducible linkages on the Euclidean family, in rounds: scan the clusters on the backend, and merge what is certain.

Ward and the average of squares (cosine average) go on so to the end, and scan only the clusters' means.
Complete and Euclidean average linkage must scan every row, and finish on a matrix as soon as it fits.
"""

from collections.abc import Iterator

import numpy as np

from gpuclust.backends.cpu.forest import flatten
from gpuclust.backends.protocol import Fold
from gpuclust.backends.queries import Blend
from gpuclust.data.rows import Workspace
from gpuclust.hierarchy.chain import merge_by_chain
from gpuclust.hierarchy.lists import CAPACITY, LISTED, Shapes, list_space
from gpuclust.hierarchy.matrix import matrix_bytes, matrix_space
from gpuclust.hierarchy.merges import Rule, no_merges
from gpuclust.hierarchy.points import Points, distinct_points
from gpuclust.scans.groups import Groups, condensed, group_neighbours
from gpuclust.scans.metric import Metric
from gpuclust.scans.neighbours import Biases, Neighbours, neighbours_of

FEW_MEANS = 200  # so few measure each other sooner than a scan starts
STALLED = 0.15  # after a round that merges under this share, clusters get credit for scans of their own


def merge_in_rounds(search: Neighbours, rule: Rule) -> tuple[np.ndarray, np.ndarray]:
    """A row from each side of each merge, and its distance. Children come before parents."""
    metric = search.metric
    by_means = rule == Rule.WARD or (rule == Rule.AVERAGE and metric.name != "euclidean")
    points = distinct_points(search, 16 * CAPACITY, centred=by_means)
    ends, keys = map(np.concatenate, zip(*_rounds(search, points, rule, by_means), strict=True))
    return ends, metric.distances(keys) if by_means else keys


def _rounds(search: Neighbours, points: Points, rule: Rule, by_means: bool) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    yield points.copies, np.zeros(len(points.copies))
    leaders, labels, sizes, m = points.rows, points.labels, points.counts, len(points.rows)
    lists, metric = (np.arange(m), np.arange(m), np.full(m, -1)), search.metric
    form = metric.name == "euclidean", float(metric.distances(1.0))
    shapes = Shapes(int(rule), by_means, points.values, np.zeros(m), sizes, *lists, *form)
    fold, stalled, first = Fold.MAX if rule == Rule.COMPLETE else Fold.SUM, False, True
    del points  # its values shrink with each round
    while (m := len(leaders)) > 1:
        merges, listed, stage = no_merges(sizes), min(LISTED, m - 1), f"{m:,} clusters"
        credit = np.array([m / 16 + 1, 0.5]) if stalled else np.zeros(2)
        space: object
        if by_means and m <= FEW_MEANS:
            space = list_space(shapes, sizes, np.empty((m, 0), int), np.empty((m, 0)), np.array([np.inf, 0]))
        elif first:
            found, keys = search.among(leaders).nearest(listed, biases=_biases(shapes, sizes), stage=stage)
            space = list_space(shapes, sizes, found, keys if by_means else metric.distances(keys), credit)
        elif by_means:
            space = list_space(shapes, sizes, *_nearest_means(search, shapes, sizes, listed, stage), credit)
        elif matrix_bytes(m) <= search.budget.host_room():
            shapes = shapes._replace(points=np.empty((0, 0)))
            space = matrix_space(condensed(search, Groups.of(labels), fold), m, rule)
        else:
            nearest = group_neighbours(search, Groups.of(labels), fold).nearest(listed, stage=stage)
            space = list_space(shapes, sizes, *nearest, credit)
        merge_by_chain(space, merges, search.progress.shares("merging"))
        del space
        count = merges.made[0]
        yield leaders[merges.ends[:count]], merges.keys[:count]

        flatten(merges.parent)
        left = merges.parent == np.arange(m)
        leaders, labels, sizes = leaders[left], (np.cumsum(left) - 1)[merges.parent][labels], merges.sizes[left]
        shapes = shapes._replace(spreads=shapes.spreads[left], firsts=shapes.firsts[left], lasts=shapes.lasts[left])
        shapes = shapes._replace(points=shapes.points[left]) if by_means else shapes
        stalled, first = count < STALLED * m, False


def _biases(shapes: Shapes, sizes: np.ndarray) -> Biases | None:
    """What turns the squared distance between two means into the clusters' key."""
    if shapes.rule == Rule.WARD and sizes.max() > 1:
        return Biases(0.5 / sizes, 0.5 / sizes, Blend.SHARE)
    return Biases(shapes.spreads, shapes.spreads, Blend.SUM) if shapes.by_means and shapes.spreads.any() else None


def _nearest_means(
    search: Neighbours, shapes: Shapes, sizes: np.ndarray, listed: int, stage: str
) -> tuple[np.ndarray, np.ndarray]:
    assert search.rows is not None
    means = Workspace(search.rows.backend, search.budget.scratch()).load_points(shapes.points, "the clusters' means")
    with neighbours_of(means, None, Metric("sqeuclidean"), search.progress) as among_means:
        return among_means.nearest(listed, biases=_biases(shapes, sizes), stage=stage)
