"""The QTClustering estimator: the graph of close pairs, and the results around `quality_threshold`."""

from typing import Any, Self

import numpy as np
from scipy import sparse

from gpuclust.data.memory import format_size
from gpuclust.fitting.labels import warn_if_degenerate, without_small
from gpuclust.fitting.neighbour_estimator import NeighbourEstimator
from gpuclust.fitting.parameters import distance_or_auto, require_count
from gpuclust.fitting.scales import SAMPLE_ROWS, cluster_radius
from gpuclust.partitional.quality_threshold import quality_threshold
from gpuclust.scans.metric import resolve_metric
from gpuclust.scans.neighbours import EDGE_BYTES, Neighbours

PAIR_BYTES = 80  # at the peak, while the graph is built
AUTO_NEIGHBOURS = 100


def _neighbourhoods(search: Neighbours, diameter: float) -> sparse.csr_array:
    """The graph of the pairs within `diameter`. A sample tells early whether it can fit."""
    n, limit = search.n, search.metric.limit(diameter)
    most = int(min(search.budget.host_room() // PAIR_BYTES, search.budget.spare() // EDGE_BYTES))
    sample = np.sort(np.random.default_rng(0).choice(n, min(n // 8, SAMPLE_ROWS), replace=False))
    seen = sum(len(pairs.keys) for pairs in search.pair_batches(limit, sample[::2], sample[1::2].copy()))
    expected = int(seen * n * n / 2 / max(len(sample[::2]) * len(sample[1::2]), 1))
    capacity = min(2 * expected + 16 * n, most)
    while seen < 100 or expected <= most:  # a few chance pairs are no reason to refuse
        if (pairs := search.pairs(limit, capacity, np.arange(n))) is not None:
            ends = np.concatenate(pairs[:2]), np.concatenate(pairs[1::-1])
            return sparse.csr_array((np.tile(pairs.keys, 2), ends), shape=(n, n))  # a stored zero is still an edge
        if capacity == most:
            break
        capacity = min(16 * capacity, most)
    count, roughly = (expected, "about") if expected > most else (most, "over")
    raise MemoryError(
        f"max_diameter={diameter:.4g} puts {roughly} {count:,} pairs of rows within reach, which need "
        f"{roughly} {format_size(count * PAIR_BYTES)}, but there is room for {most:,}: "
        "lower max_diameter, drop near-duplicates first with deduplicate(), or use DBSCAN"
    )


class QTClustering(NeighbourEstimator):
    """Exact quality threshold clustering: no two rows of a cluster are farther apart than `max_diameter`.

    Parameters
    ----------
    max_diameter : float or "auto"
        "auto" is the reach of a row's own group, among its 100 nearest rows.
    min_cluster_size : int
        Smaller clusters are noise.
    metric : str or callable
        Any that `pairwise_distances` takes. With "precomputed", X is a square matrix or a sparse graph.
    metric_params : dict, optional
        Keyword arguments for a callable metric, or ``{"p": ...}`` for "minkowski".
    device, max_memory, verbose
        As for `KMeans`.

    Attributes
    ----------
    labels_ : int32 array of shape (n,)
        Clusters are numbered in the order of their removal. Noise is -1.
    diameters_ : float64 array of shape (clusters,)
    max_diameter_ : float
    device_ : str

    Examples
    --------
    >>> from gpuclust import QTClustering
    >>> model = QTClustering(2).fit([[0], [1], [5], [6], [7], [20]])
    >>> model.labels_.tolist(), model.diameters_.tolist()
    ([1, 1, 0, 0, 0, 2], [2.0, 1.0, 0.0])
    """

    def __init__(
        self,
        max_diameter: float | str = "auto",
        *,
        min_cluster_size: int = 1,
        metric: Any = "euclidean",
        metric_params: dict[str, Any] | None = None,
        device: str = "auto",
        max_memory: float | str | None = None,
        verbose: bool | int = False,
    ) -> None:
        self.max_diameter = max_diameter
        self.min_cluster_size = min_cluster_size
        self.metric = metric
        self.metric_params = metric_params
        self.device = device
        self.max_memory = max_memory
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None) -> Self:
        """Cluster the rows of X."""
        diameter = distance_or_auto("max_diameter", self.max_diameter)
        least = require_count("min_cluster_size", self.min_cluster_size)
        with self._fitting(X, resolve_metric(self.metric, self.metric_params), keep_rows=True) as (search, _):
            diameter = cluster_radius(search, AUTO_NEIGHBOURS, into_gap=0.5) if diameter is None else diameter
            clusters, keys = quality_threshold(_neighbourhoods(search, diameter), search.progress)
        self._clusters, self.labels_, self.max_diameter_ = clusters, without_small(clusters, least), diameter
        self.diameters_ = search.metric.distances(keys[np.bincount(clusters) >= least])
        warn_if_degenerate(
            self.labels_, f"Raise max_diameter from {diameter:.4g}", f"Lower max_diameter from {diameter:.4g}"
        )
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The first cluster that could take each row and keep its diameter within the limit, or -1."""
        with self._predicting(X) as (search, columns):
            return self._admitted(search, columns)

    def _admitted(self, search: Neighbours, columns: np.ndarray, nearest: Any = None, keys: Any = None) -> np.ndarray:
        sizes, first = np.bincount(self._clusters), np.full(search.n, self._clusters.max() + 1, np.int64)
        for pairs in search.pair_batches(search.metric.limit(self.max_diameter_), np.arange(search.n), columns):
            codes, counts = np.unique(
                pairs.rows * np.int64(len(sizes)) + self._clusters[pairs.columns], return_counts=True
            )
            rows, clusters = np.divmod(codes, len(sizes))
            whole = counts == sizes[clusters]
            np.minimum.at(first, rows[whole], clusters[whole])
        labels = np.full(len(sizes) + 1, -1, np.int32)
        labels[self._clusters] = self.labels_
        return labels[first]
