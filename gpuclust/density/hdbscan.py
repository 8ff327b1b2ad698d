"""The HDBSCAN estimator: parameters and results around `spanning_tree` and `condensed_tree`."""

from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from gpuclust.backends.cpu.forest import flatten, unite_pairs
from gpuclust.data.inputs import Matrix
from gpuclust.density.condensed_tree import condense, last_levels, outlier_scores, relative_density, select
from gpuclust.fitting.labels import number_in_order, warn_if_degenerate, without_small
from gpuclust.fitting.neighbour_estimator import NeighbourEstimator
from gpuclust.fitting.parameters import require_choice, require_count, require_flag, require_number
from gpuclust.scans.metric import resolve_metric
from gpuclust.scans.neighbours import Neighbours
from gpuclust.scans.spanning_tree import spanning_tree

_BLOCK = 2048


class _Flat(NamedTuple):
    labels: np.ndarray
    probabilities: np.ndarray
    outlier_scores: np.ndarray
    reach: np.ndarray  # of each row: the greatest level at which its cluster stands apart


class HDBSCAN(NeighbourEstimator):
    """Exact HDBSCAN in O(n) memory, with the same result on every device and in any order of the rows.

    Parameters
    ----------
    min_cluster_size : int
    min_samples : int, default `min_cluster_size`
        A row's core distance is to its `min_samples`-th nearest row, counting itself.
    cluster_selection_epsilon : float
        Clusters that part below this distance stay together.
    max_cluster_size : int, optional
        "eom" selects no larger cluster.
    metric : str or callable
        Any that `pairwise_distances` takes. With "precomputed", X is a square matrix or a sparse graph.
    metric_params : dict, optional
        Keyword arguments for a callable metric, or ``{"p": ...}`` for "minkowski".
    alpha : float
        Mutual reachability is max(both core distances, distance / alpha).
    cluster_selection_method : "eom" or "leaf"
    allow_single_cluster : bool
    store_centers : None, "centroid", "medoid" or "both"
    device, max_memory, verbose
        As for `KMeans`.
    algorithm, leaf_size, n_jobs, copy
        scikit-learn's, with no effect.

    Attributes
    ----------
    labels_ : int32 array of shape (n,)
        Clusters are numbered in the order of their first rows. Noise is -1.
    probabilities_ : array of shape (n,)
        How firmly each row is in its cluster, from 0 for noise to 1.
    outlier_scores_ : array of shape (n,)
        GLOSH, from 0 at a peak of density to 1.
    centroids_, medoids_ : float64 arrays of shape (clusters, d)
        Weighted by `probabilities_`, if `store_centers` asks for them.
    device_ : str

    Examples
    --------
    >>> from gpuclust import HDBSCAN
    >>> HDBSCAN(3).fit_predict([[0], [1], [2], [20], [21], [22], [90]]).tolist()
    [0, 0, 0, 1, 1, 1, -1]
    """

    def __init__(
        self,
        min_cluster_size: int = 5,
        min_samples: int | None = None,
        cluster_selection_epsilon: float = 0.0,
        max_cluster_size: int | None = None,
        metric: Any = "euclidean",
        metric_params: dict[str, Any] | None = None,
        alpha: float = 1.0,
        *,
        cluster_selection_method: str = "eom",
        allow_single_cluster: bool = False,
        store_centers: str | None = None,
        device: str = "auto",
        max_memory: float | str | None = None,
        verbose: bool | int = False,
        algorithm: str = "auto",
        leaf_size: int = 40,
        n_jobs: int | None = None,
        copy: bool = True,
    ) -> None:
        self.min_cluster_size = min_cluster_size
        self.min_samples = min_samples
        self.cluster_selection_epsilon = cluster_selection_epsilon
        self.max_cluster_size = max_cluster_size
        self.metric = metric
        self.metric_params = metric_params
        self.alpha = alpha
        self.cluster_selection_method = cluster_selection_method
        self.allow_single_cluster = allow_single_cluster
        self.store_centers = store_centers
        self.device = device
        self.max_memory = max_memory
        self.verbose = verbose
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.n_jobs = n_jobs
        self.copy = copy

    def fit(self, X: Any, y: Any = None) -> Self:
        """Cluster the rows of X."""
        min_samples, alpha = self._check_parameters(), require_number("alpha", self.alpha)
        with self._fitting(X, resolve_metric(self.metric, self.metric_params), keep_rows=True) as (search, matrix):
            if min_samples > search.n:
                name = "min_cluster_size" if self.min_samples is None else "min_samples"
                raise ValueError(f"{name}={min_samples} is more than the rows of X (n_samples={search.n})")
            if sparse.issparse(X):
                _require_neighbours(X.tocoo(), min_samples)
            edges = spanning_tree(search, min_samples, alpha)
            flat = self._flat_clusters(*edges)
            centres = {} if matrix is None else _centres(search, matrix, flat, self.store_centers)
        self.labels_, self.probabilities_, self.outlier_scores_ = flat[:3]
        self._edges, self._reach = edges, flat.reach * alpha
        for name in ("centroids_", "medoids_"):
            self.__dict__.pop(name, None)
        self.__dict__.update(centres)
        warn_if_degenerate(
            self.labels_,
            "Lower min_cluster_size or min_samples, or set allow_single_cluster if there may be only one",
            None if self.allow_single_cluster else "Try cluster_selection_method='leaf', max_cluster_size or KMeans",
        )
        return self

    def _admitted(self, search: Neighbours, columns: np.ndarray, nearest: np.ndarray, keys: np.ndarray) -> np.ndarray:
        """The label of each row's nearest training row, or -1 if that is as far as its cluster is from the next."""
        near = (nearest >= 0) & (search.metric.distances(keys) <= self._reach[nearest])
        return np.where(near, self.labels_[nearest], np.int32(-1))

    def dbscan_clustering(self, cut_distance: float, min_cluster_size: int = 5) -> np.ndarray:
        """The labels of DBSCAN without border rows: the components of the edges under `cut_distance`."""
        check_is_fitted(self)
        ends, levels = self._edges
        short = ends[levels < require_number("cut_distance", cut_distance, zero=True)]
        parent = np.arange(len(ends) + 1, dtype=np.int32)
        unite_pairs(parent, short, np.empty(len(short), bool))
        flatten(parent)
        return without_small(parent, require_count("min_cluster_size", min_cluster_size))

    def _check_parameters(self) -> int:
        """Returns `min_samples`."""
        least = require_count("min_cluster_size", self.min_cluster_size, least=2)
        if self.max_cluster_size is not None:
            require_count("max_cluster_size", self.max_cluster_size)
        require_number("cluster_selection_epsilon", self.cluster_selection_epsilon, zero=True)
        require_choice("cluster_selection_method", self.cluster_selection_method, "eom", "leaf")
        require_flag("allow_single_cluster", self.allow_single_cluster)
        require_choice("store_centers", self.store_centers, None, "centroid", "medoid", "both")
        if self.store_centers and self.metric == "precomputed":
            raise ValueError("store_centers needs the rows, so it cannot go with metric='precomputed'")
        return least if self.min_samples is None else require_count("min_samples", self.min_samples)

    def _flat_clusters(self, ends: np.ndarray, levels: np.ndarray) -> _Flat:
        n, epsilon = len(ends) + 1, float(self.cluster_selection_epsilon)
        if n < self.min_cluster_size:
            return _Flat(np.full(n, -1, np.int32), np.zeros(n), np.zeros(n), np.zeros(n))
        tree = condense(ends, levels, int(self.min_cluster_size))
        leaves, largest = self.cluster_selection_method == "leaf", int(min(self.max_cluster_size or n, n))
        owner = select(tree, leaves, epsilon, largest, bool(self.allow_single_cluster))[tree.home]
        last, reach = last_levels(tree), np.nextafter(tree.birth, 0)
        reach[-1] = min(epsilon or last[-1], reach[-1])  # the root is never born, so it keeps only its densest rows
        owner[tree.level > reach[owner]] = -1
        probabilities = np.where(owner < 0, 0.0, relative_density(tree.level, last[owner]))
        return _Flat(number_in_order(owner), probabilities, outlier_scores(tree, last), np.minimum(reach[owner], 1e200))


def _require_neighbours(graph: sparse.coo_array, min_samples: int) -> None:
    """A nearest-neighbour graph that is too short would give wrong core distances."""
    if (most := np.bincount(graph.row[graph.row != graph.col], minlength=1).max()) < min_samples - 1:
        raise ValueError(
            f"no row of the precomputed X has more than {most} neighbours, but min_samples={min_samples} needs "
            f"{min_samples - 1}: build the graph with more, or lower min_samples"
        )


def _centres(search: Neighbours, matrix: Matrix, flat: _Flat, wanted: str | None) -> dict[str, np.ndarray]:
    if wanted is None:
        return {}
    clusters = np.split(np.argsort(flat.labels, kind="stable"), np.cumsum(np.bincount(flat.labels + 1))[:-1])[1:]
    kinds = {"centroid": _centroid, "medoid": _medoid}
    return {
        f"{name}s_": np.array(
            [centre(search, matrix, members, flat.probabilities[members]) for members in clusters], np.float64
        ).reshape(len(clusters), matrix.values.shape[1])
        for name, centre in kinds.items()
        if wanted in (name, "both")
    }


def _blocks(count: int) -> list[slice]:
    return [slice(start, start + _BLOCK) for start in range(0, count, _BLOCK)]


def _centroid(search: Neighbours, matrix: Matrix, members: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return sum(weights[some] @ matrix.take(members[some]).floats() for some in _blocks(len(members))) / weights.sum()


def _medoid(search: Neighbours, matrix: Matrix, members: np.ndarray, weights: np.ndarray) -> np.ndarray:
    assert search.measure is not None
    totals = np.zeros(len(members))
    for some in _blocks(len(members)):
        for others in _blocks(len(members)):
            totals[some] += search.measure(members[some], members[others]).distances @ weights[others]
    best = np.flatnonzero(totals <= totals.min() * (1 + 1e-9))[:1]  # backends round a tie differently
    return matrix.take(members[best]).floats()[0]
