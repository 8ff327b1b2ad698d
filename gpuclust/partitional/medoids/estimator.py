"""The KMedoids estimator: parameters and results around `fasterpam`, `pam` and `sampled`."""

from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from gpuclust.data.inputs import as_host_numbers
from gpuclust.data.memory import check_host_memory
from gpuclust.fitting.kept_rows import KeptRows
from gpuclust.fitting.labels import warn_if_unbalanced
from gpuclust.fitting.model import usual_among
from gpuclust.fitting.neighbour_estimator import NeighbourEstimator
from gpuclust.fitting.parameters import as_random_state, require_choice, require_count, require_enough_rows
from gpuclust.partitional.medoids.fasterpam import NO_LIMIT, fasterpam
from gpuclust.partitional.medoids.pam import pam
from gpuclust.partitional.medoids.sampled import sampled
from gpuclust.scans.metric import resolve_metric
from gpuclust.scans.neighbours import Neighbours
from gpuclust.scans.swaps import nearest_members

SAMPLE_ROWS, SAMPLE_ROWS_A_MEDOID = 10_000, 40


class KMedoids(ClassNamePrefixFeaturesOutMixin, TransformerMixin, NeighbourEstimator):
    """Chooses k of the rows, so that the total distance from each row to its nearest of them is low.

    Parameters
    ----------
    n_clusters : int
    metric : str or callable
        Any metric of `pairwise_distances`, or "precomputed" for a square or condensed matrix.
    metric_params : dict or None
    method : "fasterpam", "pam" or "sampled"
        The first two end where no swap of a medoid for another row helps, and take O(n²) time. "pam" gives
        the medoids of R's ``cluster::pam``. "sampled" runs FasterPAM on samples, for millions of rows.
    init : None, or n_clusters different row numbers
        The medoids to start from. By default "pam" uses BUILD, and the others a random start.
    max_iter : int or None
        The most passes over the candidates. By default there is no limit.
    sample_size : int or "auto"
        The rows in each sample of "sampled". "auto" is 10,000, or 40 for each cluster if that is more.
    n_samples : int
        The samples that "sampled" tries.
    random_state : int, RandomState, Generator or None
    device, max_memory, verbose
        As for `KMeans`.

    Attributes
    ----------
    medoid_indices_ : int64 array of shape (n_clusters,)
        Row numbers in X, ascending.
    cluster_centers_ : float64 array of shape (n_clusters, d), or None if the distances were precomputed
    labels_ : int32 array of shape (n,)
    inertia_ : float
        The sum of the distances, not squared, from all the rows to their medoids.
    n_iter_ : int
    device_ : str

    Examples
    --------
    >>> from gpuclust import KMedoids
    >>> model = KMedoids(2, metric="manhattan").fit([[0, 0], [1, 0], [3, 0], [9, 9], [9, 8], [9, 6]])
    >>> model.medoid_indices_.tolist(), model.labels_.tolist(), model.inertia_
    ([1, 4], [0, 0, 0, 1, 1, 1], 6.0)
    """

    _takes_graphs = False

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        metric: Any = "euclidean",
        metric_params: dict[str, Any] | None = None,
        method: str = "fasterpam",
        init: Any = None,
        max_iter: int | None = None,
        sample_size: int | str = "auto",
        n_samples: int = 5,
        random_state: int | np.random.RandomState | np.random.Generator | None = None,
        device: str = "auto",
        max_memory: float | str | None = None,
        verbose: bool | int = False,
    ) -> None:
        self.n_clusters = n_clusters
        self.metric = metric
        self.metric_params = metric_params
        self.method = method
        self.init = init
        self.max_iter = max_iter
        self.sample_size = sample_size
        self.n_samples = n_samples
        self.random_state = random_state
        self.device = device
        self.max_memory = max_memory
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None) -> Self:
        """Choose the medoids among the rows of X."""
        k, random = require_count("n_clusters", self.n_clusters), as_random_state(self.random_state)
        require_choice("method", self.method, "fasterpam", "pam", "sampled")
        max_iter = NO_LIMIT if self.max_iter is None else require_count("max_iter", self.max_iter)
        automatic = isinstance(self.sample_size, str) and self.sample_size == "auto"
        sample_size = require_count(
            "sample_size", max(SAMPLE_ROWS, SAMPLE_ROWS_A_MEDOID * k) if automatic else self.sample_size, least=k
        )
        n_samples = require_count("n_samples", self.n_samples)

        metric = resolve_metric(self.metric, self.metric_params)
        with self._fitting(X, metric, keep_rows=False, streams=self.method == "sampled") as (search, matrix):
            require_enough_rows(k, search.n)
            start = self._start(k, search.n)
            if self.method == "pam":
                chosen, passes = pam(search, k, start, max_iter)
            elif self.method == "sampled":
                chosen, passes = sampled(search, k, start, max_iter, random, sample_size, n_samples)
            else:
                chosen, passes = fasterpam(search, k, start, max_iter, random)
            chosen = np.sort(chosen).astype(np.int64)
            labels, distances = (part[:, 0] for part in nearest_members(search, chosen, 1))
            self._kept = KeptRows(search, matrix, chosen.copy(), surely=True)

        self.medoid_indices_, self.labels_, self.inertia_ = chosen, labels, float(distances.sum())
        self.cluster_centers_ = self._kept.matrix and self._kept.matrix.floats().astype(np.float64)
        self.n_iter_, self._n_features_out, self._usual = passes, k, usual_among(distances)
        warn_if_unbalanced(np.bincount(labels, minlength=k))
        return self

    def _admitted(self, search: Neighbours, columns: np.ndarray, nearest: np.ndarray, keys: np.ndarray) -> np.ndarray:
        """The nearest medoid, with ties to the lowest."""
        return nearest.astype(np.int32)

    def transform(self, X: Any) -> np.ndarray:
        """The (n, n_clusters) float64 distances from the rows to the medoids."""
        with self._predicting(X) as (search, columns):
            size = 8 * search.n * len(columns)
            check_host_memory(size, "the distances to the medoids", "pass a slice of the rows of X at a time")
            assert search.measure is not None
            out, step = np.empty((search.n, len(columns))), 1 << 14
            for first in range(0, search.n, step):
                some = np.arange(first, min(first + step, search.n))
                out[first : first + step] = search.measure(some, columns).distances
            return out

    def score(self, X: Any, y: Any = None) -> float:
        """Minus the total distance from the rows of X to their nearest medoids."""
        with self._predicting(X) as (search, columns):
            return -float(search.metric.distances(self._nearest_kept(search, columns)[1]).sum())

    def _start(self, k: int, n: int) -> np.ndarray | None:
        if self.init is None:
            return None
        start = np.empty(0) if isinstance(self.init, str) else as_host_numbers(self.init, "init")
        if start.shape != (k,) or start.dtype.kind not in "iu" or len(np.unique(start[(start >= 0) & (start < n)])) < k:
            raise ValueError(
                f"init must be None, or {k} different row numbers from 0 to {n - 1}, not {self.init!r:.60}"
            )
        return start.astype(np.int64)
