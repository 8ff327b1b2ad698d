"""Dunn's index (1974), as Bezdek and Pal (1998) generalised it, and the widths of clusters."""

import math
from typing import Any

import numpy as np

from gpuclust.backends.protocol import Fold
from gpuclust.data.rows import Workspace
from gpuclust.fitting.parameters import require_choice
from gpuclust.scans.groups import Groups, group_neighbours, within
from gpuclust.scans.metric import resolve_metric
from gpuclust.scans.neighbours import Neighbours, neighbours_of
from gpuclust.validity.labelled import centroids, labelled

_SCOUTS = 256


def ratio(separation: float, width: float) -> float:
    """Clusters that touch score 0. Otherwise ones with no width score infinity."""
    return 0.0 if not separation else float(separation / width) if width else math.inf


def _separation(search: Neighbours, labels: np.ndarray, inter: str) -> float:
    if inter == "single":
        among, groups = search.among(np.flatnonzero(labels >= 0)), labels[labels >= 0]
        bound = among.nearest(1, np.arange(0, among.n, -(-among.n // _SCOUTS)), groups=groups)[1].min()
        return search.metric.distances(among.nearest(1, limits=bound, groups=groups)[1].min())  # few pairs can beat it
    if inter == "centroid":
        assert search.rows is not None
        means = Workspace(search.rows.backend, search.budget).load_points(centroids(search.rows, labels).means, "means")
        with neighbours_of(means, None, search.metric, search.progress) as among:
            return math.sqrt(among.nearest(1)[1].min())
    return (
        group_neighbours(search, Groups.of(labels), Fold.MAX if inter == "complete" else Fold.SUM).nearest(1)[1].min()
    )


def _width(search: Neighbours, labels: np.ndarray, intra: str) -> float:
    if intra == "centroid":
        clusters = centroids(search.rows, labels)
        return 2 * clusters.average(np.sqrt(clusters.squares)).max()
    return within(search, Groups.of(labels))[intra == "average"].max()


def dunn_index(
    X: Any,
    labels: Any,
    inter: str = "single",
    intra: str = "diameter",
    *,
    metric: Any = "euclidean",
    metric_params: dict[str, Any] | None = None,
    device: str = "auto",
    max_memory: float | str | None = None,
    verbose: bool | int = False,
) -> float:
    """The least distance between two clusters, over the greatest width of one. Higher is better.

    Parameters
    ----------
    inter : "single", "complete", "average" or "centroid"
        Between two clusters: the least, greatest or mean distance of their rows, or that of their means.
    intra : "diameter", "average" or "centroid"
        Within one: the greatest or mean distance of two rows, or twice the mean distance to its mean.

    Examples
    --------
    >>> from gpuclust import dunn_index
    >>> dunn_index([[0], [2], [10], [11]], [0, 0, 1, 1])
    4.0
    """
    require_choice("inter", inter, "single", "complete", "average", "centroid")
    require_choice("intra", intra, "diameter", "average", "centroid")
    resolved = resolve_metric(metric, metric_params)
    if "centroid" in (inter, intra) and resolved.name != "euclidean":
        raise ValueError(f"'centroid' needs metric='euclidean', not {metric!r}: use 'average'")
    with labelled(X, labels, resolved, device, max_memory, verbose) as (search, codes):
        return ratio(_separation(search, codes, inter), _width(search, codes, intra))


def cluster_widths(
    X: Any,
    labels: Any,
    *,
    metric: Any = "euclidean",
    metric_params: dict[str, Any] | None = None,
    device: str = "auto",
    max_memory: float | str | None = None,
    verbose: bool | int = False,
) -> tuple[np.ndarray, np.ndarray]:
    """Each cluster's diameter, and the mean distance between two of its rows, in the sorted order of the labels.

    Examples
    --------
    >>> from gpuclust import cluster_widths
    >>> [part.tolist() for part in cluster_widths([[0], [1], [3], [9]], ["a", "a", "a", "b"])]
    [[3.0, 0.0], [2.0, 0.0]]
    """
    resolved = resolve_metric(metric, metric_params)
    with labelled(X, labels, resolved, device, max_memory, verbose, least=1) as (search, codes):
        return within(search, Groups.of(codes))
