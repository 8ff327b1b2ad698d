"""The DivisiveClustering estimator: parameters and results around `splitting`, `diana` and `bisecting`."""

import warnings
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from gpuclust.data.inputs import as_matrix
from gpuclust.data.rows import workspace
from gpuclust.exceptions import DegenerateClusteringWarning
from gpuclust.fitting.model import usual_from_centres
from gpuclust.fitting.parameters import (
    as_random_state,
    check_features,
    require_choice,
    require_count,
    require_enough_rows,
)
from gpuclust.hierarchy.bisecting import Bisecting, Router, router
from gpuclust.hierarchy.diana import Diana
from gpuclust.hierarchy.estimator import TreeEstimator
from gpuclust.hierarchy.splitting import divide
from gpuclust.hierarchy.tree import cut
from gpuclust.scans.distances import rows_for_metric
from gpuclust.scans.metric import resolve_metric


class DivisiveClustering(TreeEstimator):
    """Splits the widest cluster in two, again and again.

    Parameters
    ----------
    n_clusters : int or None
    select : "auto", "diameter", "average" or "sse"
        A cluster's width, which is also the height of its split: the greatest or the mean distance between two
        of its rows, or its sum of squared errors. "auto" is "diameter" for "diana", and "sse" for "kmeans".
    split : "diana" or "kmeans"
        "diana" peels off a splinter group, and holds all the distances. "kmeans" bisects, and suits millions of rows.
    distance_threshold : float, optional
        With n_clusters=None, every cluster at least this wide is split.
    min_cluster_size : int
        A cluster of this many rows or fewer is never split. A split may still leave a smaller one.
    metric : str or callable
        For "diana", any that `pairwise_distances` takes; with "precomputed", X is a square or condensed matrix.
        For "kmeans", "euclidean" or "cosine".
    metric_params : dict, optional
        Keyword arguments for a callable metric, or ``{"p": ...}`` for "minkowski".
    random_state : int, RandomState, Generator or None
        For "kmeans".
    device, max_memory, verbose
        As for `KMeans`.

    Attributes
    ----------
    labels_ : int32 array of shape (n,)
        Clusters are numbered in the order of their first rows.
    n_clusters_, n_leaves_ : int
        They are equal: `cut` gives this many clusters or fewer.
    linkage_matrix_ : float64 array of shape (n - 1, 4)
        In SciPy's format. The rows of a cluster that was not split join at height 0.
    children_, distances_ : arrays
        Its first two columns, and its third.
    device_ : str

    Examples
    --------
    >>> from gpuclust import DivisiveClustering
    >>> model = DivisiveClustering(3).fit([[0], [1], [10], [11], [30], [31]])
    >>> model.labels_.tolist(), model.distances_[-2:].tolist()
    ([0, 0, 1, 1, 2, 2], [11.0, 31.0])
    """

    def __init__(
        self,
        n_clusters: int | None = 2,
        *,
        select: str = "auto",
        split: str = "diana",
        distance_threshold: float | None = None,
        min_cluster_size: int = 1,
        metric: Any = "euclidean",
        metric_params: dict[str, Any] | None = None,
        random_state: int | np.random.RandomState | np.random.Generator | None = None,
        device: str = "auto",
        max_memory: float | str | None = None,
        verbose: bool | int = False,
    ) -> None:
        self.n_clusters = n_clusters
        self.select = select
        self.split = split
        self.distance_threshold = distance_threshold
        self.min_cluster_size = min_cluster_size
        self.metric = metric
        self.metric_params = metric_params
        self.random_state = random_state
        self.device = device
        self.max_memory = max_memory
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None) -> Self:
        """Split the rows of X until the stopping rule is met."""
        (k, threshold), metric = self._stopping_rule(), resolve_metric(self.metric, self.metric_params)
        too_small, random = require_count("min_cluster_size", self.min_cluster_size), as_random_state(self.random_state)
        require_choice("select", self.select, "auto", "diameter", "average", "sse")
        require_choice("split", self.split, "diana", "kmeans")
        if self.split == "kmeans" and not metric.squared:
            raise ValueError(f"split='kmeans' needs metric='euclidean' or 'cosine', not {self.metric!r}")
        select = {"diana": "diameter", "kmeans": "sse"}[self.split] if self.select == "auto" else self.select
        with self._fitting(X, metric, keep_rows=self.split == "diana", streams=self.split == "kmeans") as (search, _):
            require_enough_rows(k, search.n)
            method = Diana(search, select) if self.split == "diana" else Bisecting(search, select, random)
            whole = method.measure(np.arange(search.n))
            # Each k-means split takes memory of its own, and a GPU takes one at a time.
            alone = self.split == "kmeans" and (
                self.max_memory or (search.rows and not hasattr(search.rows.backend, "workers"))
            )
            threads = 1 if alone else search.workers.count
            division = divide(whole, method.split, k, threshold or 0.0, too_small, search, threads)
            self._router = None
            if self.split == "kmeans":
                assert search.rows is not None
                self._router = router(division, search.rows, labels := cut(division.linkage_matrix, division.leaves))
                self._usual = usual_from_centres(search.rows, self._router.leaves, labels, metric=metric)
        Z, leaves, self._unsplit_width = division[:3]
        self._set_tree(Z, leaves, leaves, "Remove outliers, raise n_clusters or try select='sse'")
        if k is not None and leaves < k:
            message = f"only {leaves} of the {k} clusters could be made. Lower min_cluster_size from {too_small}"
            warnings.warn(message, DegenerateClusteringWarning, stacklevel=2)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """For "diana", the label of each row's nearest training row. For "kmeans", where the splits send it."""
        return super().predict(X)

    def _assigned(self, X: Any) -> tuple[np.ndarray, np.ndarray]:
        check_is_fitted(self)
        if self._router is None:
            return super()._assigned(X)
        matrix = as_matrix(X)
        check_features(self, X, matrix.values, reset=False)
        with workspace(self.device, self.max_memory, matrix, streams=True) as space:
            labels = self._router.labels(rows := rows_for_metric(space, matrix, self._fitted_metric.name))
            return labels, self._fitted_metric.distances(rows.distances_to(np.array(self._router.leaves), labels))

    def _plain(self, state: dict[str, Any]) -> dict[str, Any]:
        return super()._plain(state) | {"_router": self._router and self._router._asdict()}

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore(state)
        self._router = state["_router"] and Router(**state["_router"])

    def _count_at(self, heights: np.ndarray, height: float) -> int:
        splits = heights[::-1][: self.n_leaves_ - 1]
        count = 1 + int(np.count_nonzero(np.minimum.accumulate(splits) >= height))
        if count == self.n_leaves_ and height <= self._unsplit_width:
            raise ValueError(f"the fit left a cluster of width {self._unsplit_width:.4g} unsplit: fit a deeper tree")
        return count
