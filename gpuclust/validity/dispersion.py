"""The indices that need only the clusters' means: Calinski and Harabasz's (1974), and Davies and Bouldin's (1979)."""

from dataclasses import replace
from typing import Any

import numpy as np

from gpuclust.data.rows import Workspace
from gpuclust.scans.distances import distance_matrix
from gpuclust.scans.metric import Metric
from gpuclust.validity.dunn import ratio
from gpuclust.validity.labelled import centroids, labelled

_BLOCK_FLOATS = 1 << 21


def scatter(means: np.ndarray, sizes: np.ndarray) -> float:
    """The sum of squares between clusters."""
    offsets = means - means[0]
    return float(sizes @ np.square(offsets - sizes @ offsets / sizes.sum()).sum(axis=1))


def variance_ratio(between: float, within: float, n: int, k: int) -> float:
    return ratio(between * (n - k), within * (k - 1))


def calinski_harabasz_score(
    X: Any, labels: Any, *, device: str = "auto", max_memory: float | str | None = None
) -> float:
    """The variance between clusters over that within them. Higher is better.

    Examples
    --------
    >>> from gpuclust import calinski_harabasz_score
    >>> calinski_harabasz_score([[0], [2], [10], [12]], [0, 0, 1, 1])
    50.0
    """
    with labelled(X, labels, Metric("euclidean"), device, max_memory, False) as (search, codes):
        means, sizes, squares, _ = centroids(search.rows, codes)
    return variance_ratio(scatter(means, sizes), squares[codes >= 0].sum(), sizes.sum(), len(sizes))


def davies_bouldin_score(X: Any, labels: Any, *, device: str = "auto", max_memory: float | str | None = None) -> float:
    """The mean, over clusters, of the worst ratio of two clusters' radii to the gap between their means.

    Lower is better. It is infinite if two means coincide.
    """
    with labelled(X, labels, Metric("euclidean"), device, max_memory, False) as (search, codes):
        assert search.rows is not None
        clusters = centroids(search.rows, codes)
        radii, k = clusters.average(np.sqrt(clusters.squares)), len(clusters.sizes)
        means = Workspace(search.rows.backend, search.budget).load_points(clusters.means, "the clusters' means")
        worst, step = np.empty(k), max(min(_BLOCK_FLOATS, search.budget.spare() // 32) // k, 1)
        for start in range(0, k, step):
            gaps = distance_matrix(replace(means, block=means.block.slice(start, start + step)), means, "euclidean")
            np.fill_diagonal(gaps[:, start:], np.inf)
            spans = radii[start : start + step, None] + radii
            worst[start : start + step] = np.divide(spans, gaps, out=np.full(gaps.shape, np.inf), where=gaps > 0).max(1)
    return float(worst.mean())
