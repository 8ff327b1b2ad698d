"""Reducible linkages in rounds: list each cluster's nearest, and merge what the lists make certain.

Ward and the average of squares (cosine average) scan only the clusters' means, on the backend. Complete and
average linkage must scan every row, so they move to a matrix of the clusters as soon as that fits.
"""

from dataclasses import dataclass

import numpy as np

from gpuclust.backends.cpu.forest import flatten
from gpuclust.backends.protocol import Fold
from gpuclust.backends.queries import Blend
from gpuclust.data.rows import Workspace
from gpuclust.hierarchy.chain import merge_by_chain
from gpuclust.hierarchy.lists import CAPACITY, LISTED, ListSpace, list_space
from gpuclust.hierarchy.matrix import MatrixSpace, matrix_bytes, matrix_space
from gpuclust.hierarchy.merges import Rule, no_merges
from gpuclust.hierarchy.points import distinct_points
from gpuclust.hierarchy.shapes import Shapes, matrix_shapes, point_shapes
from gpuclust.hierarchy.shrinking import nearest_in_matrix, shrink_matrix
from gpuclust.scans.groups import Groups, condensed, group_neighbours
from gpuclust.scans.metric import Metric
from gpuclust.scans.neighbours import Biases, Neighbours, neighbours_of

FEW_MEANS = 200  # so few measure each other sooner than a scan starts
CACHED_MATRIX = 1500  # clusters whose matrix a chain can cross quickly
SLOW = 0.15  # after a round that merges under this share, lists are longer
# Under this, one cluster is most likely swallowing the rest, and may scan for itself while that gives several merges.
STALLED, FIRST_CREDIT, CREDIT_A_MERGE = 0.03, 16, 1 / 8
Merged = tuple[np.ndarray, np.ndarray]  # a row from each side of each merge, and its key. Children come first


@dataclass
class _Clusters:
    """The clusters so far, in the order of their lowest rows."""

    search: Neighbours
    leaders: np.ndarray  # those rows
    labels: np.ndarray  # of all the rows
    sizes: np.ndarray
    merged: list[Merged]
    pace: float = 1.0  # the share that the last round merged

    def __len__(self) -> int:
        return len(self.leaders)

    @property
    def listed(self) -> int:
        return min(CAPACITY if self.pace < SLOW else LISTED, len(self) - 1)

    @property
    def stage(self) -> str:
        return f"{len(self):,} clusters"

    def lists(self, shapes: Shapes, found: np.ndarray, keys: np.ndarray) -> ListSpace:
        stalled = self.pace < (SLOW if len(self) <= CACHED_MATRIX else STALLED)
        credit = [FIRST_CREDIT, CREDIT_A_MERGE] if stalled else [0, 0]
        return list_space(shapes, self.sizes, found, keys, np.array(credit if found.size else [np.inf, 0], float))

    def merge(self, space: ListSpace | MatrixSpace) -> tuple[np.ndarray, np.ndarray]:
        """One round. Returns the mask of the clusters that are left, and each old one's new number."""
        m, merges = len(self), no_merges(self.sizes)
        merge_by_chain(space, merges, self.search.progress.shares("merging"))
        (count,) = merges.made
        self.merged.append((self.leaders[merges.ends[:count]], merges.keys[:count]))
        flatten(merges.parent)
        left = merges.parent == np.arange(m)
        numbers = (np.cumsum(left) - 1)[merges.parent]
        self.leaders, self.labels, self.sizes = self.leaders[left], numbers[self.labels], merges.sizes[left]
        self.pace = count / m
        return left, numbers

    def result(self) -> Merged:
        assert len(self) == 1  # compiled loops would overrun a short list
        ends, keys = zip(*self.merged, strict=True)
        return np.concatenate(ends), np.concatenate(keys)


def merge_rows(search: Neighbours, rule: Rule) -> Merged:
    """For the Euclidean family. The keys come back as distances."""
    metric = search.metric
    by_means = rule == Rule.WARD or (rule == Rule.AVERAGE and metric.name != "euclidean")
    values, rows, counts, labels, copies = distinct_points(search, 16 * CAPACITY, centred=by_means)
    if by_means and search.rows and search.rows.backend.name != "cpu":
        search.budget.scratch().claim(values.nbytes * 5 // 4, "the clusters' means", "use device='cpu'")
    clusters = _Clusters(search, rows, labels, counts, [(copies, np.zeros(len(copies)))])
    shapes, first = point_shapes(rule, by_means, values, counts, metric), True
    del values
    while (m := len(clusters)) > 1:
        if by_means and m <= FEW_MEANS:
            found, keys = np.empty((m, 0), int), np.empty((m, 0))
        elif first:
            biases = _biases(shapes, clusters.sizes)
            found, keys = search.among(rows).nearest(clusters.listed, biases=biases, stage=clusters.stage)
            keys = keys if by_means else metric.distances(keys)
        elif by_means:
            found, keys = _nearest_means(clusters, shapes)
        elif matrix_bytes(m) > search.budget.host_room():
            groups = group_neighbours(search, Groups.of(clusters.labels), _fold(rule))
            found, keys = groups.nearest(clusters.listed, stage=clusters.stage)
        else:
            del shapes
            search.budget.claim_host(matrix_bytes(m), "the clusters' distances", "free some memory")
            _finish(clusters, rule, condensed(search, Groups.of(clusters.labels), _fold(rule)))
            break
        shapes, first = shapes.of(clusters.merge(clusters.lists(shapes, found, keys))[0]), False
    ends, keys = clusters.result()
    return ends, metric.distances(keys) if by_means else keys


def merge_matrix(search: Neighbours, rule: Rule, keys: np.ndarray) -> Merged:
    """From the condensed keys of the rows, which it overwrites."""
    clusters = _Clusters(search, np.arange(search.n), np.arange(search.n), np.ones(search.n), [])
    _finish(clusters, rule, keys)
    return clusters.result()


def _finish(clusters: _Clusters, rule: Rule, keys: np.ndarray) -> None:
    clusters.pace, budget = 1.0, clusters.search.budget
    while (m := len(clusters)) > CACHED_MATRIX and rule != Rule.WARD and clusters.pace >= SLOW:
        if budget.host_room() < keys.nbytes:  # no room for the next beside it
            break
        sizes, nearest = clusters.sizes, nearest_in_matrix(keys, m, min(CAPACITY, m - 1))
        numbers = clusters.merge(clusters.lists(matrix_shapes(rule, keys, sizes), *nearest))[1]
        keys = shrink_matrix(keys, numbers, sizes, _fold(rule))
    clusters.merge(matrix_space(keys, len(clusters), rule))


def _fold(rule: Rule) -> Fold:
    return Fold.MAX if rule == Rule.COMPLETE else Fold.SUM


def _biases(shapes: Shapes, sizes: np.ndarray) -> Biases | None:
    """What turns the squared distance between two means into the clusters' key."""
    if shapes.rule == Rule.WARD:
        return Biases(0.5 / sizes, 0.5 / sizes, Blend.SHARE) if sizes.max() > 1 else None
    return Biases(shapes.spreads, shapes.spreads, Blend.SUM) if shapes.spreads.any() else None


def _nearest_means(clusters: _Clusters, shapes: Shapes) -> tuple[np.ndarray, np.ndarray]:
    search = clusters.search
    assert search.rows is not None
    means = Workspace(search.rows.backend, search.budget.scratch()).load_points(shapes.points, "the clusters' means")
    with neighbours_of(means, None, Metric("sqeuclidean"), search.progress) as among:
        return among.nearest(clusters.listed, biases=_biases(shapes, clusters.sizes), stage=clusters.stage)
