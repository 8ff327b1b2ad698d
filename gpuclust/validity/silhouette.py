"""The silhouette (Rousseeuw, 1987), in O(n) memory."""

from typing import Any, NamedTuple

import numpy as np

from gpuclust.backends.cpu.jit import kernel, lesser
from gpuclust.backends.protocol import Fold, Reduction
from gpuclust.backends.queries import Blend
from gpuclust.data.rows import Workspace
from gpuclust.scans.groups import Groups, Piece, tiles
from gpuclust.scans.metric import Metric, resolve_metric
from gpuclust.scans.neighbours import Biases, Neighbours, neighbours_of
from gpuclust.scans.sums import rounding_of
from gpuclust.validity.labelled import centroids, labelled

_NEAR_ZERO = 2e-3  # a value under this is too small a difference for float32 distances, and is measured again


def silhouettes(own_sums: np.ndarray, nearest_means: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """From each row's distances to its own cluster, its mean distance to the next, and its cluster's size."""
    own = own_sums / np.maximum(sizes - 1, 1)
    larger = np.maximum(own, nearest_means)
    return np.divide(nearest_means - own, larger, out=np.zeros(len(own)), where=(sizes > 1) & (larger > 0))


def sums_by_row(symmetric: bool) -> Any:
    """Asks a tile for its rows' sums over each group, and if it serves both ways, for its columns' too."""

    def wanted(p: Piece, q: Piece) -> list[Reduction]:
        mirrored = [Reduction(Fold.SUM, p.starts, q.each)] if symmetric and p is not q else []
        return [Reduction(Fold.SUM, p.each, q.starts), *mirrored]

    return wanted


class _Running(NamedTuple):
    """For each row. The clusters reach it in order, so only one is ever unfinished."""

    labels: np.ndarray
    unfinished: np.ndarray
    own: np.ndarray
    nearest: np.ndarray


def _by_pairs(search: Neighbours, labels: np.ndarray, groups: Groups, some: Groups, narrow: bool) -> np.ndarray:
    count, sizes = len(some.rows), groups.sizes
    state = _Running(labels[some.rows], np.zeros(count), np.zeros(count), np.full(count, np.inf))
    for p, q, parts in tiles(search, some, groups, sums_by_row(some is groups), "silhouettes", narrow):
        for rows, other, sums in zip((p, q), (q, p), (parts[0], *(part.T for part in parts[1:])), strict=False):
            finished = groups.starts[other.groups.stop] == other.places.stop
            _add(state, rows.places.start, np.ascontiguousarray(sums), other.groups.start, finished, sizes)
    return silhouettes(state.own, state.nearest, sizes[state.labels])


@kernel
def _add(state: _Running, top: int, sums: np.ndarray, first: int, finished: bool, sizes: np.ndarray) -> None:
    """`sums` are over the clusters from `first` on. The last may go on in the next tile."""
    for i in range(top, top + len(sums)):
        for run in range(sums.shape[1]):
            total, state.unfinished[i] = state.unfinished[i] + sums[i - top, run], 0.0
            if run == sums.shape[1] - 1 and not finished:
                state.unfinished[i] = total
            elif first + run == state.labels[i]:
                state.own[i] = total
            else:
                state.nearest[i] = lesser(state.nearest[i], total / sizes[first + run])


def _by_means(search: Neighbours, labels: np.ndarray, members: np.ndarray) -> np.ndarray:
    """A row's mean squared distance to a cluster is that to its mean, plus the cluster's own."""
    rows, clusters = search.rows, centroids(search.rows, labels)
    assert rows is not None
    spreads, own = clusters.average(clusters.squares), labels[members]
    means = Workspace(rows.backend, rows.budget).load_points(clusters.means, "the clusters' means")
    with neighbours_of(rows, means, Metric("sqeuclidean"), search.progress) as to_means:
        biases = Biases(np.zeros(rows.n), spreads, Blend.SUM)
        nearest = to_means.nearest(1, members, groups=labels, biases=biases, stage="silhouettes")[1][:, 0]
    nearest[nearest <= rounding_of(clusters.means)[own]] = 0
    return silhouettes((clusters.squares[members] + spreads[own]) * clusters.sizes[own], nearest, clusters.sizes[own])


def silhouette_samples(
    X: Any,
    labels: Any,
    *,
    metric: Any = "euclidean",
    metric_params: dict[str, Any] | None = None,
    device: str = "auto",
    max_memory: float | str | None = None,
    verbose: bool | int = False,
) -> np.ndarray:
    """Each row's (b - a) / max(a, b): a is its mean distance to its own cluster, and b to the nearest other.

    A row alone in its cluster gets 0, and noise gets NaN. Cosine, correlation and sqeuclidean need
    only the clusters' means, and so take O(nk) time instead of O(n²).

    Examples
    --------
    >>> from gpuclust import silhouette_samples
    >>> silhouette_samples([[0], [1], [4], [90]], [0, 0, 1, -1]).round(2).tolist()
    [0.75, 0.67, 0.0, nan]
    """
    with labelled(X, labels, resolve_metric(metric, metric_params), device, max_memory, verbose) as (search, codes):
        values, groups = np.full(search.n, np.nan), Groups.of(codes)
        if search.metric.squared and search.metric.name != "euclidean":
            values[codes >= 0] = _by_means(search, codes, np.flatnonzero(codes >= 0))
            return values
        values[groups.rows] = _by_pairs(search, codes, groups, groups, narrow=True)
        again = np.flatnonzero((np.abs(values) < _NEAR_ZERO) & (groups.sizes[codes] > 1))
        if len(again) and search.narrows:
            values[again] = _by_pairs(search, codes, groups, Groups.singles(again), narrow=False)
        return values


def silhouette_score(X: Any, labels: Any, **options: Any) -> float:
    """The mean of `silhouette_samples`, with the same options, over the rows that are not noise."""
    return float(np.nanmean(silhouette_samples(X, labels, **options)))
